//! The settings that a repository's config may gain: none of them makes git run a program or write elsewhere.

use super::config::Setting;

/// Keys whose value is a switch, a number, a ref name or text that git only shows. `*` stands for a subsection.
#[rustfmt::skip]
const PLAIN: &[(&str, &[&str])] = &[
    ("user", &["name", "email", "useconfigonly"]),
    ("author", &["name", "email"]),
    ("committer", &["name", "email"]),
    ("core", &[
        "repositoryformatversion", "bare", "filemode", "logallrefupdates", "ignorecase", "precomposeunicode",
        "symlinks", "autocrlf", "safecrlf", "eol", "quotepath", "whitespace", "abbrev", "commentchar", "longpaths",
        "compression", "preloadindex", "untrackedcache", "commitgraph", "multipackindex", "trustctime",
        "sparsecheckout", "sparsecheckoutcone",
    ]),
    ("extensions", &["worktreeconfig", "objectformat", "relativeworktrees"]),
    ("index", &["sparse", "version"]),
    ("init", &["defaultbranch"]),
    ("branch", &["autosetupmerge", "autosetuprebase", "sort"]),
    ("branch.*", &[
        "merge", "rebase", "gh-merge-base", "vscode-merge-base", "github-pr-owner-number", "github-pr-base-branch",
    ]),
    ("remote.*", &["fetch", "push", "prune", "prunetags", "skipfetchall", "gh-resolved", "glab-resolved"]),
    ("submodule.*", &["active", "branch", "ignore", "shallow"]),
    ("submodule", &["active"]),
    ("fetch", &["prune", "prunetags", "parallel", "writecommitgraph"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote", "followtags"]),
    ("merge", &["ff", "conflictstyle", "log", "stat", "renames", "renamelimit"]),
    ("rebase", &["autostash", "autosquash", "updaterefs"]),
    ("rerere", &["enabled", "autoupdate"]),
    ("diff", &[
        "algorithm", "renames", "renamelimit", "colormoved", "colormovedws", "context", "indentheuristic",
        "mnemonicprefix", "noprefix",
    ]),
    ("status", &["showuntrackedfiles", "short", "branch", "showstash", "relativepaths", "aheadbehind", "renames"]),
    // Not `log.showSignature` or `format.pretty`: both can start gpg.
    ("log", &["date", "decorate", "abbrevcommit", "follow", "showroot"]),
    ("blame", &["date", "showemail"]),
    ("grep", &["linenumber", "column", "patterntype", "extendedregexp"]),
    ("commit", &["verbose", "status"]),
    ("column", &["ui"]),
    ("http", &["postbuffer", "lowspeedlimit", "lowspeedtime", "version"]),
    ("pack", &["threads", "window", "windowmemory", "depth", "compression"]),
    ("tag", &["sort"]),
    ("color", &["ui", "branch", "diff", "grep", "status"]),
    ("gc", &["auto", "autodetach"]),
    ("maintenance", &["auto"]),
    ("lfs", &["repositoryformatversion"]),
    ("lfs.*", &["access", "locksverify"]),
];

/// Git speaks these itself. For any other scheme it runs `git-remote-SCHEME`.
const SCHEMES: &[&[u8]] = &[b"https", b"http", b"ssh", b"git", b"file", b"git+ssh", b"ssh+git"];

/// Whether `setting` is on the safe list, with a safe value.
pub(super) fn is_safe(setting: &Setting) -> bool {
    let (section, subsection, name) = setting.parts();
    let value = setting.value.as_deref().unwrap_or(b"true");
    // Git passes these names to its own subcommands, and takes a remote's name for its URL if it has none.
    if !subsection.is_none_or(if section == b"remote" { is_safe_url } else { is_word }) {
        return false;
    }
    match (section, subsection.is_some(), name) {
        (b"remote", true, b"url" | b"pushurl")
        | (b"remote", false, b"pushdefault")
        | (b"branch", true, b"remote" | b"pushremote")
        | (b"submodule", true, b"url") => is_safe_url(value),
        (b"remote", true, b"tagopt") => matches!(value, b"--tags" | b"--no-tags"),
        (b"submodule", true, b"update") => matches!(value, b"checkout" | b"rebase" | b"merge" | b"none"),
        (b"extensions", false, b"refstorage") => matches!(value, b"files" | b"reftable"),
        (b"core", false, b"fsmonitor") | (b"commit" | b"tag", false, b"gpgsign") => value == b"false",
        (b"branch", true, b"description") | (b"advice", false, _) => true,
        _ => {
            let suffix: &[u8] = if subsection.is_some() { b".*" } else { b"" };
            let listed = |(group, names): &(&str, &[&str])| {
                group.as_bytes().strip_prefix(section) == Some(suffix)
                    && names.iter().any(|listed| listed.as_bytes() == name)
            };
            is_word(value) && PLAIN.iter().any(listed)
        }
    }
}

/// Cannot be taken for an option, nor start a new line.
fn is_word(text: &[u8]) -> bool {
    !text.starts_with(b"-") && !text.iter().any(u8::is_ascii_control)
}

/// A URL, path or remote name that starts no helper, and hands ssh nothing but a host.
fn is_safe_url(url: &[u8]) -> bool {
    let mut halves = url.splitn(2, |&byte| byte == b':');
    let before = halves.next().unwrap_or_default();
    let Some(after) = halves.next() else { return is_word(url) };
    let safe = match after.strip_prefix(b"//") {
        Some(rest) => {
            let host = rest.split(|&byte| byte == b'/').next().unwrap_or_default();
            SCHEMES.contains(&before) && (before.starts_with(b"http") || is_host(host))
        }
        None => is_host(before) && !after.starts_with(b":") && !after.starts_with(b"-"),
    };
    // Git looks for a bracketed host anywhere in the URL.
    safe && is_word(url) && !url.starts_with(b"[") && (is_bracketed_host(after) || !url.contains(&b'['))
}

/// `//[address]` or `//user@[address]`, with no other bracket after it.
fn is_bracketed_host(after_scheme: &[u8]) -> bool {
    let Some(rest) = after_scheme.strip_prefix(b"//") else { return false };
    !rest.iter().skip_while(|&&byte| byte != b'/').any(|&byte| byte == b'[')
}

/// `user@host:port`, with nothing that a shell would act on: ssh puts both names into `ProxyCommand`.
fn is_host(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-+@:[]".contains(byte))
        && text.split(|byte| b"@[".contains(byte)).all(is_word)
}
