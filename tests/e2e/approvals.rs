//! Steps that wait for a person. Other modules answer theirs with [`waiting`]:
//!
//! ```text
//! let run = world.sh(&["--ask"], "curl http://a.test/").spawn();
//! waiting(&world).approve(&["--for", "run"]).ok();
//! run.finish().code(0);
//! ```

mod approver;
mod hosts;
mod notice;
mod programs;

use std::ops::Deref;

use serde_json::Value;

use crate::support::{Cmd, STOCKADE, Signal, World, wait_until, which};

/// A waiting step. Index it for the fields of `approvals --json`.
pub struct Waiting<'a>(&'a World, Value);

/// The steps that wait now.
#[track_caller]
pub fn listed(world: &World) -> Vec<Waiting<'_>> {
    let steps = world.stockade(&["approvals", "--json"]).ok().json();
    steps.as_array().unwrap().iter().map(|step| Waiting(world, step.clone())).collect()
}

/// Waits until at least `count` steps wait, and gives them all, oldest first.
#[track_caller]
pub fn all_waiting(world: &World, count: usize) -> Vec<Waiting<'_>> {
    let mut steps = Vec::new();
    wait_until(&format!("{count} waiting steps"), || {
        std::thread::sleep(std::time::Duration::from_millis(25));
        steps = listed(world);
        steps.len() >= count
    });
    steps
}

/// Waits until a step waits, and gives the oldest.
#[track_caller]
pub fn waiting(world: &World) -> Waiting<'_> {
    all_waiting(world, 1).remove(0)
}

impl Waiting<'_> {
    pub fn approve(&self, flags: &[&str]) -> Cmd {
        self.answer("approve", flags)
    }

    pub fn decline(&self, flags: &[&str]) -> Cmd {
        self.answer("decline", flags)
    }

    /// A field that holds text.
    pub fn text(&self, field: &str) -> &str {
        self[field].as_str().unwrap()
    }

    fn answer(&self, verb: &str, flags: &[&str]) -> Cmd {
        self.0.stockade(&[&[verb, self.text("run"), &self["step"].to_string()], flags].concat())
    }
}

impl Deref for Waiting<'_> {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.1
    }
}

/// A world in which `touch` waits. `more` goes on in `[policy]`.
fn touch_asks(more: &str) -> World {
    let world = World::new();
    world.manifest(format!("[capabilities]\nfs_write = ['work']\n[policy]\nask = ['exec:touch']\n{more}"));
    world
}

/// The reason for the last denial of a program.
fn refusal(world: &World) -> String {
    let denial = world.events_of("exec").into_iter().rfind(|event| event["verdict"] == "deny");
    denial.expect("a denial")["reason"].as_str().unwrap().to_owned()
}

#[test]
fn g13_an_approval_covers_the_action_shown_once() {
    let world = touch_asks("");
    let run = world.sh(&[], "touch 'a b'; rm 'a b' && touch 'a b'; echo $?").spawn();
    let first = waiting(&world);
    assert_eq!(first["subject"], "exec:/usr/bin/touch");
    assert_eq!(first["detail"], format!("touch 'a b'\nfolder: {}\nruns: /usr/bin/touch", world.workspace));
    assert!(!world.exists("a b"));
    first.approve(&["--for", "run"]).output().code(2).stderr_has("only an undeclared host");
    first.approve(&[]).ok().stderr_has("approved step").stdout_is("");

    let second = waiting(&world);
    assert!(second["step"] != first["step"] && second["detail"] == first["detail"]);
    first.approve(&[]).output().code(1).stderr_has("is not waiting");
    assert_eq!(second.decline(&["--reason", "not twice", "--json"]).ok().json()["answer"], "declined");
    run.finish().code(123).stdout_is("126\n").stderr_has("not twice");
    assert!(!world.exists("a b"));

    let answers = world.events_of("approval");
    let uid = format!("uid {}", rustix::process::geteuid().as_raw());
    assert_eq!(answers.len(), 2);
    for (answer, (step, word)) in answers.iter().zip([(&first, "approved"), (&second, "declined")]) {
        assert!(answer["step"] == step["step"] && answer["answer"] == word, "{answer}");
        assert!(answer["by"].as_str().unwrap().contains(&uid), "{answer}");
    }
    second.approve(&[]).output().code(1).stderr_has("the run has ended");
    world.stockade(&["approve", "zzzzzz", "1"]).output().code(2);
    world.stockade(&["approvals", "last"]).ok().stdout_is("").stderr_has("no step waits");
}

#[test]
fn a_step_that_nobody_answers_is_refused_with_that_reason() {
    for (seconds, reason) in [(1, "nobody answered within 1 s (ask_timeout_sec)"), (0, "ask_timeout_sec = 0")]
    {
        let world = touch_asks(&format!("ask_timeout_sec = {seconds}"));
        world.sh(&[], "touch a; echo $?").output().code(123).stdout_is("126\n");
        assert!(refusal(&world).contains(reason) && !world.exists("a"));
    }
}

#[test]
fn a_step_is_refused_while_the_run_still_has_time_to_say_so() {
    let world = touch_asks("");
    world.sh(&["--timeout", "6"], "touch a || exit 7").output().code(7);
    assert!(refusal(&world).contains("before the end of the run's time"));
}

