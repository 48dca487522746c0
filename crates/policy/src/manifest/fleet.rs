//! Reads a fleet file, and the manifests and schemas that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::entry::{Entry, Part, part};
use super::field::Field;
use super::file::{self, File};
use super::keys::{self, Kind};
use super::{Chosen, unknown, values};
use crate::fleet::{Channel, End, Filter, FilterKind, Fleet, FleetLimits, Member, Never, Schema};
use crate::glob::name_matches;
use crate::{Caller, Error, Pattern, Policy, Role, Source};

const MAX_BYTES: u64 = 16 << 20;
/// Of agents, and of channels.
const MAX_ENTRIES: usize = 65_536;
const MAX_NAME: usize = 64;
/// The default, and the most that may be set.
const MESSAGE_KB: (u64, u64) = (64, 1024);
const QUEUE: (u64, u64) = (64, 65_536);

const TABLES: &[&str] = &["agents", "channels", "never", "limits"];
const SOURCES: &[&str] = &["agent", "read", "host", "http", "tool", "model", "socket", "publish", "device"];
const SINKS: &[&str] = &["agent", "write", "host", "http", "tool", "model", "socket", "publish", "device"];

const AGENT: &[Part] = &[
    part("config", Kind::Text, "The agent's manifest.").needed("\"agent.toml\""),
    part("goal", Kind::Text, "What it is asked to do."),
];
const CHANNEL: &[Part] = &[
    part("from", Kind::Text, "The agent that sends.").needed("\"NAME\""),
    part("to", Kind::Text, "The agent that receives.").needed("\"NAME\""),
    part("filter", Kind::List, "What each message must pass."),
    part("max_message_kb", Kind::Number, "The size of one message."),
    part("max_queue", Kind::Number, "How many messages may wait."),
    part("max_messages", Kind::Number, "How many may be sent in one run."),
];
const NEVER: &[Part] = &[
    part("from", Kind::Text, "The data.").needed("\"read:./raw\""),
    part("to", Kind::Text, "Where it must not arrive.").needed("\"outside\""),
    part("except", Kind::List, "Ways out that may have it."),
    part("unless", Kind::List, "The filters that count as a release."),
];
const LIMITS: &[Part] = &[
    part("max_steps", Kind::Number, "Tool and model calls."),
    part("max_tokens", Kind::Number, "Tokens."),
    part("max_cost_usd", Kind::Usd, "Spend on models."),
    part("max_wall_sec", Kind::Number, "The whole fleet's time."),
];

impl Fleet {
    /// Reads the fleet file at `path`, which is absolute or relative to the caller.
    pub fn load(path: &Path, caller: &Caller) -> Result<Fleet, Error> {
        let path = values::normal(&caller.cwd.join(path));
        let source = Source { bytes: file::read_up_to(&path, MAX_BYTES)?, path, role: Role::Manifest };
        let mut file = File::new(source, false)?;
        file.max_entries = MAX_ENTRIES;
        let top = file.top(caller);
        if let Some(field) = top.iter().find(|field| !TABLES.contains(&field.name)) {
            return Err(field.at_name(stray(field.name)));
        }
        let get = |name: &str| top.iter().find(|field| field.name == name);
        let tables = |name| get(name).map_or(Ok(Vec::new()), Field::tables);

        let limits = get("limits").map(limits).transpose()?.unwrap_or_default();
        let hint = "write [agents.NAME] for each agent, with config = \"FILE\" below it";
        let mut loaded = BTreeMap::new();
        let agents = get("agents").map_or(Ok(Vec::new()), |field| field.entries(hint))?;
        let agents: Vec<_> =
            agents.iter().map(|it| member(it, &limits, &mut loaded)).collect::<Result<_, _>>()?;
        if agents.is_empty() {
            return Err(Error::new(format!("{} names no agent", file.source.path.display())).hint(hint));
        }
        let mut reader = Reader {
            places: agents.iter().enumerate().map(|(place, it)| (it.name.as_str(), place)).collect(),
            joined: BTreeSet::new(),
            schemas: BTreeMap::new(),
            sources: vec![file.source.clone()],
        };
        let channels = tables("channels")?.iter().map(|it| reader.channel(it)).collect::<Result<_, _>>()?;
        let never = tables("never")?.iter().map(|it| reader.never(it)).collect::<Result<_, _>>()?;
        let sources = reader.sources;
        Ok(Fleet { agents, channels, never, limits, sources })
    }
}

