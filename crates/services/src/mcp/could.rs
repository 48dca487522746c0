//! `stockade_could`. It looks at no file, so no answer can tell which of the host's exist.

use std::path::{Path, PathBuf};

use serde_json::json;
use stockade_policy::{Caller, Decision, Found, Grant, Place, Rules, Subject, Verdict, resolve, toml_string};

use super::builtin::Answer;
use crate::Shared;
use crate::asking::decision;
use crate::denial::without_host_paths;

pub(super) fn answer(shared: &Shared, text: &str) -> Answer {
    let rules = shared.gate.rules();
    let caller =
        Caller { cwd: shared.mcp.tools.cwd.clone(), home: rules.view.home.clone(), ..Caller::default() };
    let subject = Subject::parse(text, &caller).map_err(|error| error.to_string())?;
    let decision = match &subject {
        Subject::Exec(name) if name.is_relative() => program(rules, name),
        Subject::Read(path) | Subject::Write(path) | Subject::Exec(path) | Subject::Socket(path) => {
            file(rules, &subject, path)
        }
        // Alone, a name stands for its usual port, not for a lookup.
        Subject::Host { host, port: None } => {
            shared.gate.decide(&Subject::Host { host: host.clone(), port: Some(443) })
        }
        Subject::Agent(name) if shared.mcp.mailbox().is_some_and(|it| it.outgoing.contains_key(name)) => {
            super::messages::declared(rules, &subject)
        }
        _ => shared.gate.decide(&subject),
    };
    Ok(json!({
        "subject": subject.to_string(), "allowed": decision.verdict == Verdict::Allow, "verdict": decision.verdict,
        "reason": without_host_paths(&decision.reason), "fix": decision.fix.as_deref().map(without_host_paths),
    }))
}

fn program(rules: &Rules, name: &Path) -> Decision {
    let names = |grant: &&Grant<PathBuf>| grant.value.ends_with(name);
    let listed = rules.policy.capabilities.exec.iter().chain(&rules.programs).flatten().find(names);
    let allowed = match (&rules.programs, listed) {
        (None, _) => {
            decision(Verdict::Allow, "there is no exec list, so any program in the box may run", None)
        }
        (_, Some(_)) => decision(Verdict::Allow, "on the exec list", None),
        (_, None) => {
            let fix = format!("add {} to exec", toml_string(&name.to_string_lossy()));
            return decision(
                Verdict::Deny,
                "not on the exec list by this name; for one in a listed folder, give its path",
                Some(fix),
            );
        }
    };
    rules.asked(&Subject::Exec(listed.map_or(name, |grant| &grant.value).to_owned()), allowed)
}

/// Follows only the links that stockade made, and judges the path as if the host had it.
fn file(rules: &Rules, subject: &Subject, path: &Path) -> Decision {
    let view = &rules.view;
    let link = |step: &Path| match view.entries.get(step).map(|entry| &entry.place) {
        Some(Place::Link(target)) => Ok(Some(target.clone())),
        _ => Ok(None),
    };
    let path = resolve(path, true, link).unwrap_or_else(|_| path.to_owned());
    let (subject, key) = match subject {
        Subject::Read(_) => (Subject::Read(path.clone()), "fs_read"),
        Subject::Write(_) => (Subject::Write(path.clone()), "fs_write"),
        Subject::Exec(_) => (Subject::Exec(path.clone()), "fs_read"),
        _ => (Subject::Socket(path.clone()), "sockets"),
    };
    let covering = view.covering(&path).map(|(at, entry)| (at, &entry.place));
    let found = match covering {
        Some((_, Place::Proc | Place::Dev)) => Found::InBox,
        Some((at, Place::Scratch)) if key == "fs_write" && at != view.home && path.parent() == Some(at) => {
            Found::InBox
        }
        _ => Found::HostOnly,
    };
    let ruled = rules.decide(&subject, found);
    // The rules' own words would say whether something is withheld there, or holds a key.
    let reason = match covering {
        _ if ruled.verdict != Verdict::Deny => return ruled,
        None | Some((_, Place::Sealed)) => "not granted",
        Some((_, Place::Scratch | Place::Kept(_))) => {
            "the host's file at this path is not granted; what the box writes here is its own, and stays apart from the host's"
        }
        Some((_, Place::Hidden)) => return decision(Verdict::Deny, "hidden from the box", None),
        Some(_) => return ruled,
    };
    decision(Verdict::Deny, reason, Some(format!("add {} to {key}", toml_string(&path.to_string_lossy()))))
}
