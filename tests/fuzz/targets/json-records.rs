#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    frazil_json::fuzzing::records(input);
});
