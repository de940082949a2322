//! The `screening` fuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input| drydock_fuzz::screening::check(input));
