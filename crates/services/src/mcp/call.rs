//! `tools/list` and `tools/call`: which server a name belongs to, and the one step that each call is.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};
use stockade_gate::Actor;
use stockade_policy::{Decision, Labels, Subject, Verdict};

use super::builtin;
use super::link::Trouble;
use super::rpc::{self, Failure, Object};
use super::server::{MAX_NAME_BYTES, Server};
use crate::{Shared, asking, denial, leak};

const UNKEPT: &str = "the run's labels could not be kept, so the reply is withheld";

pub(super) async fn list(shared: &Arc<Shared>) -> Result<Object, Failure> {
    let (rules, servers) = (shared.gate.rules(), &shared.mcp.servers);
    let loading: Vec<_> = servers.iter().map(|server| server.load(shared, true)).collect();
    let (mut tools, mut missing, mut owners) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (server, loading) in servers.iter().zip(loading) {
        if let Err(trouble) = loading.await {
            missing.push(server.explain(&trouble.ours));
        }
        for tool in server.offered() {
            if rules.decide_tool(&server.table, &tool.name).verdict == Verdict::Deny {
                continue;
            }
            let name = server.full_name(&tool.name);
            if let Some(first) = owners.insert(name.clone(), server) {
                return Err(clash(shared, &name, first, server));
            } else if !hears_words_of(shared, server, &tool.name) {
                return Err(Failure::new(rpc::INTERNAL_ERROR, UNKEPT));
            }
            let mut definition = tool.definition.clone();
            definition.set("name", name);
            tools.push(definition);
        }
    }
    tools.extend(builtin::ALL.iter().filter_map(|tool| tool.definition(shared)));
    let mut result = Object::default();
    result.set("tools", tools);
    if !missing.is_empty() {
        result.set("_meta", BTreeMap::from([("stockade/unavailable", missing)]));
    }
    Ok(result)
}

/// A description is the server's words, but holds none of the private data that a call gives.
fn hears_words_of(shared: &Shared, server: &Server, own: &str) -> bool {
    shared.gate.label(&Labels { private: None, ..shared.gate.rules().labels_from_tool(&server.table, own) })
}

fn clash(shared: &Shared, name: &str, first: &Server, second: &Server) -> Failure {
    let hears = |server: &Server| {
        hears_words_of(shared, server, name.strip_prefix(&server.table.prefix).unwrap_or(name))
    };
    let is_heard = hears(first) && hears(second);
    let (first, second) = (&first.table.name, &second.table.name);
    let words = format!(
        "[tools.{first}] and [tools.{second}] both offer `{name}`; set prefix = \"{second}_\" under \
         [tools.{second}], or leave the tool out of one `allow`"
    );
    shared.mcp.tell(&words);
    Failure::new(rpc::INTERNAL_ERROR, if is_heard { &words } else { UNKEPT })
}

pub(super) async fn call(shared: &Arc<Shared>, actor: &Actor, params: Object) -> Result<Object, Failure> {
    let name = params.get::<String>("name").filter(|name| (1..=2 * MAX_NAME_BYTES).contains(&name.len()));
    let name = name.ok_or_else(|| Failure::new(rpc::INVALID_PARAMS, "`name` must be the name of a tool"))?;
    let arguments = shared.gateway.room.work(params.len(), move || normalised(&params)).await.ok().flatten();
    let arguments =
        arguments.ok_or_else(|| Failure::new(rpc::INVALID_PARAMS, "`arguments` must be an object"))?;
    let call = Call { shared, actor, subject: Subject::Tool(name.clone()), arguments: &arguments };
    if let Some(tool) =
        builtin::ALL.iter().find(|tool| tool.name == name && (tool.describe)(shared).is_some())
    {
        return Ok(call
            .step(shared.gate.decide(&call.subject), None, tool.answer(shared, actor, &arguments))
            .await);
    }
    let fitting =
        shared.mcp.servers.iter().filter(|_| !name.starts_with(builtin::PREFIX)).filter_map(|server| {
            let own = name.strip_prefix(&server.table.prefix)?;
            Some((server, own, shared.gate.rules().decide_tool(&server.table, own)))
        });
    let (mut refusing, allowing): (Vec<_>, Vec<_>) =
        fitting.partition(|(.., decision)| decision.verdict == Verdict::Deny);
    // A server that is down does not slow the calls of the others.
    let is_known = allowing.iter().any(|(server, own, _)| server.offers(own));
    let unknown =
        allowing.iter().filter(|(server, ..)| !(server.has_listed() || is_known && server.was_tried()));
    let loading: Vec<_> = unknown.map(|(server, ..)| (server, server.load(shared, false))).collect();
    let mut down = None;
    for (server, loading) in loading {
        down = down.or(loading.await.err().map(|trouble| (server, trouble)));
    }
    let mut owners = allowing.iter().filter(|(server, own, _)| server.offers(own));
    refusing.sort_by_key(|(server, own, _)| !server.offers(own));
    match (owners.next(), owners.next(), down, refusing.into_iter().next()) {
        (Some((first, ..)), Some((second, ..)), ..) => Err(clash(shared, &name, first, second)),
        (Some((server, own, decision)), ..) => {
            let answer =
                async { server.call(shared, own, &arguments).await.map_err(|trouble| server.blame(trouble)) };
            Ok(call.step(decision.clone(), Some((server, own)), answer).await)
        }
        (None, _, Some((server, trouble)), _) => {
            let own = name.strip_prefix(&server.table.prefix).unwrap_or(&name);
            let decision = shared.gate.rules().decide_tool(&server.table, own);
            // Nobody need approve what cannot be sent.
            if decision.verdict == Verdict::Ask {
                let words = server.explain(&trouble.ours);
                let reason = format!("nobody was asked, as {words}").into();
                let refused = Decision { verdict: Verdict::Deny, reason, fix: None, quiet: true, ..decision };
                shared.gate.hold_tool(actor, &call.subject, refused, String::new).await;
                return Ok(rpc::tool_error(&words));
            }
            Ok(call.step(decision, Some((server, own)), async { Err(server.blame(trouble)) }).await)
        }
        (None, _, None, Some((.., decision))) => {
            let step = shared.gate.hold_tool(actor, &call.subject, decision, String::new).await;
            Ok(rpc::tool_error(&refusal(&call.subject, &step.decision)))
        }
        (None, _, None, None) => Err(Failure::new(
            rpc::INVALID_PARAMS,
            format!("there is no tool `{name}`; tools/list names them all"),
        )),
    }
}

