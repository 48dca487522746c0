//! Starting a command, on pipes or on a terminal, and talking to it while it runs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use super::{Output, holds_in_time, which};

/// A command that has not started. `World` makes them.
#[derive(Clone)]
#[must_use = "nothing runs until `ok`, `output`, `spawn` or `on_terminal`"]
pub struct Cmd {
    words: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: String,
    stdin: Vec<u8>,
}

impl Cmd {
    pub(super) fn new(words: &[&str]) -> Cmd {
        let words = words.iter().map(|word| word.to_string()).collect();
        Cmd { words, env: BTreeMap::new(), cwd: "/".into(), stdin: Vec::new() }
    }

    pub fn env(mut self, name: &str, value: &str) -> Cmd {
        self.env.insert(name.into(), value.into());
        self
    }

    pub fn without_env(mut self, name: &str) -> Cmd {
        self.env.remove(name);
        self
    }

    pub fn cwd(mut self, folder: &str) -> Cmd {
        self.cwd = folder.into();
        self.env("PWD", folder)
    }

    /// What `ok` and `output` feed to the command. By default its input is empty.
    pub fn stdin(mut self, bytes: impl AsRef<[u8]>) -> Cmd {
        self.stdin = bytes.as_ref().to_vec();
        self
    }

    /// Puts a wrapper, such as `unshare --user`, in front of the command.
    pub fn under(mut self, wrapper: &[&str]) -> Cmd {
        self.words.splice(0..0, wrapper.iter().map(|word| word.to_string()));
        self
    }

    /// Runs to the end, and requires status 0.
    #[track_caller]
    pub fn ok(self) -> Output {
        self.output().code(0)
    }

    /// Runs to the end, whatever the status.
    #[track_caller]
    pub fn output(mut self) -> Output {
        let bytes = std::mem::take(&mut self.stdin);
        let mut running = self.spawn();
        let mut input = running.input.take().unwrap();
        // The command may end without reading, so a failed write is no fault.
        thread::spawn(move || input.write_all(&bytes));
        running.finish()
    }

    /// Starts the command on pipes, with no controlling terminal.
    pub fn spawn(self) -> Running {
        let pipes = [Stdio::piped(), Stdio::piped(), Stdio::piped()];
        let mut child = self.start(&[], pipes);
        let input = File::from(OwnedFd::from(child.stdin.take().unwrap()));
        let stdout = Capture::of(child.stdout.take().unwrap());
        let stderr = Capture::of(child.stderr.take().unwrap());
        Running { cmd: self, child, input: Some(input), stdout, stderr, seen: 0 }
    }

    /// Starts the command on a new terminal of 24 rows and 80 columns. All that the terminal
    /// shows, echo included, counts as stdout, and its lines end in `\r\n`.
    pub fn on_terminal(self) -> Running {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        tcsetwinsize(&master, Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let ends = [(); 3].map(|()| Stdio::from(ioctl_tiocgptpeer(&master, flags).unwrap()));
        let cmd = self.env("TERM", "dumb");
        let child = cmd.start(&["--ctty"], ends);
        let stdout = Capture::of(master.try_clone().unwrap());
        Running { cmd, child, input: Some(master), stdout, stderr: Capture::of(std::io::empty()), seen: 0 }
    }

    /// `setsid` keeps the process id, and cuts the command off from the terminal that runs the tests.
    fn start(&self, setsid_flags: &[&str], [stdin, stdout, stderr]: [Stdio; 3]) -> Child {
        let mut command = Command::new(which("setsid"));
        command.args(setsid_flags).args(&self.words).env_clear().envs(&self.env).current_dir(&self.cwd);
        command.stdin(stdin).stdout(stdout).stderr(stderr).spawn().unwrap()
    }
}

/// A command that has started. Dropping it kills its process group.
pub struct Running {
    cmd: Cmd,
    child: Child,
    input: Option<File>,
    stdout: Capture,
    stderr: Capture,
    /// How much of stdout `expect` has passed.
    seen: usize,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Writes to the command's input, or types on its terminal.
    pub fn send(&mut self, text: &str) -> &mut Running {
        self.input.as_ref().unwrap().write_all(text.as_bytes()).unwrap();
        self
    }

    /// Waits for `text` on stdout, after the last match, and returns what came between the two.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        let find = || {
            let bytes = self.stdout.bytes.lock().unwrap();
            bytes[self.seen..].windows(text.len()).position(|window| window == text.as_bytes())
        };
        holds_in_time(|| self.stdout.ended() || find().is_some());
        let Some(offset) = find() else { self.so_far(None).fail(&format!("expected {text:?} on stdout")) };
        let between = String::from_utf8_lossy(&self.stdout.copy()[self.seen..][..offset]).into_owned();
        self.seen += offset + text.len();
        between
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(self.input.as_ref().unwrap(), size).unwrap();
    }

    /// Closes the input, then waits until the command has ended and nothing holds its output open.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        self.input = None;
        // The child is reaped last, so that its id is still ours to kill after a time-out.
        let ended = holds_in_time(|| {
            self.stdout.ended() && self.stderr.ended() && self.child.try_wait().unwrap().is_some()
        });
        if !ended {
            self.so_far(None).fail("timed out waiting for the command to end and close its output");
        }
        let status = self.child.wait().unwrap();
        self.so_far(status.code().or(status.signal().map(|signal| -signal)))
    }

    fn so_far(&self, status: Option<i32>) -> Output {
        Output::new(format!("{:?}", self.cmd.words), status, self.stdout.copy(), &self.stderr.copy())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            // There is no group yet if `setsid` has only just started.
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

/// All that comes out of a pipe or a terminal, gathered as it comes.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    /// Reading stops here, so that a command that floods cannot exhaust the machine.
    const MAX_BYTES: u64 = 256 << 20;

    fn of(source: impl Read + Send + 'static) -> Capture {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut source = source.take(Capture::MAX_BYTES);
            let mut buffer = vec![0; 65536];
            // A terminal ends with EIO, not with an empty read.
            while let Ok(count @ 1..) = source.read(&mut buffer) {
                shared.lock().unwrap().extend_from_slice(&buffer[..count]);
            }
        });
        Capture { bytes, reader }
    }

    fn ended(&self) -> bool {
        self.reader.is_finished()
    }

    fn copy(&self) -> Vec<u8> {
        self.bytes.lock().unwrap().clone()
    }
}
