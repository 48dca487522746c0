//! A connection to the proxy: HTTP, SOCKS, and the requests inside a tunnel.

#![no_main]

mod support;

libfuzzer_sys::fuzz_target!(|data: &[u8]| stockade_services::fuzz::proxy(support::gate, data));
