//! Requests to a model, and its replies. Nothing is sent.

#![allow(clippy::restriction, reason = "a panic is how a fuzz target fails")]

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use hyper::{Request, Response};
use serde_json::{Value, json};
use stockade_gate::{Actor, ModelCall};
use stockade_policy::Policy;

use super::json::{self, Lenient};
use super::meter::Meter;
use super::prompt::Prompt;
use super::size::Size;
use super::target::Target;
use super::{Asked, Endpoint, intake, reply, sse};
use crate::fuzz::{Open, block_on, drain, holds, pieces, policy, request, shared, sizes};
use crate::{Setup, Shared};

const EMAIL: &str = "ada.byron@mailbox.org";
/// Stand in a reply for the two halves of the mask of [`EMAIL`], which differs from run to run.
const HALVES: [u8; 2] = [1, 2];

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    policy(
        "[[models]]
         name = 'a'
         api = 'openai'
         url = 'http://localhost:1/v1'
         allow = ['m*']
         hosted_tools = ['web_search']
         [[models]]
         name = 'b'
         api = 'anthropic'
         url = 'http://localhost:1'",
    )
});

async fn prepare(shared: &Arc<Shared>, endpoint: Endpoint, text: &Bytes) -> Option<Prompt> {
    let asked = Asked { shared, actor: &Actor::default(), head: &Request::new(()).into_parts().0 };
    Prompt::new(&asked, endpoint, text, None).await.ok()
}

/// We read JSON as serde does. What would be sent names the model that was checked, and keeps to its cap.
pub fn prompt(open: Open, data: &[u8]) {
    let Some(request) = request(data) else { return };
    let Target::Post(endpoint) = Target::of(request.method(), request.uri().path()) else { return };
    let shared = shared(open(POLICY.clone()), Setup::default());
    block_on(async {
        let body = pieces(request.body(), usize::MAX);
        let Ok(text) = intake::read(&shared.gateway.room, request.headers(), body).await else { return };
        if let Ok(theirs) = serde_json::from_slice::<Value>(&text)
            && !holds(&text, "serde_json")
        {
            assert_eq!(json::parse(&text).unwrap().0, theirs);
        }
        let Some(mut prompt) = prepare(&shared, endpoint, &text).await else { return };
        let cap = prompt.size.least_output + 2000;
        let sent = json::parse(&prompt.encode(&shared, Some(cap)).await.ok().unwrap()).unwrap().0;
        assert!(Size::of(endpoint, &sent, 0).ok().unwrap().max_output.is_some_and(|most| most <= cap));
        assert!(!prompt.masked.is_empty() || sent.text("model") == prompt.model);
    });
}

/// A reply reaches the box the same in any pieces. Its first byte picks the API.
pub fn reply(open: Open, data: &[u8]) {
    let (endpoint, data) = match data {
        [b'c', rest @ ..] => (Endpoint::Chat, rest),
        [b'r', rest @ ..] => (Endpoint::Responses, rest),
        [b'm', rest @ ..] => (Endpoint::Messages, rest),
        [b'e', rest @ ..] => (Endpoint::Embeddings, rest),
        _ => return,
    };
    let shared = shared(open(POLICY.clone()), Setup::default());
    block_on(async {
        let text = json!({ "model": "m", "input": EMAIL, "stream": !data.starts_with(b"{") }).to_string();
        let mut prompt = prepare(&shared, endpoint, &text.into()).await.unwrap();
        let sent = json::parse(&prompt.encode(&shared, None).await.ok().unwrap()).unwrap().0;
        let (front, back) = sent.text("input").as_bytes().split_at(12);
        let spell = |byte| match HALVES.iter().position(|half| half == byte) {
            Some(half) => [front, back][half],
            None => std::slice::from_ref(byte),
        };
        let filled = data.iter().map(spell).collect::<Vec<_>>().concat();
        let mut seen = Vec::new();
        for size in sizes(data) {
            seen.push(relay(&shared, &prompt, &filled, size).await);
        }
        // Where a stream breaks, the events before it in the same piece may be lost.
        let is_whole = |seen: &Option<(Vec<u8>, bool)>| seen.as_ref().is_some_and(|(_, ended)| *ended);
        assert!(seen.iter().all(|one| *one == seen[0] || !is_whole(one) && !is_whole(&seen[0])));

        if endpoint == Endpoint::Chat {
            let text = String::from_utf8_lossy(&filled);
            let letters: Vec<_> = text.chars().collect();
            let event = |piece: &[char]| {
                sse::event(&json!({ "choices": [{ "delta": { "content": String::from_iter(piece) } }] }))
            };
            let events: String = letters.chunks(sizes(data)[2]).map(event).collect();
            prompt.streamed = true;
            let (events, _) = relay(&shared, &prompt, events.as_bytes(), usize::MAX).await.unwrap();
            let content = |event: &str| {
                let event = json::parse(&sse::data(event.as_bytes())).unwrap().0;
                event.items("choices")[0].at("delta").text("content").to_owned()
            };
            let joined: String =
                str::from_utf8(&events).unwrap().split_terminator("\n\n").map(content).collect();
            assert_eq!(joined, text.replace(sent.text("input"), EMAIL), "a mask across events");
        }
    });
}

async fn relay(shared: &Arc<Shared>, prompt: &Prompt, reply: &[u8], size: usize) -> Option<(Vec<u8>, bool)> {
    let call = ModelCall {
        route: &prompt.route,
        model: &prompt.model,
        endpoint: "",
        input_likely: 1,
        input_most: 1,
        max_output: Some(100),
        least_output: 1,
        choices: 1,
        masked: Default::default(),
        approved: None,
    };
    let meter = Meter::new(&shared.gateway, shared.gate.reserve(&Actor::default(), &call).unwrap(), prompt);
    let response = reply::relay(shared, meter, prompt.hides_usage, Response::new(pieces(reply, size))).await;
    Some(drain(response.ok()?.into_body()).await)
}
