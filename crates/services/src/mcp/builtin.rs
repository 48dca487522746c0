//! The tools that every run has. To add one, write its function and give it a row in [`ALL`].

use std::pin::Pin;
use std::sync::Arc;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use stockade_gate::Actor;
use stockade_policy::{Decision, Found, Host, Subject, Verdict};

use super::call::refusal;
use super::could;
use super::link::Trouble;
use super::rpc::Object;
use crate::denial::without_host_paths;
use crate::{Shared, asking};

/// No server's tool may have a name that starts so.
pub(super) const PREFIX: &str = "stockade_";
const MAX_ARGUMENT_BYTES: usize = 4096;
/// The latest ones are told.
const MAX_DENIALS: usize = 100;

pub(super) struct Builtin {
    pub(super) name: &'static str,
    description: &'static str,
    /// The name and the description of each. All are required strings.
    parameters: &'static [(&'static str, &'static str)],
    read_only: bool,
    run: for<'a> fn(Asked<'a>) -> Pin<Box<dyn Future<Output = Answer> + Send + 'a>>,
}

pub(super) struct Asked<'a> {
    pub(super) shared: &'a Arc<Shared>,
    actor: &'a Actor,
    arguments: Object,
}

/// A JSON object, or what went wrong.
pub(super) type Answer = Result<Value, String>;

pub(super) const ALL: &[Builtin] = &[
    Builtin {
        name: "stockade_could",
        description: "Says whether this box would allow something, why, and what the user would have to add. \
                      It does not try it.",
        parameters: &[(
            "subject",
            "read:PATH, write:PATH, exec:PROGRAM, host:NAME[:PORT], http:METHOD URL, tool:NAME, model:NAME, \
             socket:PATH, publish:PORT, device:NAME or syscall:NAME",
        )],
        read_only: true,
        run: |asked| Box::pin(async move { could::answer(asked.shared, &asked.text("subject")?) }),
    },
    Builtin {
        name: "stockade_denials",
        description: "Lists what this box has refused so far, with the reason and what the user would have to \
                      add. Files outside the box are not listed: ask stockade_could about those.",
        parameters: &[],
        read_only: true,
        run: |asked| Box::pin(async move { Ok(denials(asked.shared)) }),
    },
    Builtin {
        name: "stockade_request",
        description: "Asks a person to let this box reach a host for the rest of the run, and waits for the \
                      answer. Once it is granted, try again what was refused.",
        parameters: &[
            ("host", "NAME or NAME:PORT; the port is 443 unless given"),
            ("reason", "Why the task needs it"),
        ],
        read_only: false,
        run: |asked| Box::pin(request(asked)),
    },
];

impl Builtin {
    pub(super) fn definition(&self) -> Object {
        let property = |(name, about): &(&str, &str)| {
            (name.to_string(), json!({ "type": "string", "description": about }))
        };
        let properties: Map<_, _> = self.parameters.iter().map(property).collect();
        let required: Vec<_> = properties.keys().collect();
        Object::of(json!({
            "name": self.name, "description": self.description,
            "inputSchema": { "type": "object", "properties": properties, "required": required },
            "annotations": { "readOnlyHint": self.read_only, "destructiveHint": false, "openWorldHint": false },
        }))
    }

    pub(super) async fn answer(
        &self,
        shared: &Arc<Shared>,
        actor: &Actor,
        arguments: &RawValue,
    ) -> Result<Object, Trouble> {
        let arguments = serde_json::from_str(arguments.get()).unwrap_or_default();
        let value = (self.run)(Asked { shared, actor, arguments }).await.map_err(Trouble::new)?;
        Ok(Object::of(json!({
            "content": [{ "type": "text", "text": value.to_string() }], "structuredContent": value, "isError": false,
        })))
    }
}

impl Asked<'_> {
    fn text(&self, name: &str) -> Result<String, String> {
        let text = self.arguments.get::<String>(name);
        text.filter(|text| !text.trim().is_empty() && text.len() <= MAX_ARGUMENT_BYTES)
            .ok_or_else(|| format!("`{name}` must be a string of 1 to {MAX_ARGUMENT_BYTES} bytes"))
    }
}

fn denials(shared: &Shared) -> Value {
    let all = shared.gate.denials_told();
    let left_out = all.len().saturating_sub(MAX_DENIALS);
    let row = |denial: &stockade_gate::Denial| {
        json!({
            "subject": format!("{}:{}", denial.kind, denial.target), "count": denial.count,
            "reason": without_host_paths(&denial.reason),
            "fix": denial.fix.as_deref().map(without_host_paths),
        })
    };
    json!({ "denials": all.iter().skip(left_out).map(row).collect::<Vec<_>>(), "left_out": left_out })
}

async fn request(asked: Asked<'_>) -> Answer {
    let (written, reason, gate) = (asked.text("host")?, asked.text("reason")?, &asked.shared.gate);
    let written = written.trim();
    let (host, port) = Host::with_port(written.strip_prefix("host:").unwrap_or(written))
        .map_err(|error| format!("`host` must be one host, as NAME or NAME:PORT: {error}"))?;
    let port = port.unwrap_or(443);
    let is_declared =
        gate.rules().policy.capabilities.network.iter().any(|rule| rule.value.covers(&host, port));
    let subject = Subject::Host { host, port: Some(port) };
    let granted =
        |reason: &str| Ok(json!({ "subject": subject.to_string(), "granted": true, "reason": reason }));
    let decision = match gate.decide(&subject) {
        Decision { verdict: Verdict::Allow, .. } => return granted("it is allowed already"),
        Decision { verdict: Verdict::Ask, .. } if is_declared => {
            return granted("it is declared, and each connection waits for a person");
        }
        _ => gate.rules().decide(&subject, Found::InBox),
    };
    // What no line of a manifest could allow, nobody is asked for. The gate adds the breaker.
    let decision = match decision.fix {
        Some(_) => {
            Decision { verdict: Verdict::Ask, reason: "the agent asks for this host".into(), ..decision }
        }
        None => decision,
    };
    match asking::wait(gate.hold_grant(asked.actor, &subject, decision, || reason)).await {
        Ok(_) => granted("it is granted for the rest of this run"),
        Err(denial) => Err(refusal(&subject, &denial)),
    }
}
