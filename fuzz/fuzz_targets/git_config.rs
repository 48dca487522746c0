//! Git's config files, against git itself.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| stockade_host::git_config(data));
