//! Reads every secret and every key, before the box starts. No message here holds a value.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read as _};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use stockade_host::Survey;
use stockade_policy::{Caller, Entry, KeySource, Origin, Place, Rules, Transport, View};
use stockade_services::{Company, DISTINCT_BYTES, Key, Secrets};

use super::environment::Environment;
use super::outside::{self, Outside};
use crate::error::{Error, Result};

/// Every box has these. A password may well be the name of a user, a folder or a host.
const ORDINARY: [&str; 5] = ["HOME", "PATH", "USER", "NO_PROXY", "no_proxy"];
const MAX_VALUE_BYTES: usize = 16 * 1024;
/// Long enough to type a passphrase or touch a key.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

/// Set for a supervisor on another machine. It reads no source, as their values are handed to it.
pub const HANDED: &str = "STOCKADE_KEYS_HANDED";

/// The variable in which such a supervisor finds a source's value.
pub fn handed_as(source: &KeySource) -> String {
    format!("STOCKADE_KEY_{:.16}", stockade_record::digest(source.to_string().as_bytes()))
}

#[derive(Default)]
pub struct Read {
    pub keys: BTreeMap<String, Key>,
    /// By the name of the table.
    pub tool_keys: BTreeMap<String, Key>,
    pub secrets: Secrets,
    pub company: Option<Company>,
    /// The placeholders.
    pub env: Environment,
    /// For children, so that no command runs again.
    pub known: Vec<(KeySource, String)>,
    /// The same for the sources that gave nothing.
    pub unset: Vec<(KeySource, String)>,
    /// Each real value, after what it is.
    values: Vec<(String, String)>,
}

/// `known` holds what a parent has read.
pub fn read(survey: &mut Survey, caller: &Caller, known: &[(KeySource, String)]) -> Result<Read> {
    let policy = &survey.rules.policy;
    let mut reader = Reader { rules: &survey.rules, caller, known: known.to_vec() };
    let proxy = policy.network.proxy.as_ref().map(|proxy| proxy.value.as_str());
    let company = Company::new(proxy, caller).map_err(|cause| {
        Error::new(cause)
            .hint("percent-encode the password; proxies behind https:// or socks5:// are not supported")
    })?;
    let passwords = company.iter().flat_map(Company::passwords);
    let values = passwords.map(|password| ("the proxy's password".to_owned(), password.to_owned())).collect();
    let mut read = Read { company, values, ..Read::default() };
    for route in policy.models.iter().filter(|route| !route.key.is_empty()) {
        let what = format!("the key of the model route `{}`", route.name);
        let key = reader.first(&route.key, &format!("{what} ({})", route.origin))?;
        read.values.push((what, key.value.clone()));
        read.keys.insert(route.name.clone(), key);
    }
    for table in &policy.tools {
        if let Transport::Remote { key, .. } = &table.transport
            && !key.is_empty()
        {
            let what = format!("the key of [tools.{}]", table.name);
            let key = reader.first(key, &format!("{what} ({})", table.origin))?;
            read.values.push((what, key.value.clone()));
            read.tool_keys.insert(table.name.clone(), key);
        }
    }
    for secret in &policy.secrets {
        let what = format!("the secret {}", secret.name);
        let Key { value, .. } =
            reader.first(std::slice::from_ref(&secret.from), &format!("{what} ({})", secret.origin))?;
        if value.len() < DISTINCT_BYTES {
            survey.warnings.push(format!(
                "{what} is under {DISTINCT_BYTES} bytes long, so scrubbing it may change other text in responses"
            ));
        }
        read.values.push((what, value.clone()));
        let placeholder = read.secrets.add(secret.clone(), value)?;
        if !secret.name.is_empty() {
            read.env.insert(secret.name.clone().into(), placeholder.into());
        }
    }
    (read.unset, read.known) = reader.known.into_iter().partition(|(_, value)| value.is_empty());
    read.hide_holders(survey);
    Ok(read)
}

impl Read {
    /// Hides each manifest, and each file that a command names, that has a value written in it.
    fn hide_holders(&self, survey: &mut Survey) {
        let Rules { policy, view, .. } = &mut survey.rules;
        for source in &policy.sources {
            let Some(what) = self.held_by(&source.bytes) else { continue };
            if let Some(file) = source.path.canonicalize().ok().filter(|file| shows(view, file)) {
                survey.warnings.push(format!("{} holds {what}, and is hidden from the box", file.display()));
                let origin = Origin::BuiltIn("it holds a key or secret".into());
                view.entries.remove(&file);
                if shows(view, &file) {
                    view.entries.insert(file, Entry { place: Place::Hidden, origin });
                }
            }
        }
    }

    /// What `text` gives away, if anything.
    pub fn held_by(&self, text: &[u8]) -> Option<&str> {
        let holds = |value: &str| text.windows(value.len()).any(|part| part == value.as_bytes());
        let found = self.values.iter().find(|(_, value)| value.len() >= DISTINCT_BYTES && holds(value));
        found.map(|(what, _)| what.as_str())
    }

    /// Refuses an environment for the box that holds a real value.
    pub fn check(&self, env: &Environment) -> Result<()> {
        let chosen = env.iter().filter(|(name, _)| !ORDINARY.iter().any(|ordinary| name == ordinary));
        for (name, text) in chosen {
            if let Some(what) = self.held_by(text.as_bytes()) {
                let name = name.display();
                return Err(Error::new(format!("the box's variable {name} would hold {what}")).hint(
                    format!("take {name} out of pass_env, env and --env, or take the value out of it"),
                ));
            }
        }
        Ok(())
    }
}

