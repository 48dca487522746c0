//! What `audit`, `could`, `trust` and `schema` say of routes, secrets and request rules.

use serde_json::{Value, json};

use super::{audit, findings, risks};
use crate::support::World;

const MANIFEST: &str = r#"
[limits]
max_cost_usd = 0.5
[network]
proxy = "http://me:made-up-password@proxy.test:3128"
[[models]]
name = "main"
api = "openai"
url = "https://llm.test/v1"
key = "env:LLM_KEY"
optional = true
allow = ["gpt-*"]
price = { input = 2.5, output = 10 }
[secrets.GH_TOKEN]
from = "env:GH_TOKEN"
hosts = ["api.test"]
[[http]]
host = "api.test"
allow = ["GET /repos/**"]
[[git]]
repo = "git.test/acme/app"
push = ["refs/heads/agent/*"]
"#;

#[test]
fn audit_lists_routes_secrets_and_rules_without_a_value() {
    let world = World::new();
    let report =
        |flags| audit(&world, MANIFEST, flags).env("GH_TOKEN", "made-up-token").ok().stdout_lacks("made-up");
    let mut text = report(&[]);
    for words in
        ["https://llm.test/v1", "left out", "$2.50 in", "env:GH_TOKEN", "allow GET /repos/**", "agent/*"]
    {
        text = text.stdout_has(words);
    }
    let json = report(&["--json"]).json();
    let route = &json["models"][0];
    assert_eq!([&route["key"], &route["in_use"]], [&json!(["env:LLM_KEY"]), &json!(false)]);
    assert_eq!([&route["price"]["output"], &json["limits"]["max_cost_usd"]], [10.0, 0.5]);
    assert_eq!(
        [&json["secrets"][0]["hosts"], &json["inspected"]],
        [&json!(["api.test"]), &json!(["api.test", "git.test"])]
    );
    assert_eq!(json["proxy"], "http://proxy.test:3128, with credentials");
    assert_eq!(json["risks"], json!([]));
}

#[test]
fn could_answers_for_models_tools_and_requests() {
    let world = World::new();
    let manifest = world.manifest(MANIFEST);
    for (subject, status, words) in [
        ("model:gpt-5", 0, ":6: [[models]]"),
        ("model:other", 1, "add \"other\" to allow"),
        ("tool:web_search", 1, "hosted_tools"),
        ("http:GET https://api.test/repos/a", 0, "allow = [\"GET /repos/**\"]"),
        ("http:POST https://api.test/repos/a", 1, "no: http:POST"),
        ("host:git.test:443", 0, "repo = "),
        ("host:llm.test:443", 1, "not declared"),
    ] {
        let could = world.stockade(&["could", subject, "--config", &manifest]).env("LLM_KEY", "made-up");
        could.output().code(status).stdout_has(words);
    }
}

#[test]
fn risks_of_keys_are_named_with_their_lines() {
    let world = World::new();
    let manifest = "capabilities = { network = ['llm.test', 'git.test:22', '*.wide.test'] }
        [[models]]\napi = 'openai'\nurl = 'http://llm.test'\nkey = 'env:A'\nhosted_tools = ['web_search']
        [[models]]\napi = 'openai'\nurl = 'http://localhost:8080'\nkey = 'env:A'
        [secrets.B]\nfrom = 'env:B'\nhosts = ['gone.test', '*.wide.test']
        [[git]]\nrepo = 'git.test/a/b'";
    let expected = [
        "plain_key models.url 2",
        "hosted_tools models.hosted_tools 2",
        "past_gateway host:llm.test:80 1",
        "unused_secret secrets.hosts 11",
        "wide_secret secrets.hosts 11",
        "past_rules host:git.test:22 1",
    ];
    assert_eq!(risks(&world, manifest), expected);
    let open = risks(&world, "capabilities.network = ['*']\n[[http]]\nhost = 'api.test'");
    assert_eq!(open, ["any_host capabilities.network 1", "past_rules capabilities.network 1"]);
}

