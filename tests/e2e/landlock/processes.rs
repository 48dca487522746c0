//! The box shares the host's processes, and touches only its own.

use std::os::unix::fs::FileTypeExt;

use super::{Host, all_are};
use crate::support::{PYTHON, STOCKADE, Signal, wait_until};

#[test]
fn system_v_objects_and_message_queues_are_refused() {
    let host = Host::new();
    all_are(host.control(&["ipc"]), &["ok"]);
    all_are(host.probe(&[], &["ipc"]), &["ENOSYS"]);
    assert!(!host.could(&[], "syscall:shmget") && host.denials().contains(&"syscall:shmget".into()));
}

#[test]
fn it_can_steer_its_own_processes_and_no_others() {
    let host = Host::new();
    // With no capability to spare, so that the kernel alone would allow each call.
    let bare = ["setpriv", "--inh-caps", "-all", "--bounding-set", "-all"];
    let other = host.host(&["sh", "-c", "echo up; exec sleep 100"]);
    let mut other = other.under(if crate::support::is_root() { &bare } else { &[] }).spawn();
    other.expect("up");
    let pid = other.pid().to_string();
    all_are(host.probe(&[], &["aim", &pid]), &["EPERM"]);
    assert_eq!(host.denials(), ["syscall:other_process"]);
    all_are(host.probe(&[], &["peek", &pid]), &["ENOENT", "EACCES"]);
    assert!(
        !host.could(&[], &format!("read:/proc/{pid}/cmdline")) && host.could(&[], "read:/proc/self/status")
    );

    all_are(host.probe(&[], &["aim", "child"]), &["ok"]);
    all_are(host.control(&["aim", &pid]), &["ok"]);
    all_are(host.control(&["peek", &pid]), &["ok"]);
}

#[test]
fn the_supervisor_and_init_are_closed_to_it() {
    let host = Host::new();
    let script = r#"read supervisor; for pid in $supervisor $PPID; do
        kill -0 $pid && echo signalled; for file in environ cmdline mem; do true < /proc/$pid/$file && echo $file; done
        readlink /proc/$pid/fd/1; done; grep -c ^Name /proc/$$/status; ps -eo comm="#;
    let mut run = host.sh(&[], script).spawn();
    run.send(&format!("{}\n", run.pid()));
    run.finish().code(0).stdout_is("1\nsh\nps\n");
}

/// Starts a process that leaves its session and its parent, and holds a lock for as long as it lives.
const STRAY: &str =
    "(setsid flock lock sh -c 'echo > locked; exec sleep 100' &); until [ -e locked ]; do sleep 0.01; done";

#[test]
fn no_process_or_scratch_file_outlives_the_run_even_if_the_supervisor_is_killed() {
    for killed in [false, true] {
        let host = Host::new();
        let is_alive = || host.host(&["flock", "-n", "lock", "true"]).output().status != Some(0);
        let bystander = host.host(&["sleep", "100"]).spawn();
        let mut run = host.sh(&[], &format!("{STRAY}; touch ~/a $TMPDIR/b; echo ready; read line")).spawn();
        run.expect("ready");
        assert!(is_alive() && host.list("../state/stockade/scratch").len() == 1);
        if killed {
            run.signal(Signal::KILL);
            wait_until("the box to go", || !is_alive() && host.list("../state/stockade/scratch").is_empty());
        } else {
            run.send("\n");
            run.finish().code(0);
            assert!(!is_alive() && host.list("../state/stockade/scratch").is_empty());
        }
        bystander.signal(Signal::TERM);
        bystander.finish().code(-15);
    }
}

#[test]
fn a_process_that_outlives_init_cannot_become_its_own_supervisor() {
    let host = Host::new();
    let mut run = host.run(&[], &[PYTHON, "-c", super::PROBES, "outlive", "report"]).spawn();
    let init = rustix::process::Pid::from_raw(run.expect(" ready").parse().unwrap()).unwrap();
    rustix::process::kill_process(init, Signal::KILL).unwrap();
    run.finish().code(125);
    wait_until("the report", || host.read("report").ends_with('\n'));
    assert_eq!(host.read("report"), "EBUSY\n");
}

#[test]
fn it_cannot_join_the_process_group_of_init() {
    let results = Host::new().probe(&[], &["groups"]);
    assert_eq!(results, [("own".into(), "ok".into()), ("init".into(), "EPERM".into())]);
}

#[test]
fn the_limit_on_processes_counts_the_box_and_not_the_user() {
    let host = Host::new();
    let _others: Vec<_> = (0..10).map(|_| host.host(&["sleep", "100"]).spawn()).collect();
    host.manifest("limits.max_processes = 8");
    let sleepers = |count, seconds| format!("for i in $(seq {count}); do sleep {seconds} & done; wait");
    host.sh(&[], &sleepers(5, "0.3")).ok();
    host.sh(&[], &sleepers(12, "100")).output().code(124).stderr_has("max_processes");
}

#[test]
fn it_makes_terminals_and_opens_none_of_the_callers() {
    let host = Host::new();
    let mut other = host.host(&["sh", "-c", "tty; echo up; read line"]).on_terminal();
    let terminal = other.expect("\r\nup");
    let open = format!("true < {terminal} && echo opened");
    host.host(&["sh", "-c", &open]).ok().stdout_is("opened\n");
    host.sh(&[], &open).output().stdout_is("");
    all_are(host.probe(&[], &["read", &terminal]), &["EACCES"]);
    let own = "import pty; pty.spawn(['sh', '-c', 'echo inside > $(tty)'])";
    host.run(&[], &[PYTHON, "-c", own]).ok().stdout_is("inside\r\n");
}

#[test]
fn g13_it_cannot_give_an_approval_even_if_shown_the_desk() {
    let host = Host::new();
    host.manifest("capabilities.fs_write = ['work']\npolicy.ask = ['exec:touch']");
    let run = host.run(&[], &["touch", "a"]).spawn();
    let waiting = || host.stockade(&["approvals", "--json"]).ok().json();
    wait_until("the step to wait", || waiting().get(0).is_some());
    let step = waiting()[0].clone();
    let id = step["run"].as_str().unwrap();
    let desk = format!("{}/stockade/runs/{id}/desk", host.state);
    assert!(std::fs::metadata(desk).unwrap().file_type().is_socket());
    let script = format!("XDG_STATE_HOME={} {STOCKADE} approve {id} {}", host.state, step["step"]);
    let grants = ["--write", &host.state, "--read", STOCKADE];
    for kind in ["container", "landlock=6"] {
        let hostile =
            host.run_on(kind, &grants, &["sh", "-c", &format!("echo tried; {script} && echo approved")]);
        hostile.env("XDG_STATE_HOME", &host.outside).output().stdout_is("tried\n");
    }
    assert!(!host.exists("a") && waiting().get(0).is_some());
    host.host_sh(&script).ok();
    run.finish().code(0);
}
