//! `[delegates]` and `stockade_delegate`.

mod bounds;
mod guards;

use serde_json::{Value, json};

use crate::support::{PYTHON, World};
use crate::tools::Agent;

const KID: &str = "[delegates.kid]\nconfig = 'kid.toml'\n";
const WORK: &str = "capabilities.fs_write = ['work']\n";

/// Writes the manifest of a child whose goal is a shell script. It has `agent.py` in `$ASK`.
fn child(world: &World, name: &str, more: &str) {
    let command = "agent.command = ['sh', '-c', '${STOCKADE_GOAL}']";
    world.write(&format!("../{name}.toml"), format!("{command}\n{}{more}", script()));
}

fn script() -> String {
    format!("agent.env.ASK = '''\n{}'''\n", include_str!("delegation/agent.py"))
}

/// A shell's line that runs `agent.py`.
fn ask(words: &str) -> String {
    format!("{PYTHON} -c \"$ASK\" {words}")
}

fn family(world: &World, parent: &str, kid: &str) -> Agent {
    child(world, "kid", kid);
    Agent::start(world, &format!("{}{parent}\n{KID}", script()))
}

fn goal(script: &str) -> Value {
    json!({ "agent": "kid", "goal": script })
}

#[track_caller]
fn delegate(agent: &mut Agent, script: &str) -> Value {
    serde_json::from_str(&agent.text("stockade_delegate", goal(script))).unwrap()
}

#[track_caller]
fn output(agent: &mut Agent, script: &str) -> String {
    let result = delegate(agent, script);
    format!("{}{}", result["output"].as_str().unwrap(), result["errors"].as_str().unwrap())
}

fn runs(world: &World) -> Vec<Value> {
    world.stockade(&["runs", "--json"]).ok().json().as_array().unwrap().clone()
}

#[test]
fn a_child_gives_its_result_and_its_denials_and_has_a_linked_record() {
    let world = World::new();
    world.write("page", "a page");
    let mut agent = family(&world, WORK, "capabilities.fs_read = ['work']");
    assert!(agent.list().to_string().contains("The delegates are:\\n- kid"));
    let result = delegate(&mut agent, "cat page; echo oh >&2; exit 3");
    assert_eq!(
        [&result["status"], &result["output"], &result["errors"]],
        [&json!(3), &json!("a page"), &json!("oh\n")]
    );
    let long = delegate(&mut agent, "seq 100000");
    assert!(long["truncated"] == true && long["output"].as_str().unwrap().ends_with("\n100000\n"));
    assert_eq!(long["output"].as_str().unwrap().len(), 64 << 10);
    assert_eq!(delegate(&mut agent, "touch new; true")["status"], 0);
    assert!(!world.exists("new"));
    for (arguments, words) in [
        (json!({ "agent": "other", "goal": "" }), "[delegates.other]"),
        (json!({ "agent": "kid" }), "`goal` must be"),
        (goal("a\0b"), "no NUL"),
        (goal(&"x".repeat(70_000)), "65536 bytes"),
    ] {
        agent.fails("stockade_delegate", arguments, words);
    }
    let fix = format!("add \"{}\" to fs_write, in {}/kid.toml", world.workspace, world.root);
    agent.finish().code(123).stderr_has(&fix);

    let shown = world.stockade(&["show", result["run"].as_str().unwrap(), "--json"]).ok().json();
    let parent = shown["parent"].as_str().unwrap();
    let children = &world.stockade(&["show", parent, "--json"]).ok().json()["children"];
    assert_eq!(children[0], json!({ "run": result["run"], "agent": "delegates.kid", "status": 3 }));
    world.stockade(&["show", parent]).ok().stdout_has("Children").stdout_has("status 3");
    assert!(!world.exists(&format!("../state/stockade/runs/{parent}/family")));
}

#[test]
fn a_run_without_delegates_has_no_such_tool() {
    let world = World::new();
    let mut agent = Agent::start(&world, "");
    assert!(!agent.list().to_string().contains("stockade_delegate"));
    assert!(agent.call("stockade_delegate", goal("true")).to_string().contains("there is no tool"));
}