#[test]
fn a_ceiling_bounds_where_a_key_goes_and_the_goal_command() {
    let world = World::new();
    let ceiling = world.write("../ceiling.toml", MANIFEST);
    let escapes = |text: &str| {
        let output = audit(&world, text, &["--json", "--within", &ceiling]).output().stdout_lacks("made-up");
        findings(&world, &output.json()["escapes"])
    };
    assert_eq!(escapes(MANIFEST), [""; 0]);
    assert_eq!(escapes(&MANIFEST.replace("llm.test", "other.test")), ["models.url"]);
    assert_eq!(escapes(&MANIFEST.replace("proxy.test", "other.test")), ["network.proxy"]);
    let program = world.executable(&format!("{}/tool", world.outside), "#!/bin/sh\n");
    let with_goal = format!("agent = {{ command = ['true'], goal_command = ['{program}'] }}{MANIFEST}");
    assert!(escapes(&with_goal).iter().any(|escape| escape.ends_with("/tool")));
}

#[test]
fn g8_trust_shows_where_keys_go_and_covers_scripts_and_authorities() {
    let world = World::new();
    let ran = format!("{}/ran", world.outside);
    let script = format!("#!/bin/sh\ntouch {ran}\necho made-up-value-of-a-token\n");
    world.executable("token.sh", &script);
    let secret = "[secrets.TOKEN]\nfrom = 'command:./token.sh'\nhosts = ['api.test']";
    world.write("stockade.toml", format!("capabilities.fs_write = ['.']{MANIFEST}{secret}"));
    let run = |script| world.sh(&[], script).env("GH_TOKEN", "made-up-token-0123");

    let mut terminal = run("true").on_terminal();
    let shown = terminal.expect("[y/N]");
    for words in ["env:LLM_KEY is sent to https://llm.test/v1", "GH_TOKEN is sent to api.test", "proxy.test"]
    {
        assert!(shown.contains(words) && !shown.contains("made-up"), "{shown}");
    }
    let last = shown.lines().rev().nth(1).unwrap();
    assert!(last.contains("RUNS OUTSIDE THE BOX") && last.contains("/token.sh"), "{shown}");
    terminal.send("n\n");
    terminal.finish().code(125);
    assert!(!world.exists(&ran));

    world.stockade(&["trust"]).ok();
    run("echo other > other; echo 'echo x' >> token.sh; rm -f token.sh").output();
    assert!(world.exists(&ran) && world.exists("other"));
    assert_eq!(world.read("token.sh"), script);

    world.executable("token.sh", format!("{script}# changed\n"));
    run("true").output().code(125).stderr_has("token.sh, which it pulls in, has changed");

    world.write("stockade.toml", "network.ca_files = ['ca.pem']");
    for text in ["one", "another"] {
        world.stockade(&["trust"]).ok().stdout_has("can vouch for any host");
        world.stockade(&["audit"]).ok();
        world.write("ca.pem", text);
        world.stockade(&["audit"]).output().code(2).stderr_has("ca.pem, which it pulls in, has changed");
    }
}

#[test]
fn a_named_agent_keeps_its_routes_and_gives_its_name_to_a_daily_budget() {
    let world = World::new();
    let manifest = MANIFEST.replace("max_cost_usd", "max_cost_usd_per_day");
    audit(&world, &manifest, &[]).output().code(2).stderr_has("has no name");
    let file = world.stockade(&["agent", "set", "daily", "--json"]).ok().json()["manifest"].clone();
    world.write(file.as_str().unwrap(), manifest);
    world.stockade(&["agent", "set", "daily", "--host", "more.test", "--profile", "go"]).ok();
    world.stockade(&["agent", "show", "daily"]).ok().stdout_has("***@proxy.test").stdout_lacks("made-up");
    let report = world.stockade(&["audit", "--agent", "daily", "--json"]).ok().json();
    assert_eq!([&report["agent"], &report["models"][0]["name"]], ["daily", "main"]);
}

