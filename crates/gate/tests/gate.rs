//! The gate, with real rules and a real record.

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use stockade_gate::{Actor, Connections, Ending, Fault, Gate, Start, Summary};
use stockade_policy::{Entry, Found, Host, Origin, Place, Rules, Subject, Verdict};
use stockade_record::{Event, Store};
use tempfile::TempDir;

/// A gate that grants writing in `/work` and nothing else.
fn gate(max_bytes: u64) -> (TempDir, Gate) {
    let state = tempfile::tempdir().unwrap();
    let mut rules = Rules::default();
    rules.view.home = "/home/user".into();
    rules.view.entries.insert("/work".into(), Entry { place: Place::Write, origin: Origin::Flag("--write") });
    let start =
        Start { command: vec!["sh".into(), "a b".into()], backend: "native".into(), ..Start::default() };
    let writer = Store::new(state.path()).create(max_bytes).unwrap();
    (state, Gate::new(rules, writer, start).unwrap())
}

fn actor(program: &str) -> Actor {
    Actor { pid: Some(7), program: Some(program.into()), syscall: Some("openat") }
}

fn write(path: &str) -> Subject {
    Subject::Write(path.into())
}

/// What `look` makes of each stored event. The chain must be whole.
fn stored<T>(state: &TempDir, mut look: impl FnMut(&Event) -> T) -> Vec<T> {
    let mut reader = Store::new(state.path()).find("last").unwrap().read().unwrap();
    let mut seen = Vec::new();
    while let Some(line) = reader.next_line().unwrap() {
        seen.push(look(&line.entry.unwrap().event));
    }
    assert_eq!(reader.chain().broken, None);
    seen
}

fn subjects(state: &TempDir) -> Vec<String> {
    stored(state, |event| format!("{}:{}", event.kind, event.target))
}

#[test]
fn a_step_is_decided_by_the_rules_and_is_on_disk_before_it_returns() {
    let (state, gate) = gate(u64::MAX);
    let allowed = gate.step(&actor("/bin/cp"), &write("/work/a"), Found::InBox);
    let denied = gate.step(&actor("/bin/cp"), &write("/srv/a"), Found::HostOnly);
    assert_eq!((allowed.seq, allowed.allowed(), denied.seq, denied.allowed()), (2, true, 3, false));
    assert_eq!(denied.decision, gate.rules().decide(&write("/srv/a"), Found::HostOnly));
    assert_eq!(subjects(&state), ["start:sh 'a b'", "write:/work/a", "write:/srv/a"]);
    let details = stored(&state, |event| (event.pid, event.fix.as_deref().map(String::from)));
    assert_eq!(details[2], (Some(7), Some(denied.decision.fix.unwrap())));
}

#[test]
fn denials_are_grouped_by_subject_and_quiet_ones_are_only_counted() {
    let (_state, gate) = gate(u64::MAX);
    for program in ["/bin/cp", "/bin/mv", "/bin/cp"] {
        gate.step(&actor(program), &write("/srv/a"), Found::HostOnly);
    }
    for name in [b"/srv/\xfe", b"/srv/\xff"] {
        gate.refuse(
            &Actor::default(),
            &Subject::Write(OsStr::from_bytes(name).into()),
            "undone",
            None,
            false,
        );
    }
    gate.refuse(&Actor::default(), &write("/srv/b"), "harmless", None, true);
    assert_eq!(gate.denials(), 5);

    let summary = gate.finish(123, Ending::Denied, None).unwrap();
    let groups: Vec<_> = summary.denials.iter().map(|denial| (&*denial.target, denial.count)).collect();
    assert_eq!(groups, [("/srv/a", 3), (r"/srv/\xfe", 1), (r"/srv/\xff", 1)]);
    assert_eq!(summary.denials[0].programs, ["/bin/cp", "/bin/mv"]);
    assert_eq!(summary.quiet, 1);
}

#[test]
fn a_dial_to_a_forbidden_address_is_recorded() {
    let (state, gate) = gate(u64::MAX);
    let host: Host = "api.test".parse().unwrap();
    assert_eq!(gate.dial(&Actor::default(), &host, 443, [127, 0, 0, 1].into()).verdict, Verdict::Deny);
    assert_eq!(subjects(&state)[1..], ["host:api.test:443"]);
}

