//! Budgets for model calls: in steps, tokens and money, for a run and for an agent's day and month.

mod clients;

use std::io::{BufReader, Write};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{CHECKOUT, Cmd, PYTHON, Server, Signal, World, read_request, wait_until};

/// Makes N calls, one by one or all at once, and prints their statuses. A last word replaces the request's cap.
const CALLS: &str = r#"
import json, os, sys, urllib.request, concurrent.futures as futures
calls, at_once, cap = int(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3])
def call(_):
    body = {"model": "m", "messages": [{"role": "user", "content": "hi"}], **cap}
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode(), headers)
    try:
        reply = urllib.request.urlopen(request)
        reply.read()
        return "ok"
    except urllib.error.HTTPError as error:
        return "retry" if error.headers["x-should-retry"] != "false" else "spent"
print(*sorted(futures.ThreadPoolExecutor(at_once).map(call, range(calls))))
"#;

/// A provider whose every reply takes 100 tokens in and 20 out. At [`PRICE`] that is 14 cents.
struct Provider {
    server: Server,
    bodies: Arc<Mutex<Vec<Value>>>,
    /// Replies wait while a test holds this.
    brake: Arc<Mutex<()>>,
}

const PRICE: &str = "price = { input = 1000, output = 2000 }";

impl Provider {
    fn new() -> Provider {
        let (bodies, brake) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(())));
        let (log, held) = (bodies.clone(), brake.clone());
        let server = Server::tcp("127.0.0.1:0", move |stream| {
            let mut reader = BufReader::new(&stream);
            while let Some(request) = read_request(&mut reader)? {
                log.lock().unwrap().push(serde_json::from_str(request.split_once("\r\n\r\n").unwrap().1)?);
                drop(held.lock());
                let body = json!({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 20}})
                    .to_string();
                let head = format!(
                    "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}",
                    body.len()
                );
                (&stream).write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
            }
            Ok(())
        });
        Provider { server, bodies, brake }
    }

    fn world(&self, limits: &str) -> World {
        let world = World::new();
        self.declare(&world, "spender", limits);
        world
    }

    fn declare(&self, world: &World, name: &str, limits: &str) {
        let port = self.server.port;
        world.manifest(format!(
            "[agent]\nname = '{name}'\n[limits]\n{limits}\n\
             [[models]]\nname = 'main'\napi = 'openai'\nurl = 'http://127.0.0.1:{port}/v1'\n{PRICE}\n"
        ));
    }

    fn calls(&self) -> usize {
        self.bodies.lock().unwrap().len()
    }
}

