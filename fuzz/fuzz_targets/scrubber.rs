//! The scrubber, on streams and on WebSocket frames.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| stockade_services::fuzz::scrubber(data));
