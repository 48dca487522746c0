//! The MCP endpoint, and the servers behind it.

mod builtin;
mod clients;
mod code;
mod failures;
mod protocol;
mod remote;

use serde_json::{Value, json};

use crate::support::{CHECKOUT, Cmd, Output, PYTHON, Running, World};

/// A scripted agent in a box, which a test steers line by line.
pub struct Agent(Running);

impl Agent {
    pub fn command(world: &World, flags: &[&str]) -> Cmd {
        world.run(flags, &[PYTHON, "-c", include_str!("tools/client.py")])
    }

    pub fn start(world: &World, manifest: &str) -> Agent {
        world.manifest(manifest);
        Agent(Agent::command(world, &[]).spawn())
    }

    pub fn begin(&mut self, order: Value) {
        self.0.send(&format!("{order}\n"));
    }

    #[track_caller]
    pub fn outcome(&mut self) -> Value {
        serde_json::from_str(&self.0.expect("\n")).unwrap()
    }

    #[track_caller]
    pub fn send(&mut self, order: Value) -> Value {
        self.begin(order);
        self.outcome()
    }

    #[track_caller]
    pub fn sh(&mut self, script: &str) -> Value {
        self.send(json!({ "sh": script }))
    }

    #[track_caller]
    pub fn call(&mut self, name: &str, arguments: Value) -> Value {
        self.send(call(name, arguments))
    }

    /// The text of a call that must succeed.
    #[track_caller]
    pub fn text(&mut self, name: &str, arguments: Value) -> String {
        text(&self.call(name, arguments), false)
    }

    /// A call that must give a tool error with these words.
    #[track_caller]
    pub fn fails(&mut self, name: &str, arguments: Value, words: &str) -> String {
        let said = text(&self.call(name, arguments), true);
        assert!(said.contains(words), "expected {words:?} in {said:?}");
        said
    }

    #[track_caller]
    pub fn list(&mut self) -> Value {
        self.send(json!({ "body": { "jsonrpc": "2.0", "id": 1, "method": "tools/list" } }))
    }

    #[track_caller]
    pub fn names(&mut self) -> Vec<String> {
        let list = self.list();
        let tools = list["result"]["tools"].as_array().unwrap_or_else(|| panic!("{list}"));
        let names = tools.iter().map(|tool| tool["name"].as_str().unwrap().to_owned());
        names.filter(|name| !name.starts_with("stockade_")).collect()
    }

    #[track_caller]
    pub fn finish(self) -> Output {
        self.0.finish()
    }
}

