//! GraphQL requests, git pushes and method overrides.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| stockade_services::fuzz::rules(data));
