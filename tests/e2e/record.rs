//! The record of real runs, the closing words, and `runs`, `show`, `trace`, `stop` and `prune`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{CHECKOUT, PYTHON, Running, Server, Signal, World, wait_until};

fn folder(world: &World, id: &str) -> String {
    format!("{}/stockade/runs/{id}", world.state)
}

fn runs(world: &World) -> Vec<Value> {
    world.stockade(&["runs", "--json"]).ok().json().as_array().unwrap().clone()
}

fn ids(world: &World) -> Vec<String> {
    runs(world).iter().map(|run| run["id"].as_str().unwrap().to_owned()).collect()
}

fn last_record(world: &World) -> String {
    format!("{}/record.jsonl", folder(world, &ids(world)[0]))
}

/// A run that goes on until it is ended.
fn live(world: &World) -> Running {
    let mut running = world.sh(&[], "echo up; exec sleep 600").spawn();
    running.expect("up\n");
    running
}

/// A run that began and crashed `days` ago.
fn plant(world: &World, id: &str, days: i64) {
    let time = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days);
    let line =
        json!({"v": 1, "seq": 1, "time": time, "kind": "start", "target": "old", "prev": "0".repeat(64)});
    world.write(&format!("{}/record.jsonl", folder(world, id)), format!("{line}\n"));
}

#[test]
fn runs_lists_how_each_run_ended_newest_first() {
    let world = World::new();
    assert!(runs(&world).is_empty());
    world.stockade(&["show", "last"]).output().code(2).stderr_has("no runs");

    world.manifest("");
    world.sh(&[], "exit 7").output().code(7);
    world.sh(&[], &format!("echo > {}/a; true", world.outside)).output().code(123);
    world.run(&["--timeout", "1"], &["sleep", "600"]).output().code(124).stderr_has("raise max_wall_sec");

    let runs = runs(&world);
    let ends: Vec<_> = runs.iter().map(|run| json!([run["state"], run["status"], run["denials"]])).collect();
    assert_eq!(ends, [json!(["limit", 124, 0]), json!(["denied", 123, 1]), json!(["exited", 7, 0])]);
    assert_eq!(runs[2]["command"], json!(["sh", "-c", "exit 7"]));
    world.stockade(&["runs"]).ok().stdout_has(&ids(&world)[2]).stdout_has("sh -c 'exit 7'");
    world.stockade(&["show", "last"]).ok().stdout_has("max_wall_sec stopped the run");
    world.stockade(&["show", "nothing"]).output().code(2).stderr_has("stockade runs");
}

#[test]
fn show_and_the_closing_words_tell_what_happened_and_the_fix() {
    let world = World::new();
    let server = Server::http(&"x".repeat(5000));
    let (host, outside) = (format!("localhost:{}", server.port), &world.outside);
    let script = format!("curl -s http://{host}/ > page; for n in 1 2; do echo > {outside}/a; done; true");
    let fix = format!("--write {outside}");
    let run = world.sh(&["--host", &host], &script).ok().stderr_has("(×2)").stderr_has(&fix);
    let id = &ids(&world)[0];
    run.stderr_has(&format!("denied 1 thing in run {id}\n"));

    let shown = world.stockade(&["show", &id[..3], "--json"]).ok().json();
    let row = |list: &str, end: &str| {
        let found =
            shown[list].as_array().unwrap().iter().find(|row| row["target"].as_str().unwrap().ends_with(end));
        found.unwrap_or_else(|| panic!("no {end} in {list}: {shown:#}"))
    };
    assert_eq!(row("programs", "/curl")["count"], 1);
    assert_eq!(row("written", &world.path("page"))["count"], 1);
    assert!(row("connections", &format!(":{}", server.port))["bytes_received"].as_u64().unwrap() > 5000);
    assert_eq!(row("denied", &format!("{outside}/a"))["count"], 2);
    assert_eq!(shown["chain"]["intact"], true);
    world
        .stockade(&["show", id])
        .ok()
        .stdout_has(&fix)
        .stdout_has("received 4.9 KiB")
        .stdout_has("chain intact");
}

