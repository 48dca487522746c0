//! Runs that do not start, or are cut short.

use crate::support::Signal;
use crate::{IMAGE, Site, eventually};

const WAITS: &str = "echo half >made; echo started; sleep 1000";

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
        site.host(&["pkill", "-KILL", "--parent", &run.pid().to_string(), "--exact", "kubectl"]).ok();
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

    site.create("kind: ResourceQuota\nmetadata: {name: none}\nspec: {hard: {pods: 0}}");
    site.kubectl(&["wait", "--for=jsonpath={.status.used.pods}=0", "resourcequota/none"]).ok();
    let mut waiting = run(IMAGE).under(&["sh", "-c", "exec \"$@\" 2>&1", "-"]).spawn();
    waiting.expect("waits for room on the cluster: exceeded quota");
    waiting.signal(Signal::INT);
    waiting.finish().code(130);
    assert_eq!(site.runs().len(), 0);
    site.is_cleaned_up();
}