#[test]
fn a_full_record_denies_every_step_and_still_says_how_the_run_ended() {
    let (state, gate) = gate(2000);
    let long = write(&format!("/work/{}", "a".repeat(2000)));
    assert!(!gate.step(&actor("/bin/cp"), &long, Found::InBox).allowed());
    // This one would fit.
    assert!(!gate.step(&actor("/bin/cp"), &write("/work/a"), Found::InBox).allowed());
    assert_eq!(gate.flush(), Err(Fault::TooLarge));
    assert_eq!(gate.denials(), 0);

    gate.refuse(&Actor::default(), &write("/work/.git/config"), "undone", None, false);
    gate.limit("max_record_mb", "again", true);
    gate.flag(Path::new("/work/.envrc"), "direnv runs it");
    let summary = gate.finish(124, Ending::Limit, None).unwrap();
    assert_eq!((summary.denied, summary.limits.len(), summary.flags.len()), (1, 1, 1));
    assert_eq!(subjects(&state)[1..], ["limit:max_record_mb", "flag:/work/.envrc", "exit:124"]);
}

#[test]
fn a_limit_is_recorded_once_and_again_if_it_stops_the_run() {
    let (state, gate) = gate(u64::MAX);
    [false, false, true, true, false]
        .into_iter()
        .for_each(|stopped| gate.limit("max_wall_sec", "slow", stopped));
    assert_eq!(stored(&state, |event| event.stopped), [None, Some(false), Some(true)]);
    let limits = gate.summary().limits;
    assert!(limits.len() == 1 && limits[0].stopped);
    assert_eq!(limits[0].fix.as_deref(), Some("raise max_wall_sec in [limits], or pass --timeout SEC"));
}

#[test]
fn nothing_is_allowed_or_recorded_after_the_exit() {
    let (state, gate) = gate(u64::MAX);
    gate.finish(0, Ending::Exited, None).unwrap();
    assert!(!gate.step(&actor("/bin/cp"), &write("/work/a"), Found::InBox).allowed());
    gate.closed(1, &Actor::default(), &Subject::Publish(80), 1, 1, None);
    assert_eq!(gate.finish(1, Ending::Exited, None).unwrap().connections, Connections::default());
    assert_eq!(subjects(&state)[1..], ["exit:0"]);
}

#[test]
fn threads_share_one_chain() {
    let (state, gate) = gate(u64::MAX);
    let reads = || {
        (0..200).map(|_| gate.step(&actor("/bin/cat"), &Subject::Read("/work/a".into()), Found::InBox).seq)
    };
    let mut seqs: Vec<_> = std::thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(|| reads().collect::<Vec<_>>()));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    gate.flush().unwrap();
    seqs.sort();
    assert_eq!(seqs, (2..802).collect::<Vec<_>>());
    assert_eq!(subjects(&state).len(), 801);
}

#[test]
fn the_summary_of_a_live_run_is_the_summary_of_its_record() {
    for seed in 0..10 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (state, gate) = gate(u64::MAX);
        for _ in 0..rng.usize(..900) {
            let actor = actor(&format!("/bin/{}", rng.u8(..9)));
            let name = rng.u16(..2000).to_string().repeat(if rng.u8(..50) == 0 { 9000 } else { 1 });
            let subject = write(&format!("/{}/{name}", rng.choice(["work", "srv"]).unwrap()));
            match rng.u8(..8) {
                0 => gate.closed(1, &actor, &Subject::Publish(80), rng.u64(..), rng.u64(..99), None),
                1 => gate.limit(rng.choice(["max_wall_sec", "max_processes"]).unwrap(), &name, rng.bool()),
                2 => gate.flag(Path::new(&name), "runs later"),
                3 => gate.refuse(&actor, &subject, &name, Some(&name), rng.bool()),
                _ => drop(gate.step(&actor, &subject, Found::HostOnly)),
            }
        }
        let live = gate.finish(0, Ending::Exited, None).unwrap();
        let mut read = Summary::default();
        stored(&state, |event| read.add(event));
        assert!(live == read, "seed {seed}");
        let listed: u64 = live.denials.iter().map(|denial| denial.count).sum();
        assert_eq!(listed + live.denied_unlisted, live.denied, "seed {seed}");
        assert!(live.denials.len() <= 256 && live.denials.iter().all(|denial| denial.programs.len() <= 4));
    }
}
