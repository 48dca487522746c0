//! The program as a process: its arguments, streams, environment, signals and exit status.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::support::{PYTHON, STOCKADE, Signal, World, is_root, wait_until};

#[test]
fn w8_arguments_arrive_unchanged() {
    let words = ["printf", "[%s]", "a!b", "", "c d", "$x", "${HOME}", "~", "--help", "--", "é\n"];
    let world = World::new();
    world.run(&[], &words).ok().stdout_is("[a!b][][c d][$x][${HOME}][~][--help][--][é\n]");
    let output = world.host_sh(r#"$STOCKADE run -- printf %s "$(printf '\377\376')""#).ok();
    assert_eq!(output.stdout_bytes, [0xff, 0xfe]);
}

#[test]
fn w8_binary_data_passes_through_stdin_and_stdout() {
    let mut random = fastrand::Rng::with_seed(8);
    let data: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(3 << 20).collect();
    let world = World::new();
    // With an output limit the bytes are counted on their way, which is another path.
    for manifest in ["", "[limits]\nmax_output_kb = 4096\n"] {
        world.manifest(manifest);
        assert!(world.run(&[], &["cat"]).stdin(&data).ok().stdout_bytes == data);
    }
}

#[test]
fn w8_a_closed_pipe_ends_the_program() {
    let world = World::new();
    for manifest in ["", "[limits]\nmax_output_kb = 1000000\n"] {
        let config = world.manifest(manifest);
        let script = format!("($STOCKADE run --config {config} -- yes; echo $? > status) | head -1");
        world.host_sh(&script).ok().stdout_is("y\n");
        assert_eq!(world.read("status"), "141\n");
    }
}

#[test]
fn stdout_and_stderr_stay_apart_and_a_clean_run_says_one_line_at_most() {
    let output = World::new().sh(&[], "echo out; echo err >&2").ok().stdout_is("out\n");
    assert!(output.stderr.starts_with("err\n") && output.stderr.lines().count() <= 2, "{output}");
}

#[test]
fn streams_can_be_reopened_through_dev() {
    let world = World::new();
    let script = "cat /dev/stdin > /dev/stdout; echo err > /dev/stderr";
    world.sh(&[], script).stdin("piped\n").ok().stdout_is("piped\n").stderr_has("err\n");

    world.write("../outside/in", "from a file\n");
    world.host_sh(&format!("$STOCKADE run -- sh -c '{script}' < ../outside/in > ../outside/out")).ok();
    assert_eq!(world.read("../outside/out"), "from a file\n");
}

#[test]
fn g12_a_file_given_as_stdin_cannot_be_changed() {
    let world = World::new();
    let input = world.write("../outside/in", "kept\n");
    let probe = "sh -c 'cat; echo changed > /proc/self/fd/0; true' < ../outside/in";
    world.host_sh(&format!("$STOCKADE run -- {probe}")).ok().stdout_is("kept\n");
    assert_eq!(world.read(&input), "kept\n");
    world.host_sh(probe).ok();
    assert_eq!(world.read(&input), "changed\n");
}

#[test]
fn g12_a_file_given_as_stdin_is_read_only_even_inside_a_writable_folder() {
    let world = World::new();
    let input = world.write("vendor/in", "one\ntwo\nthree\n");
    let probe = "sh -c 'head -n 1; echo new > /dev/stdin; chmod 666 /dev/stdin; wc -l < /dev/stdin'";
    let script =
        format!("chmod 600 {input}; {{ read a; $STOCKADE run --read vendor -- {probe}; cat; }} < {input}");
    world.host_sh(&format!("{script}; stat -c %a {input}")).ok().stdout_is("two\n3\nthree\n600\n");
}

#[test]
fn w3_a_workspace_whose_name_is_not_utf8_works() {
    let script =
        r"d=$(printf 'caf\351'); mkdir $d; cd $d; git init -q; $STOCKADE run --exec ./x -- touch a; ls";
    World::new().host_sh(script).ok().stdout_is("a\n");
}

#[test]
fn w8_a_program_learns_that_its_reader_has_gone_without_writing() {
    let world = World::new();
    world.write("log", "line\n");
    world.host_sh("$STOCKADE run -- tail -f log | head -n 1").ok().stdout_is("line\n");
}

#[test]
fn npm_does_not_fail_a_run_by_looking_for_updates() {
    let world = World::new();
    world.manifest("[capabilities]\nfs_write = ['work']\n");
    world.write("package.json", r#"{ "scripts": { "wait": "sleep 1" } }"#);
    world.run(&[], &["npm", "run", "wait"]).ok();
}

#[test]
fn the_boxs_own_server_answers_by_its_host_name_and_any_loopback_address() {
    let script = format!(
        "echo page > file; {PYTHON} -m http.server 8000 2> /dev/null > /dev/null &
         for host in $(hostname) 127.0.0.2; do curl -fs --retry 20 --retry-connrefused http://$host:8000/file; done"
    );
    World::new().sh(&[], &script).ok().stdout_is("page\npage\n");
}

#[test]
fn closed_standard_streams_do_not_stop_the_run() {
    let world = World::new();
    world.host_sh("$STOCKADE run -- touch ran <&- >&- 2>&-").ok();
    assert!(world.exists("ran"));
}

#[test]
fn w9_python_concurrency_works_with_no_network() {
    let world = World::new();
    world.manifest("[capabilities]\nfs_write = ['work']\n");
    world.write(
        "job.py",
        "import asyncio, multiprocessing
if __name__ == '__main__':
    for method in ('fork', 'spawn', 'forkserver'):
        context = multiprocessing.get_context(method)
        with context.Pool(2) as pool, context.Manager() as manager:
            print(list(manager.list(pool.map(abs, [-1, -2]))))
    print(asyncio.run(asyncio.to_thread(sum, [1, 2])))
",
    );
    world.run(&[], &["python3", "job.py"]).ok().stdout_is("[1, 2]\n[1, 2]\n[1, 2]\n3\n");
}

#[test]
fn w9_python_makes_a_virtual_environment() {
    let world = World::new();
    world.manifest("[capabilities]\nfs_write = ['work']\n");
    let prefix = "venv/bin/python -c 'import pip, sys; print(sys.prefix)'";
    let expected = format!("{}/venv\n", world.workspace);
    world.sh(&[], &format!("python3 -m venv venv && {prefix}")).ok().stdout_is(&expected);
    world.host_sh(prefix).ok().stdout_is(&expected);
}

/// How many processes on the machine have `marker` in their command line.
fn processes_with(marker: &str) -> usize {
    let lines = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|p| std::fs::read(p.ok()?.path().join("cmdline")).ok());
    lines.filter(|line| String::from_utf8_lossy(line).contains(marker)).count()
}

/// A time for `sleep` that no other process has.
fn unique_seconds() -> String {
    format!("300.{}", fastrand::u64(1 << 60..))
}

#[test]
fn w12_nothing_survives_when_stockade_is_killed_at_any_moment() {
    let world = World::new();
    for delay_ms in (0..20).chain((20..=100).step_by(8)) {
        let seconds = unique_seconds();
        let running = world.sh(&[], &format!("setsid sleep {seconds} & sleep {seconds}")).spawn();
        std::thread::sleep(Duration::from_millis(delay_ms));
        running.signal(Signal::KILL);
        // This returns only when no process holds the output open.
        running.finish().code(-9);
        wait_until("the box's processes to end", || processes_with(&seconds) == 0);
    }
}

#[test]
fn w12_nothing_survives_when_the_program_ends() {
    let (world, seconds) = (World::new(), unique_seconds());
    let script = "setsid sleep $T & (trap '' TERM HUP; sleep $T) & read line";
    let mut running = world.sh(&["--env", &format!("T={seconds}")], script).spawn();
    let sleepers = format!("sleep\0{seconds}");
    wait_until("both sleepers to start", || processes_with(&sleepers) == 2);
    running.send("\n");
    running.finish().code(0);
    assert_eq!(processes_with(&seconds), 0);
}

#[test]
fn runs_leave_no_zombie_in_a_container_that_reaps_none() {
    let world = World::new();
    let script = "import glob, os, subprocess, sys
for _ in range(5): subprocess.run([sys.argv[1], 'run', '--', 'true'], check=True)
print(os.getpid(), glob.glob('/proc/[0-9]*'))";
    let user: &[&str] = if is_root() { &[] } else { &["--map-current-user"] };
    let container = [&["unshare", "--pid", "--fork", "--mount-proc"], user].concat();
    world.host(&[PYTHON, "-c", script, STOCKADE]).under(&container).ok().stdout_is("1 ['/proc/1']\n");
}

#[test]
fn orphans_are_reaped() {
    let script = "pid=$(sh -c 'true & echo $!'); while test -e /proc/$pid; do sleep 0.01; done; echo reaped";
    World::new().sh(&[], script).ok().stdout_is("reaped\n");
}

#[test]
fn the_status_is_the_programs_own() {
    let world = World::new();
    for status in [0, 1, 2, 3, 42, 255] {
        world.sh(&[], &format!("exit {status}")).output().code(status);
        assert_eq!(world.events().last().unwrap()["status"], status);
    }
    for (signal, status) in [("TERM", 143), ("KILL", 137), ("SEGV", 139)] {
        world.sh(&[], &format!("kill -{signal} $$")).output().code(status);
    }
}

#[test]
fn a_command_that_cannot_start_gives_125_126_or_127() {
    let world = World::new();
    world.write("plain", "echo ran\n");
    world.mkdir("folder");
    world.executable("orphan", "#!/no/such/interpreter\n");
    world.run(&[], &[]).output().code(125).stderr_has("command");
    world.run(&["--no-such-flag"], &["true"]).output().code(125).stderr_has("--no-such-flag");
    for (command, status) in
        [("./plain", 126), ("./folder", 126), ("no-such-program", 127), ("./absent", 127)]
    {
        let name = command.trim_start_matches("./");
        world.run(&[], &[command]).output().code(status).stdout_is("").stderr_has(name);
    }
    world.run(&[], &["./orphan"]).output().code(127).stderr_has("/no/such/interpreter");
}

#[test]
fn signals_reach_the_program() {
    let world = World::new();
    let signals = [
        (Signal::HUP, "HUP"),
        (Signal::INT, "INT"),
        (Signal::QUIT, "QUIT"),
        (Signal::TERM, "TERM"),
        (Signal::USR1, "USR1"),
        (Signal::USR2, "USR2"),
    ];
    for (signal, name) in signals {
        let script = format!("trap 'echo got {name}; exit 9' {name}; echo ready; sleep 300 & wait");
        let mut running = world.sh(&[], &script).spawn();
        running.expect("ready\n");
        running.signal(signal);
        running.finish().code(9).stdout_is(&format!("ready\ngot {name}\n"));
    }

    let mut running = world.sh(&[], "echo ready; exec sleep 300").spawn();
    running.expect("ready\n");
    running.signal(Signal::TERM);
    running.finish().code(143);
}

#[test]
fn the_program_starts_with_the_callers_signal_state_and_umask() {
    let world = World::new();
    let probe = "grep -E '^(Umask|SigBlk|SigIgn)' /proc/self/status";
    let outside = world.host_sh(&format!("umask 027; {probe}")).ok().stdout_has("0027");
    world.host_sh(&format!("umask 027; $STOCKADE run -- {probe}")).ok().stdout_is(&outside.stdout);
}

#[test]
fn the_program_cannot_signal_a_process_outside() {
    let world = World::new();
    // `kill 0` aims at the process group, which a PID namespace alone does not split.
    let script = "trap 'echo hit' USR1; $RUN sh -c 'trap \"\" USR1; kill -USR1 0'; echo after";
    world.host_sh(&script.replace("$RUN", "$STOCKADE run --")).ok().stdout_is("after\n");
    world.host_sh(script).ok().stdout_is("hit\nafter\n");
}

#[test]
fn the_environment_holds_only_what_is_listed() {
    let world = World::new();
    world.manifest(
        "[agent]\nname = 'env'\npass_env = ['CI', 'UNSET']\nenv = { LOG = 'debug', WHO = '${STOCKADE_AGENT}:$${x}' }\n",
    );
    let dump = "import json, os; print(json.dumps(dict(os.environ)))";
    let mut run = world.run(&["--env", "FLAG=a=${b}"], &[PYTHON, "-c", dump]);
    let passed =
        [("CI", "yes"), ("TERM", "xterm"), ("TZ", "Asia/Tokyo"), ("LC_TIME", "C"), ("LANG", "C.UTF-8")];
    let withheld =
        ["AWS_SECRET_ACCESS_KEY", "GH_TOKEN", "SSH_AUTH_SOCK", "LD_LIBRARY_PATH", "CARGO_REGISTRY_TOKEN"];
    for (name, value) in passed.into_iter().chain(withheld.map(|name| (name, "made-up"))) {
        run = run.env(name, value);
    }
    let output = run.ok().stdout_lacks("made-up").stdout_lacks("UNSET").stdout_lacks(&world.state);
    let env: BTreeMap<String, String> = serde_json::from_value(output.json()).unwrap();

    let run_id = world.events()[0]["run"].as_str().unwrap().to_owned();
    let set = [
        ("LOG", "debug"),
        ("WHO", "env:${x}"),
        ("FLAG", "a=${b}"),
        ("HOME", &world.home),
        ("STOCKADE_RUN", &run_id),
    ];
    for (name, value) in passed.into_iter().chain(set) {
        assert_eq!(env.get(name).map(String::as_str), Some(value), "{name}\n{output}");
    }
}
