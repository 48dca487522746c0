//! Every key of a manifest, in one table: its type, its meaning, and how it changes a policy.

use super::entry::Part;
use super::field::Field;
use super::{delegates, egress, flow, routes, settings, tools, values};
use crate::{
    Assume, Backend, Error, Grant, Home, Loopback, Nested, Observe, OnDenial, Pattern, Policy, Template,
};

/// One key of a manifest.
pub struct Key {
    /// Empty for a key that comes before all tables.
    pub table: &'static str,
    pub name: &'static str,
    pub kind: Kind,
    pub description: &'static str,
    pub(super) set: fn(&mut Policy, &Field) -> Result<(), Error>,
}

impl Key {
    /// The name, in brackets if it heads tables.
    pub(super) fn title(&self) -> String {
        match self.kind {
            Kind::Tables(_) => format!("[[{}]]", self.name),
            Kind::Named(_) => format!("[{}.NAME]", self.name),
            _ => self.name.to_owned(),
        }
    }
}

/// The type of a key's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Text,
    /// One of these words. The first is the default.
    Choice(&'static [&'static str]),
    /// A whole number, at least 1.
    Number,
    /// A whole number, which may be 0.
    Count,
    /// A number from 0 to 100.
    Percent,
    /// A table with the keys of `[capabilities]`, but for `publish`.
    Capabilities,
    /// A list of strings.
    List,
    /// A list of port numbers.
    Ports,
    /// A table of strings.
    Pairs,
    /// A table of tables, which may hold anything.
    Documents,
    /// `true` or `false`, with its default.
    Switch(bool),
    /// A number of US dollars.
    Usd,
    /// Where a key comes from.
    Source,
    /// One [`Kind::Source`], or a list of them.
    Sources,
    /// A table with these keys.
    Table(&'static [Part]),
    /// A list of such tables: `[[name]]`.
    Tables(&'static [Part]),
    /// Such tables under names of the user's: `[name.NAME]`.
    Named(&'static [Part]),
}

/// A row of [`KEYS`] for a key that replaces one setting.
macro_rules! scalar {
    ($table:literal, $name:literal, $kind:expr, $description:literal, |$p:ident, $f:ident| $set:expr) => {
        Key {
            table: $table,
            name: $name,
            kind: $kind,
            description: $description,
            set: |$p, $f| {
                $set;
                Ok(())
            },
        }
    };
}

const fn key(
    table: &'static str,
    name: &'static str,
    kind: Kind,
    description: &'static str,
    set: fn(&mut Policy, &Field) -> Result<(), Error>,
) -> Key {
    Key { table, name, kind, description, set }
}

/// The keys that are built. The parser knows no others.
#[rustfmt::skip]
pub static KEYS: &[Key] = &[
    // The loader follows `extends` itself, before any key is set.
    key("", "extends", Kind::List, "Profiles and manifest files that this one builds on.", |_, _| Ok(())),
    key("", "models", Kind::Tables(routes::PARTS), "Routes of the model gateway. The first that fits a call takes it.", routes::set),
    key("", "secrets", Kind::Named(egress::SECRET), "Variables that hold a placeholder in the box, and the real value on the way out.", egress::secrets),
    key("", "http", Kind::Tables(egress::HTTP), "Rules for a host's requests, by method and path.", egress::http),
    key("", "git", Kind::Tables(egress::GIT), "Rules for git over HTTP, by repository and ref.", egress::git),
    key("", "tools", Kind::Named(tools::PARTS), "MCP servers whose tools the box may call.", tools::set),
    key("", "delegates", Kind::Named(delegates::PARTS), "Children that the agent may start, within its own grants.", delegates::set),

    scalar!("agent", "name", Kind::Text, "The agent's name, in records and for its persistent home.",
        |p, f| p.agent.name = Some(f.read(values::agent_name)?)),
    key("agent", "command", Kind::List, "The program to run, and its arguments.", command),
    key("agent", "model_command", Kind::List, "Another name for `command`.", command),
    scalar!("agent", "goal_command", Kind::List, "The command for a run with --goal.",
        |p, f| p.agent.goal_command = words(f)?),
    key("agent", "env", Kind::Pairs, "Variables to set in the box.", env),
    key("agent", "pass_env", Kind::List, "The caller's variables to hand in.", pass_env),
    key("agent", "files", Kind::Pairs, "Files to write into the box's home, and their text.", files),
    key("agent", "settings", Kind::Documents, "Values to merge into JSON and TOML files in the box's home.", settings::set),
    scalar!("agent", "home", Kind::Choice(Home::WORDS), "Whether the box's home lasts between runs.",
        |p, f| p.agent.home = f.choice(Home::WORDS, Home::from_word)?),
    scalar!("agent", "backend", Kind::Choice(Backend::WORDS), "Where the box is made.",
        |p, f| p.agent.backend = f.choice(Backend::WORDS, Backend::from_word)?),
    scalar!("agent", "image", Kind::Text, "The container image, for the kubernetes and openshell backends.",
        |p, f| p.agent.image = Some(f.read(values::image)?)),
    scalar!("agent", "unguarded", Kind::Switch(false), "Lets the landlock backend leave open what is hidden or guarded inside a writable grant.",
        |p, f| p.agent.unguarded = f.switch()?),
    scalar!("agent", "nested", Kind::Choice(Nested::WORDS), "What an inner sandbox may use.",
        |p, f| p.agent.nested = f.choice(Nested::WORDS, Nested::from_word)?),

    key("capabilities", "fs_read", Kind::List, "Files and folders that the box may read.",
        |p, f| f.add_paths_to(&mut p.capabilities.fs_read)),
    key("capabilities", "fs_write", Kind::List, "Files and folders that the box may read and write.",
        |p, f| f.add_paths_to(&mut p.capabilities.fs_write)),
    key("capabilities", "fs_hide", Kind::List, "Files and folders to hide inside granted folders.",
        |p, f| f.add_paths_to(&mut p.capabilities.fs_hide)),
    key("capabilities", "exec", Kind::List, "The only programs that may run, besides the command.",
        |p, f| f.add_to(p.capabilities.exec.get_or_insert_default(), |text| values::program(text, f.folder(), f.caller))),
    key("capabilities", "network", Kind::List, "Hosts that the box may connect to.",
        |p, f| f.add_to(&mut p.capabilities.network, str::parse)),
    key("capabilities", "sockets", Kind::List, "Unix sockets of the host that the box may connect to.",
        |p, f| f.add_paths_to(&mut p.capabilities.sockets)),
    key("capabilities", "devices", Kind::List, "Devices to hand in: `gpu`, or a name below /dev.",
        |p, f| f.add_to(&mut p.capabilities.devices, values::device)),
    key("capabilities", "publish", Kind::Ports, "Ports of the box to offer on the host's loopback.", publish),

    scalar!("limits", "max_wall_sec", Kind::Number, "Seconds that the run may last.",
        |p, f| p.limits.max_wall_sec = Some(f.limit()?)),
    scalar!("limits", "max_output_kb", Kind::Number, "KiB of stdout plus stderr.",
        |p, f| p.limits.max_output_kb = Some(f.limit()?)),
    scalar!("limits", "max_memory_mb", Kind::Number, "MiB of memory written by the whole box.",
        |p, f| p.limits.max_memory_mb = f.limit()?),
    scalar!("limits", "max_cpu_sec", Kind::Number, "Seconds of processor time.",
        |p, f| p.limits.max_cpu_sec = f.limit()?),
    scalar!("limits", "max_processes", Kind::Number, "Processes and threads at one time.",
        |p, f| p.limits.max_processes = f.limit()?),
    scalar!("limits", "max_open_files", Kind::Number, "Open files in one process.",
        |p, f| p.limits.max_open_files = f.limit()?),
    scalar!("limits", "max_file_mb", Kind::Number, "MiB in one file.",
        |p, f| p.limits.max_file_mb = f.limit()?),
    scalar!("limits", "max_record_mb", Kind::Number, "MiB in the run's record.",
        |p, f| p.limits.max_record_mb = f.limit()?),
    scalar!("limits", "max_upload_kb", Kind::Number, "KiB sent to hosts.",
        |p, f| p.limits.max_upload_kb = Some(f.limit()?)),
    scalar!("limits", "max_steps", Kind::Number, "Tool and model calls.",
        |p, f| p.limits.max_steps = Some(f.limit()?)),
    scalar!("limits", "max_tokens", Kind::Number, "Tokens of all model calls, in and out.",
        |p, f| p.limits.max_tokens = Some(f.limit()?)),
    scalar!("limits", "max_cost_usd", Kind::Usd, "US dollars for the model calls of one run.",
        |p, f| p.limits.max_cost_usd = Some(f.budget()?)),
    scalar!("limits", "max_cost_usd_per_day", Kind::Usd, "US dollars a day, over all runs of this agent.",
        |p, f| p.limits.max_cost_usd_per_day = Some(f.budget()?)),
    scalar!("limits", "max_cost_usd_per_month", Kind::Usd, "US dollars a month, over all runs of this agent.",
        |p, f| p.limits.max_cost_usd_per_month = Some(f.budget()?)),

    scalar!("policy", "on_denial", Kind::Choice(OnDenial::WORDS), "Whether a denial turns exit status 0 into 123, only warns, or ends the run. With \"ask\", an undeclared host waits for a person.",
        |p, f| p.on_denial = f.choice(OnDenial::WORDS, OnDenial::from_word)?),
    scalar!("policy", "observe", Kind::Choice(Observe::WORDS), "Which system calls are recorded.",
        |p, f| p.observe = f.choice(Observe::WORDS, Observe::from_word)?),
    key("policy", "quiet", Kind::List, "Denials that are expected, and never fail a run.",
        |p, f| f.add_to(&mut p.quiet, |text| Pattern::parse(text, f.folder(), f.caller))),
    key("policy", "ask", Kind::List, "Tools, requests, hosts, programs and models that wait for a person each time.",
        |p, f| flow::add(f, &mut p.ask, flow::ASKED)),
    scalar!("policy", "ask_timeout_sec", Kind::Count, "Seconds that a step may wait. 0 refuses at once.",
        |p, f| p.ask_timeout_sec = f.count()?),
    key("policy", "approver", Kind::List, "A command, run outside the box, that may answer in the person's place.", tools::approver),

    key("flow", "private", Kind::List, "Paths, hosts and tools that hold private data.",
        |p, f| flow::add(f, &mut p.flow.private, flow::SOURCES)),
    key("flow", "may_receive", Kind::List, "The ways out that private data may take.",
        |p, f| flow::add(f, &mut p.flow.may_receive, flow::WAYS_OUT)),
    scalar!("flow", "assume", Kind::Choice(Assume::WORDS), "Whether a run counts as having read somebody else's words from its start.",
        |p, f| p.flow.assume = f.choice(Assume::WORDS, Assume::from_word)?),
    key("flow", "trusted", Kind::List, "Hosts and tools whose words are ours.",
        |p, f| flow::add(f, &mut p.flow.trusted, flow::SPEAKERS)),
    key("flow", "untrusted", Kind::List, "Paths that hold somebody else's words, and exceptions to `trusted`.",
        |p, f| flow::add(f, &mut p.flow.untrusted, flow::SOURCES)),

    key("leak", "watch", Kind::List, "Files and folders whose content is metered on its way out.",
        |p, f| f.add_paths_to(&mut p.leak.get_or_insert_default().watch)),
    scalar!("leak", "max_bytes", Kind::Count, "Bytes of watched content that may leave in one run.",
        |p, f| p.leak.get_or_insert_default().max_bytes = Some(f.count()?)),
    scalar!("leak", "max_percent", Kind::Percent, "The share of the watched content that may leave in one run.",
        |p, f| p.leak.get_or_insert_default().max_percent = Some(f.percent()?)),

    key("network", "resolve", Kind::Pairs, "Fixed addresses for host names.", resolve),
    scalar!("network", "loopback", Kind::Choice(Loopback::WORDS), "Which ports of its own loopback the box may use.",
        |p, f| p.network.loopback = f.choice(Loopback::WORDS, Loopback::from_word)?),
    key("network", "ca_files", Kind::List, "PEM files of authorities to trust too, upstream and in the box.",
        |p, f| f.add_paths_to(&mut p.network.ca_files)),
    key("network", "proxy", Kind::Text, "The proxy that leads out of this network. Absent: the caller's. Empty: none.", egress::proxy),
];

pub(super) fn find(table: &str, name: &str) -> Option<&'static Key> {
    KEYS.iter().find(|key| key.table == table && key.name == name)
}

pub(super) fn is_table(name: &str) -> bool {
    !name.is_empty() && KEYS.iter().any(|key| key.table == name)
}

/// A command is one value, so a nearer one replaces it whole.
fn command(policy: &mut Policy, field: &Field) -> Result<(), Error> {
    policy.agent.command = words(field)?;
    policy.agent.goal_command.clear();
    Ok(())
}

pub(super) fn words(field: &Field) -> Result<Vec<Template>, Error> {
    let words = field.list()?;
    let Some((program, arguments)) = words.split_first() else {
        return Err(
            field.at_name(Error::new("the command is empty").hint("name a program, or remove the key"))
        );
    };
    let mut command = vec![program.read(|text| values::first_word(text, field.folder(), field.caller))?];
    for argument in arguments {
        command.push(argument.read(Template::argument)?);
    }
    Ok(command)
}

fn env(policy: &mut Policy, field: &Field) -> Result<(), Error> {
    for pair in field.pairs()? {
        policy.agent.env.insert(pair.read_name(values::variable)?, pair.read(Template::parse)?);
    }
    Ok(())
}

fn pass_env(policy: &mut Policy, field: &Field) -> Result<(), Error> {
    for entry in field.list()? {
        let name = entry.read(values::variable)?;
        if !policy.agent.pass_env.contains(&name) {
            policy.agent.pass_env.push(name);
        }
    }
    Ok(())
}

fn files(policy: &mut Policy, field: &Field) -> Result<(), Error> {
    for pair in field.pairs()? {
        let path = pair.read_name(values::home_file)?;
        let nests = |other: &&std::path::PathBuf| {
            **other != path && (other.starts_with(&path) || path.starts_with(other))
        };
        if let Some(other) = policy.agent.files.keys().find(nests) {
            let clash = format!(
                "`{}` and `~/{}` cannot both be files: one lies in the other",
                pair.name,
                other.display()
            );
            return Err(pair.at_name(Error::new(clash)));
        }
        policy.agent.files.insert(path, pair.read(Template::parse)?);
    }
    Ok(())
}

fn publish(policy: &mut Policy, field: &Field) -> Result<(), Error> {
    for entry in field.list()? {
        let port = u16::try_from(entry.number(u16::MAX.into())?).unwrap_or(u16::MAX);
        values::add(&mut policy.capabilities.publish, port, entry.origin());
    }
    Ok(())
}

fn resolve(policy: &mut Policy, field: &Field) -> Result<(), Error> {
    for pair in field.pairs()? {
        let name = pair.read_name(values::pinned_name)?;
        policy.network.resolve.insert(name, Grant { value: pair.read(values::pin)?, origin: pair.origin() });
    }
    Ok(())
}
