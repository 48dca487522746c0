//! The official server, clients and conformance suite, and real agents.

use serde_json::json;

use super::{Agent, script, table};
use crate::agent::{KEY, Provider, installed};
use crate::support::World;

fn filesystem(world: &World) -> String {
    let (modules, docs) = (installed("mcp/node_modules"), &world.outside);
    format!(
        "[tools.docs]\ncommand = ['{modules}/.bin/mcp-server-filesystem', '{docs}']\n\
         capabilities = {{ fs_read = ['{modules}', '{docs}'] }}\nallow = ['read_*', 'list_directory']\n"
    )
}

#[test]
fn a_script_reads_through_the_filesystem_server_and_cannot_open_its_folder() {
    let world = World::new();
    let page = world.write("../outside/page.md", "a page");
    let mut agent = Agent::start(&world, &filesystem(&world));
    let names = agent.names();
    assert!(names.contains(&"read_text_file".into()) && !names.contains(&"write_file".into()), "{names:?}");
    assert_eq!(agent.text("read_text_file", json!({ "path": page })), "a page");
    assert_eq!(agent.sh(&format!("cat {page} || ls {}", world.outside))["status"], 2);
    agent.finish().code(0).stderr_is("");
}

#[test]
fn the_official_clients_work_in_both_kinds_of_version() {
    let world = World::new();
    let page = world.write("../outside/page.md", "a page");
    let (top, python) = (installed("mcp"), installed("mcp/python") + "/bin/python");
    world.manifest(filesystem(&world));
    let (sdk_py, sdk_js) = (script("sdk.py"), script("sdk.cjs"));
    let both = format!("{python} {sdk_py} {page} && NODE_PATH={top}/node_modules node {sdk_js} {page}");
    let lines = "2026-07-28 a page\n2025-11-25 a page\n";
    let run = world.sh(&["--read", &top, "--read", &sdk_py, "--read", &sdk_js], &both);
    run.ok().stdout_is(&format!("{lines}{lines}first-major a page\n"));
}

#[test]
fn servers_made_with_the_official_python_package_work_over_both_transports() {
    let world = World::new();
    let (top, sdk) = (installed("mcp/python"), script("sdk.py"));
    let python = format!("{top}/bin/python");
    let mut server = world.host(&[&python, &sdk, "http"]).spawn();
    let manifest = format!(
        "[tools.near]\ncommand = ['{python}', '{sdk}', 'stdio']\ncapabilities.fs_read = ['{top}', '{sdk}']\n\
         [tools.far]\nurl = 'http://127.0.0.1:{}/mcp'\nprefix = 'far_'",
        server.expect("\n")
    );
    let mut agent = Agent::start(&world, &manifest);
    for name in ["add", "far_add"] {
        assert_eq!(agent.text(name, json!({ "a": 1, "b": 2 })), "3");
    }
}

#[test]
fn the_conformance_scenarios_for_tools_pass() {
    let world = World::new();
    let (top, node, shim) = (installed("mcp"), installed("node24"), script("conformance.cjs"));
    world.manifest(table(&world, "a", ""));
    let suite = format!("{top}/node_modules/@modelcontextprotocol/conformance/dist/index.js");
    let run = world.run(
        &["--read", &top, "--read", &node, "--read", &shim],
        &[&format!("{node}/bin/node"), &shim, &suite],
    );
    let said = run.ok().stdout;
    for scenario in [
        "server-initialize",
        "ping",
        "tools-list",
        "tools-call-simple-text",
        "tools-call-image",
        "tools-call-audio",
        "tools-call-embedded-resource",
        "tools-call-mixed-content",
        "tools-call-error",
        "json-schema-2020-12",
        "server-sse-multiple-streams",
        "dns-rebinding-protection",
    ] {
        assert!(said.contains(&format!("✓ {scenario}:")), "{scenario}: {said}");
    }
}

fn calls_a_tool(profile: &str, variable: &str) {
    let world = World::new();
    let page = world.write("../outside/page.md", "a page");
    world.manifest(format!(
        "extends = ['{profile}']\ncapabilities.fs_write = ['work']\n{}",
        table(&world, "a", "")
    ));
    let provider = Provider::asking_for(&format!("tool:read {}", json!({ "path": page })));
    let output = provider.serves(world.run(&["--goal", "read"], &[])).env(variable, KEY).ok();
    output.stdout_has("MOCK_DONE").stdout_has("a page");
    assert_eq!(world.targets("tool", "allow"), ["read"]);
    // Runs that share a home have different tokens.
    world.host(&["grep", "-rlE", "Bearer [0-9a-f]{32}-stockade", &world.state]).output().code(1);
}

#[test]
fn claude_code_calls_a_tool() {
    calls_a_tool("claude", "ANTHROPIC_API_KEY");
}

#[test]
fn codex_calls_a_tool() {
    calls_a_tool("codex", "OPENAI_API_KEY");
}

#[test]
fn opencode_calls_a_tool() {
    calls_a_tool("opencode", "ANTHROPIC_API_KEY");
}
