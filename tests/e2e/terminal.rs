//! On a terminal. Each W11 scene is played twice, bare and in a box, and must go the same way.

use rustix::process::{Pid, kill_process};

use crate::support::{Cmd, PYTHON, Running, STOCKADE, Signal, World};

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CTRL_Z: &str = "\x1a";

fn bare_and_boxed(world: &World, command: &[&str]) -> [Cmd; 2] {
    [world.host(command), world.run(&[], command)]
}

/// An interactive shell whose prompt is `ready> `, once it has shown it.
fn shell(start: impl Fn(&[&str]) -> Cmd) -> Running {
    let mut terminal = start(&["env", "PS1=ready> ", "bash", "--norc", "--noediting", "-i"]).on_terminal();
    terminal.expect("ready> ");
    terminal
}

#[test]
fn w11_the_size_is_known_and_follows_a_resize() {
    let script = "trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.05; done";
    for command in bare_and_boxed(&World::new(), &["sh", "-c", script]) {
        let mut terminal = command.on_terminal();
        terminal.expect("24 80\r\n");
        terminal.resize(50, 132);
        terminal.finish().stdout_has("24 80\r\n50 132\r\n");
    }
}

#[test]
fn w11_lines_are_edited_echoed_once_and_ended_by_ctrl_d() {
    for command in bare_and_boxed(&World::new(), &["sh", "-c", "echo ready; tr a-z A-Z > typed; cat typed"]) {
        let mut terminal = command.on_terminal();
        terminal.expect("ready\r\n");
        terminal.send("helx\x7flo\r").expect("\r\n");
        terminal.send(CTRL_D);
        terminal.finish().code(0).stdout_has("ready\r\nhelx\x08 \x08lo\r\nHELLO\r\n");
    }
}

#[test]
fn w11_ctrl_c_interrupts_the_program_once() {
    let script = "import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]); print('ready')
signal.sigwait([signal.SIGINT]); print('interrupted')
input(); print('again' if signal.sigpending() else 'once')";
    let world = World::new();
    for command in bare_and_boxed(&world, &[PYTHON, "-c", script]) {
        let mut terminal = command.on_terminal();
        terminal.expect("ready");
        terminal.send(CTRL_C).expect("interrupted");
        terminal.send("\r");
        terminal.finish().code(0).stdout_has("once");
    }

    let mut terminal = world.sh(&[], "echo ready; exec sleep 300").on_terminal();
    terminal.expect("ready");
    terminal.send(CTRL_C);
    terminal.finish().code(130);
}

#[test]
fn w11_ctrl_z_gives_the_callers_shell_back_and_fg_resumes() {
    let world = World::new();
    world.executable("job", "#!/bin/sh\necho started; read line; echo got $line; exit 7\n");
    for run in [String::new(), format!("{STOCKADE} run --")] {
        let mut terminal = shell(|command| world.host(command));
        terminal.send(&format!("{run} ./job\r")).expect("started\r\n");
        terminal.send(CTRL_Z).expect("Stopped");
        terminal.expect("ready> ");
        terminal.send("echo $((6 * 7))\r").expect("42\r\nready> ");
        terminal.send("fg\r").expect("./job\r\n");
        terminal.send("more\r").expect("got more");
        terminal.expect("ready> ");
        terminal.send("exit\r");
        terminal.finish().code(7);
    }
}

#[test]
fn w11_a_background_run_leaves_the_terminal_to_the_shell() {
    let world = World::new();
    for run in [String::new(), format!("{STOCKADE} run --")] {
        let mut terminal = shell(|command| world.host(command));
        terminal.send(&format!("{run} expr 6 '*' 7 & wait $!; echo status $?\r")).expect("42\r");
        terminal.expect("status 0\r\n");
    }
}

#[test]
fn w11_ctrl_c_ends_the_script_that_started_the_run() {
    let world = World::new();
    for run in [String::new(), format!("{STOCKADE} run --")] {
        world.write(
            "loop",
            format!("for i in 1 2; do {run} sh -c 'echo started; exec sleep 20'; touch next; done"),
        );
        let mut terminal = shell(|command| world.host(command));
        terminal.send("bash loop\r").expect("started\r\n");
        terminal.send(CTRL_C).expect("ready> ");
        assert!(!world.exists("next"));
    }
}

#[test]
fn w11_runs_that_overlap_leave_the_terminal_as_it_was() {
    let script = "before=$(stty -g)
        (until test -e first; do sleep 0.02; done
         $STOCKADE run -- sh -c 'touch second; until test -e over; do sleep 0.02; done; sleep 0.2' < /dev/tty) &
        $STOCKADE run -- sh -c 'touch first; until test -e second; do sleep 0.02; done'; touch over; wait
        test $before = $(stty -g)";
    World::new().host_sh(script).on_terminal().finish().code(0);
}

#[test]
fn w11_a_shell_in_the_box_has_job_control() {
    let world = World::new();
    world.executable("job", "#!/bin/sh\necho started; read line; echo got $line; exec sleep 300\n");
    for mut terminal in [shell(|command| world.host(command)), shell(|command| world.run(&[], command))] {
        terminal.send("./job\r").expect("started\r\n");
        terminal.send(CTRL_Z).expect("Stopped");
        terminal.expect("ready> ");
        terminal.send("fg\r").expect("./job\r\n");
        terminal.send("more\r").expect("got more");
        terminal.send(CTRL_C).expect("ready> ");
        terminal.send("exit\r");
        terminal.finish().code(130).stdout_lacks("no job control");
    }
}

