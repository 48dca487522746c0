//! Runs that do not start, or are cut short.

use rustix::process::{Pid, kill_process};

use crate::support::{Running, Signal};
use crate::{IMAGE, Site, eventually};

const WAITS: &str = "echo half >made; echo started; sleep 1000";

/// The process that carries a run's stream, or watches for its pod.
fn kubectl_of(run: &Running) -> i32 {
    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.pid())).unwrap();
    let is_stream = |pid: &&str| {
        let words = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        words.contains("--stdin") || words.contains("--watch")
    };
    children.split_whitespace().find(is_stream).unwrap().parse().unwrap()
}

#[test]
fn a_pod_deleted_in_mid_run_is_reported_with_its_record_so_far() {
    let site = Site::new();
    let mut run = site.sh(&[], WAITS).spawn();
    run.expect("started");
    site.kubectl(&["delete", "pods", "--all", "--wait=false"]).ok();
    run.finish().code(125).stderr_has("pod was deleted in mid-run").stderr_has("has its record so far");
    assert!(site.targets("write", "allow").contains(&site.path("made")));
    assert_eq!(site.receipt("last")["ending"], "error");
    assert!(site.changes("last").contains("+half"));
    site.is_cleaned_up();
}

#[test]
fn a_pod_that_dies_without_a_word_leaves_its_record_and_no_changes() {
    let site = Site::new();
    site.write("kept", "");
    let mut run = site.sh(&[], WAITS).spawn();
    run.expect("started");
    eventually("the record", || site.targets("write", "allow").contains(&site.path("made")).then_some(()));
    // The container's first process ends at once if its inbox is damaged.
    let pod = site.kubectl(&["get", "pods", "-o", "name"]).ok().stdout;
    let _ = site
        .kubectl(&[
            "exec",
            pod.trim(),
            "-c",
            "agent",
            "--",
            "sh",
            "-c",
            "yes | head -c 99 >>/.stockade/inbox",
        ])
        .output();
    run.finish().code(125).stderr_has("its pod has ended").stderr_has("its changes did not come back");
    assert_eq!(site.receipt("last")["held"]["changes"], serde_json::json!([]));
    site.is_cleaned_up();
}

#[test]
fn ctrl_c_and_stop_reach_the_program_and_leave_nothing() {
    let site = Site::new();
    let mut run = site.sh(&[], &format!("trap 'echo interrupted; exit 3' INT; {WAITS} & wait")).spawn();
    run.expect("started");
    run.signal(Signal::INT);
    run.finish().code(3).stdout_has("interrupted").stderr_has("holds 1 change");
    let mut run = site.sh(&[], WAITS).spawn();
    run.expect("started");
    eventually("the record", || {
        (site.runs()[0]["state"] == "running" && site.runs()[0]["cwd"].is_string()).then_some(())
    });
    site.stockade(&["stop", "last"]).ok();
    run.finish().code(143);
    assert_eq!(site.runs()[0]["state"], "stopped");
    site.is_cleaned_up();
}

#[test]
fn a_second_ctrl_c_gives_the_pod_up() {
    let site = Site::new();
    let mut run = site.sh(&[], "trap 'echo caught' INT; echo started; while :; do sleep 1; done").spawn();
    for word in ["started", "caught"] {
        run.expect(word);
        run.signal(Signal::INT);
    }
    run.finish().code(130).stderr_has("its pod was given up");
    assert_eq!(site.runs()[0]["state"], "stopped");
    site.is_cleaned_up();
}

#[test]
fn a_lost_client_leaves_nothing() {
    let site = Site::new();
    site.manifest(
        "capabilities.fs_write = ['work']\nsecrets.TOKEN = { from = 'env:KEY', hosts = ['api.test'] }",
    );
    let mut run = site.sh(&[], WAITS).env("KEY", "made-up-key-0123456789").spawn();
    run.expect("started");
    assert_eq!(site.objects().lines().count(), 4);
    run.signal(Signal::KILL);
    site.is_cleaned_up();
    assert_eq!(site.runs()[0]["state"], "crashed");
    site.stockade(&["diff", "last"]).output().code(2).stderr_has("have not come back");
}

