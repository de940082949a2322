//! The `bridge` fuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input| drydock_fuzz::bridge::check(input));
