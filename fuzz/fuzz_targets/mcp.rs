//! JSON-RPC, from the program and from a tool server.

#![no_main]

mod support;

libfuzzer_sys::fuzz_target!(|data: &[u8]| stockade_services::fuzz::mcp(support::gate, data));
