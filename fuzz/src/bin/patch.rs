//! The `patch` fuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input| drydock_fuzz::patch::check(input));
