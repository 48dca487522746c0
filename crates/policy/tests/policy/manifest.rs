//! What a good manifest means.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use stockade_policy::{
    Caller, Flag, Grant, Home, KEYS, Kind, Limits, Loopback, Nested, Observe, OnDenial, Policy, Template,
};

use crate::{caller, parse, soup};

pub const FULL: &str = r#"extends = []

[agent]
name = "build agent"
command = ["./bin/agent", "-p", "${GOAL}", "$${LITERAL} $1"]
env = { LOG = "debug" }
pass_env = ["CI"]
files = { "~/.tool/config" = """
url = ${URL}
""" }
home = "persistent"
backend = "native"
nested = "userns"

[capabilities]
fs_read = ["~/notes", "${DATA}/in/", "../shared"]
fs_write = [
    ".",
    "${PWD}",
]
fs_hide = [".env"]
exec = ["git", "./target"]
network = ["github.com", "*.docs.example:8443"]
sockets = ["/run/tool.sock"]
devices = ["gpu", "/dev/net/tun"]
publish = [3000, 3000]

[limits]
max_wall_sec = 1
max_output_kb = 2
max_memory_mb = 3
max_cpu_sec = 4
max_processes = 5
max_open_files = 6
max_file_mb = 7
max_record_mb = 8

[policy]
on_denial = "warn"
observe = "all"
quiet = ["host:telemetry.example"]

[network]
resolve = { "API.test." = "127.0.0.1:8080" }
loopback = "services"
"#;

const DOCS: &str = include_str!("../../../../docs/manifest.md");

pub fn paths(grants: &[Grant<PathBuf>]) -> Vec<&str> {
    grants.iter().map(|grant| grant.value.to_str().unwrap()).collect()
}

#[test]
fn every_key_is_read() {
    let Policy { agent, capabilities, limits, on_denial, observe, quiet, network, sources, .. } =
        parse(FULL).unwrap();
    let env = BTreeMap::from([("GOAL".into(), "${URL}".into()), ("URL".into(), "u".into())]);
    let command: Vec<_> = agent.command.iter().map(|word| word.expand(&env).unwrap()).collect();
    assert_eq!(command, ["/project/bin/agent", "-p", "${URL}", "${LITERAL} $1"]);
    assert_eq!(agent.name.unwrap(), "build agent");
    assert_eq!((agent.env["LOG"].written(), agent.pass_env), ("debug".into(), vec!["CI".into()]));
    assert_eq!(agent.files[Path::new(".tool/config")].expand(&env).unwrap(), "url = u\n");
    assert_eq!((agent.home, agent.nested), (Home::Persistent, Nested::Userns));

    assert_eq!(paths(&capabilities.fs_read), ["/home/me/notes", "/srv/data/in", "/project/../shared"]);
    assert_eq!(paths(&capabilities.fs_write), ["/project", "/project/sub"]);
    assert_eq!(capabilities.fs_write[1].origin.to_string(), "/project/stockade.toml:19");
    assert_eq!(paths(&capabilities.fs_hide), ["/project/.env"]);
    assert_eq!(paths(&capabilities.exec.unwrap()), ["git", "/project/target"]);
    assert_eq!(paths(&capabilities.sockets), ["/run/tool.sock"]);
    assert_eq!(capabilities.network[1].value.to_string(), "*.docs.example:8443");
    assert_eq!(
        capabilities.devices.iter().map(|device| &device.value).collect::<Vec<_>>(),
        ["gpu", "net/tun"]
    );
    assert_eq!(capabilities.publish.iter().map(|port| port.value).collect::<Vec<_>>(), [3000]);

    let expected = Limits {
        max_wall_sec: Some(1),
        max_output_kb: Some(2),
        max_memory_mb: 3,
        max_cpu_sec: 4,
        max_processes: 5,
        max_open_files: 6,
        max_file_mb: 7,
        max_record_mb: 8,
        ..Limits::default()
    };
    assert_eq!(limits, expected);
    assert_eq!((on_denial, observe, network.loopback), (OnDenial::Warn, Observe::All, Loopback::Services));
    assert_eq!(quiet[0].value.to_string(), "host:telemetry.example");
    let (name, pin) = network.resolve.first_key_value().unwrap();
    assert_eq!((name.as_str(), pin.value.port), ("api.test", Some(8080)));
    assert_eq!(sources[0].bytes, FULL.as_bytes());
}