#[test]
fn a_broken_connection_is_made_anew_and_loses_nothing() {
    let site = Site::new();
    let mut run = site.run(&["--quiet"], &["cat"]).spawn();
    for round in 0..3 {
        run.send(&format!("{round}\n")).expect(&format!("{round}\n"));
        kill_process(Pid::from_raw(kubectl_of(&run)).unwrap(), Signal::KILL).unwrap();
    }
    run.send("end\n");
    run.finish().code(0).stdout_is("0\n1\n2\nend\n");
}

#[test]
fn a_pod_that_cannot_start_says_why_and_leaves_nothing() {
    let site = Site::new();
    let run = |image| site.stockade(&["run", "--backend", "kubernetes", "--image", image, "--", "true"]);
    // Nothing listens on that port.
    run("localhost:8008/missing:1")
        .output()
        .code(125)
        .stderr_has("cannot get the image localhost:8008/missing:1");
    site.is_cleaned_up();

    site.create(
        "kind: LimitRange\nmetadata: {name: small}\nspec: {limits: [{type: Container, max: {memory: 64Mi}}]}",
    );
    run(IMAGE).output().code(125).stderr_has("does not admit the pod").stderr_has("maximum memory usage");
    site.kubectl(&["delete", "limitrange", "small"]).ok();

    site.allow_no_pods();
    let mut waiting = run(IMAGE).under(&["sh", "-c", "exec \"$@\" 2>&1", "-"]).spawn();
    waiting.expect("waits for room on the cluster: exceeded quota");
    let watcher = format!("/proc/{}/exe", kubectl_of(&waiting));
    waiting.signal(Signal::INT);
    waiting.finish().code(130);
    eventually("kubectl to end", || std::fs::read_link(&watcher).err());
    assert_eq!(site.runs().len(), 0);
    site.is_cleaned_up();
}

#[test]
fn a_job_past_its_deadline_is_reported_with_its_changes() {
    let site = Site::new();
    let mut run = site.sh(&["--timeout", "5000"], WAITS).spawn();
    run.expect("started");
    let job = site.kubectl(&["get", "jobs", "-o", "json"]).ok().json()["items"][0].clone();
    assert!(job["spec"]["activeDeadlineSeconds"].as_u64().unwrap() >= 5600);
    let name = job["metadata"]["name"].as_str().unwrap();
    site.kubectl(&["patch", "job", name, "--patch", r#"{"spec": {"activeDeadlineSeconds": 1}}"#]).ok();
    run.finish().code(125).stderr_has("the Job's deadline");
    assert!(site.changes("last").contains("+half"));
    site.is_cleaned_up();
}

#[test]
fn a_fleet_that_is_stopped_or_killed_leaves_nothing() {
    let site = Site::new();
    site.write("one.toml", "agent.command = ['sh', '-c', 'echo started; sleep 1000']");
    site.write("fleet.toml", "agents.one.config = 'one.toml'");
    let fleet = || {
        let fleet =
            site.stockade(&["fleet", "run", "fleet.toml", "--backend", "kubernetes", "--image", IMAGE]);
        fleet.under(&["sh", "-c", "exec \"$@\" 2>&1", "-"]).spawn()
    };
    let mut run = fleet();
    run.expect("started");
    run.signal(Signal::KILL);
    eventually("the agent's record", || {
        site.runs().iter().any(|run| run["state"] == "stopped").then_some(())
    });
    site.is_cleaned_up();

    site.allow_no_pods();
    let mut run = fleet();
    run.expect("waits for room on the cluster");
    run.signal(Signal::INT);
    run.finish().code(130);
    site.is_cleaned_up();
}