pub fn call(name: &str, arguments: Value) -> Value {
    let params = json!({ "name": name, "arguments": arguments });
    json!({ "body": { "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params } })
}

#[track_caller]
pub fn text(reply: &Value, is_error: bool) -> String {
    assert_eq!(reply["result"]["isError"] == true, is_error, "{reply}");
    reply["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{reply}")).to_owned()
}

/// A table for our own server, which may also read the folder `outside`.
pub fn table(world: &World, name: &str, flag: &str) -> String {
    let script = world.write("../server/server.py", include_str!("tools/server.py"));
    format!(
        "[tools.{name}]\ncommand = ['{PYTHON}', '{script}', '{flag}']\ncapabilities.fs_read = ['server', 'outside']\n"
    )
}

fn script(name: &str) -> String {
    format!("{CHECKOUT}/tests/e2e/tools/{name}")
}

fn runs(world: &World) -> Vec<Value> {
    world.stockade(&["runs", "--json"]).ok().json().as_array().unwrap().clone()
}

#[test]
fn a_server_starts_on_first_use_in_a_box_and_a_record_of_its_own() {
    let world = World::new();
    let (page, mine) = (world.write("../outside/page", "a page"), world.write("mine", "the agent's"));
    let manifest =
        format!("capabilities.fs_write = ['work']\n{}allow = ['read', 'write']", table(&world, "docs", ""));
    let mut agent = Agent::start(&world, &manifest);
    assert_eq!(agent.sh("cat mine")["status"], 0);
    assert_eq!(runs(&world).len(), 1);
    assert_eq!(agent.text("read", json!({ "path": page })), "a page");
    agent.fails("read", json!({ "path": mine }), "No such file");
    agent.fails(
        "write",
        json!({ "path": page }),
        if crate::support::on_landlock() { "denied" } else { "Read-only" },
    );
    agent.fails("echo", json!({}), "add \"echo\" to allow, under [tools.docs]");
    assert_eq!(agent.names(), ["read", "write"]);
    let fix = format!("add \"{}\" to fs_write, in capabilities under [tools.docs]", world.outside);
    agent.finish().code(123).stderr_has(&fix).stderr_lacks("noise on stderr");

    assert_eq!(world.targets("tool", "allow"), ["read", "read", "write"]);
    assert_eq!(world.denials(), ["tool:echo"]);
    let own = runs(&world).into_iter().find(|run| run["agent"] == "tools.docs").unwrap();
    let events = world.stockade(&["trace", own["id"].as_str().unwrap(), "--json"]).ok().json();
    assert_eq!(events[0]["parent"], world.events()[0]["run"]);
    assert!(events.as_array().unwrap().iter().any(|event| event["fix"] == fix), "{events}");
    assert_ne!(own["state"], "crashed");
}

#[test]
fn a_server_has_its_own_hosts_and_variables_and_not_the_agents() {
    let (world, ours, theirs) =
        (World::new(), crate::support::Server::http(""), crate::support::Server::http(""));
    world.manifest(format!(
        "capabilities.network = ['localhost:{}']\nagent.pass_env = ['AGENTS']\n{}\
         capabilities.network = ['localhost:{}']\npass_env = ['TOOLS']\nenv.AT = '${{PWD}}'",
        ours.port,
        table(&world, "net", ""),
        theirs.port
    ));
    let mut agent = Agent(Agent::command(&world, &[]).env("AGENTS", "one").env("TOOLS", "two").spawn());
    agent.text("connect", json!({ "host": "localhost", "port": theirs.port }));
    agent.fails(
        "connect",
        json!({ "host": "127.0.0.1", "port": ours.port }),
        if crate::support::on_landlock() { "denied" } else { "refused" },
    );
    let env = agent.text("read", json!({ "path": "/proc/self/environ" }));
    assert!(
        env.contains("TOOLS=two")
            && env.contains(&format!("AT={}", world.workspace))
            && !env.contains("AGENTS=")
    );
    assert_eq!(agent.sh("echo $AGENTS-$TOOLS")["output"], "one-\n");
    agent.finish().code(0);
    assert_eq!(ours.connections(), 0);
}

#[test]
fn a_clash_names_prefix_and_no_server_shadows_a_built_in() {
    let world = World::new();
    let both = table(&world, "a", "") + &table(&world, "b", "");
    let mut agent = Agent::start(&world, &both);
    for reply in [agent.list(), agent.call("echo", json!({}))] {
        assert!(reply["error"]["message"].as_str().unwrap().contains("prefix = \"b_\""), "{reply}");
    }
    agent.finish().stderr_has("prefix = \"b_\"").stderr_has("named as stockade's own");

    let mut agent = Agent::start(&world, &format!("{both}prefix = 'b_'"));
    assert_eq!(agent.list()["text"].as_str().unwrap().matches("\"stockade_could\"").count(), 1);
    assert!(agent.text("stockade_could", json!({ "subject": "tool:b_echo" })).contains("\"allowed\":true"));
    for name in ["echo", "b_echo", "b_stockade_could"] {
        assert_eq!(agent.text(name, json!({ "a": 1 })), r#"{"a": 1}"#);
    }
    agent.finish().code(0);
}

#[test]
fn max_steps_counts_each_call() {
    let world = World::new();
    let mut agent = Agent::start(&world, &format!("limits.max_steps = 2\n{}", table(&world, "a", "")));
    for _ in 0..2 {
        agent.names();
        agent.text("echo", json!({}));
    }
    agent.fails("echo", json!({}), "max_steps");
    agent.finish().code(124).stderr_has("max_steps");
}

#[test]
fn a_list_gives_no_private_data_and_a_call_does() {
    let world = World::new();
    let flow = "policy.ask_timeout_sec = 0\nflow.private = ['tool:test_simple_text']\n";
    let mut agent = Agent::start(&world, &format!("{flow}{}", table(&world, "a", "")));
    agent.names();
    agent.text("echo", json!({}));
    agent.text("test_simple_text", json!({}));
    agent.fails("echo", json!({}), "test_simple_text");
    agent.text("stockade_denials", json!({}));
}

#[test]
fn a_list_is_somebody_elses_words_unless_its_tools_are_trusted() {
    for (trusted, verdict) in [("", "deny"), ("'tool:*'", "allow")] {
        let world = World::new();
        let flow = format!(
            "capabilities = {{ fs_read = ['work'], network = ['a.test'] }}\n\
             flow = {{ assume = 'honest', private = ['read:work'], trusted = [{trusted}] }}\n"
        );
        let mut agent = Agent::start(&world, &(flow + &table(&world, "a", "")));
        let could = |agent: &mut Agent| agent.call("stockade_could", json!({ "subject": "host:a.test" }));
        assert_eq!(could(&mut agent)["result"]["structuredContent"]["verdict"], "allow");
        agent.names();
        assert_eq!(could(&mut agent)["result"]["structuredContent"]["verdict"], verdict);
    }
}

#[test]
fn the_leak_meter_reads_the_arguments() {
    let world = World::new();
    let mut random = fastrand::Rng::with_seed(6);
    let source: String = (0..2000).map(|_| random.alphanumeric()).collect();
    world.write("source", &source);
    let leak = "capabilities.fs_read = ['work']\npolicy.ask_timeout_sec = 0\nleak = { watch = ['work'], max_bytes = 256 }\n";
    let mut agent = Agent::start(&world, &format!("{leak}{}", table(&world, "a", "")));
    agent.text("echo", json!({ "text": source.to_lowercase().chars().rev().collect::<String>() }));
    agent.fails("echo", json!({ "text": source }), "was refused");
    agent.finish().stdout_lacks(&source);
}
