//! `[policy] approver`: a program of the user's that may answer in their place.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::fs::{MemfdFlags, OFlags};
use rustix::process::{Pid, Signal, kill_process_group};
use stockade_gate::{Answer, Outcome, Waiting};
use stockade_policy::{Caller, Role, Rules, Source};

use super::{MAX_REASON, Shared, declined, lock};
use crate::error::{Error, Result};
use crate::run::outside::Outside;

/// How many run at once. Further steps take their turn.
const MAX_RUNNING: usize = 8;
const MAX_OUTPUT: usize = 16 * 1024;
/// Leads an approver's process group, and kills it when its input closes, as it does even if we are killed.
const KEEPER: &str = "read -r _; kill -s KILL 0";

/// The approvers at work, by their steps.
#[derive(Default)]
pub struct Approvers(BTreeMap<u64, Approver>);

struct Approver {
    child: Child,
    keeper: Child,
    output: Vec<u8>,
}

/// Refuses a run whose program could choose its own approver.
pub fn check(rules: &Rules, caller: &Caller) -> Result<()> {
    if rules.policy.approver.is_empty() {
        return Ok(());
    }
    command(rules, caller).map(drop).map_err(|cause| {
        Error::new(format!("the approver cannot be used: {cause}"))
            .hint("keep the approver, and the files that it is given, outside the folders in fs_write")
    })
}

impl Approvers {
    pub fn attend(&mut self, shared: &Shared) {
        let waiting = shared.gate.waiting();
        let waits = |step: &u64| waiting.iter().any(|waiting| waiting.step == *step);
        self.0.retain(|step, _| waits(step));
        lock(&shared.passed_on).retain(|step, _| waits(step));
        if shared.gate.rules().policy.approver.is_empty() {
            return;
        }
        for step in &waiting {
            let heard = if let Some(approver) = self.0.get_mut(&step.step) {
                approver.hear()
            } else if self.0.len() < MAX_RUNNING && !lock(&shared.passed_on).contains_key(&step.step) {
                Approver::start(shared, step).map(|approver| self.0.insert(step.step, approver)).map(|_| None)
            } else {
                continue;
            };
            match heard.map_err(|cause| format!("the approver failed: {cause}")).transpose() {
                None => continue,
                Some(text) => match text.and_then(|text| outcome(&text)) {
                    // It fails if the person has answered just now.
                    Ok(outcome) => {
                        _ = shared.gate.answer(step.step, Answer { by: "the approver".into(), outcome })
                    }
                    Err(why) => drop(lock(&shared.passed_on).insert(step.step, why)),
                },
            }
            self.0.remove(&step.step);
        }
    }
}

/// The first word is the answer, and the rest its reason. An error says why the person must decide.
fn outcome(text: &str) -> std::result::Result<Outcome, String> {
    let text = text.trim();
    let (word, reason) = text.split_once(|c: char| c.is_whitespace() || c == ':').unwrap_or((text, ""));
    match (word.to_ascii_lowercase().as_str(), reason.trim().chars().take(MAX_REASON).collect::<String>()) {
        ("approve", _) => Ok(Outcome::Once),
        ("decline", reason) => Ok(declined(&reason)),
        ("unsure", reason) if reason.is_empty() => Err("the approver is unsure".into()),
        ("unsure", reason) => Err(format!("the approver is unsure: {reason}")),
        _ => Err("the approver failed: its first word is not approve, decline or unsure".into()),
    }
}

fn command(rules: &Rules, caller: &Caller) -> io::Result<Command> {
    let (outside, words) = (Outside::new(rules, caller), &rules.policy.approver);
    let paths = || words.iter().map(Path::new).enumerate().filter(|(_, path)| path.is_absolute());
    // A program or its script that is not there yet is one that the box could make.
    let is_boxes =
        |(index, path): &(usize, &Path)| (*index < 2 || path.is_file()) && outside.is_writable(path);
    if let Some((_, path)) = paths().find(is_boxes) {
        return Err(io::Error::other(format!(
            "it uses {}, which a boxed program can change",
            path.display()
        )));
    }
    // For its check of the words, which may hold a shell's line.
    outside.shell(&words.join(" ".as_ref()).to_string_lossy())?;
    let mut command = outside.shell(r#"exec "$0" "$@""#)?;
    if paths().any(|(_, path)| path.is_file() && path.parent().is_some_and(|up| outside.is_writable(up))) {
        // Or Python would import what the box puts beside the script.
        command.env("PYTHONSAFEPATH", "1");
    }
    command.args(words);
    Ok(command)
}

impl Approver {
    fn start(shared: &Shared, step: &Waiting) -> io::Result<Approver> {
        let rules = shared.gate.rules();
        // A script that an editor has saved anew is no longer read-only in the box.
        let words = rules.policy.approver.join(" ".as_ref()).to_string_lossy().into_owned();
        let is_named = |script: &&Source| {
            words.contains(&*script.path.file_name().unwrap_or_default().to_string_lossy())
        };
        for script in rules.policy.sources_of(Role::Script).filter(is_named) {
            let is_same = fs::metadata(&script.path)
                .is_ok_and(|file| file.is_file() && file.len() == script.bytes.len() as u64)
                && fs::read(&script.path)? == script.bytes;
            if !is_same {
                return Err(io::Error::other(format!(
                    "{} has changed since the run began",
                    script.path.display()
                )));
            }
        }
        let mut command = command(rules, &shared.site.caller)?;
        // A file, so that an approver that reads none of it holds nobody up.
        let mut input = File::from(rustix::fs::memfd_create("step", MemfdFlags::CLOEXEC)?);
        input.write_all((serde_json::to_string(&shared.describe(step))? + "\n").as_bytes())?;
        input.rewind()?;
        let mut keeper = Command::new("/bin/sh");
        keeper.args(["-c", KEEPER]).env_clear().current_dir("/").process_group(0);
        let mut keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        stockade_sandbox::unblock_signals_in(&mut command);
        command.process_group(Pid::from_child(&keeper).as_raw_pid());
        let child = command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        // Waiting closes its input.
        let child = child.inspect_err(|_| drop(keeper.wait()))?;
        let approver = Approver { child, keeper, output: Vec::new() };
        approver.child.stdout.iter().try_for_each(|pipe| rustix::fs::fcntl_setfl(pipe, OFlags::NONBLOCK))?;
        Ok(approver)
    }

    /// What it printed, once it has ended well.
    fn hear(&mut self) -> io::Result<Option<String>> {
        let ended = self.child.try_wait()?;
        let pipe = self.child.stdout.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        match pipe.take(MAX_OUTPUT as u64 + 1).read_to_end(&mut self.output) {
            Err(cause) if cause.kind() != io::ErrorKind::WouldBlock => return Err(cause),
            _ if self.output.len() > MAX_OUTPUT => {
                return Err(io::Error::other(format!("it printed more than {MAX_OUTPUT} bytes")));
            }
            _ => {}
        }
        match ended {
            None => Ok(None),
            Some(status) if status.success() => Ok(Some(String::from_utf8_lossy(&self.output).into_owned())),
            Some(status) if status.code() == Some(127) => Err(io::Error::other("its command was not found")),
            Some(status) => Err(io::Error::other(format!("it ended with {status}"))),
        }
    }
}

impl Drop for Approver {
    fn drop(&mut self) {
        // These fail only if it has ended already. The group's number is ours until the keeper is reaped.
        let _ = kill_process_group(Pid::from_child(&self.keeper), Signal::KILL);
        let _ = self.child.kill();
        let _ = (self.child.wait(), self.keeper.wait());
    }
}
