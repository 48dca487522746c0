//! Where the user's package tools download from. stockade itself knows no registry.
//!
//! A mirror that the user set is carried into the box. A tool's own default needs only its host.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use toml_edit::{DocumentMut, Item};

use super::outside::Outside;
use super::url::Url;

/// The most registries taken from cargo's cache.
const MAX_CACHED: usize = 16;

#[derive(Default)]
pub struct Registries {
    /// Entries of `network`, each with where it was found.
    pub hosts: Vec<(String, String)>,
    pub env: BTreeMap<String, String>,
    pub files: BTreeMap<String, String>,
    /// What the user still has to do.
    pub notes: Vec<String>,
}

impl Registries {
    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    fn allow(&mut self, url: &str, source: &str) -> Option<Url> {
        let url = Url::parse(url)?;
        if !self.hosts.iter().any(|(host, _)| *host == url.host) {
            self.hosts.push((url.host.clone(), source.to_owned()));
        }
        Some(url)
    }

    /// Allows a mirror's host, and gives the URL to use in the box.
    fn mirror(&mut self, url: &str, source: &str) -> Option<String> {
        let Some(Url { host, clean, was_cut }) = self.allow(url, source) else {
            self.note(format!(
                "{source} has a registry that is not a plain HTTP URL; add its host to network."
            ));
            return None;
        };
        if clean.is_none() {
            self.note(format!(
                "The URL of {host} in {source} may hold a token, so it was left out; set it in env."
            ));
        } else if was_cut {
            self.note(format!("The credentials for {host} in {source} were left out."));
        }
        clean
    }

    /// Carries a list of mirrors in by a variable.
    fn mirrors_by_env(&mut self, name: &str, urls: &str, source: &str) {
        let clean: Vec<_> = urls.split_whitespace().filter_map(|url| self.mirror(url, source)).collect();
        if !clean.is_empty() {
            self.env.insert(name.to_owned(), clean.join(" "));
        }
    }

    fn unknown(&mut self, tool: &str) {
        self.note(format!(
            "No registry is known for {tool}. Run it once, and add the host that is denied to network."
        ));
    }
}

/// The `KEY=VALUE` lines of a settings file, each with the `[section]` that it is in.
fn settings(text: &str) -> Vec<(String, String, String)> {
    let (mut section, mut found) = ("", Vec::<(String, String, String)>::new());
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        let goes_on = line.starts_with([' ', '\t']) && line.trim_start().starts_with("http");
        if let Some(name) = line.trim().strip_prefix('[') {
            section = name.trim_end_matches(']');
        } else if goes_on && let Some((.., value)) = found.last_mut() {
            value.push_str(line);
        } else if let Some((key, value)) = line.split_once('=') {
            found.push((section.into(), key.trim().into(), value.trim().trim_matches(['"', '\'']).into()));
        }
    }
    found
}

pub fn npm(outside: &Outside, found: &mut Registries) {
    const SOURCE: &str = "npm's settings";
    let user = outside.path("NPM_CONFIG_USERCONFIG", ".npmrc");
    let files =
        ["/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"].map(Path::new).into_iter().chain([&*user]);
    let mut set: BTreeMap<_, _> = files
        .filter_map(|file| outside.read(file))
        .flat_map(|text| settings(&text))
        .map(|(_, key, value)| (key, value))
        .filter(|(key, _)| key == "registry" || (key.starts_with('@') && key.ends_with(":registry")))
        .collect();
    if let Some(url) = outside.var("npm_config_registry").or(outside.var("NPM_CONFIG_REGISTRY")) {
        set.remove("registry");
        found.mirrors_by_env("NPM_CONFIG_REGISTRY", url, "$NPM_CONFIG_REGISTRY");
    } else if !set.contains_key("registry") {
        let default = outside.ask("npm", &["config", "get", "registry"]);
        if default.and_then(|url| found.allow(&url, "npm's default")).is_none() {
            found.unknown("npm");
        }
    }
    let line = |(key, url): (&String, &String)| Some(format!("{key}={}\n", found.mirror(url, SOURCE)?));
    let text: String = set.iter().filter_map(line).collect();
    found.files.extend((!text.is_empty()).then(|| ("~/.npmrc".to_owned(), text)));
}

