//! Git's config files, against git itself.

#![allow(clippy::restriction, reason = "a panic is how a fuzz target fails")]

use std::io::Write;
use std::process::{Command, Stdio};

use super::{config, glob, safe};

/// What we accept, git accepts too, and reads as the same settings.
pub fn git_config(data: &[u8]) {
    let (pattern, text) = data.split_at(data.len() / 2);
    glob::matches(pattern, text);
    if !data.contains(&0) {
        let mut written = Vec::new();
        config::write(&mut written, b"a", b"b", data);
        assert_eq!(config::last(&config::parse(&written).unwrap(), "a.b"), Some(data));
    }

    let Some(settings) = config::parse(data).filter(|settings| !settings.is_empty()) else { return };
    let mut ours = Vec::new();
    for setting in &settings {
        safe::is_safe(setting);
        ours.extend(&setting.key);
        ours.extend(setting.value.iter().flat_map(|value| [b"\n", &value[..]].concat()));
        ours.push(0);
    }
    let mut git = Command::new("git");
    git.args(["config", "--file", "-", "--no-includes", "--list", "--null"]).env_clear().current_dir("/");
    let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    git.stdin.take().unwrap().write_all(data).unwrap();
    let theirs = git.wait_with_output().unwrap().stdout;
    // Git before 2.45 turns these into spaces.
    let level = |bytes: &[u8]| bytes.escape_ascii().to_string().replace("\\t", " ").replace("\\r", " ");
    assert_eq!(level(&ours), level(&theirs));
}