fn stray(name: &str) -> Error {
    let error = unknown::part("the fleet file", name, TABLES);
    match name != "agent" && (keys::is_table(name) || keys::find("", name).is_some()) {
        true => error.hint("that belongs in an agent's manifest, which [agents.NAME] names in `config`"),
        false => error,
    }
}

fn member(
    table: &Field,
    limits: &FleetLimits,
    loaded: &mut BTreeMap<PathBuf, Policy>,
) -> Result<Member, Error> {
    let name = table.read_name(|name| {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        match is_plain && (1..=MAX_NAME).contains(&name.len()) && !name.starts_with('-') {
            true => Ok(name.to_owned()),
            false => Err(Error::new(format!("`{name}` cannot be an agent's name in a fleet"))
                .hint(format!("use 1 to {MAX_NAME} letters, digits, - and _"))),
        }
    })?;
    let title = format!("[agents.{name}]");
    let entry = Entry::new(&title, table, AGENT)?;
    let config = entry.need("config")?;
    let path = config.read(|text| values::path(text, table.folder(), table.caller))?;
    let mut policy = match loaded.get(&path) {
        Some(policy) => policy.clone(),
        None => {
            let mut policy = Policy::load(&path, table.caller, Chosen::ByUser);
            // What a budget asks of a route and of a request, the fleet's asks too.
            if let Ok(Policy { limits: own, .. }) = &mut policy {
                own.max_cost_usd = own.max_cost_usd.into_iter().chain(limits.max_cost_usd).min();
            }
            // An error inside the manifest points there, and any other at the line that names it.
            let policy = policy
                .and_then(|policy| policy.check_whole().map(|()| policy))
                .map_err(|error| if error.excerpt.is_some() { error } else { config.at_value(error) })?;
            loaded.entry(path).or_insert(policy).clone()
        }
    };
    policy.agent.name.get_or_insert_with(|| name.clone());
    enlist(&mut policy);
    let goal = entry.map("goal", |field| field.read(|text| Ok(text.to_owned())))?;
    Ok(Member { name, policy, goal, origin: entry.origin() })
}

fn enlist(policy: &mut Policy) {
    policy.in_fleet = true;
    for child in &mut policy.delegates {
        // As it will run, since the name decides its persistent home.
        child.policy.agent.name.get_or_insert_with(|| format!("delegates.{}", child.name));
        enlist(&mut child.policy);
    }
}

fn limits(table: &Field) -> Result<FleetLimits, Error> {
    let entry = Entry::new("the fleet's [limits]", table, LIMITS)?;
    Ok(FleetLimits {
        max_steps: entry.map("max_steps", Field::limit)?,
        max_tokens: entry.map("max_tokens", Field::limit)?,
        max_cost_usd: entry.map("max_cost_usd", Field::budget)?,
        max_wall_sec: entry.map("max_wall_sec", Field::limit)?,
    })
}

struct Reader<'a> {
    places: BTreeMap<&'a str, usize>,
    joined: BTreeSet<(usize, usize)>,
    schemas: BTreeMap<PathBuf, Schema>,
    sources: Vec<Source>,
}

