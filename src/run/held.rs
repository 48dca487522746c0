//! Programs in `ask`. The exec waits for its answer while the box's other calls go on.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use stockade_gate::{MAX_DETAIL, Pending};
use stockade_policy::{Decision, Policy, Subject, Verdict, shell_word};
use stockade_record::path_text;
use stockade_sandbox::{Answer, Call, Exec, FileUse, MAX_ARGUMENTS, Observer};

use super::files::{Files, actor};
use super::lookup::lookup;
use super::observe::{CALLERS_FOLDER, MAX_INTERPRETERS, fail, interpreter};

/// The kernel does not tell when a waiting caller is killed, so we look this often.
const LOOK: Duration = Duration::from_millis(20);
/// The kernel's bound on links in one lookup.
const MAX_LINKS: usize = 40;
/// The loader's options come before the program that it is to run. So many words are looked at.
const MAX_LOADER_WORDS: usize = 32;
/// A search of the PATH goes on past a refusal. For this long, the same process is not asked about again.
const SAME_SEARCH: Duration = Duration::from_secs(2);
const MAX_REFUSED: usize = 64;

/// The latest refusals: when, and a hash of the process and its arguments.
pub type Refused = VecDeque<(Instant, u64)>;

pub fn any_asks(policy: &Policy) -> bool {
    policy.ask.iter().any(|pattern| pattern.value.kind() == "exec")
}

pub struct Held {
    files: Files,
    exec: Arc<Exec>,
    subject: Subject,
    shown: Action,
    pending: Pending,
}

/// What an approval covers.
#[derive(PartialEq)]
struct Action {
    programs: Programs,
    arguments: Vec<OsString>,
    folder: PathBuf,
}

/// All that one exec starts: the program, its interpreters, and what a loader is told to run.
#[derive(Default, PartialEq)]
struct Programs {
    /// The path of each, after each link on the way to it.
    names: Vec<PathBuf>,
    /// Each file, and what tells whether it was replaced or written.
    files: Vec<(PathBuf, [i64; 5])>,
}

/// Puts the exec before a person, if `ask` names anything that it starts. `allowed` is the rules' word on it.
pub fn hold(
    files: &Files,
    observer: &Observer,
    call: &Call,
    program: &FileUse,
    allowed: &Decision,
) -> io::Result<Option<Held>> {
    let programs = Programs::of(files, call, program, || observer.exec(call)?.arguments(MAX_DETAIL))?;
    let asked = |name: &PathBuf| {
        let subject = Subject::Exec(name.clone());
        let allowed = Decision { verdict: Verdict::Allow, ..allowed.clone() };
        let decision = files.gate.rules().asked(&subject, allowed);
        (decision.verdict == Verdict::Ask).then_some((subject, decision))
    };
    let Some((subject, decision)) = programs.names.iter().find_map(asked) else { return Ok(None) };
    let exec = Arc::new(observer.exec(call)?);
    let shown = Action::read(files, call, &exec).inspect_err(|error| {
        if Errno::from_io_error(error) == Some(Errno::TOOBIG) {
            let fix = format!("have the program pass at most {MAX_ARGUMENTS} arguments, of under 1 MiB");
            let reason = "its arguments are too many to show to a person";
            files.gate.refuse(&actor(call), &subject, reason, Some(&fix), false);
        }
    })?;
    let search = shown.search(call);
    let is_repeat = |(when, refused): &(Instant, u64)| *refused == search && when.elapsed() < SAME_SEARCH;
    if shown.programs != programs || files.notes.lock().refused.iter().any(is_repeat) {
        return Err(Errno::PERM.into());
    }
    let pending = files.gate.hold(&actor(call), &subject, decision, || shown.describe());
    Ok(Some(Held { files: files.clone(), exec, subject, shown, pending }))
}

