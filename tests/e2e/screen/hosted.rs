//! `hosted_tools`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{CHAT, MESSAGES, RESPONSES, Scene, saying};

fn with(path: &'static str, fields: Value) -> (&'static str, Value) {
    saying(path, json!("hi"), fields)
}

fn tools(scene: &Scene, verdict: &str) -> String {
    let names: BTreeSet<_> = scene.world.targets("tool", verdict).into_iter().collect();
    Vec::from_iter(names).join(" ")
}

#[test]
fn hosted_tools_are_stripped_and_recorded_unless_named() {
    let own = json!({"type": "function", "name": "web_search"});
    let search = json!({"type": "web_search_preview_2025_03_11"});
    let fetch = json!({"type": "web_fetch_20250910", "name": "get"});
    let mcp = json!({"type": "mcp", "server_url": "https://mcp.test"});
    let nested =
        |tools: Value| json!({"type": "additional_tools", "tools": [{"type": "namespace", "tools": tools}]});
    let allowed = |tools: Value| json!({"type": "allowed_tools", "mode": "required", "tools": tools});
    let hi = json!({"role": "user", "content": "hi"});
    // What is sent, and what is left of it.
    let cases = [
        (
            RESPONSES,
            json!({"tools": [search, own, mcp], "tool_choice": "required"}),
            json!({"tools": [own], "tool_choice": "required"}),
        ),
        (RESPONSES, json!({"tools": [search, own], "tool_choice": search}), json!({"tools": [own]})),
        (
            RESPONSES,
            json!({"tools": [search], "tool_choice": "required", "parallel_tool_calls": true}),
            json!({}),
        ),
        (
            RESPONSES,
            json!({"tools": [mcp, own], "tool_choice": allowed(json!([mcp, own]))}),
            json!({"tools": [own], "tool_choice": allowed(json!([own]))}),
        ),
        (
            RESPONSES,
            json!({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
            json!({}),
        ),
        (
            RESPONSES,
            json!({"tools": [{"type": "code_interpreter"}, {"type": "file_search"}, {"type": "novel"}]}),
            json!({}),
        ),
        (
            RESPONSES,
            json!({"input": [nested(json!([own, search])), nested(json!([mcp])), hi]}),
            json!({"input": [nested(json!([own])), hi]}),
        ),
        (CHAT, json!({"web_search_options": {}, "tools": [{"googleSearch": {}}]}), json!({})),
        (
            MESSAGES,
            json!({"tools": [fetch, {"name": "own"}], "tool_choice": {"type": "tool", "name": "get"}}),
            json!({"tools": [{"name": "own"}]}),
        ),
        (
            MESSAGES,
            json!({"mcp_servers": [{"type": "url", "url": "https://mcp.test"}], "tools": [{"type": "mcp_toolset"}]}),
            json!({}),
        ),
        (MESSAGES, json!({"container": "c", "tools": [{"type": "code_execution_20250825"}]}), json!({})),
        ("messages/count_tokens", json!({"tools": [fetch]}), json!({})),
    ];
    let (sent, left): (Vec<_>, Vec<_>) =
        cases.into_iter().map(|(path, sent, left)| (with(path, sent), with(path, left))).unzip();
    let names =
        "code_execution code_interpreter file_search googleSearch mcp novel shell web_fetch web_search";

    let scene = Scene::new();
    scene.call("", 0, &sent).all_passed_whole(&left);
    assert_eq!((tools(&scene, "deny").as_str(), tools(&scene, "allow").as_str()), (names, ""));
    let denial = &scene.world.events_of("tool")[0];
    assert_eq!(denial["quiet"], true);
    assert_eq!(denial["fix"], "add \"mcp\" to hosted_tools in the [[models]] route `openai`");

    let named = format!("hosted_tools = {:?}", names.split(' ').collect::<Vec<_>>());
    scene.call(&named, 0, &sent).all_passed_whole(&sent);
    assert_eq!((tools(&scene, "deny").as_str(), tools(&scene, "allow").as_str()), ("", names));

    let calls = scene.call("hosted_tools = [\"web_*\"]", 0, &sent[..1]);
    assert_eq!(calls.seen[0]["tools"], json!([search, own]));
}

#[test]
fn could_agrees_with_the_gateway_on_dated_types() {
    let scene = Scene::new();
    let kinds =
        ["web_search_20250305", "web_search_20260209", "web_search_preview_2025_03_11", "mcp_toolset"];
    let requests = kinds.map(|kind| with(RESPONSES, json!({"tools": [{"type": kind}]})));
    let could = |name: &str, is_allowed: bool| {
        let command = scene.world.stockade(&["could", "--config", "../box.toml", &format!("tool:{name}")]);
        command.env("PROVIDER_KEY", "made-up").output().code(i32::from(!is_allowed));
    };
    for (named, passing) in
        [("'web_search'", [true, true, true, false]), ("'*_20250305', 'mcp'", [true, false, false, true])]
    {
        let calls = scene.call(&format!("hosted_tools = [{named}]"), 0, &requests);
        assert_eq!(calls.seen.iter().map(|seen| seen["tools"].is_array()).collect::<Vec<_>>(), passing);
        kinds.into_iter().zip(passing).for_each(|(kind, passes)| could(kind, passes));
        for verdict in ["allow", "deny"] {
            scene.world.targets("tool", verdict).iter().for_each(|name| could(name, verdict == "allow"));
        }
    }
}

#[test]
fn tools_that_the_program_runs_pass() {
    let typed = |kinds: &[&str]| kinds.iter().map(|kind| json!({"type": kind})).collect::<Value>();
    let openai =
        typed(&["function", "custom", "local_shell", "shell", "apply_patch", "computer_use_preview"]);
    let anthropic =
        typed(&["custom", "bash_20250124", "text_editor_20250728", "computer_20251124", "memory_20250818"]);
    let requests = [
        with(RESPONSES, json!({"tool_choice": {"type": "shell"}, "tools": openai})),
        with(MESSAGES, json!({"tools": anthropic, "tool_choice": {"type": "any"}, "mcp_servers": []})),
        with(CHAT, json!({"tools": [], "tool_choice": "none", "web_search_options": null})),
    ];
    let scene = Scene::new();
    scene.call("", 0, &requests).all_passed_whole(&requests);
    assert_eq!(scene.world.events_of("tool"), [] as [Value; 0]);
}

#[test]
fn what_cannot_be_stripped_is_refused_unless_named() {
    let url = "https://far.test/a.png?secret";
    let part = |path, part: Value| saying(path, json!([part]), json!({}));
    let picture = json!({"type": "image", "source": {"type": "url", "url": url}});
    let added = json!({"type": "tool_definition", "definition": {"type": "code_execution_20250825"}});
    let requests = [
        with(CHAT, json!({"model": "gpt-4o-search-preview"})),
        with(CHAT, json!({"model": "acme/large:online"})),
        with(RESPONSES, json!({"prompt": {"id": "pmpt_1"}})),
        with(RESPONSES, json!({"tools": {"type": "web_search"}})),
        part(CHAT, json!({"type": "image_url", "image_url": {"url": url}})),
        part(CHAT, json!({"type": "file", "file": {"file_data": url}})),
        part(RESPONSES, json!({"type": "input_file", "file_url": url})),
        part(MESSAGES, json!({"type": "tool_result", "content": [picture]})),
        part("messages/count_tokens", picture),
        part(MESSAGES, json!({"type": "tool_addition", "tool": added})),
    ];
    let scene = Scene::new();
    scene.call("personal_data = \"allow\"", 123, &requests).all_refused("hosted_tools");
    assert_eq!(
        scene.world.denials(),
        ["tool:code_execution", "tool:stored_prompt", "tool:web_fetch", "tool:web_search"]
    );

    let named =
        "personal_data = \"allow\"\nhosted_tools = [\"code_execution\", \"stored_prompt\", \"web_*\"]";
    scene.call(named, 0, &requests).all_passed_whole(&requests);
}

#[test]
fn one_request_cannot_flood_the_record() {
    let many: Value = (0..5000).map(|number| json!({"type": format!("kind{number}x")})).collect();
    let scene = Scene::new();
    scene.call("", 123, &[with(RESPONSES, json!({"tools": many}))]).all_refused("more than 32");
    assert_eq!(scene.world.events_of("tool"), [] as [Value; 0]);
}
