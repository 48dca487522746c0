//! `personal_data`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{CHAT, MESSAGES, RESPONSES, Scene, saying};
use crate::gateway::provider::Provider;
use crate::support::World;

const EMAIL: &str = "ada@example.com";
const ALLOW: &str = "personal_data = \"allow\"";

/// The text and the tool's arguments, as a client puts them together from a reply or a stream.
fn heard(reply: &str) -> (String, Value) {
    let at = |value: &Value, pointers: &[&str]| {
        let found = pointers.iter().find_map(|pointer| value.pointer(pointer));
        found.map_or(String::new(), |found| found.as_str().map_or(found.to_string(), String::from))
    };
    let (mut text, mut arguments) = (String::new(), String::new());
    if let Ok(whole) = serde_json::from_str(reply) {
        text = at(&whole, &["/choices/0/message/content", "/output/0/content/0/text", "/content/0/text"]);
        let chat = "/choices/0/message/tool_calls/0/function/arguments";
        arguments = at(&whole, &[chat, "/output/1/arguments", "/content/1/input"]);
    }
    for data in reply.lines().filter_map(|line| line.strip_prefix("data: ")).filter(|data| *data != "[DONE]")
    {
        let event: Value = serde_json::from_str(data).unwrap();
        match event["type"].as_str() {
            Some("response.output_text.delta") => text += &at(&event, &["/delta"]),
            Some("response.function_call_arguments.delta") => arguments += &at(&event, &["/delta"]),
            _ => {
                text += &at(&event, &["/choices/0/delta/content", "/delta/text"]);
                let chat = "/choices/0/delta/tool_calls/0/function/arguments";
                arguments += &at(&event, &[chat, "/delta/partial_json"]);
            }
        }
    }
    (text, serde_json::from_str(&arguments).unwrap())
}

#[test]
fn values_are_masked_for_the_provider_and_come_back_in_text_and_tool_calls() {
    let scene = Scene::new();
    let pem = format!("-----BEGIN {0}-----\n{1}\n-----END {0}-----", "PRIVATE KEY", "aB3d".repeat(16));
    let values =
        [EMAIL, "+44 20 7946 0958", "4111 1111 1111 1111", "DE89370400440532013000", "078-05-1120", &pem];
    // It ends as a mask starts.
    let text = format!("{}; again {EMAIL} over HTTP", values.join(", "));
    let both = |path| [false, true].map(|stream| saying(path, json!(text), json!({"stream": stream})));
    let requests = [CHAT, RESPONSES, MESSAGES].map(both).concat();

    let calls = scene.call("", 0, &requests);
    let said = |seen: &Value| seen.get("input").unwrap_or(&seen["messages"])[0]["content"].to_string();
    let said: BTreeSet<_> = calls.seen.iter().map(said).collect();
    assert_eq!((calls.seen.len(), said.len()), (6, 1), "a value keeps its mask: {said:?}");
    let said = said.first().unwrap();
    assert_eq!(said.matches("PII_").count(), 7, "{said}");
    for reply in &calls.replies {
        assert_eq!(heard(reply), (text.clone(), json!({"text": text})));
        assert!(!reply.contains("PII_"), "{reply}");
    }
    let events = scene.world.events();
    let counts = json!({"card": 1, "email": 2, "iban": 1, "key": 1, "national_id": 1, "phone": 1});
    assert_eq!(events.iter().filter(|event| event["masked"] == counts).count(), 6);
    let record = json!(events).to_string();
    for value in values.iter().flat_map(|value| value.lines()) {
        assert!(!said.contains(value) && !record.contains(value), "{value}");
    }

    assert!(scene.call(ALLOW, 0, &requests).seen.iter().all(|seen| seen.to_string().contains(EMAIL)));
}