pub fn pip(outside: &Outside, found: &mut Registries) {
    let mut files = vec![
        "/etc/xdg/pip/pip.conf".into(),
        "/etc/pip.conf".into(),
        outside.in_home(".pip/pip.conf"),
        outside.path("XDG_CONFIG_HOME", ".config").join("pip/pip.conf"),
    ];
    files.extend(outside.var("PIP_CONFIG_FILE").map(Into::into));
    let all: Vec<_> =
        files.iter().filter_map(|file| outside.read(file)).flat_map(|text| settings(&text)).collect();
    let in_files = |wanted: &str| {
        let last_in = |table: &str| {
            all.iter().rfind(|(section, key, _)| section == table && key.replace('_', "-") == wanted)
        };
        last_in("install").or_else(|| last_in("global")).map(|(.., value)| value.as_str())
    };
    let mut has_index = false;
    for (variable, key, is_index) in [
        ("PIP_INDEX_URL", Some("index-url"), true),
        ("PIP_EXTRA_INDEX_URL", Some("extra-index-url"), false),
        ("UV_DEFAULT_INDEX", None, true),
        ("UV_INDEX_URL", None, true),
    ] {
        let in_env = outside.var(variable).map(|urls| (urls, format!("${variable}")));
        if let Some((urls, source)) = in_env.or_else(|| Some((in_files(key?)?, "pip's settings".to_owned())))
        {
            found.mirrors_by_env(variable, urls, &source);
            has_index |= is_index;
        }
    }
    if has_index {
        return;
    }
    let help = ["pip", "pip3"].iter().find_map(|pip| outside.ask(pip, &["install", "--help"]));
    let default = help.as_deref().and_then(|help| help.split_once("--index-url")?.1.split_once("(default"));
    match default
        .and_then(|(_, rest)| found.allow(rest.trim_start_matches(':').split(')').next()?, "pip's default"))
    {
        Some(_) => found
            .note("pip's index may keep its files on a second host, which the first install names.".into()),
        None => found.unknown("pip"),
    }
}

pub fn go(outside: &Outside, found: &mut Registries) {
    let file = outside.path("GOENV", outside.path("XDG_CONFIG_HOME", ".config").join("go/env"));
    let in_file = outside.read(&file).map(|text| settings(&text)).unwrap_or_default();
    // The value, and whether the user set it.
    let setting = |name: &str| {
        let own = outside.var(name).or_else(|| Some(&in_file.iter().rfind(|(_, key, _)| key == name)?.2));
        own.map(|value| (value.to_owned(), true))
            .or_else(|| Some((outside.ask("go", &["env", name])?, false)))
    };
    let (proxies, is_own) = setting("GOPROXY").unwrap_or_default();
    let (mut carried, mut is_known) = (String::new(), false);
    for entry in proxies.trim().split_inclusive([',', '|']) {
        let (proxy, separator) = entry.split_at(entry.trim_end_matches([',', '|']).len());
        is_known |= proxy != "direct";
        // Go reads a proxy with no scheme as HTTPS.
        let url = if proxy.contains("://") { proxy.to_owned() } else { format!("https://{proxy}") };
        if ["direct", "off"].contains(&proxy) {
            carried += entry;
        } else if !is_own {
            found.allow(&url, "Go's default");
        } else if let Some(url) = found.mirror(&url, "GOPROXY") {
            carried.extend([&*url, separator]);
        }
    }
    if is_own && !carried.is_empty() {
        found.env.insert("GOPROXY".into(), carried.trim_end_matches([',', '|']).into());
    }
    if !is_known {
        return found.unknown("Go");
    }
    // It is `off`, or `NAME`, `NAME+KEY` or `NAME+KEY URL`, where the key is public.
    let Some((sums, is_own)) = setting("GOSUMDB") else { return };
    let mut words = sums.split_whitespace();
    let (Some(name), url) = (words.next(), words.next()) else { return };
    let source = "Go's checksum database";
    let value = match (name, url) {
        ("off", _) => Some(name.to_owned()),
        (_, Some(url)) => found.mirror(url, source).map(|url| format!("{name} {url}")),
        _ => found
            .mirror(&format!("https://{}", name.split('+').next().unwrap_or(name)), source)
            .map(|_| name.into()),
    };
    let is_plain = |value: &String| is_own && !value.contains('@');
    found.env.extend(value.filter(is_plain).map(|value| ("GOSUMDB".to_owned(), value)));
}

