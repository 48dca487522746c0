//! The grant flags, which go on top of a manifest.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::values::{self, add};
use crate::host::parse_port;
use crate::{Backend, Caller, Error, Origin, Policy, Template};

/// A flag that changes a policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flag {
    Read,
    Write,
    Hide,
    Host,
    Exec,
    Env,
    Publish,
    MemoryMb,
    Timeout,
    Backend,
    Image,
    /// It takes no value.
    Unguarded,
}

impl Flag {
    /// The flag as it is typed.
    pub fn name(self) -> &'static str {
        match self {
            Flag::Read => "--read",
            Flag::Write => "--write",
            Flag::Hide => "--hide",
            Flag::Host => "--host",
            Flag::Exec => "--exec",
            Flag::Env => "--env",
            Flag::Publish => "--publish",
            Flag::MemoryMb => "--memory-mb",
            Flag::Timeout => "--timeout",
            Flag::Backend => "--backend",
            Flag::Image => "--image",
            Flag::Unguarded => "--unguarded",
        }
    }
}

impl Policy {
    /// Adds one flag's value. Paths start at the caller's folder; the shell has filled in any variables.
    pub fn apply(&mut self, flag: Flag, value: &OsStr, caller: &Caller) -> Result<(), Error> {
        let applied = self.set(flag, value, caller);
        applied.map_err(|error| Error { message: format!("{}: {}", flag.name(), error.message), ..error })?;
        // A new writable folder may hold a script that runs outside.
        if flag == Flag::Write {
            super::sources::pull_in(self, caller)?;
        }
        self.check()
    }

    fn set(&mut self, flag: Flag, value: &OsStr, caller: &Caller) -> Result<(), Error> {
        let (text, origin, granted) =
            (value.to_string_lossy(), Origin::Flag(flag.name()), &mut self.capabilities);
        let path = || {
            values::checked_path(&text, &caller.cwd.join(values::without_tilde(Path::new(value), caller)?))
        };
        let limit =
            |key| match text.trim().parse() {
                Ok(number) => values::in_range(key, number, values::MAX_LIMIT),
                Err(_) => Err(Error::new(format!("`{text}` is not a whole number"))
                    .hint("give digits only, with no unit")),
            };
        match flag {
            Flag::Read => add(&mut granted.fs_read, path()?, origin),
            Flag::Write => add(&mut granted.fs_write, path()?, origin),
            Flag::Hide => add(&mut granted.fs_hide, path()?, origin),
            Flag::Host => add(&mut granted.network, text.parse()?, origin),
            Flag::Publish => add(&mut granted.publish, parse_port(text.trim())?, origin),
            Flag::MemoryMb => self.limits.max_memory_mb = limit("max_memory_mb")?,
            Flag::Timeout => self.limits.max_wall_sec = Some(limit("max_wall_sec")?),
            Flag::Unguarded => self.agent.unguarded = true,
            Flag::Image => self.agent.image = Some(values::image(&text)?),
            Flag::Backend => {
                self.agent.backend = Backend::from_word(&text).ok_or_else(|| {
                    Error::new(format!("there is no backend `{text}`")).hint("`stockade backends` lists them")
                })?;
                // The manifest's image went with the backend that it named.
                self.agent
                    .image
                    .take_if(|_| matches!(self.agent.backend, Backend::Native | Backend::Landlock));
            }
            Flag::Exec => {
                let program = if values::is_bare(value) { values::bare_program(&text)? } else { path()? };
                add(granted.exec.get_or_insert_default(), program, origin);
            }
            Flag::Env => {
                let mut halves = value.as_bytes().splitn(2, |byte| *byte == b'=');
                let name = values::variable(&String::from_utf8_lossy(halves.next().unwrap_or_default()))?;
                let value = halves.next().ok_or_else(|| {
                    Error::new(format!("`{name}` has no value"))
                        .hint(format!("write --env {name}=\"${name}\""))
                })?;
                self.agent.env.insert(name, Template::literal(OsStr::from_bytes(value)));
            }
        }
        Ok(())
    }
}
