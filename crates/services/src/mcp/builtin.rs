//! stockade's own tools. To add one, write its function and give it a row in [`ALL`].

use std::borrow::Cow;
use std::pin::Pin;
use std::sync::Arc;

use serde::de::DeserializeOwned;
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
    /// Its description, or `None` in a run that lacks it.
    pub(super) describe: fn(&Shared) -> Option<Cow<'static, str>>,
    pub(super) parameters: &'static [Parameter],
    pub(super) read_only: bool,
    pub(super) run: for<'a> fn(Asked<'a>) -> Pin<Box<dyn Future<Output = Answer> + Send + 'a>>,
}

pub(super) struct Parameter {
    pub(super) name: &'static str,
    /// A type of JSON Schema's. Empty: any.
    pub(super) kind: &'static str,
    pub(super) required: bool,
    pub(super) description: &'static str,
}

impl Parameter {
    /// A required string.
    pub(super) const fn text(name: &'static str, description: &'static str) -> Parameter {
        Parameter { name, kind: "string", required: true, description }
    }
}

pub(super) struct Asked<'a> {
    pub(super) shared: &'a Arc<Shared>,
    pub(super) actor: &'a Actor,
    pub(super) arguments: Object,
}

/// A JSON object, or what went wrong.
pub(super) type Answer = Result<Value, String>;

pub(super) const ALL: &[Builtin] = &[
    Builtin {
        name: "stockade_could",
        describe: |_| {
            Some(
                "Says whether this box would allow something, why, and what the user would have to add. \
                      It does not try it."
                    .into(),
            )
        },
        parameters: &[Parameter::text(
            "subject",
            "read:PATH, write:PATH, exec:PROGRAM, host:NAME[:PORT], http:METHOD URL, tool:NAME, model:NAME, \
             agent:NAME, socket:PATH, publish:PORT, device:NAME or syscall:NAME",
        )],
        read_only: true,
        run: |asked| Box::pin(async move { could::answer(asked.shared, &asked.text("subject")?) }),
    },
    Builtin {
        name: "stockade_denials",
        describe: |_| {
            Some(
                "Lists what this box has refused so far, with the reason and what the user would have to \
                      add. Files outside the box are not listed: ask stockade_could about those."
                    .into(),
            )
        },
        parameters: &[],
        read_only: true,
        run: |asked| Box::pin(async move { Ok(denials(asked.shared)) }),
    },
    Builtin {
        name: "stockade_request",
        describe: |_| {
            Some(
                "Asks a person to let this box reach a host for the rest of the run, and waits for the \
                      answer. Once it is granted, try again what was refused."
                    .into(),
            )
        },
        parameters: &[
            Parameter::text("host", "NAME or NAME:PORT; the port is 443 unless given"),
            Parameter::text("reason", "Why the task needs it"),
        ],
        read_only: false,
        run: |asked| Box::pin(request(asked)),
    },
    super::delegate::TOOL,
    super::messages::SEND,
    super::messages::RECEIVE,
];

impl Builtin {
    /// `None` in a run that lacks this tool.
    pub(super) fn definition(&self, shared: &Shared) -> Option<Object> {
        let description = (self.describe)(shared)?;
        let property = |Parameter { name, kind, description, .. }: &Parameter| match *kind {
            "" => (name.to_string(), json!({ "description": description })),
            kind => (name.to_string(), json!({ "type": kind, "description": description })),
        };
        let properties: Map<_, _> = self.parameters.iter().map(property).collect();
        let required: Vec<_> = self.parameters.iter().filter(|it| it.required).map(|it| it.name).collect();
        Some(Object::of(json!({
            "name": self.name, "description": description,
            "inputSchema": { "type": "object", "properties": properties, "required": required },
            "annotations": { "readOnlyHint": self.read_only, "destructiveHint": false, "openWorldHint": false },
        })))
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
    /// An argument that may be left out, or be null. `what` says what it must be otherwise.
    pub(super) fn optional<T: DeserializeOwned>(&self, name: &str, what: &str) -> Result<Option<T>, String> {
        let text = self.arguments.raw(name).map_or("null", RawValue::get);
        serde_json::from_str(text).map_err(|_| format!("`{name}` must be {what}"))
    }

    pub(super) fn text(&self, name: &str) -> Result<String, String> {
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
    let policy = &gate.rules().policy;
    if policy.in_fleet && policy.on_denial != stockade_policy::OnDenial::Ask {
        return Err(format!(
            "{subject} is not declared, and in a fleet nobody is asked for a host unless the manifest has \
             on_denial = \"ask\""
        ));
    }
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