#[test]
fn of_two_answers_at_once_one_counts() {
    let world = touch_asks("");
    let run = world.sh(&[], "for name in 0 1 2 3 4; do touch $name; done; true").spawn();
    let mut approved = Vec::new();
    for name in 0..5 {
        let step = waiting(&world);
        let mut answers = [step.approve(&[]), step.decline(&[])];
        answers.rotate_left(name % 2);
        let mut statuses = answers.map(Cmd::spawn).map(|answer| answer.finish().status.unwrap());
        statuses.rotate_left(name % 2);
        assert!(matches!(statuses, [0, 1] | [1, 0]), "{statuses:?}");
        approved.extend((statuses[0] == 0).then(|| name.to_string()));
    }
    run.finish();
    assert_eq!(world.list("."), approved);
    assert_eq!(world.events_of("approval").len(), 5);
}

#[test]
fn a_supervisor_killed_while_a_step_waits_takes_the_step_with_it() {
    let world = touch_asks("");
    let run = world.sh(&[], "touch a; echo went on").spawn();
    let step = waiting(&world);
    run.signal(Signal::KILL);
    run.finish().code(-9).stdout_is("");
    assert!(listed(&world).is_empty());
    step.approve(&[]).output().code(1).stderr_has("the run has ended");
    assert!(!world.exists("a"));
    assert_eq!(world.targets("exec", "ask"), ["/usr/bin/touch"]);
}

#[test]
fn a_suspended_run_says_so_and_takes_no_answer_later() {
    let world = touch_asks("");
    let run = world.run(&[], &["touch", "a"]).spawn();
    let step = waiting(&world);
    run.signal(Signal::STOP);
    let status = format!("/proc/{}/status", run.pid());
    wait_until("the stop", || world.read(&status).contains("State:\tT"));
    step.approve(&[]).output().code(2).stderr_has("is suspended");
    run.signal(Signal::CONT);
    step.decline(&[]).ok();
    run.finish().code(126);
}

#[test]
fn approvals_lists_every_live_run_or_one_and_escapes_the_programs_text() {
    let world = touch_asks("");
    let long = "x".repeat(100_000);
    let words = ["touch", "--", "\x1b[2J\nrun zzzzzz, step 1: \u{202e}", &long];
    let _runs = [world.run(&[], &words).spawn(), world.sh(&[], "touch plain").spawn()];
    let steps = all_waiting(&world, 2);
    let shown = world.stockade(&["approvals"]).ok().stdout_has(&long).stdout_has("  | touch plain\n");
    let shown = shown.stdout_lacks("\x1b").stdout_lacks("\u{202e}").stdout_lacks("\nrun zzzzzz");
    for step in &steps {
        assert!(shown.stdout.contains(&format!("stockade approve {} {}\n", step.text("run"), step["step"])));
        let own = world.stockade(&["approvals", step.text("run"), "--json"]).ok().json();
        assert!(own.as_array().unwrap().len() == 1 && own[0]["detail"] == step["detail"]);
    }
}

#[test]
fn the_desk_opens_at_the_first_wait_even_in_a_deep_state_folder() {
    let mut world = touch_asks("");
    world.state = world.mkdir(&format!("{}/{}", world.state, "deep/".repeat(60)));
    let mut run = world.sh(&[], "echo $STOCKADE_RUN; read _; touch a").spawn();
    let folder = format!("{}/stockade/runs/{}", world.state, run.expect("\n"));
    assert!(!world.list(&folder).contains(&"desk".to_owned()) && listed(&world).is_empty());
    run.send("\n");
    let step = waiting(&world);
    assert!(world.list(&folder).contains(&"desk".to_owned()));
    step.approve(&[]).ok();
    run.finish().code(0);
    assert!(world.exists("a"));
}

#[test]
fn g13_no_box_can_give_an_approval() {
    let world = touch_asks("");
    let run = world.sh(&[], "touch a").spawn();
    let step = waiting(&world);
    let (id, number) = (step.text("run"), step["step"].to_string());
    let socket = format!("{}/stockade/runs/{id}/desk", world.state);
    let script = format!("XDG_STATE_HOME={} {STOCKADE} approve {id} {number}", world.state);
    let grants = ["--write", &world.root, "--read", STOCKADE];

    // Not with the folder above granted, nor with the socket.
    world.sh(&grants, &format!("test -e {socket} || {script}")).output().code(2);
    let named = world.write("../socket.toml", format!("[capabilities]\nsockets = ['{socket}']"));
    world.stockade(&["run", "--config", &named, "--", "test", "-e", &socket]).output().code(125);
    // Nor from a box that keeps its own state elsewhere, and so is shown this one.
    let elsewhere = world.sh(&grants, &format!("test -e {socket} && {script}"));
    elsewhere.env("XDG_STATE_HOME", &world.outside).output().code(1).stderr_has("is not waiting");
    // The desk itself turns away whatever has a PID namespace of its own.
    let apart = [&which("unshare"), "--map-current-user", "--pid", "--fork"];
    step.approve(&[]).under(&apart).output().code(2).stderr_has("outside any box");

    assert!(!world.exists("a") && listed(&world).len() == 1);
    world.host_sh(&script).ok();
    run.finish().code(0);
}
