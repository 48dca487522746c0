//! Every box that a fleet may start, and what each finds of the host's files.

use std::path::PathBuf;

use super::Fleet;
use crate::{Capabilities, Grant, Labels, Origin, Policy, ToolServer};

/// One box: an agent's, a delegate's or a tool server's.
#[derive(Debug, Clone)]
pub struct Party<'a> {
    pub name: String,
    /// The member that it is, or works for.
    pub agent: usize,
    /// The party that starts it.
    pub parent: Option<usize>,
    /// For a tool server, that of its parent.
    pub policy: &'a Policy,
    pub tool: Option<&'a ToolServer>,
    pub origin: &'a Origin,
}

/// The host's files in a fleet's boxes. Every path is canonical.
#[derive(Debug, Clone, Default)]
pub struct Footprints {
    /// What every box may read: the system's folders, the caller's toolchains, and the settings of those.
    pub common: Vec<PathBuf>,
    /// In the order of [`Fleet::parties`].
    pub each: Vec<Footprint>,
    /// The files that take what the agents print.
    pub output: Vec<PathBuf>,
}

#[derive(Debug, Clone, Default)]
pub struct Footprint {
    pub grants: Vec<Granted>,
    /// Its command, with what that was installed with.
    pub program: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    /// Entries of `fs_hide` that get no mask, as nothing is there yet.
    pub unmasked: Vec<Grant<PathBuf>>,
    /// The persistent home, and what earlier runs left in it.
    pub home: Option<(PathBuf, Labels)>,
}

/// One entry of `fs_read` or `fs_write`.
#[derive(Debug, Clone)]
pub struct Granted {
    pub written: Grant<PathBuf>,
    /// Where it leads, then the git folders that come with it.
    pub real: Vec<PathBuf>,
    pub writes: bool,
}

impl Party<'_> {
    pub fn capabilities(&self) -> &Capabilities {
        self.tool.and_then(ToolServer::capabilities).unwrap_or(&self.policy.capabilities)
    }
}

impl Fleet {
    /// The members come first, in their own order.
    pub fn parties(&self) -> Vec<Party<'_>> {
        let mut parties = Vec::new();
        for (agent, member) in self.agents.iter().enumerate() {
            let (name, policy, origin) = (member.name.clone(), &member.policy, &member.origin);
            parties.push(Party { name, agent, parent: None, policy, tool: None, origin });
        }
        let mut next = 0;
        while let Some(Party { name, agent, policy, tool, .. }) = parties.get(next).cloned() {
            let parent = Some(next);
            next += 1;
            if tool.is_some() {
                continue;
            }
            for server in policy.tools.iter().filter(|server| server.capabilities().is_some()) {
                let name = format!("{name}/tools.{}", server.name);
                parties.push(Party {
                    name,
                    agent,
                    parent,
                    policy,
                    tool: Some(server),
                    origin: &server.origin,
                });
            }
            for child in &policy.delegates {
                let (name, policy) = (format!("{name}/{}", child.name), &*child.policy);
                parties.push(Party { name, agent, parent, policy, tool: None, origin: &child.origin });
            }
        }
        parties
    }
}
