//! Traces of every shape: several, torn, long, not traces at all, and of random work.

use std::path::Path;

use serde_json::Value;
use stockade_host::{Purpose, survey};
use stockade_policy::{Caller, Chosen, Found, Policy, Rules, Subject, Verdict};

use super::{list, suggest, tighten, traced};
use crate::support::*;

#[test]
fn several_traces_add_up_and_a_torn_last_line_is_left_out() {
    let world = World::new();
    world.manifest("[capabilities]\nfs_read = ['outside']");
    let files = ["a", "b", "c"].map(|name| world.write(&format!("../outside/{name}/file"), ""));
    traced(&world, &[], &format!("cat {}", files[0])).ok();
    let first = world.read("../trace.jsonl");
    world.write("../first.jsonl", &first[..first.len() - 20]);
    traced(&world, &[], &format!("head {}", files[1])).ok();
    tighten(&world, &["--trace", "../first.jsonl"]).stderr_has("first.jsonl did not finish");
    assert_eq!(list(&world, "fs_read"), ["./outside/a", "./outside/b"]);
    assert_eq!(list(&world, "exec"), ["cat", "head", "sh"]);
}

#[test]
fn a_long_trace_of_many_folders_folds_into_one() {
    let world = World::new();
    world.manifest("[capabilities]\nfs_read = ['outside']");
    traced(&world, &[], &format!("cat {}", world.write("../outside/data/NAME/file", ""))).ok();
    let trace = world.read("../trace.jsonl");
    let read = trace.lines().rfind(|line| line.contains("NAME/file")).unwrap();
    let more: String = (0..50_000).map(|n| read.replace("NAME", &(n % 5000).to_string()) + "\n").collect();
    world.write("../trace.jsonl", format!("{trace}{more}"));
    tighten(&world, &[]);
    assert_eq!(list(&world, "fs_read"), ["./outside/data"]);
}

#[test]
fn bad_input_is_refused_and_the_output_is_untouched() {
    let world = World::new();
    world.manifest("");
    traced(&world, &[], "true").ok();
    let good = world.read("../trace.jsonl");
    let (start, rest) = good.split_once('\n').unwrap();
    world.write("../tight.toml", "# mine");
    for (trace, message) in [
        (String::new(), "does not begin with a `start` event"),
        (rest.to_owned(), "does not begin with a `start` event"),
        (format!("{start}\nnot JSON\n{rest}"), "trace.jsonl:2 is not an event"),
        (format!("{start}\n{}\n", "x".repeat(2 << 20)), "trace.jsonl:2 is not an event"),
        (good.replace("\"v\":1", "\"v\":2"), "upgrade stockade"),
        (good.replace("box.toml", "gone.toml"), "--config FILE"),
        (good.clone() + &good.replace("box.toml", "tight.toml"), "different manifests"),
    ] {
        world.write("../trace.jsonl", trace);
        suggest(&world, &["--output", "../tight.toml"]).output().code(2).stderr_has(message);
        assert_eq!(world.read("../tight.toml"), "# mine");
    }
    world.write("../trace.jsonl", &good);
    for output in ["../trace.jsonl", "../outside", "../missing/box.toml"] {
        suggest(&world, &["--output", output]).output().code(2).stderr_has("cannot write");
    }
    assert_eq!(world.read("../trace.jsonl"), good);
}

fn rules(world: &World, manifest: &str) -> Rules {
    let env = [("PATH".into(), std::env::var_os("PATH").unwrap())].into();
    let caller = Caller { cwd: world.workspace.clone().into(), home: world.home.clone().into(), env };
    let policy = Policy::load(Path::new(&world.path(manifest)), &caller, Chosen::ByUser).unwrap();
    survey(policy, &caller, 1000, 1000, Purpose::Report).unwrap().rules
}

