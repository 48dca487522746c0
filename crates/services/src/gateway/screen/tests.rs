//! Streams, cut at random. Requests are tested against the binary.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stockade_gate::personal;

use super::{Endpoint, Screen, lock};

/// A screen that has masked three values, and each mask with its value.
fn screen() -> (Screen, Vec<(String, String)>) {
    let screen = Screen::default();
    let pem = format!("-----BEGIN {0}-----\n{1}\n-----END {0}-----", "PRIVATE KEY", "aB3d".repeat(16));
    let pairs = ["ada@example.com", r"jos\u00e9@example.com", &pem].map(|value| {
        let mut masks = lock(&screen.masks);
        let found = masks.find(value);
        (masks.hide(value, &found).unwrap(), value.to_owned())
    });
    (screen, pairs.into())
}

/// The event that carries `piece` of text number `at`. Text 0 is prose, and the others are arguments.
fn event(endpoint: Endpoint, at: usize, piece: &str) -> Value {
    let chunk = |delta| json!({"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": null}]});
    let block = |delta| json!({"type": "content_block_delta", "index": at, "delta": delta});
    let item = |kind| json!({"type": kind, "sequence_number": 0, "output_index": at, "delta": piece});
    match (endpoint, at) {
        (Endpoint::Chat, 0) => chunk(json!({"content": piece})),
        (Endpoint::Chat, _) => {
            chunk(json!({"tool_calls": [{"index": at, "function": {"arguments": piece}}]}))
        }
        (Endpoint::Messages, 0) => block(json!({"type": "text_delta", "text": piece})),
        (Endpoint::Messages, _) => block(json!({"type": "input_json_delta", "partial_json": piece})),
        (_, 0) => item("response.output_text.delta"),
        _ => item("response.function_call_arguments.delta"),
    }
}

fn endings(endpoint: Endpoint) -> Vec<Value> {
    let each = |ending: fn(usize) -> Value| (0..3).map(ending).collect();
    match endpoint {
        Endpoint::Chat => vec![json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})],
        Endpoint::Messages => each(|at| json!({"type": "content_block_stop", "index": at})),
        _ => {
            each(|at| json!({"type": "response.output_item.done", "sequence_number": 0, "output_index": at}))
        }
    }
}

/// Which text an event goes on with, and how.
fn piece(event: &Value) -> Option<(u64, &str)> {
    let call = "/choices/0/delta/tool_calls/0";
    let places = [
        ("/choices/0/index", "/choices/0/delta/content"),
        (&format!("{call}/index"), &format!("{call}/function/arguments")),
        ("/index", "/delta/text"),
        ("/index", "/delta/partial_json"),
        ("/output_index", "/delta"),
    ];
    places.iter().find_map(|(at, text)| Some((event.pointer(at)?.as_u64()?, event.pointer(text)?.as_str()?)))
}

#[test]
fn a_stream_is_restored_however_it_is_cut() {
    let (screen, pairs) = screen();
    let scraps = ["P", "PII_", "PII_EMAIL_", "PII_KEY_z", " ", "é", "\n", "\"", "\\"];
    let mut random = fastrand::Rng::with_seed(4);
    for round in 0..600 {
        let endpoint = [Endpoint::Chat, Endpoint::Messages, Endpoint::Responses][round % 3];
        let (mut sent, mut expected) = (Vec::new(), Vec::new());
        for at in 0..3 {
            let (mut masked, mut clear) = (String::from(">"), String::from(">"));
            for _ in 0..random.usize(..8) {
                let (mask, value) = &pairs[random.usize(..pairs.len())];
                let scrap = scraps[random.usize(..scraps.len())];
                let (mask, value) =
                    if random.bool() { (mask.as_str(), value.as_str()) } else { (scrap, scrap) };
                masked.push_str(mask);
                clear.push_str(value);
            }
            let spell = |text: String| if at == 0 { text } else { json!({"text": text}).to_string() };
            sent.push(spell(masked).chars().collect::<Vec<_>>());
            expected.push(spell(clear));
        }

        // The three texts take turns, as calls made side by side may.
        let (mut events, longest) = (Vec::new(), random.usize(1..30));
        while sent.iter().any(|text| !text.is_empty()) {
            let at = random.usize(..3);
            let length = random.usize(..=longest).min(sent[at].len());
            events.push(event(endpoint, at, &sent[at].drain(..length).collect::<String>()));
        }
        let is_ended = random.bool();
        events.extend(if is_ended { endings(endpoint) } else { Vec::new() });

        let mut restorer = screen.restorer(endpoint).unwrap();
        let mut out = Vec::new();
        for (number, mut event) in events.into_iter().enumerate() {
            if let Some(slot) = event.get_mut("sequence_number") {
                *slot = number.into();
            }
            out.extend(restorer.event(event));
        }
        let rest = restorer.finish();
        assert!(!is_ended || rest.is_empty(), "{rest:?}");
        out.extend(rest);

        let mut texts = BTreeMap::<_, String>::new();
        for (at, text) in out.iter().filter_map(piece) {
            texts.entry(at).or_default().push_str(text);
        }
        assert_eq!(texts.into_values().collect::<Vec<_>>(), expected, "{endpoint:?}");
        if endpoint == Endpoint::Responses {
            assert!(
                out.iter().enumerate().all(|(number, event)| event["sequence_number"] == number),
                "{out:?}"
            );
        }
    }
}

#[test]
fn only_what_could_start_a_mask_is_held_back() {
    let (screen, pairs) = screen();
    let (mask, value) = &pairs[0];
    for endpoint in [Endpoint::Chat, Endpoint::Messages, Endpoint::Responses] {
        let mut restorer = screen.restorer(endpoint).unwrap();
        for (sent, passed) in [("Plain", "Plain"), (mask, value), (" a PII_EM", " a "), ("U", "PII_EMU")] {
            assert_eq!(restorer.event(event(endpoint, 0, sent)), [event(endpoint, 0, passed)]);
        }
    }
}

#[test]
fn a_reply_cannot_make_us_hold_much() {
    let (screen, _) = screen();
    let mut restorer = screen.restorer(Endpoint::Messages).unwrap();
    let mut passed = String::new();
    for at in 0..1000 {
        let events = restorer.event(event(Endpoint::Messages, at, "P"));
        passed.extend(events.iter().filter_map(piece).map(|(_, text)| text));
    }
    assert_eq!((passed.len(), restorer.finish().len()), (744, 256));

    let key = format!("sk-{}", "a".repeat(4093));
    let mask = lock(&screen.masks).hide(&key, &personal::find(&key)).unwrap();
    let mut reply = json!(mask.repeat(10_000));
    screen.restorer(Endpoint::Chat).unwrap().whole(&mut reply);
    assert_eq!(reply.as_str().unwrap().len(), (32 << 20) + (10_000 - 8192) * mask.len());
}

#[test]
fn signed_thoughts_stay_as_the_provider_wrote_them() {
    let (screen, pairs) = screen();
    let (mask, value) = &pairs[0];
    let reply = |text: &str| {
        let thoughts = json!({"type": "thinking", "thinking": mask, "signature": "c2ln"});
        json!({"content": [thoughts, {"type": "tool_use", "input": {text: [text], "arguments": text}}]})
    };
    let mut restorer = screen.restorer(Endpoint::Messages).unwrap();
    let mut whole = reply(mask);
    restorer.whole(&mut whole);
    assert_eq!(whole, reply(value));
    let delta = json!({"type": "thinking_delta", "thinking": mask});
    let delta = json!({"type": "content_block_delta", "index": 0, "delta": delta});
    assert_eq!(restorer.event(delta.clone()), [delta]);
}
