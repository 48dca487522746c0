//! Turns a run's events into a tree of spans, keeping only those that have not ended.

use std::collections::BTreeMap;
use std::io::{self, Write};

use stockade_gate::Spend;
use stockade_record::{Entry, Event, Overview, State, Usage, Verdict};

use super::otlp::{Export, Id, Span};

/// Past each bound, the oldest is written as it stands.
const MAX_OPEN_STEPS: usize = 4096;
const MAX_OPEN_TURNS: usize = 64;
const MAX_OPEN_CALLS: usize = 64;

pub struct Tree<W> {
    export: Export<W>,
    root: Span,
    /// By `seq`.
    steps: BTreeMap<u64, Span>,
    turns: BTreeMap<u64, Turn>,
    /// No turn up to this one is opened again.
    last_written_turn: u64,
    spend: Spend,
    /// The allowed reads and writes, which get no spans.
    files: [u64; 2],
}

struct Turn {
    span: Span,
    /// The tools that its reply asked for, by the call's id.
    calls: Vec<(String, Span)>,
}

impl<W: Write> Tree<W> {
    pub fn new(out: W, run: &Overview, batch: u64) -> Tree<W> {
        let agent = run.agent.as_deref();
        let name = agent.map_or("invoke_agent".to_owned(), |agent| format!("invoke_agent {agent}"));
        let mut root = Span::new(Id::Run, Id::Run, &name, run.start);
        let state: &str = run.state.into();
        root.set("gen_ai.operation.name", "invoke_agent")
            .set("gen_ai.agent.name", agent)
            .set("gen_ai.conversation.id", run.id.as_str())
            .set("process.command_args", run.command.clone())
            .set("process.working_directory", run.cwd.as_deref())
            .set("process.exit.code", run.status)
            .set("stockade.parent", run.parent.as_deref())
            .set("stockade.state", state)
            .set("stockade.denials", run.denials);
        match (run.state, run.status) {
            (State::Running, _) | (State::Exited, Some(0)) => {}
            (_, Some(status)) => root.fail(state, &format!("exit status {status}")),
            (_, None) => root.fail(state, "the record has no end"),
        }
        Tree {
            export: Export::new(out, &run.id, run.start, agent, batch),
            root,
            steps: BTreeMap::new(),
            turns: BTreeMap::new(),
            last_written_turn: 0,
            spend: Spend::default(),
            files: [0; 2],
        }
    }

    pub fn add(&mut self, entry: &Entry) -> io::Result<()> {
        let Entry { time, event, .. } = entry;
        self.root.reach(*time);
        self.spend.add(event);
        let parent = self.parent(entry)?;
        let opened = event.closes.or(event.step.filter(|_| event.kind == "approval"));
        if let Some(mut span) = opened.and_then(|seq| self.steps.remove(&seq)) {
            span.reach(*time);
            if let Id::Turn(turn) = span.parent
                && let Some(turn) = self.turns.get_mut(&turn)
            {
                turn.span.reach(*time);
            }
            outcome(&mut span, event);
            return self.export.write(&span);
        }
        let [reads, writes] = &mut self.files;
        match (&*event.kind, event.verdict) {
            ("start", _) => {
                self.root
                    .set("stockade.manifest", event.manifest.as_deref())
                    .set("stockade.backend", event.backend.as_deref())
                    .set("stockade.layers", event.layers.clone());
            }
            ("read", Some(Verdict::Allow)) => *reads += 1,
            ("write", Some(Verdict::Allow)) => *writes += 1,
            ("exit", _) | ("read" | "write" | "exec", Some(Verdict::Absent)) => {}
            _ => return self.keep(entry, span(entry, parent)),
        }
        Ok(())
    }

    /// Writes all that is still open, and the root last.
    pub fn finish(mut self, intact: bool) -> io::Result<()> {
        for span in self.steps.values_mut() {
            self.export.write(span.set("stockade.unfinished", true))?;
        }
        self.turns.into_values().try_for_each(|turn| turn.write(&mut self.export))?;
        let [reads, writes] = self.files;
        self.root.set("stockade.reads", reads).set("stockade.writes", writes);
        // Not as `gen_ai.usage`, or a tool that adds up spans would count each token twice.
        self.root
            .set("stockade.total.model_calls", self.spend.calls)
            .set("stockade.total.input_tokens", self.spend.usage.all_input())
            .set("stockade.total.output_tokens", self.spend.usage.output)
            .set("stockade.total.cost_usd", serde_json::json!(self.spend.cost_usd))
            .set("stockade.chain_intact", intact);
        self.export.write(&self.root)?;
        self.export.close()
    }

    /// The span that an event lies beneath, which is stretched to hold it.
    fn parent(&mut self, Entry { time, event, .. }: &Entry) -> io::Result<Id> {
        let number = event.turn;
        if number > self.last_written_turn && !self.turns.contains_key(&number) {
            let mut span = Span::new(Id::Turn(number), Id::Run, &format!("turn {number}"), *time);
            span.set("stockade.turn", number);
            self.turns.insert(number, Turn { span, calls: Vec::new() });
            if self.turns.len() > MAX_OPEN_TURNS
                && let Some((oldest, turn)) = self.turns.pop_first()
            {
                self.last_written_turn = oldest;
                turn.write(&mut self.export)?;
            }
        }
        let Some(turn) = self.turns.get_mut(&number) else {
            return Ok(if number == 0 { Id::Run } else { Id::Turn(number) });
        };
        turn.span.reach(*time);
        let asked = event.call.as_deref().filter(|_| event.kind != "call");
        Ok(match turn.calls.iter_mut().rfind(|(id, _)| Some(id.as_str()) == asked) {
            Some((_, call)) => {
                call.reach(*time);
                call.id
            }
            None => Id::Turn(number),
        })
    }