impl Held {
    /// Answers `call` from a thread of its own. The gate bounds how many wait.
    pub fn wait(self, call: Call, is_command: bool) {
        let (exec, notes) = (Arc::clone(&self.exec), self.files.notes.clone());
        notes.lock().command_waits |= is_command;
        let unheard = Arc::clone(&exec);
        let work = move || {
            let (search, answer) = (self.shown.search(&call), self.answer(&call));
            let mut notes = notes.lock();
            notes.command_waits = false;
            if let Answer::Fail(_) = answer {
                notes.refused.truncate(MAX_REFUSED - 1);
                notes.refused.push_front((Instant::now(), search));
            }
            exec.answer(answer);
        };
        if thread::Builder::new().name("held exec".into()).spawn(work).is_err() {
            unheard.answer(fail(Errno::AGAIN));
        }
    }

    fn answer(self, call: &Call) -> Answer {
        let Held { files, exec, subject, shown, mut pending } = self;
        let step = loop {
            pending = match pending.ready() {
                Ok(step) => break step,
                Err(pending) if exec.is_waiting() => pending,
                Err(_withdrawn) => return fail(Errno::PERM),
            };
            thread::sleep(LOOK);
        };
        if !step.allowed() {
            return fail(Errno::PERM);
        }
        // The caller's other threads have had all this time to change what it asks for.
        if Action::read(&files, call, &exec).is_ok_and(|now| now == shown) {
            return Answer::Continue;
        } else if exec.is_waiting() {
            let reason = "the program, its arguments or its folder changed while it waited";
            let fix = "have it started again; an approval covers only what was shown";
            files.gate.refuse(&actor(call), &subject, reason, Some(fix), false);
        }
        fail(Errno::PERM)
    }
}

impl Action {
    fn read(files: &Files, call: &Call, exec: &Exec) -> io::Result<Action> {
        let arguments = exec.arguments(MAX_DETAIL)?;
        let programs = Programs::of(files, call, &exec.program()?, || Ok(arguments.clone()))?;
        Ok(Action { programs, arguments, folder: exec.folder()? })
    }

    fn search(&self, call: &Call) -> u64 {
        let mut hasher = DefaultHasher::new();
        (call.pid, &self.arguments).hash(&mut hasher);
        hasher.finish()
    }

    fn describe(&self) -> String {
        let word = |word: &Path| shell_word(&path_text(word)).into_owned();
        let arguments: Vec<_> = self.arguments.iter().map(|argument| word(argument.as_ref())).collect();
        let programs: Vec<_> = self.programs.files.iter().map(|(path, _)| word(path)).collect();
        format!("{}\nfolder: {}\nruns: {}", arguments.join(" "), word(&self.folder), programs.join(" "))
    }
}

impl Programs {
    fn of(
        files: &Files,
        call: &Call,
        program: &FileUse,
        arguments: impl FnOnce() -> io::Result<Vec<OsString>>,
    ) -> io::Result<Programs> {
        let (mut programs, mut next) = (Programs::default(), Some(program.path()?.into_owned()));
        for _ in 0..=MAX_INTERPRETERS {
            let Some(path) = next else { break };
            next = programs.add(files, call, &path);
        }
        if programs.names.iter().any(|name| is_loader(name)) {
            for word in arguments()?.iter().skip(1).take(MAX_LOADER_WORDS) {
                programs.add(files, call, &Path::new(CALLERS_FOLDER).join(word));
            }
        }
        Ok(programs)
    }

    /// Adds the file that `path` leads to, if there is one. Gives its interpreter.
    fn add(&mut self, files: &Files, call: &Call, path: &Path) -> Option<PathBuf> {
        let target = lookup(&files.tree, call, path, true).ok()?;
        let file = target.file.as_ref().ok().filter(|file| file.is_file())?;
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            let Ok(step) = lookup(&files.tree, call, &path, false) else { break };
            let Some(onward) = files.tree.read_link(&step.path) else { break };
            path = step.path.with_file_name("").join(onward);
            self.names.push(step.path);
        }
        self.names.push(target.path.clone());
        let stamp =
            [file.dev() as i64, file.ino() as i64, file.len() as i64, file.ctime(), file.ctime_nsec()];
        self.files.push((target.path.clone(), stamp));
        interpreter(&files.tree, &target)
    }
}

/// As `ld-linux-x86-64.so.2`, `ld-musl-aarch64.so.1` or `ld.so`.
fn is_loader(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name == "ld.so" || name.starts_with("ld-") && name.contains(".so")
}