#[test]
fn g1_an_empty_manifest_grants_nothing_and_only_exec_is_optional() {
    assert_eq!(Policy { sources: Vec::new(), ..parse("").unwrap() }, Policy::default());
    assert_eq!(Policy::default().on_denial, OnDenial::Fail);
    assert_eq!(parse("capabilities.exec = []").unwrap().capabilities.exec, Some(Vec::new()));
}

#[test]
fn loose_spellings_read_as_the_clean_one() {
    let meaning = |text: &str| Policy { sources: Vec::new(), ..parse(text).unwrap() };
    assert_eq!(meaning(&format!("\u{feff}{}", FULL.replace('\n', "\r\n"))), meaning(FULL));
    for (clean, loose) in [
        ("command =", "model_command ="),
        ("\"github.com\"", "' GitHub.COM./ '"),
        ("\"*.docs.example:8443\"", "\"HTTPS://*.Docs.Example:8443/\""),
        ("\"warn\"", "\" Warn\""),
        ("\"git\"", "\"git \""),
        ("\"CI\"", "\" CI\""),
        ("\".env\"", "\".//.env/\""),
        ("\"gpu\"", "\"GPU\""),
        ("host:telemetry.example", " Host: Telemetry.Example. "),
    ] {
        assert!(FULL.contains(clean), "{clean}");
        assert_eq!(meaning(&FULL.replace(clean, loose)), meaning(FULL), "{loose}");
    }
}

#[test]
fn only_a_relative_path_as_first_word_starts_at_the_manifest() {
    for (word, meant) in [
        ("sh", "sh"),
        ("/bin/sh", "/bin/sh"),
        ("bin/x", "/project/bin/x"),
        ("~/x", "/home/me/x"),
        ("${D}/x", "${D}/x"),
    ] {
        let command = parse(format!("agent.command = ['{word}', './kept']")).unwrap().agent.command;
        assert_eq!([command[0].written(), command[1].written()], [meant, "./kept"]);
    }
}

#[test]
fn a_literal_survives_being_written_and_read() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..2000 {
        let text = soup(&mut rng, &["$", "{", "}", "A", " ", "${A}"], 8);
        let again = Template::parse(&Template::literal(&text).written()).unwrap();
        assert_eq!(again.expand(&BTreeMap::new()).unwrap(), OsStr::new(&text));
    }
    let unset = Template::parse("${GONE}").unwrap().expand(&BTreeMap::new()).unwrap_err();
    assert!(unset.to_string().contains("add \"GONE\" to pass_env"), "{unset}");
}

