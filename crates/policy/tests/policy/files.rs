//! Decisions on paths, devices and system calls, and which denials are quiet.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stockade_policy::Found::{HostOnly, InBox, Nowhere};
use stockade_policy::Verdict::{Absent, Allow, Deny};
use stockade_policy::{
    Decision, Entry, Flag, Found, Grant, Origin, Place, Policy, Rules, Subject, printable,
};

use crate::{between, caller, parse, rules, soup};

/// The rules of a small box, with the policy's grants placed as they are written.
fn boxed(policy: Policy) -> Rules {
    let mut rules = Rules { programs: policy.capabilities.exec.clone(), ..Rules::default() };
    let (view, origin) = (&mut rules.view, Origin::BuiltIn("system".into()));
    view.home = "/home/me".into();
    view.withheld.push(Grant { value: "/home/me/state".into(), origin: origin.clone() });
    view.masked_folders.insert("/project/secrets".into());
    let own = [
        ("/usr", Place::System),
        ("/tmp", Place::Scratch),
        ("/home/me", Place::Scratch),
        ("/proc", Place::Proc),
    ];
    for (path, place) in own.into_iter().chain([("/dev", Place::Dev), ("/project/hooks", Place::Guarded)]) {
        view.entries.insert(path.into(), Entry { place, origin: origin.clone() });
    }
    let granted = &policy.capabilities;
    for (grants, place) in [
        (&granted.fs_read, Place::Read),
        (&granted.fs_write, Place::Write),
        (&granted.sockets, Place::Socket),
        (&granted.fs_hide, Place::Hidden),
    ] {
        let entry = |grant: &Grant<PathBuf>| {
            (grant.value.clone(), Entry { place: place.clone(), origin: grant.origin.clone() })
        };
        view.entries.extend(grants.iter().map(entry));
    }
    view.withheld.extend(granted.fs_hide.clone());
    Rules { policy, ..rules }
}

const GRANTS: &str =
    "[capabilities]\nfs_write = ['.']\nfs_read = ['docs', '/srv/in/a']\nfs_hide = ['secrets', '.env']\n";

fn decide(rules: &Rules, subject: &str, found: Found) -> Decision {
    rules.decide(&Subject::parse(subject, &caller()).unwrap(), found)
}

#[test]
fn the_most_specific_entry_decides() {
    let rules = boxed(parse(GRANTS).unwrap());
    for (subject, found, verdict, quiet) in [
        ("write:/project/a", InBox, Allow, false),
        ("write:/projects/a", HostOnly, Deny, false),
        ("read:/project/docs/a", InBox, Allow, false),
        ("write:/project/docs/a", InBox, Deny, false),
        ("write:/project/hooks/a", InBox, Deny, false),
        ("read:/project/.env", InBox, Deny, false),
        ("read:/project/secrets", InBox, Deny, true),
        ("read:/project/secrets/a", HostOnly, Deny, false),
        ("read:/srv/in", InBox, Allow, false),
        ("write:/srv/in/b", InBox, Deny, false),
        ("read:/srv/in/b", HostOnly, Deny, false),
        ("read:/srv/in/b", Nowhere, Absent, false),
        ("write:/tmp/a", InBox, Allow, false),
        ("write:/tmp/hosts/a", HostOnly, Deny, false),
        ("write:~/.cache/a", HostOnly, Deny, true),
        ("write:~/.ssh/a", HostOnly, Deny, false),
        ("write:~/notes/a", HostOnly, Deny, false),
        ("read:~/.gitconfig", HostOnly, Deny, true),
        ("read:~/.npmrc", HostOnly, Deny, false),
        ("read:~/.aws/package.json", HostOnly, Deny, false),
        ("write:/usr/lib/__pycache__/a.pyc", InBox, Deny, true),
        ("write:/usr/lib/a", InBox, Deny, false),
        ("write:/dev/null", InBox, Allow, false),
        ("write:/dev/kvm", InBox, Deny, false),
        ("read:/dev/sda", HostOnly, Deny, false),
        ("write:/dev/pts/9", HostOnly, Deny, false),
        ("write:/proc/sys/kernel/hostname", InBox, Deny, false),
        ("read:/srv/package.json", HostOnly, Deny, true),
        ("read:/srv/other/package.json", HostOnly, Deny, false),
        ("read:/project/secrets/package.json", HostOnly, Deny, false),
        ("write:/proc/7/oom_score_adj", InBox, Deny, true),
        ("write:/proc/7/fd/1", InBox, Allow, false),
        ("exec:/usr/bin/a", InBox, Allow, false),
        ("exec:/opt/a", HostOnly, Deny, false),
        ("socket:/tmp/own", InBox, Allow, false),
        ("socket:/project/hosts", HostOnly, Deny, false),
        ("socket:/project/docs/hosts", InBox, Deny, false),
        ("socket:/run/nscd/socket", HostOnly, Deny, true),
        ("device:null", InBox, Allow, false),
        ("device:kvm", InBox, Deny, false),
        ("publish:80", InBox, Deny, false),
        ("syscall:read", InBox, Allow, false),
        ("syscall:ptrace", InBox, Deny, false),
        ("syscall:io_uring_setup", InBox, Deny, true),
    ] {
        let decision = decide(&rules, subject, found);
        assert_eq!((decision.verdict, decision.quiet), (verdict, quiet), "{subject}: {decision:?}");
    }
    assert_eq!(
        decide(&rules, "write:/project/a", InBox).origin.unwrap().to_string(),
        "/project/stockade.toml:2"
    );
}

