//! A family's budgets, its size, and its end.

use serde_json::json;

use super::{KID, WORK, ask, child, delegate, family, goal, output, runs};
use crate::gateway::provider::Provider;
use crate::support::{Server, Signal, World, wait_until};
use crate::tools::{Agent, call, text};

#[test]
fn a_child_spends_its_parents_steps_tokens_and_money() {
    let provider = Provider::usual();
    // Each call takes 120 tokens, and so 12 cents.
    let route = provider.route("main", "openai", "price = { input = 1000, output = 1000 }");
    let route = route.replace("key = 'env:PROVIDER_KEY'", "");
    for (key, most) in [
        ("max_steps", "4"),
        ("max_tokens", "365"),
        ("max_cost_usd", "0.365"),
        ("max_cost_usd_per_day", "0.365"),
    ] {
        let (world, before) = (World::new(), provider.seen().len());
        let mut agent =
            family(&world, &format!("agent.name = 'boss'\nlimits.{key} = {most}\n{route}"), &route);
        assert_eq!(agent.sh(&ask("model"))["output"], "answered\n");
        let result = delegate(&mut agent, &format!("{0}; {0}; {0}", ask("model")));
        let said = result["output"].as_str().unwrap();
        assert!(
            said.starts_with("answered\nanswered\n") && said.contains(&format!("{key} is spent")),
            "{said}"
        );
        assert!(agent.sh(&ask("model"))["output"].as_str().unwrap().contains(&format!("{key} is spent")));
        assert_eq!(provider.seen().len() - before, 3, "{key}");
        agent.finish().code(124);
    }
}

#[test]
fn a_child_spends_its_parents_upload() {
    let (world, server) = (World::new(), Server::http("fine"));
    let network = format!("capabilities.network = ['localhost:{}']\n", server.port);
    let mut agent = family(&world, &format!("{network}limits.max_upload_kb = 10"), &network);
    let send = format!("head -c 4000 /dev/zero | curl -s --data-binary @- localhost:{}", server.port);
    assert_eq!(agent.sh(&send)["output"], "fine");
    assert_eq!(output(&mut agent, &send), "fine");
    assert_eq!(delegate(&mut agent, &send)["status"], 124);
    assert_eq!(server.requests().len(), 2);
    agent.finish().stderr_has("tried to send out more than 10 KiB");
}

/// A grandchild that holds a lock on `held` for as long as it lives.
fn holder(world: &World) -> String {
    child(world, "far", WORK);
    child(world, "kid", &format!("{WORK}[delegates.far]\nconfig = 'far.toml'"));
    world.manifest(format!("{WORK}{KID}"));
    ask("far 'flock held sh -c \"touch began; exec sleep 80\"'")
}

fn wait_for_the_end(world: &World, still_running: usize) {
    let held = std::fs::File::open(world.path("held")).unwrap();
    let start = std::time::Instant::now();
    wait_until("the grandchild to end", || held.try_lock().is_ok());
    assert!(start.elapsed().as_secs() < 70, "it only slept its time");
    let running = || runs(world).iter().filter(|run| run["state"] == "running").count();
    wait_until("the records to close", || running() == still_running);
}

#[test]
fn the_whole_family_ends_with_its_first_supervisor() {
    for signal in [Signal::KILL, Signal::TERM] {
        let world = World::new();
        let script = holder(&world);
        let mut run = Agent::command(&world, &[]).spawn();
        run.send(&format!("{}\n", call("stockade_delegate", goal(&script))));
        wait_until("the grandchild", || world.exists("began"));
        assert!(std::fs::File::open(world.path("held")).unwrap().try_lock().is_err());
        run.signal(signal);
        run.finish();
        wait_for_the_end(&world, 0);
    }
}

#[test]
fn a_call_that_is_cancelled_or_hung_up_ends_the_child() {
    let world = World::new();
    let script = holder(&world);
    let mut run = Agent::command(&world, &[]).spawn();
    run.send(&format!("{}\n", call("stockade_delegate", goal(&script))));
    wait_until("the grandchild", || world.exists("began"));
    let cancel = json!({ "body": { "method": "notifications/cancelled", "params": { "requestId": 1 } } });
    run.send(&format!("{cancel}\n")).expect("the call was cancelled");
    wait_for_the_end(&world, 1);

    std::fs::remove_file(world.path("began")).unwrap();
    world.write("call", call("stockade_delegate", goal(&script))["body"].to_string());
    let post = "curl -H \"Authorization: Bearer $STOCKADE_RUN_TOKEN\" -d @call $STOCKADE_MCP_URL";
    let hang_up =
        json!({ "sh": format!("{post} & until [ -e began ]; do sleep 0.05; done; kill $!; echo hung up") });
    run.send(&format!("{hang_up}\n")).expect("hung up");
    wait_for_the_end(&world, 1);
    run.finish().code(0);
}

#[test]
fn sixteen_run_at_once_in_the_whole_family() {
    let world = World::new();
    child(&world, "far", "");
    let mut agent = family(&world, WORK, &format!("{WORK}[delegates.far]\nconfig = 'far.toml'"));
    let gate = std::fs::File::open(world.write("gate", "")).unwrap();
    gate.lock().unwrap();
    for number in 0..15 {
        agent.begin(call("stockade_delegate", goal(&format!("touch {number}; flock gate true"))));
    }
    wait_until("all to start", || (0..15).all(|number| world.exists(&number.to_string())));
    assert!(output(&mut agent, &ask("far 'echo ran'")).contains("at most 16 delegates at once"));
    gate.unlock().unwrap();
    (0..15).for_each(|_| drop(text(&agent.outcome(), false)));
    assert_eq!(output(&mut agent, &ask("far 'echo ran'")).trim(), "ran");
}

#[test]
fn four_generations_start_and_a_fifth_is_refused() {
    let world = World::new();
    let link = |to: usize| format!("[delegates.kid]\nconfig = '{to}.toml'");
    let pass_on = format!("agent.command = ['sh', '-c', '{}']\n{}", ask("kid last"), super::script());
    for at in 1..4 {
        world.write(&format!("../{at}.toml"), format!("{pass_on}{}", link(at + 1)));
    }
    world.write("../4.toml", "agent.command = ['echo', '${STOCKADE_GOAL}']");
    world.manifest(format!("{pass_on}{}", link(1)));
    world.run(&[], &[]).ok().stdout_has("last");
    child(&world, "5", "");
    child(&world, "4", &link(5));
    world.run(&[], &[]).output().code(125).stderr_has("4 generations");
}