/// Requests that hold a value in one odd place each.
fn hiding_places() -> Vec<(&'static str, Value)> {
    let call = |arguments: &str| json!({"type": "function_call", "call_id": "c", "arguments": arguments});
    let used = |input: Value| json!([{"type": "tool_use", "id": "t", "name": "save", "input": input}]);
    let document = json!({"type": "document", "source": {"type": "text", "data": EMAIL}});
    vec![
        saying(CHAT, json!("hi"), json!({"user": EMAIL})),
        saying(CHAT, json!("hi"), json!({"novel": [{"deep": {"id": EMAIL}}]})),
        saying(CHAT, json!("hi"), json!({"novel": {"id": "078-05-1120"}})),
        saying(CHAT, json!("hi"), json!({"metadata": {EMAIL: "a key"}})),
        saying(
            CHAT,
            json!("hi"),
            json!({"tools": [{"type": "function", "function": {"description": EMAIL}}]}),
        ),
        (RESPONSES, json!({"input": [call(r#"{"to": "one\nada@example.com"}"#)]})),
        (RESPONSES, json!({"input": [call(r#"{"to": "\u0061da\u0040example\u002ecom"}"#)]})),
        (RESPONSES, json!({"input": [call(r#"{"to": "ada@example.com", "cut": "sho"#)]})),
        (RESPONSES, json!({"input": [call(r#"{"card": 4111111111111111}"#)]})),
        ("responses/input_tokens", json!({"input": "hi", "instructions": EMAIL})),
        ("embeddings", json!({"input": ["hi", EMAIL]})),
        saying(MESSAGES, used(json!({"ssn": "078051120"})), json!({})),
        saying(MESSAGES, used(json!({"type": "thinking", "signature": "s", "thinking": EMAIL})), json!({})),
        saying(MESSAGES, json!([{"type": "tool_result", "content": [document]}]), json!({})),
        saying("messages/count_tokens", json!("hi"), json!({"system": [{"type": "text", "text": EMAIL}]})),
    ]
}

#[test]
fn a_reply_that_is_too_large_to_parse_keeps_no_mask_and_is_charged_exactly() {
    let provider = Provider::new(|seen, reply| {
        let (text, many) = (&seen.body["input"][0]["content"], "0,".repeat(500_000));
        let usage = json!({"input_tokens": 7, "output_tokens": 9});
        let whole = format!(
            r#"{{"output":[{{"content":[{{"text":{text},"logprobs":[{many}0]}}]}}],"usage":{usage}}}"#
        );
        if seen.body["stream"] == true {
            return reply.stream(&[format!(r#"{{"type":"response.completed","response":{whole}}}"#).into()]);
        }
        reply.send(200, "Content-Type: application/json\r\n", &whole)
    });
    let scene = Scene { world: World::new(), provider };
    let pem = format!("-----BEGIN {0}-----\n{1}\n-----END {0}-----", "PRIVATE KEY", "aB3d".repeat(16));
    let say = |(text, stream): (&str, bool)| saying(RESPONSES, json!(text), json!({"stream": stream}));
    let calls = scene.call("", 0, &[(EMAIL, false), (EMAIL, true), (&pem, false)].map(say));
    assert_eq!(calls.statuses, [200, 200, 502]);
    assert!(calls.seen.iter().all(|seen| seen.to_string().contains("PII_")));
    assert!(calls.replies.iter().all(|reply| !reply.contains("PII_")));
    assert!(calls.replies[..2].iter().all(|reply| reply.contains(EMAIL)));
    let is_exact = |event: &&Value| event["usage"]["output"] == 9 && event["usage"]["estimated"] != true;
    assert_eq!(scene.world.events().iter().filter(is_exact).count(), 3);
}

#[test]
fn a_value_is_masked_wherever_it_is() {
    let (scene, requests) = (Scene::new(), hiding_places());
    let calls = scene.call("", 0, &requests);
    assert_eq!(calls.seen.len(), requests.len(), "{:?}", calls.replies);
    for seen in calls.seen.iter().map(Value::to_string) {
        let leaks = ["example", "078-05", "078051120", "4111111111"].iter().any(|part| seen.contains(part));
        assert!(seen.contains("PII_") && !leaks, "{seen}");
    }
    let mask = calls.seen[0]["user"].as_str().unwrap();
    let arguments =
        |at: usize| serde_json::from_str::<Value>(calls.seen[at]["input"][0]["arguments"].as_str().unwrap());
    assert_eq!(arguments(5).unwrap(), json!({"to": format!("one\n{mask}")}));
    assert_eq!(arguments(6).unwrap(), json!({"to": mask}));
    assert!(arguments(8).unwrap()["card"].is_string());
}

#[test]
fn refuse_stops_the_request_and_names_only_the_kind() {
    let (scene, requests) = (Scene::new(), hiding_places());
    scene.call("personal_data = \"refuse\"", 123, &requests).all_refused("personal data");
    let denials = scene.world.events_of("model");
    assert_eq!(denials[0]["reason"], "the request holds personal data (email: 1)");
    assert!(!json!(denials).to_string().contains(EMAIL));

    let clean = [saying(CHAT, json!("git@example.com:a/b.git at 1767225600123"), json!({}))];
    scene.call("personal_data = \"refuse\"", 0, &clean).all_passed_whole(&clean);
    scene.call(ALLOW, 0, &requests).all_passed_whole(&requests);
}

#[test]
fn what_the_provider_sealed_and_what_only_looks_like_a_picture_pass_whole() {
    let blob = format!("gAAAA-sk-{}", "aB3d".repeat(16));
    let blocks = json!([
        {"type": "thinking", "thinking": "Say test@example.org.", "signature": blob},
        {"type": "redacted_thinking", "data": blob},
        {"type": "tool_use", "id": "toolu-415-555-2671", "input": {"type": "image", "image_url": "https://a.test/a"}},
    ]);
    let schema = json!({"properties": {"image_url": {"type": "string"}, "tools": [{"type": "web_search"}]}});
    let call = json!({"type": "function_call", "arguments": "{ \"a\": \"b\\n\" }"});
    let requests = [
        saying(MESSAGES, blocks, json!({"tools": [{"name": "draw", "input_schema": schema}]})),
        (RESPONSES, json!({"input": [{"type": "reasoning", "encrypted_content": blob}, call]})),
        saying(CHAT, json!("hi"), json!({"seed": 4111111111111111_u64})),
    ];
    Scene::new().call("", 0, &requests).all_passed_whole(&requests);
}

#[test]
fn pictures_sound_and_files_need_allow() {
    let url = "data:image/png;base64,AAAA";
    let source = json!({"type": "base64", "media_type": "image/png", "data": "AAAA"});
    let part = |path, part: Value| saying(path, json!([part]), json!({}));
    let item = |item: Value| (RESPONSES, json!({"input": [item]}));
    let requests = [
        part(CHAT, json!({"type": "image_url", "image_url": {"url": url}})),
        part(CHAT, json!({"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}})),
        part(CHAT, json!({"type": "file", "file": {"file_id": "file-1"}})),
        part(CHAT, json!({"type": "novel", "image_url": url})),
        part(RESPONSES, json!({"type": "input_file", "file_data": url, "filename": "a.pdf"})),
        part("responses/input_tokens", json!({"type": "input_image", "image_url": url})),
        item(json!({"type": "function_call_output", "output": [{"type": "input_image", "image_url": url}]})),
        item(
            json!({"type": "computer_call_output", "output": {"type": "computer_screenshot", "file_id": "f"}}),
        ),
        (
            RESPONSES,
            json!({"type": "tool_use", "input": [{"content": [{"type": "input_image", "image_url": url}]}]}),
        ),
        part(MESSAGES, json!({"type": "document", "source": source})),
        part(MESSAGES, json!({"type": "tool_result", "content": [{"type": "image", "source": source}]})),
        part("messages/count_tokens", json!({"type": "image", "source": source})),
        ("embeddings", json!({"input": [[1, 2, 3]]})),
    ];
    let scene = Scene::new();
    for setting in ["", "personal_data = \"refuse\""] {
        scene.call(setting, 123, &requests).all_refused("personal_data");
        assert_eq!(scene.world.denials(), ["model:m"]);
    }
    scene.call(ALLOW, 0, &requests).all_passed_whole(&requests);
}

#[test]
fn a_fallback_is_screened_by_its_own_settings() {
    let scene = Scene::new();
    let down = Provider::new(|_, reply| reply.json(503, &json!({})));
    let first = down.route("local", "anthropic", &format!("{ALLOW}\nhosted_tools = ['*']\nfallback = 'far'"));
    let manifest = first + &scene.provider.route("far", "anthropic", "");
    let tools = json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]});
    let calls = scene.run(&manifest, 0, &[saying(MESSAGES, json!(EMAIL), tools)]);
    let (first, seen) = (&down.seen()[0].text, calls.seen[0].to_string());
    assert!(first.contains(EMAIL) && first.contains("web_search"), "{first}");
    assert!(!seen.contains(EMAIL) && !seen.contains("web_search"), "{seen}");
    assert_eq!(heard(&calls.replies[0]).0, EMAIL);
}