#[test]
fn a_fix_grants_no_more_than_is_sensible() {
    let rules = boxed(parse(GRANTS).unwrap());
    let fix = |subject| decide(&rules, subject, HostOnly).fix;
    assert_eq!(
        fix("write:/srv/data/out.csv").unwrap(),
        "add \"/srv/data\" to fs_write, or pass --write /srv/data"
    );
    for subject in [
        "write:/a",
        "write:/tmp/a",
        "write:/home/a",
        "write:/home/me/a",
        "write:/home/me/.config/a",
        "write:/etc/a",
        "write:/usr/bin/a",
    ] {
        assert!(fix(subject).unwrap().ends_with(&subject.replace("write:", "--write ")), "{subject}");
    }
    assert!(fix("write:/project/hooks/a/b").unwrap().ends_with("--write /project/hooks"));
    assert_eq!(
        fix("read:/project/.env").unwrap(),
        "remove the entry for \"/project/.env\" from fs_hide (/project/stockade.toml:4)"
    );
    assert_eq!(fix("read:/dev/nvidia0").unwrap(), "add \"gpu\" to devices");
    for subject in [
        "read:~/state/runs",
        "write:/proc/sys/a",
        "write:/sys/a",
        "read:/dev/console",
        "read:/dev/sda1",
        "syscall:bpf",
    ] {
        assert_eq!(fix(subject), None, "{subject}");
    }
}

#[test]
fn other_fixes_end_their_denials() {
    let fix = |subject| decide(&boxed(parse("").unwrap()), subject, HostOnly).fix.unwrap();
    for (subject, key) in [
        ("device:net/tun", "devices"),
        ("device:dri/card0", "devices"),
        ("socket:/run/a", "sockets"),
        ("publish:80", "publish"),
    ] {
        let text =
            format!("capabilities.{key} = [{}]", between(&fix(subject), "add ", &format!(" to {key}")));
        assert_eq!(decide(&boxed(parse(text).unwrap()), subject, InBox).verdict, Allow, "{subject}");
    }
    for subject in ["syscall:unshare", "syscall:mount", "syscall:clone(CLONE_NEWUSER)"] {
        let text = format!("[agent]\n{}", between(&fix(subject), "set ", " under"));
        assert_eq!(decide(&rules(&text), subject, InBox).verdict, Allow, "{subject}");
    }
    let unseen = decide(&boxed(parse("capabilities.exec = []").unwrap()), "exec:/opt/a", HostOnly);
    assert_eq!(
        unseen.fix.unwrap(),
        "add \"/opt/a\" to exec and to fs_read, or pass --exec /opt/a --read /opt/a"
    );
}

/// The words that a real shell makes of `line`.
fn shell_words(line: &str) -> Vec<Vec<u8>> {
    let output = std::process::Command::new("bash")
        .env_clear()
        .args(["-c", &format!("printf '%s\\0' {line}")])
        .output()
        .unwrap();
    output.stdout.split(|byte| *byte == 0).map(<[u8]>::to_vec).collect()
}

