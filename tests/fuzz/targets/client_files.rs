#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| switchboard_clients::fuzzing::client_file(text));