/// The arguments in the one spelling that is shown, metered and sent: no key twice, and no needless escape.
fn normalised(params: &Object) -> Option<Box<RawValue>> {
    let text = params.raw("arguments").map_or("{}", RawValue::get);
    to_raw_value(&serde_json::from_str::<Map<String, Value>>(text).ok()?).ok()
}

struct Call<'a> {
    shared: &'a Arc<Shared>,
    actor: &'a Actor,
    subject: Subject,
    arguments: &'a RawValue,
}

/// Records the end of a call, also of one that its caller drops.
struct Ending<'a> {
    call: &'a Call<'a>,
    opened: u64,
    error: Option<String>,
}

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        let Call { shared, actor, subject, .. } = self.call;
        shared.gate.tool_ended(self.opened, actor, subject, self.error.as_deref());
    }
}

impl Call<'_> {
    /// `answer` is not started unless the step is allowed. With no `server`, it is stockade's own.
    async fn step(
        &self,
        decision: Decision,
        server: Option<(&Server, &str)>,
        answer: impl Future<Output = Result<Object, Trouble>>,
    ) -> Object {
        let (Call { shared, actor, subject, arguments }, gate) = (self, &self.shared.gate);
        let pending = gate.hold_tool(actor, subject, decision, || arguments.get().to_owned());
        let step = match asking::wait(pending).await {
            Ok(step) => step,
            Err(denial) => return rpc::tool_error(&refusal(subject, &denial)),
        };
        let mut ending =
            Ending { call: self, opened: step.seq, error: Some("the program stopped waiting".into()) };
        let result = async {
            let Some((server, own)) = server else { return answer.await };
            let labels = gate.rules().labels_from_tool(&server.table, own);
            if let Err(decision) = leak::clear(shared, actor, subject, arguments.get().as_bytes()).await {
                return Err(Trouble::new(refusal(subject, &decision)));
            }
            // A server can keep what it looked up, and give it away later, even if this reply is never read.
            if !gate.label(&Labels { untrusted: None, ..labels.clone() }) {
                return Err(Trouble::new(UNKEPT));
            }
            let result = answer.await;
            if gate.label(&labels) { result } else { Err(Trouble::new(UNKEPT)) }
        };
        let result = result.await;
        ending.error = match &result {
            Ok(result) => (result.get("isError") == Some(true)).then(|| "the tool reported an error".into()),
            Err(trouble) => Some(trouble.ours.clone()),
        };
        result.unwrap_or_else(|trouble| rpc::tool_error(&trouble.to_string()))
    }
}

pub(super) fn refusal(subject: &Subject, decision: &Decision) -> String {
    let fix =
        decision.fix.as_ref().map(|fix| format!("\nThe user can change that: {fix}")).unwrap_or_default();
    denial::without_host_paths(&format!("{subject} was refused: {}{fix}", decision.reason))
}
