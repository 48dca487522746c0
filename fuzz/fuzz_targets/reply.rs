//! A model's reply: events, usage, tool calls, and masks to put back.

#![no_main]

mod support;

libfuzzer_sys::fuzz_target!(|data: &[u8]| stockade_services::fuzz::reply(support::gate, data));
