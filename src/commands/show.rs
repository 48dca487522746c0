//! `stockade show`: a readable account of one run, from its record.

mod story;

use std::collections::BTreeMap;

use serde::Serialize;
use stockade_gate::{Connections, Denial, Flag, Limit, Spend, Summary};
use stockade_policy::{Caller, printable};
use stockade_record::{Break, Chain, Ending, Event, Overview, Store, Verdict};

use self::story::{Story, Turn};
use super::runs::{duration, local_time};
use super::trace::chain_status;
use crate::error::Result;
use crate::fleet::Channels;
use crate::output;
use crate::summary::{by, counted, spent};

/// The most entries in each list of an account. `trace` has the rest.
const MAX_LISTED: usize = 4096;
/// The most programs, files and hosts of each that the text shows. `--json` has the rest.
const MAX_ROWS: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// An id, the start of one, or `last`
    run: String,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let run = Store::new(&caller.state_dir()).find(&args.run)?;
    let overview = run.overview();
    let mut reader = run.read()?;
    let (mut summary, mut facts) = (Summary::listing(MAX_LISTED), Facts::default());
    let mut story = Story::new(overview.cwd.clone());
    while let Some(line) = reader.next_line()? {
        if let Some(entry) = line.entry {
            summary.add(&entry.event);
            story.add(&entry.event);
            facts.add(entry.event);
        }
    }
    facts.written.rows.sort_by_key(|file| !story.is_in_project(&file.target));
    let account = Account::new(overview, facts, summary, story, reader.chain());
    if args.json {
        output::json(&account)?;
    } else {
        output::print(&account.text())?;
    }
    Ok(chain_status(run.id(), reader.chain()))
}

/// What the record says, besides its summary.
#[derive(Default, Serialize)]
struct Facts {
    manifest: Option<String>,
    backend: Option<String>,
    layers: Vec<String>,
    ending: Option<Ending>,
    message: Option<String>,
    programs: Tally,
    written: Tally,
    connections: Tally,
    requests: Tally,
    #[serde(skip_serializing_if = "Channels::is_empty")]
    channels: Channels,
    children: Vec<Child>,
}

#[derive(Serialize)]
struct Child {
    run: String,
    agent: String,
    /// `None` until it has ended.
    status: Option<u8>,
}

impl Facts {
    fn add(&mut self, event: Event) {
        let allowed = event.verdict == Some(Verdict::Allow);
        self.channels.add(&event);
        match &*event.kind {
            "start" => {
                self.manifest = event.manifest.map(String::from);
                self.backend = event.backend.map(String::from);
                self.layers = event.layers;
            }
            "exit" => (self.ending, self.message) = (event.ending, event.reason.map(String::from)),
            "child" => {
                let (run, agent): (String, _) = (event.child.unwrap_or_default().into(), event.target.into());
                let has_room = self.children.len() < MAX_LISTED;
                match self.children.iter_mut().rfind(|child| child.run == run) {
                    Some(child) => child.status = event.status,
                    None => {
                        self.children.extend(has_room.then_some(Child { run, agent, status: event.status }))
                    }
                }
            }
            "exec" if allowed => self.programs.add(&event),
            "write" if allowed => self.written.add(&event),
            "http" | "tool" | "agent" if allowed => self.requests.add(&event),
            // With no port it is only a lookup.
            "host" if !event.target.contains(':') => {}
            "host" | "socket" | "publish" if allowed || event.closes.is_some() => {
                self.connections.add(&event)
            }
            _ => {}
        }
    }
}

/// Allowed steps by subject, in order of first sight.
#[derive(Default, Serialize)]
#[serde(transparent)]
struct Tally {
    rows: Vec<Used>,
    #[serde(skip)]
    places: BTreeMap<String, usize>,
    #[serde(skip)]
    overflowed: bool,
}

