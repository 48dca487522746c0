//! Names of files that the user's own tools run or obey, outside any box.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Paths, in any folder, by what runs them. A folder stands for all that it holds.
pub(crate) const RUNS_LATER: &[(&str, &[&str])] = &[
    (
        "direnv or mise runs it when you enter the folder",
        &[".envrc", ".mise.toml", "mise.local.toml", "mise.toml"],
    ),
    (
        "an editor may run what it names",
        &[
            ".devcontainer",
            ".dir-locals.el",
            ".exrc",
            ".idea",
            ".nvim.lua",
            ".vscode/launch.json",
            ".vscode/settings.json",
            ".vscode/tasks.json",
            ".zed",
        ],
    ),
    (
        "an agent outside the box may run what it names",
        &[
            ".claude/hooks",
            ".claude/settings.json",
            ".claude/settings.local.json",
            ".codex/config.toml",
            ".cursor/hooks.json",
            ".cursor/mcp.json",
            ".gemini/settings.json",
            ".mcp.json",
            ".opencode/plugin",
            ".pi/extensions",
            ".vscode/mcp.json",
            "opencode.json",
        ],
    ),
    ("it runs when you commit", &[".githooks", ".husky", ".pre-commit-config.yaml", "lefthook.yml"]),
    ("CI runs it, with the repository's secrets", &[".circleci", ".github/workflows", ".gitlab-ci.yml"]),
    (
        "a build tool runs what it names",
        &[".cargo/config", ".cargo/config.toml", ".npmrc", ".yarnrc.yml", "rust-toolchain.toml"],
    ),
    ("it says what the next box may do", &["stockade.toml"]),
    (
        "a shell runs it at start",
        &[".bash_profile", ".bashrc", ".config/fish", ".profile", ".zprofile", ".zshenv", ".zshrc"],
    ),
    ("it runs when you log in", &[".config/autostart", ".config/systemd"]),
    ("git runs what it names", &[".config/git/config", ".gitconfig"]),
];

pub(crate) const REPOSITORY: &str = "git runs this repository's hooks, and what its settings name";

/// Whether a write to this path may change what later runs outside the box.
pub fn runs_later(path: &Path) -> bool {
    classify(path).is_some()
}

/// The file that a write to `path` may end up in, and what runs it.
pub(crate) fn classify(path: &Path) -> Option<(PathBuf, &'static str)> {
    let bytes = path.as_os_str().as_bytes();
    let up_to =
        |rest: &[u8]| bytes.get(..bytes.len() - rest.len()).map(|start| OsStr::from_bytes(start).into());
    let mut rest = bytes;
    while let Some(slash) = rest.iter().position(|&byte| byte == b'/') {
        rest = rest.get(slash + 1..)?;
        // Packages ship such files by the thousand, and no tool obeys them there.
        if rest.starts_with(b"node_modules/") {
            return None;
        }
        if let Some(inside) = rest.strip_prefix(b".git").filter(|inside| matches!(inside, [] | [b'/', ..])) {
            let is_hook = inside.starts_with(b"/hooks/") && !inside.ends_with(b".sample");
            let runs = is_hook || matches!(inside, b"" | b"/commondir") || inside.starts_with(b"/config");
            return up_to(inside).filter(|_| runs).map(|repository| (repository, REPOSITORY));
        }
        for (reason, names) in RUNS_LATER {
            for name in names.iter().filter(|name| name.as_bytes().first() == rest.first()) {
                match rest.strip_prefix(name.as_bytes()) {
                    Some([] | [b'/', ..]) => return Some((path.to_owned(), reason)),
                    // A temporary name, which a rename that we do not see turns into the real one.
                    Some(ending @ [b'.' | b'~', ..]) if !ending.contains(&b'/') && !is_listed(rest) => {
                        return Some((up_to(ending)?, reason));
                    }
                    _ => {}
                }
            }
        }
    }
    None
}

fn is_listed(name: &[u8]) -> bool {
    RUNS_LATER.iter().flat_map(|(_, names)| *names).any(|listed| listed.as_bytes() == name)
}

/// What would run the file at `path`, or act on it.
pub fn why_runs_later(path: &Path) -> Option<&'static str> {
    classify(path).map(|(_, reason)| reason)
}