#[test]
fn w11_raw_mode_passes_every_key() {
    let script = "import os, tty
tty.setraw(0); os.write(1, b'ready\\n')
os.write(1, b''.join(os.read(0, 1) for _ in range(6)).hex().encode())";
    for command in bare_and_boxed(&World::new(), &[PYTHON, "-c", script]) {
        let mut terminal = command.on_terminal();
        terminal.expect("ready\n");
        terminal.send("\x03\x1a\r\x04\x13\x1b");
        terminal.finish().code(0).stdout_has("ready\n031a0d04131b");
    }
}

#[test]
fn w11_openpty_dev_tty_dev_stdout_and_process_substitution_work() {
    let script = format!(
        "echo tty > /dev/tty; echo stdout > /dev/stdout; cat <(echo substituted); echo named > $(tty)
         {PYTHON} -c 'import os; a, b = os.openpty(); os.write(b, b\"pty\"); print(os.read(a, 3).decode())'"
    );
    for command in bare_and_boxed(&World::new(), &["bash", "-ec", &script]) {
        command.on_terminal().finish().code(0).stdout_has("tty\r\nstdout\r\nsubstituted\r\nnamed\r\npty\r\n");
    }
}

#[test]
fn w11_a_redirected_stream_stays_redirected() {
    let world = World::new();
    world.executable(
        "job",
        "#!/bin/sh\nfor fd in 0 1 2; do test -t $fd && echo $fd; done; echo tty > /dev/tty\n",
    );
    for run in ["", "$STOCKADE run --"] {
        let script = format!("{run} ./job > out; echo | {run} ./job 2> /dev/null");
        world
            .host_sh(&script)
            .on_terminal()
            .finish()
            .code(0)
            .stdout_has("tty\r\n")
            .stdout_has("1\r\ntty\r\n");
        assert_eq!(world.read("out"), "0\n2\n");
    }
}

#[test]
fn w11_terminal_modes_are_restored_on_every_exit() {
    let world = World::new();
    world.manifest("[limits]\nmax_output_kb = 8\n");
    let caller =
        r#"stty -g > before; sh -c 'echo pid $$; exec "$@"' - "$@"; echo status $?; stty -g > after"#;
    let cases = [
        ("exit 3", None, 3),
        ("kill -KILL $$", None, 137),
        ("head -c 100000 /dev/zero", None, 124),
        ("exec sleep 300", Some(Signal::TERM), 143),
        ("exec sleep 300", Some(Signal::HUP), 129),
    ];
    for (ending, signal, status) in cases {
        let run = world.sh(&[], &format!("stty raw -echo; echo raw; {ending}"));
        let mut terminal = run.under(&["sh", "-c", caller, "-"]).on_terminal();
        terminal.expect("pid ");
        let pid = Pid::from_raw(terminal.expect("\r").parse().unwrap()).unwrap();
        terminal.expect("raw");
        if let Some(signal) = signal {
            kill_process(pid, signal).unwrap();
        }
        terminal.finish().code(0).stdout_has(&format!("status {status}\r\n"));
        assert_eq!(world.read("after"), world.read("before"), "after `{ending}`");
    }
}

#[test]
fn g10_the_program_never_holds_the_callers_terminal() {
    let world = World::new();
    // The file system and inode tell one terminal from another, though both may be named pts/0.
    let probe = "stat -L -c 'is %d:%i' /dev/stdin /dev/stdout /dev/stderr";
    for (run, shared) in [("", 3), ("$STOCKADE run --", 0)] {
        let output = world.host_sh(&format!("{probe}; {run} {probe}")).on_terminal().finish().code(0);
        let ids: Vec<_> = output.stdout.lines().filter(|line| line.starts_with("is ")).collect();
        assert_eq!(ids.len(), 6, "{output}");
        assert_eq!(ids[3..].iter().filter(|id| **id == ids[0]).count(), shared, "{output}");
    }
}

#[test]
fn g10_the_program_cannot_type_into_a_terminal() {
    let world = World::new();
    let probe = world.compile("call", include_str!("probes/call.c"));
    for call in ["tiocsti", "tiocsti-high-bits", "tioclinux"] {
        world.run(&[], &[&probe, call]).on_terminal().finish().stdout_has("EPERM\r\n");
        // Outside, the request reaches the terminal's driver, which obeys or gives another error.
        world.host(&[&probe, call]).on_terminal().finish().code(0).stdout_lacks("EPERM");
    }
}

#[test]
fn g10_the_programs_text_is_escaped_in_our_words() {
    let world = World::new();
    let name = "evil\x1b[2J\x07\r\u{9b}\u{202e}\nstockade: forged";
    let program = world.executable(name, std::fs::read("/bin/sh").unwrap());
    let run = world
        .run(&[], &[&program, "-c", "exec 2> /dev/null; echo x > \"../outside/$1\"; true", "-", name])
        .ok();
    let reports =
        [&["show", "last"][..], &["trace", "last"], &["runs"]].map(|args| world.stockade(args).ok().stdout);
    for text in reports.iter().chain([&run.stderr]) {
        assert!(text.contains("evil"), "{text:?}");
        for raw in ["\x1b", "\x07", "\r", "\u{9b}", "\u{202e}", "\nstockade: forged"] {
            assert!(!text.contains(raw), "{raw:?} in {text:?}");
        }
    }
    assert_eq!(world.denials(), [format!("write:{}/{name}", world.outside)]);
}