#[derive(Default, Serialize)]
struct Used {
    kind: String,
    target: String,
    count: u64,
    /// The byte counts are known once a connection has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes_sent: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes_received: Option<u64>,
    /// The latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Tally {
    fn add(&mut self, event: &Event) {
        let subject = format!("{}:{}", event.kind, event.target);
        if self.rows.len() < MAX_LISTED && !self.places.contains_key(&subject) {
            self.places.insert(subject.clone(), self.rows.len());
            self.rows.push(Used {
                kind: event.kind.to_string(),
                target: event.target.to_string(),
                ..Used::default()
            });
        }
        let Some(used) = self.places.get(&subject).and_then(|&place| self.rows.get_mut(place)) else {
            self.overflowed = true;
            return;
        };
        let sum =
            |total: Option<u64>, more: Option<u64>| total.into_iter().chain(more).reduce(u64::saturating_add);
        used.count += u64::from(event.closes.is_none());
        used.bytes_sent = sum(used.bytes_sent, event.bytes_sent);
        used.bytes_received = sum(used.bytes_received, event.bytes_received);
        used.error = event.error.as_deref().map(String::from).or(used.error.take());
    }

    fn section(&self, title: &str, row: impl Fn(&Used) -> Vec<String>) -> String {
        let rows: Vec<_> = self.rows.iter().take(MAX_ROWS).map(row).collect();
        let over = if self.overflowed { "over " } else { "" };
        match self.rows.len() - rows.len() {
            0 => section(title, &rows),
            rest => section(title, &rows) + &format!("  and {over}{rest} more: pass --json\n"),
        }
    }
}

#[derive(Serialize)]
struct Account {
    #[serde(flatten)]
    run: Overview,
    #[serde(flatten)]
    facts: Facts,
    traffic: Connections,
    spend: Spend,
    turns: Vec<Turn>,
    denied: Vec<Denial>,
    quiet_denials: u64,
    limits: Vec<Limit>,
    flags: Vec<Flag>,
    /// A list is at its bound and leaves something out.
    truncated: bool,
    chain: Integrity,
}

#[derive(Serialize)]
struct Integrity {
    intact: bool,
    events: u64,
    torn: bool,
    broken: Option<Break>,
}

impl Account {
    fn new(run: Overview, facts: Facts, summary: Summary, story: Story, chain: &Chain) -> Account {
        let Chain { events, torn, broken } = chain.clone();
        let lists = [&facts.programs, &facts.written, &facts.connections, &facts.requests];
        let overflowed = story.overflowed
            || facts.children.len() >= MAX_LISTED
            || lists.iter().any(|list| list.overflowed);
        Account {
            // The last line gives this count only for a run that ended.
            run: Overview { denials: Some(summary.denied), ..run },
            facts,
            traffic: summary.connections,
            spend: summary.spend,
            turns: story.into_turns(),
            truncated: overflowed || summary.denied_unlisted > 0 || summary.flags_unlisted > 0,
            denied: summary.denials,
            quiet_denials: summary.quiet,
            limits: summary.limits,
            flags: summary.flags,
            chain: Integrity { intact: broken.is_none(), events, torn, broken },
        }
    }

    fn text(&self) -> String {
        let plain = |used: &Used| vec![used.target.clone() + &times(used.count)];
        let flags: Vec<_> =
            self.flags.iter().map(|flag| vec![flag.path.clone(), flag.reason.clone()]).collect();
        let child = |Child { run, agent, status }: &Child| {
            vec![
                run.clone(),
                agent.clone(),
                status.map(|status| format!("status {status}")).unwrap_or_default(),
            ]
        };
        let mut children: Vec<_> = self.facts.children.iter().take(MAX_ROWS).map(child).collect();
        children.extend((self.facts.children.len() > MAX_ROWS).then(|| vec!["and more: pass --json".into()]));
        let mut text = self.head()
            + &self.turns.iter().map(Turn::text).collect::<String>()
            + &section("Messages", &self.facts.channels.rows())
            + &self.facts.programs.section("Programs", plain)
            + &self.facts.written.section("Files written", plain)
            + &self.facts.connections.section("Connections", connection_row)
            + &self.facts.requests.section("Requests and tools", plain)
            + &section("Children", &children)
            + &explained("Denied", self.denied.iter().map(denial_entry))
            + &explained("Limits", self.limits.iter().map(limit_entry))
            + &section("Check before use outside the box", &flags);
        if self.truncated || self.quiet_denials > 0 {
            let quiet = counted(self.quiet_denials, "quiet denial");
            let left_out = if self.truncated { "what the lists had no room for" } else { &quiet };
            text += &format!("\nNot shown: {left_out}. See stockade trace {}\n", self.run.id);
        }
        text
    }

