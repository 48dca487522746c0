//! Runs a command of the manifest's outside the box, where nothing that a boxed program wrote may steer it.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};
use stockade_policy::{Caller, Place, Rules, ToolServer};

const SHELL: &str = "/bin/sh";
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// How often a command is looked at that has gone quiet.
const TICK: Duration = Duration::from_millis(2);

/// The caller's surroundings, less what leads into the workspace or a writable grant.
pub struct Outside<'a> {
    rules: &'a Rules,
    caller: &'a Caller,
    /// `None` if the caller stands in their home or above it, where their own tools are.
    workspace: Option<PathBuf>,
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
}

impl<'a> Outside<'a> {
    pub fn new(rules: &'a Rules, caller: &'a Caller) -> Outside<'a> {
        let home = caller.home.canonicalize().unwrap_or_default();
        let workspace =
            caller.cwd.canonicalize().ok().filter(|cwd| cwd.parent().is_some() && !home.starts_with(cwd));
        Outside { rules, caller, workspace }
    }

    /// A line for the shell. It is refused if it names a file that the box can change.
    pub fn shell(&self, line: &str) -> io::Result<Command> {
        let home = self.caller.home.to_string_lossy();
        let plain = line.replace("${HOME}", &home).replace("$HOME", &home).replace(['"', '\''], "");
        let folders = self.search_path();
        for part in plain.split([';', '|', '&', '(', ')', '`', '\n']) {
            // What follows `>` is written, not read.
            let words = part.split('>').next().unwrap_or_default().split([' ', '\t', '=', '<']);
            for (index, word) in words.filter(|word| !word.is_empty()).enumerate() {
                let file = match word.strip_prefix("~/") {
                    Some(rest) => Some(self.caller.home.join(rest)),
                    None if word.contains('/') => Some(Path::new("/").join(word)),
                    None if index == 0 => {
                        folders.iter().map(|folder| folder.join(word)).find(|f| f.is_file())
                    }
                    None => None,
                };
                if let Some(file) = file.filter(|file| file.is_file() && self.is_writable(file)) {
                    let cause = format!("it uses {}, which a boxed program can change", file.display());
                    return Err(io::Error::other(cause));
                }
            }
        }
        let mut command = Command::new(SHELL);
        command.args(["-c", line]).current_dir("/").env_clear().envs(self.environment());
        command.env("PATH", std::env::join_paths(folders).map_err(io::Error::other)?);
        Ok(command)
    }

    /// The first program of that name on the `PATH` that no box can change.
    pub fn program(&self, name: &str) -> Option<Command> {
        let folders = self.search_path();
        let is_fit = |file: &PathBuf| file.is_file() && !self.is_boxes(file);
        let mut command = Command::new(folders.iter().map(|folder| folder.join(name)).find(is_fit)?);
        command.current_dir("/").env_clear().envs(self.environment());
        command.env("PATH", std::env::join_paths(folders).ok()?);
        Some(command)
    }

    fn search_path(&self) -> Vec<PathBuf> {
        let kept = |list: &OsStr| -> Vec<_> {
            std::env::split_paths(list)
                .filter(|folder| folder.is_absolute() && !self.is_boxes(folder))
                .collect()
        };
        let callers = self.caller.var("PATH").map(kept).filter(|folders| !folders.is_empty());
        callers.unwrap_or_else(|| kept(DEFAULT_PATH.as_ref()))
    }

    /// Leaves out each variable that names such a place, as `PYTHONPATH` or `NODE_OPTIONS` may.
    fn environment(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        let leads_in = |value: &OsStr| {
            let words = value.as_bytes().split(|byte| b":;= ".contains(byte)).map(OsStr::from_bytes);
            words.chain([value]).map(Path::new).any(|path| path.is_absolute() && self.is_boxes(path))
        };
        self.caller.env.iter().filter(move |(name, value)| *name == "HOME" || !leads_in(value))
    }

    fn is_boxes(&self, path: &Path) -> bool {
        let in_workspace = |real: &PathBuf| self.workspace.as_ref().is_some_and(|top| real.starts_with(top));
        self.is_writable(path) || steps(path).iter().any(in_workspace)
    }

    /// Whether this box or one above it can change what is at `path`, or a link on the way there.
    pub fn is_writable(&self, path: &Path) -> bool {
        let boxes = || super::family::ancestors().iter().chain([self.rules]);
        steps(path).iter().any(|real| boxes().any(|rules| writes(rules, real)))
    }
}

