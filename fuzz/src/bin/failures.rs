//! The `failures` fuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input| drydock_fuzz::failures::check(input));