#[test]
fn trace_prints_the_stored_bytes_and_the_documented_check_agrees() {
    let world = World::new();
    world.sh(&[], "for n in $(seq 1000); do echo > $n; done").ok();
    let stored = world.read(&last_record(&world));
    world.stockade(&["trace", "last"]).ok().stdout_is(&stored).stderr_is("");
    let lines: Vec<Value> = stored.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(world.events(), lines);
    assert_eq!([&lines[0]["kind"], &lines[lines.len() - 1]["kind"]], ["start", "exit"]);
    world.host_sh(r#""$STOCKADE" trace last | head -n 1"#).ok().stdout_has("start").stderr_is("");
    world.host_sh(r#""$STOCKADE" trace last > /dev/full"#).output().code(2).stderr_has("No space left");
    world.stockade(&["show", "last"]).ok().stdout_has("and 960 more");

    let docs = fs::read_to_string(format!("{CHECKOUT}/docs/record.md")).unwrap();
    let check = docs.split("```python\n").nth(1).unwrap().split("```").next().unwrap();
    world.host(&[PYTHON, "-c", check, &folder(&world, &ids(&world)[0])]).ok();
}

#[test]
fn an_edited_record_is_called_broken() {
    let world = World::new();
    world.sh(&[], "echo > traces; exit 3").output().code(3);
    let path = last_record(&world);
    let stored = world.read(&path);
    let without_exit = &stored[..=stored.trim_end().rfind('\n').unwrap()];
    let edits = [
        stored.replace("/traces", "/nought"),
        stored.replace(r#""status":3"#, r#""status":0"#),
        without_exit.to_owned(),
        format!("junk\n{stored}"),
    ];
    for edited in edits {
        world.write(&path, edited);
        world.stockade(&["show", "last"]).output().code(1).stdout_has("CHAIN BROKEN").stderr_has("BROKEN");
        assert_eq!(
            world.stockade(&["show", "last", "--json"]).output().code(1).json()["chain"]["intact"],
            false
        );
        assert!(world.stockade(&["trace", "last", "--json"]).output().code(1).json().is_array());
    }
    world.write(&path, stored.replace(r#""v":1"#, r#""v":2"#));
    world.stockade(&["show", "last"]).output().code(2).stderr_has("record format 2");
}

#[test]
fn g10_a_file_name_cannot_steer_the_terminal_through_our_reports() {
    let world = World::new();
    let name = "a\x1b[2J\u{9b}\u{202e}\r";
    let script = format!(
        "echo > '{name}'; echo > \"$(printf 'b\\377')\"; (echo > '{}/{name}') 2>&-; true",
        world.outside
    );
    let mut reports = vec![world.sh(&[], &script).ok().stderr_has("denied 1 thing").stderr];
    for args in [&["runs"][..], &["show", "last"], &["trace", "last"]] {
        reports.push(world.stockade(args).ok().stdout);
        reports.push(world.stockade(&[args, &["--json"]].concat()).ok().stdout);
    }
    for report in reports {
        assert!(!report.contains(['\x1b', '\u{9b}', '\u{202e}', '\r']), "{report:?}");
    }
    assert_eq!(world.targets("write", "allow"), [world.path(name), world.path(r"b\xff")]);
}

#[test]
fn stop_ends_a_live_run_even_a_suspended_one() {
    for suspend in [false, true] {
        let world = World::new();
        let running = live(&world);
        assert_eq!(runs(&world)[0]["state"], "running");
        world.stockade(&["show", "last"]).ok().stdout_has("running").stdout_has("chain intact");
        if suspend {
            running.signal(Signal::STOP);
            let status = format!("/proc/{}/status", running.pid());
            wait_until("the run to be suspended", || world.read(&status).contains("T (stopped)"));
        }
        let report = world.stockade(&["stop", "last", "--json"]).ok().json();
        assert_eq!(json!([report["was_running"], report["state"]]), json!([true, "stopped"]));
        running.finish().code(143);
        world.stockade(&["stop", "last"]).output().code(1).stderr_has("not running");
    }
}

#[test]
fn a_killed_run_is_listed_as_crashed_and_its_record_opens() {
    let world = World::new();
    let running = live(&world);
    running.signal(Signal::KILL);
    running.finish();
    assert_eq!(runs(&world)[0]["state"], "crashed");
    world.stockade(&["stop", "last"]).output().code(1).stderr_has("crashed");

    let path = last_record(&world);
    let stored = world.read(&path);
    world.write(&path, format!("{stored}{{\"v\":1,\"se"));
    world.stockade(&["show", "last"]).ok().stdout_has("chain intact; an unfinished last line");
    world.stockade(&["trace", "last"]).ok().stdout_is(&stored).stderr_has("never finished");
}

#[test]
fn a_run_killed_before_it_had_a_record_opens_empty_and_a_removed_record_does_not() {
    let world = World::new();
    world.run(&[], &["true"]).ok();
    fs::remove_file(last_record(&world)).unwrap();
    world.stockade(&["show", "last"]).output().code(2).stderr_has("No such file");

    world.mkdir(&folder(&world, "bbbbbb"));
    world.stockade(&["show", "bbbbbb"]).ok().stdout_has("0 events");
    world.stockade(&["trace", "bbbbbb"]).ok().stdout_is("");
    world.stockade(&["receipt", "bbbbbb"]).output().code(2);
}

#[test]
fn a_full_record_stops_the_run_and_names_its_key() {
    let world = World::new();
    world.manifest("[limits]\nmax_record_mb = 1\n");
    let script = "for n in $(seq 20000); do echo > /dev/null; done 2>&-; exec sleep 600";
    world.sh(&[], script).output().code(124).stderr_has("raise max_record_mb");
    assert_eq!(runs(&world)[0]["state"], "limit");
    assert!(fs::metadata(last_record(&world)).unwrap().len() < (1 << 20) + 4096);
    world.stockade(&["show", "last"]).ok().stdout_has("chain intact");
}

#[test]
fn a_record_that_cannot_be_written_stops_the_run_and_still_opens() {
    let world = World::new();
    // A cap on file size cuts a write short, as a full disk does.
    let capped = ["sh", "-c", r#"trap '' XFSZ; ulimit -S -f 200; exec "$@""#, "sh"];
    let script = "for n in $(seq 20000); do echo > /dev/null; done 2>&-; exec sleep 600";
    world.sh(&[], script).under(&capped).output().code(125).stderr_has("cannot write the record");
    assert_eq!(runs(&world)[0]["state"], "crashed");
    world.stockade(&["show", "last"]).ok().stdout_has("chain intact");
}

#[test]
fn prune_goes_by_age_and_count_and_spares_a_live_run() {
    let world = World::new();
    let _running = live(&world);
    let alive = ids(&world).remove(0);
    for (id, days) in [("222222", 1), ("333333", 5), ("444444", 10), ("555555", 29), ("666666", 31)] {
        plant(&world, id, days);
    }
    let removed = |flags: &[&str]| {
        world.stockade(&[&["prune", "--json"], flags].concat()).ok().json()["removed"].take()
    };

    world.stockade(&["prune", "--all", "--dry-run"]).ok().stdout_has("would remove 5 runs");
    world.stockade(&["prune", "--all", "--keep", "1"]).output().code(2);
    world.stockade(&["prune"]).ok().stdout_has("removed 1 run older than 30 days").stdout_has("kept 4 runs");
    assert_eq!(removed(&["--older-than", "7", "--keep", "4"]), json!(["555555"]));
    assert_eq!(removed(&["--older-than", "7"]), json!(["444444"]));
    assert_eq!(removed(&["--keep", "2"]), json!(["333333"]));
    assert_eq!(removed(&["--all"]), json!(["222222"]));
    assert_eq!(ids(&world), [alive]);
}

#[test]
fn an_unreadable_run_breaks_neither_runs_nor_prune() {
    let world = World::new();
    plant(&world, "222222", 40);
    world.write(&format!("{}/record.jsonl", folder(&world, "333333")), b"\xff\x00\n");
    world.stockade(&["runs"]).ok().stdout_has("222222").stdout_has("unreadable").stdout_has("damaged");
    world.stockade(&["prune"]).ok();
    assert_eq!(ids(&world), ["333333"]);
    world.stockade(&["prune", "--all"]).ok();
    assert!(ids(&world).is_empty());
}