fn calls(world: &World, count: usize, at_once: usize) -> Cmd {
    asking(world, count, at_once, r#"{"max_tokens": 20}"#)
}

fn asking(world: &World, count: usize, at_once: usize, cap: &str) -> Cmd {
    world.run(&[], &[PYTHON, "-c", CALLS, &count.to_string(), &at_once.to_string(), cap])
}

fn this_month() -> String {
    jiff::Timestamp::now().strftime("%Y-%m").to_string()
}

#[test]
fn spend_is_in_the_summary_and_in_show() {
    let provider = Provider::new();
    let world = provider.world("");
    let run = calls(&world, 3, 1).ok().stderr_has("made 3 model calls: 300 tokens in, 60 out, $0.42");
    assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
    let show = world.stockade(&["show", "last", "--json"]).ok().json();
    assert_eq!((&show["spend"]["cost_usd"], &show["spend"]["usage"]["input"]), (&json!(0.42), &json!(300)));
    assert_eq!(
        (&show["turns"][2]["spend"]["cost_usd"], &show["traffic"]["count"]),
        (&json!(0.14), &json!(0))
    );
}

#[test]
fn w23_twenty_calls_at_once_keep_to_a_budget_for_a_few() {
    for (key, value) in
        [("max_steps", "3"), ("max_tokens", "400"), ("max_cost_usd", "0.5"), ("max_cost_usd_per_day", "0.5")]
    {
        let provider = Provider::new();
        let world = provider.world(&format!("{key} = {value}"));
        calls(&world, 20, 20)
            .output()
            .code(124)
            .stdout_is(&format!("ok ok ok{}\n", " spent".repeat(17)))
            .stderr_has(&format!("raise {key} in [limits]"));
        assert_eq!(provider.calls(), 3, "{key}");
    }
}

#[test]
fn calls_that_fit_run_side_by_side() {
    let provider = Provider::new();
    let world = provider.world("max_tokens = 100000");
    let brake = provider.brake.lock().unwrap();
    let run = calls(&world, 5, 5).spawn();
    wait_until("five calls in flight", || provider.calls() == 5);
    drop(brake);
    run.finish().code(0).stdout_is("ok ok ok ok ok\n");
}

#[test]
fn output_is_capped_to_what_is_left_and_only_then() {
    let provider = Provider::new();
    let cap = |limit: &str, asked: &str| {
        asking(&provider.world(limit), 1, 1, asked).ok().stdout_is("ok\n");
        let body = provider.bodies.lock().unwrap().pop().unwrap();
        body["max_tokens"].as_u64().or(body["max_completion_tokens"].as_u64())
    };
    for asked in [r#"{"max_tokens": 128000}"#, "{}"] {
        assert!((2000..5000).contains(&cap("max_tokens = 5000", asked).unwrap()), "{asked}");
        assert!((3000..5000).contains(&cap("max_cost_usd = 10", asked).unwrap()), "{asked}");
    }
    assert!(cap("max_tokens = 5000", r#"{"max_tokens": 4000, "n": 4}"#).unwrap() < 1250);
    assert_eq!(cap("max_tokens = 5000", r#"{"max_tokens": 77}"#), Some(77));
    assert_eq!(cap("max_tokens = 5000000", "{}"), None);
}

#[test]
fn under_warn_a_program_that_copes_with_a_spent_budget_keeps_its_status() {
    let provider = Provider::new();
    let world = provider.world("max_steps = 1\n[policy]\non_denial = 'warn'");
    calls(&world, 2, 1).ok().stdout_is("ok spent\n").stderr_has("reached max_steps");
}

#[test]
fn a_day_and_a_month_count_every_run_of_that_agent() {
    for key in ["max_cost_usd_per_day", "max_cost_usd_per_month"] {
        let provider = Provider::new();
        let world = provider.world("");
        calls(&world, 1, 1).ok();
        provider.declare(&world, "spender", &format!("{key} = 0.5"));
        let runs: Vec<_> = (0..4).map(|_| calls(&world, 1, 1).spawn()).collect();
        let answers: String = runs.into_iter().map(|run| run.finish().stdout).collect();
        // A run's first call has only a guess at its input, and this provider counts more.
        let made = answers.matches("ok").count();
        assert!((2..=3).contains(&made) && made + 1 == provider.calls(), "{answers}");
        calls(&world, 2, 1).output().code(124).stderr_has(key);
        provider.declare(&world, "another", &format!("{key} = 0.5"));
        calls(&world, 1, 1).ok().stdout_is("ok\n");
    }
}

#[test]
fn a_run_that_is_killed_in_mid_call_is_charged_what_it_reserved() {
    let provider = Provider::new();
    let world = provider.world("max_cost_usd_per_day = 5");
    let brake = provider.brake.lock().unwrap();
    let run = asking(&world, 1, 1, "{}").spawn();
    wait_until("the call", || provider.calls() == 1);
    run.signal(Signal::KILL);
    run.finish();
    drop(brake);
    world.stockade(&["show", "last"]).ok().stdout_has("1 call not ended");
    world.stockade(&["prune", "--all"]).ok();
    calls(&world, 1, 1).output().code(124).stdout_is("spent\n");
}

#[test]
fn the_first_format_of_the_ledger_opens_and_a_damaged_one_refuses_calls() {
    // It holds $0.75: two settled calls, one that was cut off, and a torn line.
    let fixture =
        std::fs::read_to_string(format!("{CHECKOUT}/crates/record/tests/fixtures/spend-v1.jsonl")).unwrap();
    let provider = Provider::new();
    let world = provider.world("max_cost_usd_per_month = 0.9");
    let ledger = format!("{}/stockade/spend/spender/{}.jsonl", world.state, this_month());
    world.write(&ledger, &fixture);
    calls(&world, 2, 1).output().stdout_is("ok spent\n").stderr_has("has spent $0.89 of $0.9");
    for (text, cause) in
        [("nonsense\n", "is damaged"), (&fixture.replace("\"v\":1", "\"v\":2"), "a later stockade")]
    {
        world.write(&ledger, text);
        calls(&world, 1, 1).output().code(123).stderr_has(cause);
    }
    assert_eq!(provider.calls(), 1);
}