#[test]
fn flags_go_on_top_and_start_at_the_callers_folder() {
    let mut policy = parse("limits.max_wall_sec = 9").unwrap();
    for (flag, value) in [
        (Flag::Read, "in"),
        (Flag::Write, "~/out"),
        (Flag::Exec, "git"),
        (Flag::Env, "A=${B}=c"),
        (Flag::Timeout, "5"),
    ] {
        policy.apply(flag, value.as_ref(), &caller()).unwrap();
    }
    assert_eq!(paths(&policy.capabilities.fs_read), ["/project/sub/in"]);
    assert_eq!(paths(&policy.capabilities.fs_write), ["/home/me/out"]);
    assert_eq!(paths(policy.capabilities.exec.as_ref().unwrap()), ["git"]);
    assert_eq!(policy.agent.env["A"], Template::literal("${B}=c"));
    assert_eq!(policy.limits.max_wall_sec, Some(5));

    for (flag, value, words) in [
        (Flag::Hide, "*.env", "--hide: `*.env` looks like a glob"),
        (Flag::Read, "", "cannot be empty"),
        (Flag::Env, "A", "has no value"),
        (Flag::Timeout, "0", "from 1 to"),
        (Flag::MemoryMb, "2G", "not a whole number"),
        (Flag::Publish, "70000", "not a port"),
        (Flag::Exec, "git", "nested = \"mounts\""),
    ] {
        let error =
            parse("agent.nested = 'mounts'").unwrap().apply(flag, value.as_ref(), &caller()).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn the_built_in_manifest_never_grants_the_home() {
    let at = |cwd: &str| Policy::built_in(&Caller { cwd: cwd.into(), ..caller() });
    let policy = at("/home/me/project").unwrap();
    assert_eq!(
        (paths(&policy.capabilities.fs_write), policy.on_denial),
        (vec!["/home/me/project"], OnDenial::Warn)
    );
    for cwd in ["/", "/home", "/home/me"] {
        assert!(at(cwd).unwrap_err().to_string().contains("--config FILE"), "{cwd}");
    }
    let temp = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(".", temp.path().join("link")).unwrap();
    assert!(
        Policy::built_in(&Caller { cwd: temp.path().into(), home: temp.path().join("link"), ..caller() })
            .is_err()
    );
}

#[test]
fn each_key_takes_the_type_that_the_table_gives() {
    for key in KEYS {
        let set =
            |value: &str| parse(format!("{}.{} = {value}", key.table, key.name).trim_start_matches('.'));
        let (good, bad) = match key.kind {
            Kind::Text => (vec!["'a'".to_owned()], "['a']"),
            Kind::Choice(words) => (words.iter().map(|word| format!("'{word}'")).collect(), "'other'"),
            Kind::Count | Kind::Percent => (vec!["0".to_owned(), "100".to_owned()], "-1"),
            Kind::Number => (vec!["1".to_owned()], "'1'"),
            Kind::List if key.name.ends_with("command") => (vec!["['a']".to_owned()], "[1]"),
            Kind::List => (vec!["[]".to_owned()], "[1]"),
            Kind::Ports => (vec!["[1]".to_owned()], "['1']"),
            Kind::Pairs | Kind::Documents | Kind::Named(_) => (vec!["{}".to_owned()], "[]"),
            Kind::Tables(_) => (vec!["[]".to_owned()], "{}"),
            Kind::Usd => (vec!["1".to_owned(), "0.5".to_owned()], "\"1\""),
            Kind::Switch(_) => (vec!["true".to_owned(), "false".to_owned()], "'true'"),
            kind => panic!("only a table's part is of the kind {kind:?}"),
        };
        assert!(good.iter().all(|value| set(value).is_ok()) && set(bad).is_err(), "{}", key.name);
    }
}

#[test]
fn the_reference_has_a_row_for_each_key_and_for_no_other() {
    for table in KEYS.iter().map(|key| key.table) {
        let heading = if table.is_empty() { "Top level".to_owned() } else { format!("`[{table}]`") };
        let section = DOCS.split_once(&format!("\n## {heading}\n")).unwrap().1.split("\n#").next().unwrap();
        let rows: Vec<_> =
            section.lines().filter_map(|line| line.strip_prefix("| `")?.split_once('`')).collect();
        let keys: Vec<_> = KEYS.iter().filter(|key| key.table == table).collect();
        assert_eq!(
            rows.iter().map(|row| row.0).collect::<Vec<_>>(),
            keys.iter().map(|key| key.name).collect::<Vec<_>>()
        );
        for (key, (_, row)) in keys.iter().zip(rows) {
            if let Kind::Choice(words) = key.kind {
                assert!(
                    row.starts_with(&format!(" | `\"{}\"` | `\"{}\"`", words.join("\"`, `\""), words[0])),
                    "{row}"
                );
            }
        }
    }
    for key in KEYS {
        if let Kind::Tables(parts) | Kind::Named(parts) = key.kind {
            let title = match key.kind {
                Kind::Named(_) => format!("[{}.NAME]", key.name),
                _ => format!("[[{}]]", key.name),
            };
            let section =
                DOCS.split_once(&format!("\n## `{title}`\n")).unwrap().1.split("\n#").next().unwrap();
            let rows = section.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
            assert_eq!(rows.collect::<Vec<_>>(), parts.iter().map(|part| part.name).collect::<Vec<_>>());
        }
    }
    assert_eq!(
        parse(DOCS.split("```").nth(1).unwrap().trim_start_matches("toml")).unwrap().limits.max_wall_sec,
        Some(300)
    );
}
