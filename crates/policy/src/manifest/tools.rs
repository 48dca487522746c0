//! Reads `[tools.NAME]`, and the approver's command.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use super::entry::{Entry, Part, part};
use super::field::Field;
use super::keys::{self, KEYS, Kind};
use super::{routes, sources, unknown, values};
use crate::tools::RESERVED;
use crate::{Caller, Capabilities, Error, Policy, Template, ToolServer, Transport, Url, keylike};

/// Of a server's name, and of its prefix.
const MAX_NAME: usize = 64;
const TIMEOUT_SEC: u64 = 60;

#[rustfmt::skip]
pub(super) const PARTS: &[Part] = &[
    part("command", Kind::List, "The server's program and its arguments. It runs in a box of its own."),
    part("env", Kind::Pairs, "Variables to set in the server's box."),
    part("pass_env", Kind::List, "The caller's variables to hand to the server."),
    part("capabilities", Kind::Capabilities, "What the server's box is granted."),
    part("url", Kind::Text, "The endpoint of a remote server, in place of `command`."),
    part("key", Kind::Sources, "Where a remote server's key comes from: env:NAME, file:PATH or command:LINE."),
    part("allow", Kind::List, "The tools that may be called, as globs on the server's own names. Absent: all."),
    part("prefix", Kind::Text, "Goes before each tool's name, to settle a clash."),
    part("timeout_sec", Kind::Number, "Seconds that one call may take. Absent: 60."),
];

/// A nearer server replaces one of the same name whole, so that no program gains another file's grants.
pub(super) fn set(policy: &mut Policy, field: &Field) -> Result<(), Error> {
    for table in field.entries("write [tools.NAME] on a line of its own, with `command` or `url` below")? {
        if !table.is_table() {
            let error = Error::new("a tool server needs a name");
            return Err(table.at_name(error.hint("write [tools.NAME], with `command` or `url` below")));
        }
        let name = table.read_name(|text| word(text, "a tool server's name", 1))?;
        let title = format!("[tools.{name}]");
        let entry = Entry::new(&title, &table, PARTS)?;
        let server = ToolServer {
            transport: transport(&entry, &title)?,
            allow: entry.map("allow", |field| field.each(tool_glob))?,
            prefix: entry.map("prefix", |field| field.read(prefix))?.unwrap_or_default(),
            timeout_sec: entry.map("timeout_sec", Field::limit)?.unwrap_or(TIMEOUT_SEC),
            origin: entry.origin(),
            name,
        };
        policy.tools.retain(|old| old.name != server.name);
        policy.tools.push(server);
    }
    Ok(())
}

fn transport(entry: &Entry, title: &str) -> Result<Transport, Error> {
    let refuse = |keys: &[&str], with: &str, hint: &str| {
        let stray = keys.iter().find_map(|key| entry.get(key));
        stray.map_or(Ok(()), |field| {
            let error = Error::new(format!("`{}` does not go with `{with}` in {title}", field.name));
            Err(field.at_name(error.hint(hint)))
        })
    };
    if let Some(command) = entry.get("command") {
        refuse(&["url"], "command", "keep one: a server is a program, or is remote")?;
        refuse(&["key"], "command", "hand a program its key with pass_env = [\"NAME\"]")?;
        let mut env = BTreeMap::new();
        for pair in entry.map("env", Field::pairs)?.unwrap_or_default() {
            env.insert(pair.read_name(values::variable)?, pair.read(Template::parse)?);
        }
        return Ok(Transport::Stdio {
            command: keys::words(command)?,
            env,
            pass_env: entry.each("pass_env", values::variable)?,
            capabilities: entry.map("capabilities", capabilities)?.unwrap_or_default(),
            folder: command.folder().to_owned(),
        });
    }
    let Some(written) = entry.get("url") else {
        let hint = "add command = [\"PROGRAM\"], or url = \"https://HOST/mcp\"";
        return Err(entry.at("url", Error::new(format!("{title} needs `command` or `url`")).hint(hint)));
    };
    refuse(&["env", "pass_env", "capabilities"], "url", "remove it: a remote server has no box")?;
    Ok(Transport::Remote {
        url: written.read(|text| url(text, written.caller))?,
        key: entry.map("key", sources::one_or_more)?.unwrap_or_default(),
    })
}

