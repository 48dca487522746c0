//! The parser, held against git's own; and the safe list.

use std::fs;

use super::super::config::{Setting, parse, write};
use super::super::safe::is_safe;
use super::Site;

#[rustfmt::skip]
const LINES: &[&[u8]] = &[
    b"[core]", b"[Remote \"O.r\\\"i\\g\"]", b"[a.B]", b"[a.b \t\"\"]", b"[user] name = x", b"\tfsmonitor = a b", b"bare",
    b"k-1 = \" q \" # c", b"v = a\\\n b", b"v=\\t\\n\\b\\\\\\\"", b"; c \\", b"# [x]", b"", b"e =", b"w = a \"\" ",
];
#[rustfmt::skip]
const PIECES: &[&[u8]] = &[
    b"[", b"]", b"\"", b"\\", b"\n", b"\r", b"\r\n", b"\\\n", b"\\\r\n", b" ", b"\t", b"=", b"#", b";", b".", b"a", b"Z", b"1",
    b"-", b"_", b"\x0b", b"\x0c", b"\xff", b"\xef\xbb\xbf", b"\xef", b"\0", b"\x1a",
];

fn random_config(random: &mut fastrand::Rng) -> Vec<u8> {
    let mut text = b"[s]\n".to_vec();
    for _ in 0..random.usize(1..6) {
        text.extend(LINES[random.usize(..LINES.len())]);
        text.extend([&b"\n"[..], b"\n", b"\n", b"\r\n", b""][random.usize(..5)]);
    }
    for _ in 0..random.usize(..4) {
        let at = random.usize(..=text.len());
        let end = (at + random.usize(..2)).min(text.len());
        text.splice(at..end, PIECES[random.usize(..PIECES.len())].iter().copied());
    }
    text
}

/// What git reads in `text`; `None` if it refuses.
fn as_git_reads(site: &Site, text: &[u8]) -> Option<Vec<Setting>> {
    fs::write(site.path("sample"), text).unwrap();
    let output =
        site.command("git").args(["config", "--file", "../sample", "--list", "-z"]).output().unwrap();
    let setting = |record: &[u8]| {
        let mut halves = record[..record.len() - 1].splitn(2, |&byte| byte == b'\n').map(<[u8]>::to_vec);
        Setting { key: halves.next().unwrap(), value: halves.next() }
    };
    output.status.success().then(|| output.stdout.split_inclusive(|&byte| byte == 0).map(setting).collect())
}

/// Versions of git differ on whether a bare tab or CR in a value becomes a space.
fn spaced(mut settings: Vec<Setting>) -> Vec<Setting> {
    for byte in settings.iter_mut().flat_map(|setting| setting.value.iter_mut().flatten()) {
        *byte = if b"\t\r".contains(byte) { b' ' } else { *byte };
    }
    settings
}

#[test]
fn what_is_accepted_is_read_as_git_reads_it() {
    let site = Site::new();
    let mut random = fastrand::Rng::with_seed(7);
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..1500 {
        let text = random_config(&mut random);
        let shown = text.escape_ascii();
        match (parse(&text), as_git_reads(&site, &text)) {
            (Some(ours), theirs) => {
                assert_eq!(Some(spaced(ours)), theirs.map(spaced), "{shown}");
                accepted += 1;
            }
            (None, None) => refused += 1,
            (None, Some(theirs)) => {
                let has_no_section =
                    |setting: &Setting| setting.parts().0.is_empty() || !setting.key.contains(&b'.');
                let is_odd = text.contains(&0)
                    || theirs.iter().any(has_no_section)
                    || shown.to_string().contains("[ ");
                assert!(is_odd, "refused for no reason: {shown}");
            }
        }
    }
    assert!(accepted > 400 && refused > 400, "{accepted} accepted, {refused} refused");
}

#[test]
fn a_written_value_cannot_become_a_setting() {
    let site = Site::new();
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..100 {
        let mut value = random_config(&mut random);
        value.retain(|&byte| byte != 0);
        let mut text = Vec::new();
        write(&mut text, b"user", b"name", &value);
        assert_eq!(
            as_git_reads(&site, &text),
            Some(vec![Setting { key: b"user.name".into(), value: Some(value) }])
        );
    }
}

#[test]
fn a_long_section_cannot_multiply_into_memory() {
    let text = format!("[a \"{}\"]\n{}", "x".repeat(500_000), "k\n".repeat(10_000));
    assert_eq!(parse(text.as_bytes()), None);
}

fn safe(key: &str, value: &str) -> bool {
    is_safe(&Setting { key: key.into(), value: Some(value.into()) })
}

#[test]
fn ordinary_remotes_are_safe() {
    #[rustfmt::skip]
    let urls = [
        "https://example.com/a/b.git", "https://u:p%40@example.com:8443/a", "git@example.com:a/b.git", "../other", ".",
        "ssh://git@example.com:22/~u/a", "ssh://git@[::1]:22/a", "http://[::1]/a", "/srv/my repo", "file:///srv/a", "origin",
    ];
    for url in urls {
        assert!(safe("remote.o.url", url) && safe("branch.a/b.remote", url), "{url}");
    }
}

#[test]
fn remotes_that_start_a_program_are_not() {
    #[rustfmt::skip]
    let urls = [
        "ext::sh -c x", "fd::3", "::x", "evil://x", "https::x", "-oProxyCommand=x", "--upload-pack=x", "ssh://-oX/a",
        "ssh://u@-oX/a", "ssh://%2doX/a", "ssh://`x`h/a", "$(x)@h:a", "h:-x", "[-oX]:a", "ssh://h/@[-oX]/a", "h:@[-oX]:a",
        "https://h/\nhost=other", "https://h/\r",
    ];
    for url in urls {
        for key in
            ["remote.o.url", "remote.o.pushurl", "remote.pushdefault", "branch.b.remote", "submodule.s.url"]
        {
            assert!(!safe(key, url), "{key} = {url}");
        }
        assert!(!safe(&format!("remote.{url}.fetch"), "a"), "a remote named {url}");
    }
}

#[test]
fn keys_that_run_or_redirect_are_not_safe() {
    #[rustfmt::skip]
    let keys = [
        "core.fsmonitor", "core.hookspath", "core.sshcommand", "core.pager", "core.editor", "core.askpass", "core.gitproxy",
        "core.worktree", "core.alternaterefscommand", "core.attributesfile", "core.x.bare", "alias.st", "pager.status",
        "include.path", "includeif.onbranch:x.path", "credential.helper", "filter.x.clean", "diff.external",
        "diff.x.textconv", "merge.x.driver", "gpg.program", "remote.o.uploadpack", "remote.o.receivepack", "remote.o.vcs",
        "remote.o.proxy", "remote.o.promisor", "remote.o.tagopt", "submodule.s.update", "branch.b.mergeoptions",
        "pull.twohead", "url.x.insteadof", "protocol.allow", "http.proxy", "init.templatedir", "sequence.editor",
        "lfs.customtransfer.x.path", "hook.x.command", "extensions.refstorage", "extensions.partialclone", "branch.merge",
    ];
    for key in keys {
        assert!(!safe(key, "x"), "{key}");
    }
}
