//! Decisions on the tools of MCP servers, and on delegates.

use super::{Decision, Rules, Verdict};
use crate::tools::RESERVED;
use crate::{BUILT_IN_TOOLS, Subject, ToolServer, toml_string};

impl Rules {
    /// `name` is the server's own. The subject is `tool:` and the name with its prefix.
    pub fn decide_tool(&self, server: &ToolServer, name: &str) -> Decision {
        let subject = Subject::Tool(format!("{}{name}", server.prefix));
        self.settle(self.asked(&subject, of_server(server, name)), &subject)
    }

    pub(super) fn agent(&self, name: &str) -> Decision {
        match self.policy.delegate(name) {
            Some(delegate) => Decision::allow("it is a delegate").by(&delegate.origin),
            None => Decision::deny("it is not a delegate")
                .fix(format!("add a table: [delegates.{name}] with config = \"FILE\"")),
        }
    }

    /// By the name alone, which may be a server's, a provider's or our own.
    pub(super) fn tool(&self, name: &str) -> Decision {
        if BUILT_IN_TOOLS.contains(&name) {
            return Decision::allow("it is one of stockade's own tools");
        }
        let hosted = self.hosted_tool(name);
        let servers = self.policy.tools.iter();
        let nearest = servers
            .filter_map(|server| Some((server, of_server(server, name.strip_prefix(&server.prefix)?))))
            .min_by_key(|(server, it)| (it.verdict != Verdict::Allow, usize::MAX - server.prefix.len()));
        match (nearest, self.policy.tools.first()) {
            _ if hosted.verdict == Verdict::Allow => hosted,
            (Some((_, decision)), _) => decision,
            (None, Some(server)) => Decision::deny("it starts with no tool server's prefix").fix(format!(
                "call it by its whole name, such as {}",
                toml_string(&format!("{}{name}", server.prefix))
            )),
            (None, None) => hosted,
        }
    }
}

fn of_server(server: &ToolServer, name: &str) -> Decision {
    let table = format!("[tools.{}]", server.name);
    let decision = match &server.allow {
        _ if format!("{}{name}", server.prefix).starts_with(RESERVED) => {
            Decision::deny(format!("names that start with {RESERVED} are stockade's own"))
                .fix(format!("set a prefix, under {table}"))
        }
        None => Decision::allow(format!("{table} allows every tool that its server has")),
        Some(_) if server.allows(name) => Decision::allow(format!("{table} allows it")),
        Some(_) => Decision::deny(format!("{table} does not allow it"))
            .fix(format!("add {} to allow, under {table}", toml_string(name))),
    };
    decision.by(&server.origin)
}
