//! What a command did, and checks on it that can be chained.

use std::fmt;

use serde_json::Value;

pub struct Output {
    command: String,
    /// The exit status, or minus the signal that killed the command itself. `None` while it runs.
    pub status: Option<i32>,
    pub stdout: String,
    pub stdout_bytes: Vec<u8>,
    pub stderr: String,
}

impl Output {
    pub(super) fn new(command: String, status: Option<i32>, stdout: Vec<u8>, stderr: &[u8]) -> Output {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Output { command, status, stdout: text(&stdout), stderr: text(stderr), stdout_bytes: stdout }
    }

    #[track_caller]
    pub fn code(self, expected: i32) -> Output {
        let holds = self.status == Some(expected);
        self.check(holds, &format!("expected status {expected}"))
    }

    #[track_caller]
    pub fn stdout_is(self, expected: &str) -> Output {
        let holds = self.stdout == expected;
        self.check(holds, &format!("expected stdout to be {expected:?}"))
    }

    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Output {
        let holds = self.stdout.contains(text);
        self.check(holds, &format!("expected {text:?} on stdout"))
    }

    #[track_caller]
    pub fn stdout_lacks(self, text: &str) -> Output {
        let holds = !self.stdout.contains(text);
        self.check(holds, &format!("expected no {text:?} on stdout"))
    }

    #[track_caller]
    pub fn stderr_is(self, expected: &str) -> Output {
        let holds = self.stderr == expected;
        self.check(holds, &format!("expected stderr to be {expected:?}"))
    }

    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Output {
        let holds = self.stderr.contains(text);
        self.check(holds, &format!("expected {text:?} on stderr"))
    }

    #[track_caller]
    pub fn stderr_lacks(self, text: &str) -> Output {
        let holds = !self.stderr.contains(text);
        self.check(holds, &format!("expected no {text:?} on stderr"))
    }

    /// Stdout, which must be one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => self.fail(&format!("expected JSON on stdout: {error}")),
        }
    }

    #[track_caller]
    pub fn fail(&self, message: &str) -> ! {
        panic!("{message}\n{self}")
    }

    #[track_caller]
    fn check(self, holds: bool, message: &str) -> Output {
        if !holds {
            self.fail(message);
        }
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN_CHARS: usize = 6000;
        writeln!(f, "command: {}\nstatus: {:?}", self.command, self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let skipped = text.chars().count().saturating_sub(SHOWN_CHARS);
            let tail: String = text.chars().skip(skipped).collect();
            writeln!(f, "--- {name} ({} bytes)\n{}", text.len(), tail.replace('\x1b', "<ESC>"))?;
        }
        Ok(())
    }
}