fn capabilities(table: &Field) -> Result<Capabilities, Error> {
    let known = || KEYS.iter().filter(|key| key.table == "capabilities" && key.name != "publish");
    let mut own = Policy::default();
    for field in table.entries("write capabilities = { fs_read = [\"./docs\"] }")? {
        let Some(key) = known().find(|key| key.name == field.name) else {
            let names: Vec<_> = known().map(|key| key.name).collect();
            return Err(field.at_name(match field.name {
                "publish" => Error::new("a tool server's box publishes no port").hint("remove it"),
                name => unknown::part("a tool server's `capabilities`", name, &names),
            }));
        };
        (key.set)(&mut own, &field)?;
    }
    Ok(own.capabilities)
}

pub(super) fn word(text: &str, what: &str, least: usize) -> Result<String, Error> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    if is_plain && (least..=MAX_NAME).contains(&text.len()) && !text.starts_with('.') {
        return Ok(text.to_owned());
    }
    Err(Error::new(format!("this cannot be {what}")).hint(format!(
        "use up to {MAX_NAME} ASCII letters, digits, `_`, `-` and `.`, with no dot at the start"
    )))
}

fn prefix(text: &str) -> Result<String, Error> {
    if text.starts_with(RESERVED) {
        return Err(Error::new(format!("names that start with {RESERVED} are stockade's own"))
            .hint("choose another prefix"));
    }
    word(text, "a prefix", 0)
}

fn tool_glob(text: &str) -> Result<String, Error> {
    match text.trim().strip_prefix("tool:") {
        Some(name) => {
            Err(Error::new("`allow` takes the server's own names").hint(format!("write \"{name}\"")))
        }
        None => routes::glob(text),
    }
}

/// A URL is shown and recorded, so it may hold no key.
fn url(text: &str, caller: &Caller) -> Result<Url, Error> {
    let has_key = Template::parse(text)?.variables().any(keylike::name);
    let text = values::fill(text, caller)?;
    if has_key || text.contains(['?', '#']) || text.contains('@') && !text.contains("/@") {
        return Err(Error::new("a tool server's `url` cannot hold a key, a password or a query")
            .hint("end it before any `?`, and write key = \"env:NAME\": it is sent as a bearer token"));
    }
    text.trim().parse()
}

/// The approver runs away from the workspace, so the files that it names get their whole paths.
pub(super) fn approver(policy: &mut Policy, field: &Field) -> Result<(), Error> {
    let (folder, caller) = (field.folder(), field.caller);
    let word = |text: &str, is_program: bool| {
        let is_relative = text.starts_with("./") || text.starts_with("../");
        if is_relative || text.starts_with("~/") || is_program && text.contains('/') {
            let path = values::path(text, folder, caller)?;
            return match is_relative && !path.exists() {
                true => Err(Error::new(format!("the approver names `{text}`, which does not exist"))
                    .hint(format!("its relative paths start at {}", folder.display()))),
                false => Ok(path.into()),
            };
        }
        if is_program && (text.is_empty() || text.contains(' ')) {
            return Err(Error::new(format!("`{text}` is not one program's name"))
                .hint("give the program and each argument as an entry of its own"));
        }
        if text.contains('.') && Path::new(text).is_relative() && folder.join(text).is_file() {
            return Err(Error::new(format!(
                "the approver runs in another folder, and will not find `{text}`"
            ))
            .hint(format!("write \"./{text}\"")));
        }
        match Template::parse(text)?.variables().find(|name| keylike::name(name)) {
            Some(name) => Err(Error::new(format!("{name} looks like a key, and this command is shown"))
                .hint("have the approver read the variable itself")),
            None if text.starts_with("${") => values::expand_path(text, caller).map(OsString::from),
            None => values::fill(text, caller).map(OsString::from),
        }
    };
    let words = field.list()?;
    let words = words.iter().enumerate().map(|(at, entry)| entry.read(|text| word(text, at == 0)));
    policy.approver = words.collect::<Result<_, _>>()?;
    Ok(())
}