pub fn cargo(outside: &Outside, found: &mut Registries) {
    const SOURCE: &str = "cargo's settings";
    let home = outside.path("CARGO_HOME", ".cargo");
    let text = ["config", "config.toml"].iter().find_map(|name| outside.read(&home.join(name)));
    let config: DocumentMut = text.and_then(|text| text.parse().ok()).unwrap_or_default();
    let get = |table: &str, name: &str, key: &str| config.get(table)?.get(name)?.get(key)?.as_str();
    let is_name = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));

    let listed =
        config.get("registries").and_then(Item::as_table_like).into_iter().flat_map(|table| table.iter());
    let mut named: BTreeMap<String, &str> =
        listed.filter_map(|(name, _)| Some((name.to_owned(), get("registries", name, "index")?))).collect();
    for (variable, url) in outside.vars() {
        let name = variable.strip_prefix("CARGO_REGISTRIES_").and_then(|rest| rest.strip_suffix("_INDEX"));
        named.extend(name.map(|name| (name.to_lowercase().replace('_', "-"), url)));
    }
    let mut text = String::new();
    let replacement = get("source", "crates-io", "replace-with").filter(is_name);
    if let Some(name) = replacement {
        let url = get("source", name, "registry").or(named.get(name).copied());
        if let Some(url) = found.mirror(url.unwrap_or_default(), SOURCE) {
            text += &format!("[source.crates-io]\nreplace-with = \"{name}\"\n");
            if !named.contains_key(name) {
                text += &format!("[source.{name}]\nregistry = \"{url}\"\n");
            }
        }
    }
    for (name, url) in named.iter().filter(|(name, _)| is_name(&name.as_str())) {
        text.extend(found.mirror(url, SOURCE).map(|url| format!("[registries.{name}]\nindex = \"{url}\"\n")));
    }
    found.files.extend((!text.is_empty()).then(|| ("~/.cargo/config.toml".to_owned(), text)));

    // cargo cannot be asked for its default. Its cache has a folder `HOST-HASH` for each index that it has
    // used, and there a file that says where the crates themselves are.
    let mut is_known = replacement.is_some();
    let folders = fs::read_dir(home.join("registry/index")).into_iter().flatten().flatten().take(MAX_CACHED);
    let mut folders: Vec<_> = folders.map(|folder| folder.path()).collect();
    folders.sort();
    for folder in folders.iter().filter(|folder| !folder.join(".git").exists()) {
        let Some((host, _)) = folder.file_name().and_then(|name| name.to_str()?.rsplit_once('-')) else {
            continue;
        };
        let Some(config) = outside.read(&folder.join("config.json")) else { continue };
        if !found.hosts.iter().any(|(known, _)| known.split(':').next() == Some(host)) {
            if replacement.is_some() {
                continue;
            }
            is_known |= found.allow(&format!("https://{host}"), "cargo's cache: an index").is_some();
        }
        let config: serde_json::Value = serde_json::from_str(&config).unwrap_or_default();
        found.allow(
            config.get("dl").and_then(|url| url.as_str()).unwrap_or_default(),
            "cargo's cache: downloads",
        );
    }
    if !is_known {
        found.unknown("cargo");
    }
}

pub fn maven(outside: &Outside, found: &mut Registries) {
    let text = outside.read(&outside.in_home(".m2/settings.xml")).unwrap_or_default();
    let after_comment = |(place, part): (usize, &str)| match place {
        0 => part.to_owned(),
        _ => part.split_once("-->").map_or("", |(_, rest)| rest).to_owned(),
    };
    let text: String = text.split("<!--").enumerate().map(after_comment).collect();
    let mut mirrors = String::new();
    for mirror in text.split("<mirror>").skip(1).filter_map(|rest| rest.split("</mirror>").next()) {
        let inside = |tag: &str| Some(mirror.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0.trim());
        if let (Some(id), Some(of), Some(url)) = (inside("id"), inside("mirrorOf"), inside("url"))
            && let Some(url) = found.mirror(url, "Maven's settings")
        {
            mirrors +=
                &format!("  <mirror><id>{id}</id><mirrorOf>{of}</mirrorOf><url>{url}</url></mirror>\n");
        }
    }
    if mirrors.is_empty() {
        return found.unknown("Maven or Gradle");
    }
    found.files.insert(
        "~/.m2/settings.xml".into(),
        format!("<settings><mirrors>\n{mirrors}</mirrors></settings>\n"),
    );
}
