//! `run --detach`, and `collect`.

use crate::support::Signal;
use crate::{Site, eventually};

#[test]
fn detached_runs_are_collected_later_with_all_that_they_made() {
    let site = Site::new();
    let start = |number: i32| {
        let script = format!("echo out {number}; echo err >&2; echo {number} >made; exit {number}");
        site.sh(&["--detach"], &script).ok().stdout.trim().to_owned()
    };
    let ids = [start(0), start(5)];
    assert!(site.runs().iter().all(|run| run["state"] == "detached"));
    for verb in ["diff", "apply", "discard", "receipt"] {
        site.stockade(&[verb, &ids[0]]).output().code(2).stderr_has("stockade collect");
    }
    site.stockade(&["prune", "--all"]).ok();
    for (id, number) in ids.iter().zip([0, 5]) {
        // The run keeps its own cluster and namespace.
        let collect = site.world.stockade(&["collect", id]);
        collect.output().code(number).stdout_is(&format!("out {number}\n")).stderr_has("err\n");
        assert!(site.changes(id).contains(&format!("+{number}")));
        assert_eq!(site.receipt(id)["status"], number);
        site.stockade(&["collect", id]).output().code(125).stderr_has("is not detached");
    }
    site.is_cleaned_up();
}

#[test]
fn a_detached_run_outlives_an_interrupted_collect_until_it_is_stopped() {
    let site = Site::new();
    let id = site.sh(&["--detach"], "echo started; sleep 1000").ok().stdout.trim().to_owned();
    for signal in [Signal::INT, Signal::KILL] {
        let mut collect = site.stockade(&["collect", &id]).spawn();
        collect.expect("started");
        site.stockade(&["collect", &id]).output().code(125).stderr_has("still running");
        collect.signal(signal);
        collect.finish();
        assert_eq!(site.runs()[0]["state"], "detached");
    }
    site.stockade(&["stop", &id]).ok();
    assert_eq!(site.receipt(&id)["ending"], "stopped");
    assert_eq!(site.read(&format!("{}/stockade/runs/{id}/stdout", site.state)), "started\n");
    site.is_cleaned_up();
}

#[test]
fn a_detached_run_whose_pod_is_gone_is_closed() {
    let site = Site::new();
    let id = site.sh(&["--detach"], "sleep 1000").ok().stdout.trim().to_owned();
    site.kubectl(&["delete", "jobs", "--all"]).ok();
    eventually("the pod to go", || site.objects().is_empty().then_some(()));
    site.stockade(&["collect", &id]).output().code(125).stderr_has("its pod is gone");
    assert_eq!(site.runs()[0]["state"], "error");
}

#[test]
fn a_step_of_a_detached_run_is_answered_while_it_is_collected() {
    let site = Site::new();
    site.manifest("policy.ask = ['exec:git']");
    let id = site.sh(&["--detach"], "git --version").ok().stdout.trim().to_owned();
    let collect = site.stockade(&["collect", &id]).spawn();
    let step =
        eventually("a waiting step", || site.stockade(&["approvals", "--json"]).ok().json().get(0).cloned());
    site.stockade(&["approve", &id, &step["step"].to_string()]).ok();
    collect.finish().code(0).stdout_has("git version");
    site.receipt(&id);
}