/// Values that the schema offers for `key`, as inline TOML.
fn offered(key: &str, about: &Value) -> Vec<String> {
    let one = |key: &str, about: &Value| offered(key, about).swap_remove(0);
    if let Some(properties) = about["properties"].as_object() {
        assert_eq!(about["additionalProperties"], false, "{key}");
        let required = about["required"].as_array().cloned().unwrap_or_default();
        let mut tables = Vec::new();
        for (name, part) in
            properties.iter().filter(|(name, _)| !["extends", "fallback"].contains(&name.as_str()))
        {
            assert!(part["description"].as_str().unwrap().ends_with('.'), "{name}");
            let others = required.iter().filter_map(Value::as_str).filter(|other| other != name);
            let others: String = others.map(|it| format!("{it} = {}, ", one(it, &properties[it]))).collect();
            tables.extend(offered(name, part).iter().map(|value| format!("{{ {others}{name} = {value} }}")));
        }
        return tables;
    }
    let each =
        |values: Vec<String>, start, end| values.iter().map(|it| format!("{start}{it}{end}")).collect();
    let value = match (key, about["type"].as_str()) {
        ("secrets", _) => return each(offered(key, &about["additionalProperties"]), "{ A = ", " }"),
        ("models" | "http" | "git", _) => return each(offered(key, &about["items"]), "[", "]"),
        (_, Some("integer")) => return vec![about["minimum"].to_string(), about["maximum"].to_string()],
        _ if about["enum"].is_array() => {
            return about["enum"].as_array().unwrap().iter().map(Value::to_string).collect();
        }
        ("key" | "from", _) => "'env:A'",
        ("url", _) => "'https://a.test'",
        ("repo", _) => "'a.test/b/c'",
        ("path", _) => "'/a'",
        ("hosts", _) => "['a.test']",
        (_, Some("array")) if key.ends_with("command") => "['true']",
        (_, Some("array")) => "[]",
        (_, Some("string")) => "'a'",
        (_, Some("number")) => "0.5",
        (_, Some("boolean")) => "false",
        _ => "{}",
    };
    vec![value.to_owned()]
}

#[test]
fn the_parser_takes_what_the_schema_offers() {
    let world = World::new();
    let schema = world.stockade(&["schema"]).ok().json();
    assert_eq!(schema["properties"]["limits"]["properties"]["max_memory_mb"]["default"], 2048);
    world.write("watch.toml", "leak.watch = ['.']");
    let manifests = offered("", &schema);
    assert!(manifests.len() > 70, "{manifests:?}");
    for table in manifests {
        let line = table.strip_prefix('{').unwrap().strip_suffix('}').unwrap();
        // A budget by day or month needs a name.
        let name = if line.contains("_per_") { "agent.name = 'a'" } else { "" };
        let watch = if line.contains("leak") { "extends = ['work/watch.toml']" } else { "" };
        // An image and a backend that takes one need each other.
        let flags: &[&str] = match ["kubernetes", "openshell", "image"].map(|word| line.contains(word)) {
            [false, false, false] => &[],
            [.., false] => &["--image", "a"],
            [.., true] => &["--backend", "kubernetes"],
        };
        audit(&world, &format!("{line}\n{name}\n{watch}"), flags).ok();
    }
}

#[test]
fn a_profile_on_top_leaves_the_manifests_own_routes() {
    let world = World::new();
    world.write("base.toml", "[[models]]\napi = 'openai'\nname = 'base'");
    let base = format!("extends = ['{}'", world.path("base.toml"));
    for (manifest, flags, expected) in [
        ("", &["--profile", "claude"][..], &["anthropic"][..]),
        ("", &["--profile", "claude", "--profile", "codex"], &["openai", "anthropic"]),
        (MANIFEST, &["--profile", "claude"], &["main"]),
        (&format!("{base}]"), &["--profile", "claude"], &["base"]),
        (&format!("{base}, 'claude']"), &[], &["anthropic"]),
        ("extends = ['claude']\nmodels = []", &[], &[]),
    ] {
        let report = audit(&world, manifest, &[flags, &["--json"]].concat()).ok().json();
        let routes = report["models"].as_array().unwrap().iter().map(|route| route["name"].as_str().unwrap());
        assert_eq!(routes.collect::<Vec<_>>(), expected, "{manifest} {flags:?}");
    }
}