#[test]
fn what_a_run_was_allowed_stays_allowed_and_nothing_else_becomes_so() {
    const FOLDERS: &[&str] = &[
        "work",
        "work/a",
        "work/a/b",
        "outside",
        "outside/a",
        "outside/a/b",
        "outside/b",
        "outside/c",
        "outside/d",
        "outside/repo",
        "outside/repo/a",
        "home/notes",
        "home/.tool",
    ];
    for seed in 0..16 {
        let (world, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
        let folders: Vec<_> = FOLDERS.iter().map(|folder| world.mkdir(&format!("../{folder}"))).collect();
        folders.iter().for_each(|folder| drop(world.write(&format!("{folder}/file"), "text")));
        world.write("../outside/repo/Cargo.toml", "");
        let mut pick =
            |count| (0..count).map(|_| random.choice(&folders).unwrap().clone()).collect::<Vec<_>>();
        let (reads, writes, flag, places) = (pick(3), pick(3), pick(1).remove(0), pick(12));
        let loose = |reads: &[String], writes: &[String]| {
            format!(
                "[capabilities]\nfs_read = {reads:?}\nfs_write = {writes:?}\n[policy]\non_denial = 'warn'"
            )
        };
        world.manifest(loose(&reads, &writes));
        // In half of the runs, one more grant comes from a flag.
        let flags = [["--read", &flag], ["--write", &flag]];
        // A `--read` inside a writable folder takes away, which no allowed event can show.
        let takes_away = seed % 4 == 0 && writes.iter().any(|folder| flag.starts_with(folder));
        let flags = flags.get(seed as usize % 4).filter(|_| !takes_away).map_or(&[][..], |flags| flags);
        let with_flag = |name, grants: &[String]| {
            [grants, if flags.first() == Some(&name) { std::slice::from_ref(&flag) } else { &[] }].concat()
        };
        world.write("../all.toml", loose(&with_flag("--read", &reads), &with_flag("--write", &writes)));
        let steps =
            ["cat @/file", "ls @", "stat @", "echo >> @/file", "touch @/new", "mkdir @/made", "rm @/file"];
        let script: String =
            places.iter().map(|at| random.choice(steps).unwrap().replace('@', at) + "\n").collect();
        traced(&world, flags, &script).output();
        tighten(&world, &[]);

        let context =
            format!("seed {seed}\n{}\n{script}\n{}", world.read("../all.toml"), world.read("../tight.toml"));
        let (before, after) = (rules(&world, "../all.toml"), rules(&world, "../tight.toml"));
        let allows =
            |rules: &Rules, subject: &Subject, found| rules.decide(subject, found).verdict == Verdict::Allow;
        let mut checked = 0;
        for line in world.read("../trace.jsonl").lines() {
            let event: Value = serde_json::from_str(line).unwrap();
            let path = event["target"].as_str().unwrap();
            let subject = match (event["verdict"].as_str(), event["kind"].as_str().unwrap()) {
                (Some("allow"), "read") => Subject::Read(path.into()),
                (Some("allow"), "write") => Subject::Write(path.into()),
                (Some("allow"), "exec") => Subject::Exec(path.into()),
                _ => continue,
            };
            // A folder that only led to an unused grant goes with that grant.
            if event["reason"].as_str().is_some_and(|reason| !reason.contains("only what is granted")) {
                let found =
                    if allows(&before, &subject, Found::HostOnly) { Found::HostOnly } else { Found::InBox };
                assert!(allows(&after, &subject, found), "{subject} is lost: {context}");
                checked += 1;
            }
        }
        assert!(checked > 10, "{context}");
        for file in
            folders.iter().flat_map(|folder| ["file", "other"].map(|name| Path::new(folder).join(name)))
        {
            for subject in [Subject::Read(file.clone()), Subject::Write(file)] {
                let is_new =
                    allows(&after, &subject, Found::HostOnly) && !allows(&before, &subject, Found::HostOnly);
                assert!(!is_new, "{subject} is new: {context}");
            }
        }
    }
}
