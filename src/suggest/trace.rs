//! Reads traces line by line, and keeps each distinct thing that the runs did once.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::Deserialize;
use stockade_policy::{Entry, Found, Host, Observe, Origin, Place, Rules, Subject, Url, http_method};
use stockade_record::FORMAT;
use stockade_services::GATEWAY;

use crate::error::{Error, Result};

/// No event is longer.
const MAX_LINE: u64 = 1 << 20;
const READ_BUFFER: usize = 256 << 10;
/// The most distinct denials that are kept. A person has to read them.
pub const MAX_DENIALS: usize = 200;

/// What the runs were allowed to do with one path.
#[derive(Clone, Copy, Default)]
pub struct Use {
    /// The host's file was looked at, or opened.
    pub read: bool,
    pub opened: bool,
    pub written: bool,
    /// Its name was made, so its folder was writable.
    pub made: bool,
    /// Its name was moved, replaced or removed, which cannot be done to a grant itself.
    pub moved: bool,
    /// It was the box's own, as files in scratch space are.
    pub own: bool,
    pub ran: bool,
}

/// A `start` event.
#[derive(Deserialize)]
pub struct Run {
    time: Option<Timestamp>,
    observe: Option<String>,
    pub cwd: PathBuf,
    pub manifest: Option<PathBuf>,
    #[serde(default)]
    pub command: Vec<String>,
}

impl Run {
    /// A record that does not say is taken for the default level.
    pub fn observe(&self) -> Observe {
        self.observe.as_deref().and_then(Observe::from_word).unwrap_or_default()
    }

    pub fn started(&self) -> Option<SystemTime> {
        Some(SystemTime::UNIX_EPOCH + Duration::from_millis(self.time?.as_millisecond().try_into().ok()?))
    }
}

#[derive(Default)]
pub struct Usage {
    pub runs: Vec<Run>,
    /// Absolute, and free of `.` and `..`.
    pub paths: HashMap<OsString, Use>,
    /// Folders that hold both ends of a rename or a hard link. Those fail from one grant to another.
    pub spans: BTreeSet<PathBuf>,
    /// The first end, whose event comes just before that of the second.
    first_end: Option<PathBuf>,
    /// What processes were running. Only this shows the interpreter of a script.
    pub running: BTreeSet<String>,
    /// A port of `None` is a lookup.
    pub hosts: BTreeMap<Host, BTreeSet<Option<u16>>>,
    pub sockets: BTreeSet<PathBuf>,
    pub ports: BTreeSet<u16>,
    /// The methods and URLs that were allowed.
    pub requests: HashSet<(String, Url)>,
    /// The record cut one of those short, so it is not known what `allow` must keep.
    pub cut_requests: bool,
    pub models: BTreeSet<String>,
    /// Denied requests, models and tools, by their subject's text and their fix. A request has its subject.
    pub refusals: BTreeMap<(String, String), Option<Subject>>,
    /// Other denials that were not quiet, by their subject's text.
    pub denials: BTreeMap<String, Subject>,
    pub more_denials: bool,
    /// The paths among those that were to be made as folders.
    pub denied_folders: BTreeSet<PathBuf>,
    /// Names that were allowed, and then denied for the address that they led to.
    pub denied_hosts: BTreeSet<Host>,
    pub notes: Vec<String>,
}

/// The fields that a suggestion needs. They borrow from the line, which keeps a long trace quick.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Line<'a> {
    v: u64,
    #[serde(borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    target: Cow<'a, str>,
    #[serde(borrow)]
    target_hex: Cow<'a, str>,
    #[serde(borrow)]
    verdict: Cow<'a, str>,
    #[serde(borrow)]
    reason: Cow<'a, str>,
    #[serde(borrow)]
    fix: Cow<'a, str>,
    #[serde(borrow)]
    program: Cow<'a, str>,
    #[serde(borrow)]
    syscall: Cow<'a, str>,
    /// Set where the event is a child's, which has a manifest and a trace of its own.
    #[serde(borrow)]
    child: Cow<'a, str>,
    quiet: bool,
    truncated: bool,
    status: Option<u8>,
}

