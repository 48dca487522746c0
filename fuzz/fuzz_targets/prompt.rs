//! A request to a model: its compression, its JSON, the screen and the cap.

#![no_main]

mod support;

libfuzzer_sys::fuzz_target!(|data: &[u8]| stockade_services::fuzz::prompt(support::gate, data));
