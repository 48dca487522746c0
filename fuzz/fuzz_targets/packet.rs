//! DNS queries and TLS hellos.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| stockade_services::fuzz::packet(data));
