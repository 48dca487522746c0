//! What the program leaves behind: `#!` lines, ELF headers, git's index, changed files and terminal output.

#![no_main]

mod support;

use std::os::unix::ffi::OsStrExt;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some((name, _)) = stockade_host::interpreter(data) {
        let name = name.as_os_str().as_bytes();
        assert!((1..256).contains(&name.len()) && !name.iter().any(|byte| b" \t\n\0".contains(byte)));
    }
    let program = support::scratch().join("program");
    std::fs::write(&program, data).unwrap();
    stockade_sandbox::fuzz::loader(&program);
    stockade_sandbox::fuzz::screen(support::scratch(), data);
    stockade_held::fuzz::held(data);
});