impl Line<'_> {
    fn request(&self) -> Option<(String, Url)> {
        let (method, url) = self.target.split_once(' ').filter(|_| self.kind == "http")?;
        http_method(method).ok().zip(url.parse().ok())
    }

    fn is_call(&self, families: &[&str]) -> bool {
        families.iter().any(|family| self.syscall.starts_with(family))
    }
}

/// Only its reason tells an event on something of the host's from one in scratch space, so the rules are asked
/// how they word it.
fn reasons_of_grants() -> Vec<Cow<'static, str>> {
    let (folder, file) = (PathBuf::from("/grant"), PathBuf::from("/grant/file"));
    let cases = [
        (Place::Read, Subject::Read(file.clone())),
        (Place::Write, Subject::Read(file.clone())),
        (Place::Write, Subject::Write(file.clone())),
        (Place::Device, Subject::Read(file.clone())),
        (Place::Device, Subject::Write(file)),
        (Place::Socket, Subject::Socket(folder.clone())),
    ];
    let reason = |(place, subject)| {
        let mut rules = Rules::default();
        rules.view.entries.insert(folder.clone(), Entry { place, origin: Origin::Flag("--read") });
        rules.decide(&subject, Found::InBox).reason
    };
    cases.map(reason).into()
}

impl Usage {
    pub fn read(&mut self, path: &Path) -> Result<()> {
        let name = path.display();
        let cannot = |cause| Error::new(format!("cannot read {name}: {cause}"));
        let not_a_trace = |what: String| {
            Error::new(what)
                .hint("give a file that `stockade run --trace FILE` or `stockade trace RUN` wrote")
        };
        let mut file = BufReader::with_capacity(READ_BUFFER, File::open(path).map_err(cannot)?);
        let (granted, earlier_runs) = (reasons_of_grants(), self.runs.len());
        let (mut bytes, mut status, mut has_program) = (Vec::new(), None, false);
        for number in 1u64.. {
            bytes.clear();
            let length = file.by_ref().take(MAX_LINE).read_until(b'\n', &mut bytes).map_err(cannot)?;
            let is_last = !bytes.ends_with(b"\n") && (length as u64) < MAX_LINE;
            let text = str::from_utf8(&bytes).unwrap_or("?");
            let not_an_event = || not_a_trace(format!("{name}:{number} is not an event"));
            let line = match serde_json::from_str::<Line>(text) {
                Ok(line) if line.v == FORMAT => line,
                Ok(Line { v, .. }) if v > FORMAT => {
                    let error = Error::new(format!("{name} is in format {v}, from a later stockade"));
                    return Err(error.hint("upgrade stockade"));
                }
                // A crash or a full disk tears the last line.
                Err(_) if is_last => break,
                Err(_) if text.trim().is_empty() => continue,
                _ => return Err(not_an_event()),
            };
            match &*line.kind {
                "start" => {
                    let run =
                        serde_json::from_str::<Run>(text).ok().filter(|run| is_plain(run.cwd.as_os_str()));
                    self.runs.push(run.ok_or_else(not_an_event)?);
                    (status, has_program) = (None, false);
                }
                _ if self.runs.len() == earlier_runs => break,
                "exit" => status = line.status,
                _ if !line.child.is_empty() => {}
                _ => {
                    // Until its first exec, the process is still stockade.
                    if has_program && !self.running.contains(&*line.program) {
                        self.running.insert(line.program.to_string());
                    }
                    has_program |= line.kind == "exec" && line.verdict == "allow";
                    self.add(&line, granted.contains(&line.reason));
                }
            }
        }
        if self.runs.len() == earlier_runs {
            return Err(not_a_trace(format!("{name} does not begin with a `start` event")));
        }
        let ending =
            status.map_or("did not finish".to_owned(), |status| format!("ended with status {status}"));
        if status != Some(0) {
            self.notes.push(format!("the run in {name} {ending}, so the job may need more than it shows"));
        }
        Ok(())
    }

