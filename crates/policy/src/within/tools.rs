//! Compares two manifests' tool servers. Their boxes are compared as any two boxes are.

use super::{Concern, Escape};
use crate::glob::name_covers;
use crate::{Policy, ToolServer, Transport};

impl ToolServer {
    /// The ceiling's server that this one is held against: the same program or URL, by the same name if possible.
    pub fn bound_in<'a>(&self, ceiling: &'a Policy) -> Option<&'a ToolServer> {
        let is_same = |bound: &&ToolServer| match (&self.transport, &bound.transport) {
            (Transport::Stdio { command, .. }, Transport::Stdio { command: theirs, .. }) => {
                command.iter().map(|word| word.written()).eq(theirs.iter().map(|word| word.written()))
            }
            (Transport::Remote { url, .. }, Transport::Remote { url: theirs, .. }) => url == theirs,
            _ => false,
        };
        ceiling.tools.iter().filter(is_same).min_by_key(|bound| bound.name != self.name)
    }
}

pub(super) fn compare(policy: &Policy, ceiling: &Policy) -> Vec<Escape> {
    let mut escapes = Vec::new();
    for server in &policy.tools {
        // No `..` here: a new key must not compile until somebody has said how it compares.
        let ToolServer { name, transport, allow, prefix, origin, timeout_sec: _ } = server;
        let mut add = |key, fault: String| {
            let (reason, origin) = (format!("[tools.{name}] {fault}"), Some(origin.clone()));
            escapes.push(Escape { what: Concern::Key(key), reason, origin });
        };
        let Some(bound) = server.bound_in(ceiling) else {
            add("tools", "has a command or a URL that no server of the ceiling has".to_owned());
            continue;
        };
        // `ask` and [flow] go by the name with its prefix.
        if *prefix != bound.prefix {
            add("tools.prefix", format!("has \"{prefix}\", and the ceiling \"{}\"", bound.prefix));
        }
        let covered = |glob: &&String| {
            bound.allow.as_ref().is_none_or(|all| all.iter().any(|it| name_covers(it, glob)))
        };
        for glob in allow.as_deref().unwrap_or(&["*".to_owned()]).iter().filter(|glob| !covered(glob)) {
            add("tools.allow", format!("allows {glob}, and the ceiling does not"));
        }
        match (transport, &bound.transport) {
            (
                Transport::Stdio { env, pass_env, command: _, capabilities: _, folder: _ },
                Transport::Stdio { env: their_env, pass_env: passed, .. },
            ) => {
                // A variable can switch off a server's own limits, or make it another program.
                if env != their_env {
                    add("tools.env", "sets other variables than the ceiling's server".to_owned());
                }
                for variable in pass_env.iter().filter(|variable| !passed.contains(variable)) {
                    add("tools.pass_env", format!("gets {variable}, and the ceiling's server does not"));
                }
            }
            (Transport::Remote { key, url: _ }, Transport::Remote { key: theirs, .. }) => {
                for key in key.iter().filter(|key| !theirs.contains(key)) {
                    add("tools.key", format!("sends {key}, and the ceiling's server does not"));
                }
            }
            _ => {}
        }
    }
    escapes
}