    /// Keeps a span whose end is to come, and writes any other.
    fn keep(&mut self, Entry { seq, event, .. }: &Entry, span: Span) -> io::Result<()> {
        let lasts = match (&*event.kind, event.verdict) {
            (_, Some(Verdict::Ask)) | ("socket" | "publish" | "tool", Some(Verdict::Allow)) => true,
            ("host", Some(Verdict::Allow)) => address(&event.target).is_some(),
            ("model", Some(Verdict::Allow)) => event.endpoint.is_some(),
            _ => false,
        };
        let ready = if lasts {
            self.steps.insert(*seq, span);
            (self.steps.len() > MAX_OPEN_STEPS)
                .then(|| self.steps.pop_first())
                .flatten()
                .map(|(_, span)| span)
        } else if let Some(turn) = self.turns.get_mut(&event.turn).filter(|_| event.kind == "call") {
            turn.calls.push((event.call.as_deref().unwrap_or_default().to_owned(), span));
            (turn.calls.len() > MAX_OPEN_CALLS).then(|| turn.calls.remove(0).1)
        } else {
            Some(span)
        };
        ready.map_or(Ok(()), |span| self.export.write(&span))
    }
}

impl Turn {
    fn write(self, export: &mut Export<impl Write>) -> io::Result<()> {
        self.calls.iter().map(|(_, call)| call).chain([&self.span]).try_for_each(|span| export.write(span))
    }
}

fn span(Entry { seq, time, event, .. }: &Entry, parent: Id) -> Span {
    let (kind, target) = (&*event.kind, &*event.target);
    let operation =
        event.endpoint.as_deref().map(|to| if to == "embeddings" { "embeddings" } else { "chat" });
    let server = address(target).filter(|_| kind == "host");
    let request = target.split_once(' ').filter(|_| kind == "http");
    let name = match (kind, event.verdict, operation) {
        (_, Some(Verdict::Deny), _) => format!("denied {kind} {target}"),
        (_, Some(Verdict::Ask), _) => format!("approval {kind} {target}"),
        (_, _, Some(operation)) => format!("{operation} {target}"),
        ("call", ..) => format!("execute_tool {target}"),
        ("tool", ..) => format!("tools/call {target}"),
        ("host", ..) if server.is_some() => format!("connect {target}"),
        ("host", ..) => format!("lookup {target}"),
        _ => format!("{kind} {target}"),
    };
    let mut span = Span::new(Id::Event(*seq), parent, &name, *time);
    let allowed = event.verdict == Some(Verdict::Allow);
    span.client = allowed && matches!(kind, "host" | "http" | "socket" | "model" | "tool");
    span.set("stockade.seq", *seq)
        .set("stockade.kind", kind)
        .set("stockade.target", target)
        .set("stockade.verdict", serde_json::json!(event.verdict))
        .set("stockade.quiet", event.quiet.then_some(true))
        .set("stockade.reason", event.reason.as_deref())
        .set("stockade.fix", event.fix.as_deref())
        .set("stockade.detail", event.detail.as_deref())
        .set("process.pid", event.pid)
        .set("process.executable.path", event.program.as_deref())
        .set("server.address", server.map(|(name, _)| name))
        .set("server.port", server.map(|(_, port)| port))
        .set("http.request.method", request.map(|(method, _)| method))
        .set("url.full", request.map(|(_, url)| url));
    if let (Some(operation), Some(endpoint)) = (operation, &event.endpoint) {
        span.set("gen_ai.operation.name", operation)
            .set("gen_ai.provider.name", if endpoint == "messages" { "anthropic" } else { "openai" })
            .set("gen_ai.request.model", target)
            .set("gen_ai.request.max_tokens", event.output_cap);
    } else if kind == "call" || kind == "tool" && allowed {
        span.set("gen_ai.operation.name", "execute_tool")
            .set("gen_ai.tool.name", target)
            .set("gen_ai.tool.call.id", event.call.as_deref())
            .set("mcp.method.name", (kind == "tool").then_some("tools/call"));
    }
    if event.verdict == Some(Verdict::Deny) && !event.quiet {
        span.fail("denied", event.reason.as_deref().unwrap_or_default());
    }
    outcome(&mut span, event);
    span
}

/// Adds what an event says of how a step ended.
fn outcome(span: &mut Span, event: &Event) {
    span.set("stockade.route", event.route.as_deref())
        .set("stockade.bytes_sent", event.bytes_sent)
        .set("stockade.bytes_received", event.bytes_received)
        .set("stockade.cost_usd", serde_json::json!(event.cost_usd))
        .set("stockade.answer", event.answer.as_deref())
        .set("stockade.by", event.by.as_deref())
        .set("http.response.status_code", event.http_status);
    if let Some(usage @ Usage { output, cache_read, cache_write, estimated, .. }) = event.usage {
        span.set("gen_ai.usage.input_tokens", usage.all_input())
            .set("gen_ai.usage.output_tokens", output)
            .set("gen_ai.usage.cache_read.input_tokens", cache_read)
            .set("gen_ai.usage.cache_creation.input_tokens", cache_write)
            .set("stockade.usage_estimated", estimated.then_some(true));
    }
    match (event.http_status.filter(|status| *status >= 400), event.error.as_deref()) {
        (Some(status), error) => span.fail(&status.to_string(), error.unwrap_or_default()),
        (None, Some(error)) => span.fail("_OTHER", error),
        (None, None) => {}
    }
}

/// With no port, a `host` step is only a lookup.
fn address(target: &str) -> Option<(&str, u16)> {
    let (name, port) = target.rsplit_once(':')?;
    Some((name.trim_matches(['[', ']']), port.parse().ok()?))
}