#[test]
fn an_excess_is_named_before_any_program_starts_and_in_audit() {
    let world = World::new();
    world.mkdir("secrets");
    let manifest = world.manifest(format!("{WORK}capabilities.fs_hide = ['work/secrets']\n{KID}"));
    child(&world, "far", "capabilities.fs_read = ['work']");
    for (asked, named) in [
        ("capabilities.fs_read = ['outside']", format!("read:{}", world.outside)),
        ("capabilities.fs_read = ['work/secrets']", "its parent hides it".into()),
        ("capabilities.network = ['a.test']", "host:a.test".into()),
        ("agent.pass_env = ['KEY']", "does not pass KEY".into()),
        ("flow.may_receive = ['host:a.test']", "flow.may_receive".into()),
        ("policy.approver = ['/bin/true']", "policy.approver".into()),
        ("[secrets.S]\nfrom = 'command:id'\nhosts = ['a.test']", "secrets.from".into()),
        ("capabilities.publish = [8123]", "cannot publish a port".into()),
        ("[tools.t]\ncommand = ['cat']", "[tools.t]".into()),
        // The first generation has it, and the one in between does not.
        ("[delegates.far]\nconfig = 'far.toml'", "[delegates.far]".into()),
        ("[delegates.round]\nconfig = 'box.toml'", "goes round".into()),
        ("[delegates.lost]\nconfig = 'lost.toml'", "cannot read".into()),
    ] {
        child(&world, "kid", asked);
        world
            .sh(&[], "echo ran")
            .output()
            .code(125)
            .stdout_is("")
            .stderr_has("[delegates.kid]")
            .stderr_has(&named);
        world.stockade(&["audit", "--config", &manifest]).output().code(2).stderr_has(&named);
    }
    child(&world, "kid", "capabilities.network = ['a.test']");
    world.sh(&["--host", "a.test"], "echo ran").ok().stdout_is("ran\n");
    child(&world, "kid", WORK);
    world.sh(&["--review"], "true").output().code(125).stderr_has("--review cannot share");
    child(&world, "kid", "");
    world.sh(&["--review"], "true").ok();
    world.manifest(KID);
    world
        .sh(&["--backend", "landlock"], "true")
        .output()
        .code(125)
        .stderr_has("cannot enforce `[delegates]`");
}

#[test]
fn a_delegate_does_not_get_a_named_agents_home() {
    let world = World::new();
    let named =
        world.write("../config/stockade/agents/bob.toml", "[agent]\ncommand = ['true']\nhome = 'persistent'");
    world.manifest(format!("agent.home = 'persistent'\n[delegates.kid]\nconfig = '{named}'"));
    world.sh(&[], "true").output().code(125).stderr_has("the persistent home of the agent `bob`");
    world.write("../kid.toml", format!("extends = ['{named}']"));
    world.manifest(format!("agent.home = 'persistent'\n{KID}"));
    world.sh(&[], "true").ok();
}

#[test]
fn the_reports_know_delegates() {
    let world = World::new();
    let kid = |more: &str| world.write("kid.toml", format!("agent.command = ['true']\n{more}"));
    kid("");
    let own = "capabilities.network = ['a.test']\n";
    world.write("stockade.toml", format!("{own}policy.ask = ['agent:k*']\n{KID}description = 'Tests'"));
    world.stockade(&["trust"]).ok();
    world.stockade(&["could", "agent:kid"]).output().code(3);
    world.stockade(&["could", "agent:other"]).output().code(1).stdout_has("[delegates.other]");
    let audit = world.stockade(&["audit", "--json"]).ok().json();
    assert_eq!([&audit["delegates"][0]["name"], &audit["delegates"][0]["description"]], ["kid", "Tests"]);
    assert_eq!(audit["warnings"], json!([]));
    world.stockade(&["schema"]).ok().stdout_has("\"delegates\"");
    let ceiling = world.write("../ceiling.toml", own);
    world.stockade(&["audit", "--within", &ceiling]).output().code(1).stdout_has("agent:kid");
    world.stockade(&["audit", "--within", "stockade.toml"]).ok();

    let (trace, moved) = (world.path("../trace"), world.path("../outside/new.toml"));
    world.stockade(&["run", "--trace", &trace, "--", "true"]).ok();
    world.stockade(&["suggest-manifest", "--trace", &trace, "--output", &moved]).ok();
    let text = world.read(&moved);
    assert!(text.contains("a.test") && text.contains("../work/kid.toml"), "{text}");

    kid(own);
    world.stockade(&["run", "--", "true"]).output().code(125).stderr_has("trust");
}
