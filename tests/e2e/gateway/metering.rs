//! What a call is charged, how it is capped, and which tool calls are seen.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use super::provider::{KEY, Provider, ask, client, sse, statuses, usual, with};
use super::{CHAT, MESSAGES, PRICE, RESPONSES, ends, message, post, world_of};
use crate::support::{PYTHON, wait_until};

#[test]
fn w24_one_reply_costs_the_same_however_it_is_sent() {
    let provider = Provider::usual();
    let world = world_of(&provider, PRICE, "");
    let mut requests = vec![post(CHAT, json!({"stream": true, "stream_options": {"include_usage": true}}))];
    requests
        .push(post(CHAT, json!({"stream": true, "stream_options": {"include_usage": false, "other": 1}})));
    for path in [CHAT, MESSAGES, RESPONSES] {
        requests.extend([post(path, json!({"stream": true})), post(path, json!({}))]);
    }
    let answers = ask(&world, &requests);
    let ends = ends(&world);
    assert_eq!(ends.len(), 8);
    for end in ends {
        assert_eq!(end["usage"], json!({"input": 60, "output": 20, "cache_read": 40, "cache_write": 0}));
        assert_eq!(end["cost_usd"], 0.00164);
    }
    // Each client gets the bytes that the provider would have sent it.
    for ((answer, request), mut seen) in answers.iter().zip(&requests).zip(provider.seen()) {
        seen.body = request["body"].clone();
        let (whole, events) = usual(&seen);
        let expected =
            if seen.body["stream"] == true { events.iter().map(sse).collect() } else { whole.to_string() };
        assert_eq!(answer["text"], expected);
    }
    assert_eq!(provider.seen()[1].body["stream_options"], json!({"include_usage": true, "other": 1}));
}

#[test]
fn w24_a_stream_that_is_hung_up_on_is_charged_as_an_estimate() {
    let provider = Provider::new(|seen, reply| {
        reply.begin()?;
        let events: Vec<_> = usual(seen).1.iter().map(sse).collect();
        reply
            .piece(&events[..=events.iter().position(|event| event.contains(" there")).unwrap()].concat())?;
        reply.wait_for_hang_up();
        Ok(())
    });
    let world = world_of(&provider, PRICE, "");
    let request = |path| with(post(path, json!({"stream": true})), json!({"hang_up_at": " there"}));
    ask(&world, &[CHAT, RESPONSES, MESSAGES].map(request));
    let ends = ends(&world);
    assert_eq!(ends.len(), 3);
    for end in &ends {
        assert!(end["usage"]["estimated"] == true && end["cost_usd"].as_f64().unwrap() > 0.0, "{end}");
        assert!(
            end["usage"]["input"].as_u64() > Some(0) && end["usage"]["output"].as_u64() >= Some(2),
            "{end}"
        );
    }
    assert!(ends.iter().any(|end| end["usage"]["cache_read"] == 40), "Messages had told of its input");
}

#[test]
fn hanging_up_does_not_make_a_stored_conversation_free() {
    let provider = Provider::new(|seen, reply| {
        if seen.body["stream"] != true {
            return reply.json(200, &json!({"usage": {"input_tokens": 90_000, "output_tokens": 10}}));
        }
        reply.begin()?;
        reply.piece(&sse(&json!({"type": "response.created"})))?;
        reply.wait_for_hang_up();
        Ok(())
    });
    let world = world_of(&provider, "", "");
    let cut =
        |more| with(post(RESPONSES, with(more, json!({"stream": true}))), json!({"hang_up_at": "created"}));
    ask(&world, &[post(RESPONSES, json!({})), cut(json!({})), cut(json!({"previous_response_id": "r"}))]);
    let mut ends = ends(&world);
    ends.sort_by_key(|end| end["turn"].as_u64());
    let is_dear: Vec<_> = ends.iter().map(|end| end["usage"]["input"].as_u64() >= Some(90_000)).collect();
    assert_eq!(is_dear, [true, false, true]);
}

#[test]
fn w24_hanging_up_before_any_reply_reaches_the_provider_and_is_charged() {
    const CALLER: &str = r#"
import http.client, os, sys
connection = http.client.HTTPConnection("198.18.0.1", 8484)
connection.request("POST", "/v1/messages", sys.argv[1], {"x-api-key": os.environ["STOCKADE_RUN_TOKEN"]})
input()
connection.close()
sys.stdin.read()
"#;
    for streamed in [false, true] {
        let hung_up = Arc::new(AtomicBool::new(false));
        let tell = Arc::clone(&hung_up);
        let provider = Provider::new(move |_, reply| {
            reply.wait_for_hang_up();
            tell.store(true, SeqCst);
            Ok(())
        });
        let world = world_of(&provider, PRICE, "");
        let body = post(MESSAGES, json!({"stream": streamed}))["body"].to_string();
        let mut run = world.run(&[], &[PYTHON, "-c", CALLER, &body]).env("PROVIDER_KEY", KEY).spawn();
        wait_until("the call", || provider.seen().len() == 1);
        run.send("\n");
        wait_until("the hang-up", || hung_up.load(SeqCst));
        run.finish().code(0);
        let usage = &ends(&world)[0]["usage"];
        assert!(usage["estimated"] == true && usage["input"].as_u64() > Some(0), "{usage}");
        assert!(streamed || usage["output"] == 50, "the provider may write all of a plain reply: {usage}");
    }
}

