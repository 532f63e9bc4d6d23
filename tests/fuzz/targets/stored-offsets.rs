#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| _ = frazil_iceberg::stored_offsets(input));
