//! Streams, terminals and signals.

use super::world;
use crate::support::*;

#[test]
fn bytes_pass_unchanged_through_pipes_files_and_sockets() {
    let world = world("");
    let mut random = fastrand::Rng::with_seed(8);
    let bytes: Vec<u8> = (0..300_000).map(|_| random.u8(..)).collect();
    let output = world.sh(&["-q"], "stockade run -- tee /dev/stderr 2> errors").stdin(&bytes).ok();
    assert!(output.stdout_bytes == bytes);
    world.sh(&[], "stockade run -- cat < errors > copy").ok();
    assert!(std::fs::read(world.path("copy")).unwrap() == bytes);
    // As Node starts its children.
    let script = "import socket, subprocess as s
ours, theirs = socket.socketpair()
ours.sendall(b'ping'); ours.shutdown(socket.SHUT_WR)
s.run(['stockade', 'run', '--', 'cat'], stdin=theirs, stdout=theirs, check=True)
print(ours.recv(9))";
    world.run(&[], &[PYTHON, "-c", script]).ok().stdout_is("b'ping'\n");
}

#[test]
fn a_reader_that_leaves_ends_it_and_unread_input_stays() {
    let world = world("");
    world.write("lines", "1\n2\n3\n");
    let script = "{ stockade run -- yes; echo $? > status; } | head -n 1; cat status
                  while read a; do stockade run -- echo $a; done < lines
                  cat lines | { stockade run -- sh -c 'read a'; cat; }";
    world.sh(&[], script).ok().stdout_is("y\n141\n1\n2\n3\n2\n3\n");
}

#[test]
fn signals_reach_the_child() {
    let world = world("");
    let script = "trap 'echo one' USR1; trap 'exit 9' TERM; echo ready; while :; do sleep 0.02; done";
    let mut run = world.run(&[], &["stockade", "run", "--", "sh", "-c", script]).spawn();
    run.expect("ready");
    run.signal(Signal::USR1);
    run.expect("one");
    run.signal(Signal::TERM);
    run.finish().code(9);
}

#[test]
fn a_terminal_works() {
    let world = world("");
    let inner =
        "stty size; read a < /dev/tty; echo got $a; until [ \"$(stty size)\" = '30 99' ]; do sleep 0.02; done
                 echo resized; exec sleep 600";
    world.write("inner.sh", inner);
    let mut run =
        world.sh(&[], "stockade run -- sh inner.sh; echo status $?; read a; echo then $a").on_terminal();
    run.expect("24 80");
    run.send("word\r").expect("got word");
    run.resize(30, 99);
    run.expect("resized");
    // Ctrl-Z must not leave it stopped, where no shell knows of it.
    run.send("\x1a").send("\x03").expect("status 130");
    run.send("more\r").expect("then more");
    run.finish().code(0);
}

#[test]
fn a_child_stands_still_while_its_parent_is_suspended() {
    let world = world("");
    world.write("beat.sh", "while :; do echo >> beats; sleep 0.01; done");
    let mut shell = world.host(&["bash", "--norc", "-i"]).on_terminal();
    shell.send(&format!("{STOCKADE} run -- stockade run -- sh -c 'exec sh beat.sh' > /dev/null\r"));
    let beats = || std::fs::metadata(world.path("beats")).map_or(0, |file| file.len());
    wait_until("the first beats", || beats() > 3);
    shell.send("\x1a").expect("Stopped");
    wait_until("the beats to stop", || {
        let before = beats();
        std::thread::sleep(std::time::Duration::from_millis(500));
        beats() == before
    });
    let stopped = beats();
    shell.send("fg\r");
    wait_until("more beats", || beats() > stopped + 3);
    shell.send("\x03").send("exit\r");
}