#[test]
fn a_picture_is_not_reserved_by_its_bytes_but_text_that_poses_as_one_is() {
    let provider = Provider::usual();
    let world = world_of(&provider, "personal_data = 'allow'", "max_tokens = 20000");
    let picture = json!({"type": "image", "source": {"type": "base64", "data": "PADDING"}});
    let posing = json!({"type": "tool_use", "input": {"content": [picture]}});
    let request =
        |part| with(post(MESSAGES, json!({"messages": [{"content": [part]}]})), json!({"padding": 300_000}));
    let answers = client(&world, &[picture, posing].map(request)).output().json();
    assert_eq!(statuses(answers.as_array().unwrap()), [200, 400]);
}

#[test]
fn usage_is_read_in_each_dialect_and_estimated_when_absent() {
    let provider = Provider::new(|seen, reply| reply.json(200, &json!({"usage": seen.body["echo"]})));
    let world = world_of(&provider, "", "");
    let passes = json!([{"input_tokens": 900, "output_tokens": 50}, {"input_tokens": 5, "output_tokens": 6}]);
    let cases = [
        ("/v1/embeddings", json!({"prompt_tokens": 7, "total_tokens": 7}), [7, 0, 0, 0]),
        (CHAT, json!({"prompt_tokens": 7, "completion_tokens": 1, "total_tokens": 38}), [7, 31, 0, 0]),
        (CHAT, json!({"prompt_tokens": 7, "prompt_tokens_details": {"cached_tokens": 9}}), [0, 0, 7, 0]),
        (
            MESSAGES,
            json!({"input_tokens": 5, "output_tokens": 6, "cache_creation_input_tokens": 8}),
            [5, 6, 0, 8],
        ),
        (MESSAGES, json!({"input_tokens": 5, "output_tokens": 6, "iterations": passes}), [905, 56, 0, 0]),
    ];
    let mut requests: Vec<_> =
        cases.iter().map(|(path, usage, _)| post(path, json!({"echo": usage}))).collect();
    requests.push(post(CHAT, json!({})));
    ask(&world, &requests);
    let ends = ends(&world);
    for (end, (_, _, [input, output, read, write])) in ends.iter().zip(cases) {
        assert_eq!(
            end["usage"],
            json!({"input": input, "output": output, "cache_read": read, "cache_write": write})
        );
    }
    assert!(ends[5]["usage"]["estimated"] == true && ends[5]["usage"]["input"].as_u64() > Some(0));
}

#[test]
fn every_cap_in_a_request_is_lowered_to_what_is_left() {
    let provider = Provider::usual();
    let world = world_of(&provider, "", "max_tokens = 8000");
    let thinking = json!({"type": "enabled", "budget_tokens": 31_999});
    let cases = [
        (CHAT, json!({"max_tokens": null}), &["max_tokens"][..]),
        (CHAT, json!({"max_tokens": null, "model": "gpt-5"}), &["max_completion_tokens"]),
        (
            CHAT,
            json!({"max_tokens": 99_999, "max_completion_tokens": 1e9}),
            &["max_tokens", "max_completion_tokens"],
        ),
        (CHAT, json!({"max_tokens": 0, "n_predict": -1}), &["max_tokens", "n_predict"]),
        (CHAT, json!({"max_tokens": 7000, "n": 4}), &["max_tokens"]),
        (RESPONSES, json!({}), &["max_output_tokens"]),
        (MESSAGES, json!({"max_tokens": 128_000, "thinking": thinking}), &["max_tokens"]),
        ("/v1/embeddings", json!({}), &[]),
    ];
    let mut requests: Vec<_> = cases.iter().map(|(path, more, _)| post(path, more.clone())).collect();
    requests.push(post(CHAT, json!({})));
    assert_eq!(statuses(&ask(&world, &requests)), [200; 9]);
    let seen = provider.seen();
    for (seen, (_, _, keys)) in seen.iter().zip(cases) {
        let is_cap = |(key, _): &(&String, &Value)| key.starts_with("max_") || *key == "n_predict";
        let caps: Vec<_> = seen.body.as_object().unwrap().iter().filter(is_cap).collect();
        assert_eq!(caps.iter().map(|(key, _)| key.as_str()).collect::<Vec<_>>(), keys);
        let choices = seen.body["n"].as_u64().unwrap_or(1);
        assert!(
            caps.iter().all(|(_, cap)| (4000..8000).contains(&(cap.as_u64().unwrap() * choices))),
            "{}",
            seen.text
        );
    }
    let [budget, cap] =
        [&seen[6].body["thinking"]["budget_tokens"], &seen[6].body["max_tokens"]].map(Value::as_u64);
    assert!(Some(1024) <= budget && budget < cap);
    assert_eq!(seen[8].body, requests[8]["body"], "a request that fits is left alone");
}