/// By itself, through a tool, or by another agent of its fleet. What the manifest pulls in is read-only in their
/// boxes too, unless a grant names it exactly.
fn writes(Rules { policy, view, .. }: &Rules, real: &Path) -> bool {
    let is_guarded = || policy.sources.iter().any(|it| steps(&it.path).pop().is_some_and(|it| it == real));
    let grants = policy.tools.iter().filter_map(ToolServer::capabilities).flat_map(|own| &own.fs_write);
    let mut roots =
        grants.filter_map(|grant| steps(&grant.value).pop()).chain(policy.others_write.iter().cloned());
    view.covering(real).is_some_and(|(_, entry)| entry.place == Place::Write)
        || roots.any(|root| root == real || real.starts_with(root) && !is_guarded())
}

/// The real place of each link on the way to `path`, and then its own.
pub(super) fn steps(path: &Path) -> Vec<PathBuf> {
    let mut steps = Vec::new();
    let end = stockade_policy::resolve(path, true, |step| {
        let target = step.read_link().ok();
        steps.extend(target.as_ref().map(|_| step.to_owned()));
        Ok(target)
    });
    steps.extend(end);
    steps
}

/// Runs `command` with no input. It is killed if it takes longer than `patience` or prints over `max_bytes`.
/// Its standard error may hold a secret, so only a person at a terminal gets to see it.
pub fn capture(mut command: Command, patience: Duration, max_bytes: usize) -> io::Result<Finished> {
    // A group of its own can be ended whole, but could not ask for a passphrase on the terminal.
    let on_terminal = io::stderr().is_terminal();
    if !on_terminal {
        command.process_group(0).stderr(Stdio::null());
    }
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    read_to_exit(&mut child, patience, max_bytes).inspect_err(|_| {
        // These fail only if it has ended already.
        if !on_terminal {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        }
        let _ = child.kill();
        let _ = child.wait();
    })
}

/// Waits for the command, not for its pipe: an agent that it started may keep that open.
fn read_to_exit(child: &mut Child, patience: Duration, max_bytes: usize) -> io::Result<Finished> {
    let mut pipe = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let (start, mut stdout, mut ended) = (Instant::now(), Vec::new(), None);
    loop {
        let wait =
            Timespec::try_from(if ended.is_some() { Duration::ZERO } else { TICK }).unwrap_or_default();
        let ready =
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&wait)))?;
        let mut buffer = [0; 4096];
        let count = if ready > 0 { pipe.read(&mut buffer)? } else { 0 };
        stdout.extend(buffer.iter().take(count));
        if stdout.len() > max_bytes {
            return Err(io::Error::other(format!("it printed more than {max_bytes} bytes")));
        }
        match ended {
            _ if count > 0 && start.elapsed() < patience => {}
            Some(status) => return Ok(Finished { status, stdout }),
            None if start.elapsed() >= patience => {
                return Err(io::Error::other(format!(
                    "it did not end within {} seconds",
                    patience.as_secs()
                )));
            }
            None => {
                ended = child.try_wait()?;
                if ended.is_none() && ready > 0 {
                    std::thread::sleep(TICK);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_hangs_is_ended_whether_or_not_its_output_is_open() {
        for line in ["exec sleep 300", "exec sleep 300 >&-"] {
            let mut command = Command::new(SHELL);
            command.args(["-c", line]);
            let error = capture(command, Duration::from_millis(50), 10).err().unwrap();
            assert!(error.to_string().contains("did not end"), "{error}");
        }
    }
}
