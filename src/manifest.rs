//! Which manifest a command uses, and the flags that go on top of it.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;

use stockade_policy::{Caller, Chosen, Flag, Policy, Template};

use crate::error::{Error, Result};
use crate::trust;

/// The manifest that a folder may bring along.
const LOCAL: &str = "stockade.toml";

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Manifest and grants")]
pub struct ManifestArgs {
    /// The manifest [default: ./stockade.toml once trusted, else write access to this folder]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Let the box read a file or folder
    #[arg(long, value_name = "PATH")]
    read: Vec<OsString>,
    /// Let the box read and write a file or folder
    #[arg(long, value_name = "PATH")]
    write: Vec<OsString>,
    /// Hide a file or folder inside a granted one
    #[arg(long, value_name = "PATH")]
    hide: Vec<OsString>,
    /// Let the box connect to a host; without a port, to 443 and 80
    #[arg(long, value_name = "HOST[:PORT]")]
    host: Vec<OsString>,
    /// Add a program to the exec list, or start the list with it
    #[arg(long, value_name = "PROGRAM")]
    exec: Vec<OsString>,
    /// Set a variable in the box
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<OsString>,
    /// Offer a port of the box on the host's loopback
    #[arg(long, value_name = "PORT", allow_negative_numbers = true)]
    publish: Vec<OsString>,
    /// Stop the box once it has written this many MiB of memory
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    memory_mb: Vec<OsString>,
    /// Stop the box after this many seconds
    #[arg(long, value_name = "SEC", allow_negative_numbers = true)]
    timeout: Vec<OsString>,
    #[arg(long, value_name = "NAME", hide = true)]
    agent: Option<OsString>,
    #[arg(long, value_name = "NAME", hide = true)]
    profile: Vec<OsString>,
}

impl ManifestArgs {
    /// The policy, with the flags on top. A `command` that is not empty replaces the manifest's.
    pub fn load(&self, caller: &Caller, command: &[OsString]) -> Result<Policy> {
        if self.agent.is_some() {
            return Err(Error::new("--agent is not built yet")
                .hint("keep the agent in a file, and pass --config FILE"));
        }
        if !self.profile.is_empty() {
            return Err(Error::new("--profile is not built yet")
                .hint("name what the tool needs with --read and --host"));
        }
        let mut policy = match &self.config {
            Some(file) => Policy::load(file, caller, Chosen::ByUser)?,
            None => match local(caller)? {
                Some(policy) => trust::require(&policy, caller).map(|()| policy)?,
                None => Policy::built_in(caller)?,
            },
        };
        for (flag, values) in [
            (Flag::Read, &self.read),
            (Flag::Write, &self.write),
            (Flag::Hide, &self.hide),
            (Flag::Host, &self.host),
            (Flag::Exec, &self.exec),
            (Flag::Env, &self.env),
            (Flag::Publish, &self.publish),
            (Flag::MemoryMb, &self.memory_mb),
            (Flag::Timeout, &self.timeout),
        ] {
            for value in values {
                policy.apply(flag, value, caller)?;
            }
        }
        if !command.is_empty() {
            policy.agent.command = command.iter().map(Template::literal).collect();
        }
        Ok(policy)
    }
}

/// The current folder's manifest, trusted or not. One that cannot be read is an error, never "none".
pub fn local(caller: &Caller) -> Result<Option<Policy>> {
    let path = caller.cwd.join(LOCAL);
    match path.symlink_metadata() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        _ => Ok(Some(Policy::load(&path, caller, Chosen::ByFolder)?)),
    }
}
