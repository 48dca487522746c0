//! Which manifest a command uses, and the flags that go on top of it.

pub mod describe;
pub mod store;

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use stockade_policy::{AgentName, Caller, Chosen, Flag, Policy, Profile, Template, keylike};

use crate::error::{Error, Result};
use crate::{output, trust};

/// The manifest that a folder may bring along.
pub const LOCAL: &str = "stockade.toml";

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Manifest and grants")]
pub struct ManifestArgs {
    /// The manifest [default: ./stockade.toml once trusted, else write access to this folder]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Use a named agent's manifest
    #[arg(long, value_name = "NAME", conflicts_with = "config")]
    agent: Option<String>,
    #[command(flatten)]
    pub grants: Grants,
}

/// What goes on top of a manifest, or into a named agent's.
#[derive(clap::Args, Default)]
pub struct Grants {
    /// Add a built-in profile; `stockade profiles` lists them
    #[arg(long, value_name = "NAME")]
    profile: Vec<String>,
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
    /// Where the box is made: native, landlock, kubernetes or openshell
    #[arg(long, value_name = "NAME")]
    backend: Option<OsString>,
    /// The container image, for kubernetes and openshell
    #[arg(long, value_name = "IMAGE")]
    image: Option<OsString>,
    /// On the landlock backend, leave open what is hidden or guarded inside a writable grant
    #[arg(long)]
    unguarded: bool,
}

impl ManifestArgs {
    /// The policy, with the flags on top. A `command` that is not empty replaces the manifest's.
    pub fn load(&self, caller: &Caller, command: &[OsString]) -> Result<Policy> {
        let mut policy = match (&self.config, &self.agent) {
            (Some(file), _) => Policy::load(file, caller, Chosen::ByUser)?,
            (None, Some(name)) => stored_agent(name, caller)?.load(caller)?,
            (None, None) => match local(caller)? {
                Some(policy) => trust::require(&policy, caller).map(|()| policy)?,
                None => Policy::built_in(caller)?,
            },
        };
        for profile in self.grants.profiles()? {
            policy.add_profile(profile, caller)?;
        }
        for (flag, value) in self.grants.flags() {
            policy.apply(flag, value, caller)?;
        }
        if !command.is_empty() {
            policy.agent.command = command.iter().map(Template::literal).collect();
            policy.agent.goal_command.clear();
        }
        policy.check_whole()?;
        Ok(policy)
    }
}

impl Grants {
    pub fn profiles(&self) -> Result<Vec<&'static Profile>> {
        self.profile.iter().map(|name| Ok(Profile::find(name)?)).collect()
    }

    pub fn flags(&self) -> impl Iterator<Item = (Flag, &OsStr)> {
        let place = [(Flag::Backend, &self.backend), (Flag::Image, &self.image)];
        let lists = [
            (Flag::Read, &self.read),
            (Flag::Write, &self.write),
            (Flag::Hide, &self.hide),
            (Flag::Host, &self.host),
            (Flag::Exec, &self.exec),
            (Flag::Env, &self.env),
            (Flag::Publish, &self.publish),
            (Flag::MemoryMb, &self.memory_mb),
            (Flag::Timeout, &self.timeout),
        ];
        (place.into_iter().map(|(flag, value)| (flag, value.as_slice())))
            .chain(lists.map(|(flag, values)| (flag, values.as_slice())))
            .flat_map(|(flag, values)| values.iter().map(move |value| (flag, value.as_os_str())))
            .chain(self.unguarded.then_some((Flag::Unguarded, OsStr::new(""))))
    }

    /// Names each `--env` whose value looks like a key. The value is never printed.
    pub fn warn_of_keys(&self) {
        for pair in &self.env {
            if let Some((name, value)) = pair.to_string_lossy().split_once('=')
                && keylike::variable(name, value)
            {
                output::note(&format!(
                    "warning: the value of --env {name} looks like a key; the program can read it, and send it \
                     to any host that it may reach\n  hint: if it needs the key, pass_env = [\"{name}\"] keeps \
                     it out of manifests and your shell's history"
                ));
            }
        }
    }
}

/// The name of an agent that has been set.
pub fn stored_agent(name: &str, caller: &Caller) -> Result<AgentName> {
    let name = AgentName::parse(name)?;
    if is_missing(&name.file(caller)) {
        return Err(Error::new(format!("there is no agent `{name}`"))
            .hint(format!("`stockade agent list` shows them, and `stockade agent set {name}` makes it")));
    }
    Ok(name)
}

/// A file that cannot be looked at is not missing: reading it then gives the error.
pub fn is_missing(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|cause| cause.kind() == ErrorKind::NotFound)
}

/// The current folder's manifest, trusted or not. One that cannot be read is an error, never "none".
pub fn local(caller: &Caller) -> Result<Option<Policy>> {
    let path = caller.cwd.join(LOCAL);
    Ok((!is_missing(&path)).then(|| Policy::load(&path, caller, Chosen::ByFolder)).transpose()?)
}
