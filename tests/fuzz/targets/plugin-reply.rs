#![no_main]

// The host catches the panics of Arrow's reader, so only one that escapes is a finding.
libfuzzer_sys::fuzz_target!(init: std::panic::set_hook(Box::new(|_| {})), |input: &[u8]| {
    frazil_outside::fuzzing::reply(input);
});
