//! The meter against a real model server, which counts its tokens itself.

use serde_json::{Value, json};

use crate::agent::installed;
use crate::support::{World, wait_until};

/// The server's own totals: prompt tokens that it had to process, and tokens that it generated.
fn totals(world: &World, url: &str) -> [u64; 2] {
    let metrics = world.host(&["curl", "-fsS", &format!("{url}/metrics")]).ok().stdout;
    ["llamacpp:prompt_tokens_total ", "llamacpp:tokens_predicted_total "]
        .map(|name| metrics.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse().unwrap())
}

#[test]
#[ignore = "needs llama.cpp and a model, 500 MB in all: run scripts/setup-llama"]
fn metered_tokens_equal_the_servers_own_in_all_three_apis() {
    let world = World::new();
    let (program, model) = (installed("llama/server/bin/llama-server"), installed("llama/model.gguf"));
    let url = "http://127.0.0.77:8080";
    let flags =
        ["--host", "127.0.0.77", "--port", "8080", "--metrics", "--ctx-size", "512", "--threads", "1"];
    let _server = world.host(&[&[program.as_str(), "--model", &model], &flags[..]].concat()).spawn();
    let health = world.host(&["curl", "-fs", &format!("{url}/health")]);
    wait_until("the model to load", || health.clone().output().status == Some(0));
    world.manifest(format!(
        "[[models]]\nname = 'a'\napi = 'openai'\nurl = '{url}/v1'\n\
         [[models]]\nname = 'b'\napi = 'anthropic'\nurl = '{url}'"
    ));

    let asked = json!([{ "role": "user", "content": "Count from one to twenty." }]);
    let mut whole_prompt = None;
    for (path, prompt, cap) in [
        ("chat/completions", "messages", "max_tokens"),
        ("responses", "input", "max_output_tokens"),
        ("messages", "messages", "max_tokens"),
    ] {
        for stream in [false, true] {
            let before = totals(&world, url);
            let body = json!({ "model": "small", "stream": stream, prompt: asked, cap: 16 });
            let script =
                format!("curl -fsS $OPENAI_BASE_URL/{path} --oauth2-bearer $OPENAI_API_KEY --json @-");
            let reply = world.sh(&[], &script).stdin(body.to_string()).ok();
            let after = totals(&world, url);

            let closing: Value = world.events_of("model").pop().unwrap();
            let count = |name: &str| closing["usage"][name].as_u64().unwrap_or(0);
            let own = [after[0] - before[0], after[1] - before[1]];
            println!("{path}, streamed {stream}: the server {own:?}, the meter {}", closing["usage"]);
            assert_eq!([count("input"), count("output")], own, "{closing}\n{reply}");
            // The prompt is the same each time, so what was not processed came from the cache.
            assert_eq!(count("input") + count("cache_read"), *whole_prompt.get_or_insert(own[0]), "{reply}");
        }
    }
}
