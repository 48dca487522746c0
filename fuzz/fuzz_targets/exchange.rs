//! Secrets in a request, AWS signatures, ranges and compressed responses.

#![no_main]

mod support;

libfuzzer_sys::fuzz_target!(|data: &[u8]| stockade_services::fuzz::exchange(support::gate, data));
