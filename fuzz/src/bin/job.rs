//! The `job` fuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input| drydock_fuzz::job::check(input));