#[test]
fn a_path_fix_ends_its_denial_however_the_file_is_named() {
    let mut rng = fastrand::Rng::with_seed(6);
    let temp = tempfile::tempdir().unwrap();
    let pieces = [
        "a", " ", "'", "\"", "\\", "$", "${A}", "*", "[", "é", "\n", "\x1b", "\u{202e}", "!", "#", "~", "%",
        "-",
    ];
    for round in 0..150 {
        let mut name = soup(&mut rng, &pieces, 4).into_bytes();
        name.extend((round % 10 == 0).then_some(0xff));
        let folder = temp.path().join(OsStr::from_bytes(&name));
        let file = folder.join(soup(&mut rng, &pieces, 3));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(&file, "").unwrap();

        let mut start = parse("capabilities.exec = []").unwrap();
        let (subject, key, flag) = match round % 3 {
            0 => (Subject::Read(file.clone()), "fs_read", Flag::Read),
            1 => (Subject::Write(file.clone()), "fs_write", Flag::Write),
            _ => (Subject::Exec(file.clone()), "exec", Flag::Exec),
        };
        let readable: Option<&Path> =
            rng.choice([Some(&*file), Some(&*folder), Some(temp.path()), None]).unwrap();
        let readable =
            if flag == Flag::Exec { Some(temp.path()) } else { readable.filter(|_| flag == Flag::Write) };
        readable.into_iter().for_each(|path| start.apply(Flag::Read, path.as_os_str(), &caller()).unwrap());
        let fix = boxed(start.clone())
            .decide(&subject, if readable.is_some() { InBox } else { HostOnly })
            .fix
            .unwrap();
        assert_eq!(printable(&fix), fix);

        let words = shell_words(between(&fix, "pass ", ""));
        assert_eq!((words.len(), &*words[0]), (3, flag.name().as_bytes()), "{fix}");
        let mut flagged = start.clone();
        flagged.apply(flag, OsStr::from_bytes(&words[1]), &caller()).unwrap();
        assert_eq!(boxed(flagged.clone()).decide(&subject, InBox).verdict, Allow, "{fix}");

        if file.to_str().is_some() {
            let mut edited =
                parse(format!("capabilities.{key} = [{}]", between(&fix, "add ", &format!(" to {key}"))))
                    .unwrap();
            edited.capabilities.fs_read.extend(start.capabilities.fs_read);
            assert_eq!(boxed(edited).decide(&subject, InBox).verdict, Allow, "{fix}");
        }
    }
}

#[test]
fn quiet_expects_a_denial_but_never_lifts_it() {
    for (pattern, expected, unexpected) in [
        (
            "write:./cache",
            "write:/project/cache write:/project/cache/a/b",
            "read:/project/cache write:/project/cached",
        ),
        ("read:~/*.txt", "read:~/a.txt", "read:~/a/b.txt read:/a.txt"),
        ("read:../other/**/?", "read:/other/a read:/other/a/b/c", "read:/other/ab"),
        ("read:${STARRY}/*", "read:/srv/a*b/c", "read:/srv/ab/c"),
        ("write:**/.lock", "write:/srv/.lock", "write:/srv/.locks"),
        ("write:*", "write:/srv/a/b", "read:/srv/a"),
        ("exec:tel*", "exec:/opt/bin/telemetry", "exec:/tel/other"),
        ("host:*.Ads.example.", "host:a.b.ads.example host:a.ads.example:1", "host:ads.example"),
        ("host:a.example:443", "host:a.example host:a.example:443", "host:a.example:80"),
        ("host:localhost:81", "host:127.0.0.1:81 host:[::1]:81", "host:127.0.0.1:82"),
        ("syscall:process_vm_*", "syscall:process_vm_readv", "syscall:ptrace"),
    ] {
        let rules = rules(&format!("policy.quiet = ['{pattern}']"));
        for (subjects, quiet) in [(expected, true), (unexpected, false)] {
            for subject in subjects.split(' ') {
                let decision = decide(&rules, subject, HostOnly);
                assert_eq!((decision.verdict, decision.quiet), (Deny, quiet), "{pattern} against {subject}");
            }
        }
    }
}