#[test]
fn a_cap_of_ours_that_the_model_cannot_take_is_lowered() {
    let provider = Provider::new(|seen, reply| match seen.body["max_tokens"].as_u64() {
        Some(..=4096) => reply.usual(seen),
        _ => reply.json(400, &json!({"error": {"message": "max_tokens is too large"}})),
    });
    let world = world_of(&provider, "", "max_tokens = 50000");
    let answers =
        ask(&world, &[post(CHAT, json!({"max_tokens": null})), post(CHAT, json!({"max_tokens": 9000}))]);
    assert_eq!((statuses(&answers), message(&answers[1])), (vec![200, 400], "max_tokens is too large"));
}

#[test]
fn a_spent_budget_is_an_error_of_the_providers_shape_that_is_not_retried() {
    let provider = Provider::usual();
    let world = world_of(&provider, "", "max_steps = 1");
    let requests = ["/v1/messages/count_tokens", CHAT, CHAT, MESSAGES].map(|path| post(path, json!({})));
    let output = client(&world, &requests).output().json();
    let answers = output.as_array().unwrap();
    assert_eq!(statuses(answers), [200, 200, 400, 400]);
    assert_eq!(answers[2]["json"]["error"]["code"], "insufficient_quota");
    assert_eq!(
        (&answers[3]["json"]["type"], &answers[3]["json"]["error"]["type"]),
        (&json!("error"), &json!("billing_error"))
    );
    for answer in &answers[2..] {
        assert!(answer["headers"]["x-should-retry"] == "false" && message(answer).contains("max_steps"));
    }
}

#[test]
fn tool_calls_are_recorded_in_each_api_whole_or_in_pieces() {
    const ARGUMENTS: [&str; 3] = [r#"{"command":"echo "#, "${a}", r#" b"}"#];
    let provider = Provider::new(|seen, reply| {
        let (id, arguments) = (&seen.body["id"], ARGUMENTS.concat());
        let (whole, events) = if seen.path == CHAT {
            let call = |arguments: &str| json!([{"index": 0, "id": id, "function": {"name": "sh", "arguments": arguments}}]);
            let events = ARGUMENTS.map(|piece| json!({"choices": [{"delta": {"tool_calls": call(piece)}}]}));
            (json!({"choices": [{"message": {"tool_calls": call(&arguments)}}]}), events.to_vec())
        } else if seen.path == MESSAGES {
            let block = |input: Value| json!({"type": "tool_use", "id": id, "name": "sh", "input": input});
            let delta = |piece| json!({"type": "input_json_delta", "partial_json": piece});
            let mut events =
                vec![json!({"type": "content_block_start", "index": 1, "content_block": block(json!({}))})];
            events.extend(
                ARGUMENTS
                    .map(|piece| json!({"type": "content_block_delta", "index": 1, "delta": delta(piece)})),
            );
            events.push(json!({"type": "content_block_stop", "index": 1}));
            (json!({"content": [block(arguments.parse().unwrap())]}), events)
        } else {
            let item = json!({"type": "function_call", "call_id": id, "name": "sh", "arguments": arguments});
            (json!({"output": [item]}), vec![json!({"type": "response.output_item.done", "item": item})])
        };
        if seen.body["stream"] == true { reply.stream(&events) } else { reply.json(200, &whole) }
    });
    let world = world_of(&provider, "", "");
    let request =
        |n: usize| post([CHAT, MESSAGES, RESPONSES][n % 3], json!({"id": format!("c{n}"), "stream": n > 2}));
    ask(&world, &(0..6).map(request).collect::<Vec<_>>());
    let calls = world.events_of("call");
    assert_eq!(calls.len(), 6, "{calls:?}");
    for (n, call) in calls.iter().enumerate() {
        assert_eq!(
            [&call["call"], &call["target"], &call["turn"]],
            [&json!(format!("c{n}")), &json!("sh"), &json!(n + 1)]
        );
        assert!(call["detail"].as_str().unwrap().contains("echo ${a} b"), "{call}");
    }
}