impl Reader<'_> {
    fn no_agent(&self, name: &str) -> Error {
        let name: String = name.chars().take(MAX_NAME).collect();
        let nearest = self.places.keys().min_by_key(|it| strsim::damerau_levenshtein(it, &name));
        Error::new(format!("the fleet has no agent `{name}`"))
            .hint(format!("the nearest is `{}`; each needs an [agents.NAME] table", nearest.unwrap_or(&"")))
    }

    fn channel(&mut self, table: &Field) -> Result<Channel, Error> {
        let entry = Entry::new("[[channels]]", table, CHANNEL)?;
        let agent = |key| {
            entry.need(key)?.read(|name| self.places.get(name).copied().ok_or_else(|| self.no_agent(name)))
        };
        let (from, to) = (agent("from")?, agent("to")?);
        if from == to {
            let error = Error::new("a channel cannot lead back to its sender").hint("name another agent");
            return Err(entry.at("to", error));
        }
        if !self.joined.insert((from, to)) {
            let error = Error::new("there is a channel from this sender to this receiver already");
            return Err(entry.at("to", error.hint("keep one; its `filter` may be a list")));
        }
        let filters =
            entry.map("filter", |it| if it.is_list() { it.list() } else { Ok(vec![it.clone()]) })?;
        let filters = filters.iter().flatten().map(|field| field.read(|text| self.filter(text, field)));
        let bound = |key, (default, most)| Ok(entry.map(key, |it| it.number(most))?.unwrap_or(default));
        Ok(Channel {
            from,
            to,
            filters: filters.collect::<Result<_, _>>()?,
            max_message_kb: bound("max_message_kb", MESSAGE_KB)?,
            max_queue: bound("max_queue", QUEUE)?,
            max_messages: entry.map("max_messages", Field::limit)?,
            origin: entry.origin(),
        })
    }

    fn filter(&mut self, text: &str, field: &Field) -> Result<Filter, Error> {
        let path = match text.trim().split_once(':') {
            None if text.trim() == "scrub" => return Ok(Filter::Scrub),
            None if text.trim() == "ask" => return Ok(Filter::Ask),
            Some(("schema", path)) => values::path(path.trim(), field.folder(), field.caller)?,
            _ => {
                return Err(Error::new(format!("`{text}` is not a filter"))
                    .hint("use \"schema:FILE.json\", \"scrub\" or \"ask\", or a list of them"));
            }
        };
        if let Some(schema) = self.schemas.get(&path) {
            return Ok(Filter::Schema(schema.clone()));
        }
        let source = Source { bytes: file::read(&path)?, path: path.clone(), role: Role::Manifest };
        let schema = Schema::new(&source, &file::decode(&source)?)?;
        self.sources.push(source);
        self.schemas.insert(path, schema.clone());
        Ok(Filter::Schema(schema))
    }

    fn never(&self, table: &Field) -> Result<Never, Error> {
        let entry = Entry::new("[[never]]", table, NEVER)?;
        let list = |key| entry.map(key, Field::list).map(Option::unwrap_or_default);
        let kind = |field: &Field| field.choice(FilterKind::WORDS, FilterKind::from_word);
        Ok(Never {
            from: self.end(entry.need("from")?, SOURCES)?,
            to: self.end(entry.need("to")?, SINKS)?,
            except: list("except")?.iter().map(|it| self.end(it, SINKS)).collect::<Result<_, _>>()?,
            unless: list("unless")?.iter().map(kind).collect::<Result<_, _>>()?,
            origin: entry.origin(),
        })
    }

    fn end(&self, field: &Field, kinds: &[&str]) -> Result<End, Error> {
        field.read(|text| {
            let text = text.trim();
            let outside = if field.name == "to" { "\"outside\", or " } else { "" };
            let takes = format!("it takes {outside}{}:", kinds.join(":, "));
            if text == "outside" && field.name == "to" {
                return Ok(End::Outside);
            }
            if let Some(glob) = text.strip_prefix("agent:").map(str::trim) {
                let is_known = self.places.keys().any(|name| name_matches(glob, name));
                return if is_known { Ok(End::Agents(glob.into())) } else { Err(self.no_agent(glob)) };
            }
            if !text.contains(':') {
                let hint = match (self.places.contains_key(text), text.starts_with(['.', '/', '~'])) {
                    (true, _) => format!("write \"agent:{text}\""),
                    (_, true) if field.name == "from" => format!("write \"read:{text}\""),
                    (_, true) => format!("write \"write:{text}\""),
                    _ => takes,
                };
                return Err(Error::new(format!("`{text}` is not a subject")).hint(hint));
            }
            let pattern = Pattern::parse(text, field.folder(), field.caller)?;
            match pattern.kind() {
                kind if kind != "agent" && kinds.contains(&kind) => Ok(End::Subjects(pattern)),
                kind => {
                    Err(Error::new(format!("`{}` cannot name `{kind}:` subjects", field.name)).hint(takes))
                }
            }
        })
    }
}