    fn head(&self) -> String {
        let (run, facts) = (&self.run, &self.facts);
        let status = run.status.map(|status| format!(", status {status}")).unwrap_or_default();
        let layers =
            if facts.layers.is_empty() { String::new() } else { format!(" ({})", facts.layers.join(", ")) };
        let events = counted(self.chain.events, "event");
        let record = match &self.chain.broken {
            Some(Break { line, reason }) => format!("CHAIN BROKEN at line {line}: {reason}"),
            None if self.chain.torn => format!("{events}, chain intact; an unfinished last line is left out"),
            None => format!("{events}, chain intact"),
        };
        let calls = self.spend.calls;
        let fields = [
            ("run", Some(run.id.clone())),
            ("agent", run.agent.clone()),
            ("part of", run.parent.clone()),
            ("command", (!run.command.is_empty()).then(|| stockade_policy::shell_line(&run.command))),
            ("folder", run.cwd.clone()),
            ("manifest", facts.manifest.clone()),
            ("backend", facts.backend.as_ref().map(|backend| format!("{backend}{layers}"))),
            ("start", Some(local_time(run.start))),
            ("duration", run.duration_ms.map(duration)),
            ("state", Some(format!("{}{status}", <&str>::from(run.state)))),
            ("message", facts.message.clone()),
            (
                "spend",
                (calls > 0).then(|| format!("{}: {}", counted(calls, "model call"), spent(&self.spend))),
            ),
            ("record", Some(record)),
        ];
        let rows = fields.into_iter().filter_map(|(name, value)| Some(vec![name.to_owned(), value?]));
        output::table(&rows.collect::<Vec<_>>())
    }
}

fn connection_row(used: &Used) -> Vec<String> {
    let moved =
        |verb, bytes: Option<u64>| bytes.map(|bytes| format!("{verb} {}", size(bytes))).unwrap_or_default();
    vec![
        used.kind.clone(),
        used.target.clone() + &times(used.count),
        moved("sent", used.bytes_sent),
        moved("received", used.bytes_received),
        used.error.clone().unwrap_or_default(),
    ]
}

/// A heading, why, and the fix.
type Explanation<'a> = (String, &'a str, Option<&'a str>);

fn denial_entry(denial: &Denial) -> Explanation<'_> {
    (format!("{} {}  {}", denial.kind, denial.target, by(&[denial])), &denial.reason, denial.fix.as_deref())
}

fn limit_entry(limit: &Limit) -> Explanation<'_> {
    let effect = if limit.stopped { "stopped the run" } else { "was reached" };
    (format!("{} {effect}", limit.key), &limit.reason, limit.fix.as_deref())
}

fn explained<'a>(title: &str, entries: impl Iterator<Item = Explanation<'a>>) -> String {
    let mut body = String::new();
    for (heading, reason, fix) in entries {
        body += &format!("  {}\n    {}\n", printable(&heading).trim_end(), printable(reason));
        body.extend(fix.map(|fix| format!("    fix: {}\n", printable(fix))));
    }
    if body.is_empty() { body } else { format!("\n{title}\n{body}") }
}

fn section(title: &str, rows: &[Vec<String>]) -> String {
    let body: String = output::table(rows).lines().map(|line| format!("  {}\n", line.trim_end())).collect();
    if rows.is_empty() { String::new() } else { format!("\n{title}\n{body}") }
}

fn times(count: u64) -> String {
    if count > 1 { format!(" (×{count})") } else { String::new() }
}

fn size(bytes: u64) -> String {
    let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    match units.into_iter().find(|&(_, unit)| bytes >= unit) {
        Some((name, unit)) => format!("{:.1} {name}", bytes as f64 / unit as f64),
        None => format!("{bytes} B"),
    }
}