struct Reader<'a> {
    rules: &'a Rules,
    caller: &'a Caller,
    /// A command may ask a person, so each source is read once. One that is not set is empty.
    known: Vec<(KeySource, String)>,
}

impl Reader<'_> {
    /// The value of the first source that is set.
    fn first(&mut self, sources: &[KeySource], what: &str) -> Result<Key> {
        for source in sources {
            let failed = |Fault { cause, fix }| {
                Error::new(format!("cannot read {what} from {}: {cause}", name(source))).hint(fix)
            };
            let value = match self.known.iter().find(|(known, _)| known == source) {
                Some((_, value)) => value.clone(),
                None => {
                    let value = self.value(source).map_err(failed)?.unwrap_or_default();
                    self.known.push((source.clone(), value.clone()));
                    value
                }
            };
            if !value.is_empty() {
                return Ok(Key { value, source: source.clone() });
            }
        }
        let lack = |source: &KeySource| match source {
            KeySource::Env(_) => format!("{} is not set", name(source)),
            KeySource::File(_) => format!("{} is missing or empty", name(source)),
            KeySource::Command(_) => format!("{} printed nothing", name(source)),
        };
        let lacks: Vec<_> = sources.iter().map(lack).collect();
        Err(Error::new(format!("there is no value for {what}: {}", lacks.join(", and ")))
            .hint("give it one outside the box, or name another source: env:NAME, file:PATH or command:LINE"))
    }

    /// `None` if the source is not set.
    fn value(&self, source: &KeySource) -> std::result::Result<Option<String>, Fault> {
        let variable = |name: &str| self.caller.var(name).unwrap_or_default().as_bytes().to_vec();
        let bytes = match source {
            _ if self.caller.var(HANDED).is_some() => variable(&handed_as(source)),
            KeySource::Env(name) => variable(name),
            KeySource::File(path) => self.file(path)?,
            KeySource::Command(line) => self.command(line)?,
        };
        let unfit =
            |cause: &str| Fault::new(cause, "the source has to give the value alone, as one line of text");
        if bytes.len() > MAX_VALUE_BYTES {
            return Err(unfit(&format!("it is longer than {MAX_VALUE_BYTES} bytes")));
        }
        let text = String::from_utf8(bytes).map_err(|_| unfit("it is not UTF-8"))?;
        // A server strips blanks from a header, and would hand back a value that we do not know.
        let value = text.trim_start_matches('\u{feff}').trim_ascii();
        if value.contains(char::is_control) {
            return Err(unfit("it has several lines, or a control character"));
        }
        Ok((!value.is_empty()).then(|| value.to_owned()))
    }

    fn file(&self, path: &Path) -> std::result::Result<Vec<u8>, Fault> {
        let unreadable = |cause: io::Error| Fault::new(cause, "name a plain file that you can read");
        let elsewhere = "keep the file outside the granted folders";
        let real = path.canonicalize();
        stockade_host::check_links(path, self.caller)
            .map_err(|cause| Fault::new(cause, "name the file by its real path"))?;
        let real = match real {
            Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(unreadable(cause)),
            // The program could put a key of its own there, for the next run to use.
            Err(_) if Outside::new(self.rules, self.caller).is_writable(path) => {
                return Err(Fault::new("it does not exist, and the box could make it", elsewhere));
            }
            Err(_) => return Ok(Vec::new()),
            Ok(real) => real,
        };
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = openat2(CWD, &real, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
        let file = File::from(file.map_err(|cause| unreadable(cause.into()))?);
        if !file.metadata().map_err(unreadable)?.is_file() {
            return Err(Fault::new("it is not a plain file", "for a pipe, write command:cat PATH"));
        }
        if shows(&self.rules.view, &real) {
            return Err(Fault::new(
                "the box could read that file",
                "add it to fs_hide, or keep it outside the grants",
            ));
        }
        let mut bytes = Vec::new();
        file.take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        Ok(bytes)
    }

    fn command(&self, line: &str) -> std::result::Result<Vec<u8>, Fault> {
        let by_hand = "run it yourself to see why; stockade runs it in /, with no input, and with neither the \
                       workspace nor a writable grant on its PATH";
        let command = Outside::new(self.rules, self.caller).shell(line);
        let command =
            command.map_err(|cause| Fault::new(cause, "keep that file outside the writable grants"))?;
        let finished = outside::capture(command, COMMAND_TIMEOUT, MAX_VALUE_BYTES);
        let finished = finished.map_err(|cause| Fault::new(cause, by_hand))?;
        match finished.status.code() {
            Some(0) => Ok(finished.stdout),
            Some(127) => Err(Fault::new("it was not found (exit status 127)", by_hand)),
            Some(code) => Err(Fault::new(format!("it failed with exit status {code}"), by_hand)),
            None => Err(Fault::new("a signal ended it", by_hand)),
        }
    }
}

/// Whether the box finds the host's file at this canonical path.
fn shows(view: &View, file: &Path) -> bool {
    let place = view.covering(file).map(|(_, entry)| &entry.place);
    matches!(place, Some(Place::System | Place::Read | Place::Write | Place::Guarded))
}

struct Fault {
    cause: String,
    fix: &'static str,
}

impl Fault {
    fn new(cause: impl ToString, fix: &'static str) -> Fault {
        Fault { cause: cause.to_string(), fix }
    }
}

/// A command goes by its program alone, since its arguments may hold a secret.
fn name(source: &KeySource) -> String {
    match source {
        KeySource::Command(line) => {
            let program = line.split_ascii_whitespace().find(|word| !word.contains('='));
            format!("command:{}", program.unwrap_or_default())
        }
        _ => source.to_string(),
    }
}