    fn add(&mut self, line: &Line, is_hosts: bool) {
        let exact = unhex(&line.target_hex);
        let path = OsStr::from_bytes(exact.as_deref().unwrap_or(line.target.as_bytes()));
        let is_path = matches!(&*line.kind, "read" | "write" | "exec" | "socket");
        if is_path && !is_plain(path) {
            return;
        }
        let first_end = self.first_end.take();
        if is_hosts && line.kind == "write" && line.is_call(&["rename", "link"]) {
            let folder = Path::new(path).parent().unwrap_or(Path::new(path));
            match first_end {
                None => self.first_end = Some(folder.to_owned()),
                Some(first) if first == folder => {}
                Some(first) => {
                    self.spans.extend(folder.ancestors().find(|up| first.starts_with(up)).map(Path::to_owned))
                }
            }
        }
        match (&*line.verdict, &*line.kind) {
            ("allow", "read" | "write" | "exec") => match self.paths.get_mut(path) {
                Some(used) => used.add(line, is_hosts),
                None => self.paths.entry(path.to_owned()).or_default().add(line, is_hosts),
            },
            ("allow", "socket") if is_hosts => _ = self.sockets.insert(path.into()),
            ("allow", "publish") => self.ports.extend(line.target.parse::<u16>()),
            ("allow", "host") => {
                if let Ok((host, port)) = Host::with_port(&line.target) {
                    self.hosts.entry(host).or_default().insert(port);
                }
            }
            ("allow", "http") => {
                self.cut_requests |= line.truncated;
                self.requests.extend(line.request());
            }
            // `*` is a request for the list of models.
            ("allow", "model") if line.target != "*" => _ = self.models.insert(line.target.to_string()),
            ("deny", "http" | "model" | "tool" | "agent") => self.refuse(line),
            ("deny", _) => self.deny(line, path),
            _ => {}
        }
    }

    fn refuse(&mut self, line: &Line) {
        let request = line.request();
        // No manifest opens another of the model gateway's paths.
        let is_gateways =
            request.as_ref().is_some_and(|(_, url)| url.site.host == Host::Address(GATEWAY.into()));
        if line.quiet || line.truncated || is_gateways {
            return;
        }
        let key = (format!("{}:{}", line.kind, line.target), line.fix.to_string());
        if self.refusals.len() < MAX_DENIALS {
            self.refusals.insert(key, request.map(|(method, url)| Subject::Http { method, url }));
        } else {
            self.more_denials |= !self.refusals.contains_key(&key);
        }
    }

    fn deny(&mut self, line: &Line, path: &OsStr) {
        let subject = match &*line.kind {
            "read" => Subject::Read(path.into()),
            "write" => Subject::Write(path.into()),
            "exec" => Subject::Exec(path.into()),
            "socket" => Subject::Socket(path.into()),
            "syscall" => Subject::Syscall(line.target.to_string()),
            "host" => {
                let Ok((host, port)) = Host::with_port(&line.target) else { return };
                if self.hosts.get(&host).is_some_and(|ports| ports.contains(&port)) {
                    self.denied_hosts.insert(host.clone());
                }
                Subject::Host { host, port }
            }
            _ => return,
        };
        // A path that was cut short is some other path.
        if line.quiet || line.truncated {
            return;
        }
        let text = subject.to_string();
        if self.denials.len() < MAX_DENIALS {
            self.denials.insert(text, subject);
            self.denied_folders.extend(line.is_call(&["mkdir"]).then(|| path.into()));
        } else {
            self.more_denials |= !self.denials.contains_key(&text);
        }
    }
}

impl Use {
    fn add(&mut self, line: &Line, is_hosts: bool) {
        match &*line.kind {
            "exec" => self.ran = true,
            _ if !is_hosts => self.own = true,
            "read" => {
                self.read = true;
                self.opened |= line.syscall.starts_with("open");
            }
            _ => {
                self.written = true;
                self.made |= line.is_call(&["mkdir", "mknod", "symlink"]);
                self.moved |= line.is_call(&["rename", "unlink", "rmdir"]);
            }
        }
    }
}

/// Whether a path is absolute and made of names alone, so that it lies below each of its prefixes.
fn is_plain(path: &OsStr) -> bool {
    let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
    let names = path.as_bytes().strip_prefix(b"/");
    names.is_some_and(|names| names.is_empty() || names.split(|byte| *byte == b'/').all(is_name))
}

fn unhex(digits: &str) -> Option<Vec<u8>> {
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    (!digits.is_empty()).then(|| digits.as_bytes().chunks(2).map(byte).collect())?
}
