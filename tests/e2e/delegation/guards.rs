//! What holds a parent back holds its child back too.

use std::os::unix::fs::{PermissionsExt, chown};

use serde_json::json;

use super::{KID, WORK, ask, child, delegate, family, goal, output, script};
use crate::approvals::waiting;
use crate::support::{PYTHON, Server, World, is_root};
use crate::tools::{call, table, text};

fn hosts(server: &Server) -> String {
    let at = format!("'127.0.0.1:{}'", server.port);
    format!(
        "capabilities.network = ['a.test', 'b.test']\nnetwork.resolve = {{ 'a.test' = {at}, 'b.test' = {at} }}\n"
    )
}

const BOTH: &str = "capabilities.network = ['a.test', 'b.test']\n";

#[test]
fn it_keeps_its_parents_hides_read_only_places_and_repository_guards() {
    let world = World::new();
    world.host_sh("git init -q .").ok();
    world.write("conf/.env", "hidden words");
    world.write("fixed/page", "fixed");
    let parent =
        format!("{WORK}capabilities.fs_hide = ['work/conf/.env']\ncapabilities.fs_read = ['work/fixed']");
    let mut agent = family(&world, &parent, WORK);
    let said = output(
        &mut agent,
        "cat conf/.env; mv conf moved; echo x >fixed/page; echo x >.git/hooks/pre-commit; echo x >new
         git config core.fsmonitor ./run-me; cat fixed/page",
    );
    assert!(said.starts_with("fixed") && !said.contains("hidden words"), "{said}");
    assert!(world.exists("new") && world.exists("conf/.env") && !world.exists(".git/hooks/pre-commit"));
    assert!(!world.read(".git/config").contains("run-me"));
    agent.finish().code(123);
}

#[test]
fn g9_nothing_that_the_parent_changes_widens_its_child() {
    let world = World::new();
    world.write("../outside/page", "outside words");
    world.write("sub/page", "inside words");
    let mut agent = family(&world, WORK, "capabilities.fs_write = ['work/sub']");
    let read = format!("cat {0}/sub/page {1}/page", world.workspace, world.outside);
    agent.sh("true");
    // The child's manifest was read with its parent's.
    child(&world, "kid", "capabilities.fs_write = ['work/sub', 'outside']");
    let said = output(&mut agent, &read);
    assert!(said.contains("inside words") && !said.contains("outside words"), "{said}");
    assert_eq!(agent.sh(&format!("rm -r sub && ln -s {} sub", world.outside))["status"], 0);
    let said = agent.fails("stockade_delegate", goal(&read), "did not start");
    assert!(!said.contains(&world.outside));
    agent.finish().stderr_has("delegates.kid").stderr_has("sub");
}

#[test]
fn it_keeps_request_rules_and_ask_and_its_steps_reach_the_person() {
    let (world, server) = (World::new(), Server::http("fine"));
    let rules = "policy.ask = ['agent:kid', 'host:b.test']\n[[http]]\nhost = 'a.test'\nallow = ['GET /open']";
    let mut agent = family(&world, &format!("{}{rules}", hosts(&server)), BOTH);
    let script = "curl -s http://a.test/open; curl -s http://a.test/closed; curl -s http://b.test/asked";
    agent.begin(call("stockade_delegate", goal(script)));
    let step = waiting(&world);
    assert_eq!([step.text("subject"), step.text("detail")], ["agent:kid", script]);
    step.approve(&[]).ok();
    let step = waiting(&world);
    assert_eq!([step.text("subject"), step.text("agent")], ["host:b.test:80", "delegates.kid"]);
    assert_eq!(server.requests().len(), 1);
    step.approve(&[]).ok();
    text(&agent.outcome(), false);
    assert!(server.requests()[1].starts_with("GET /asked") && server.requests().len() == 2);
    agent.finish().code(123).stderr_has("/closed");
}

#[test]
fn a_grandchilds_waiting_step_is_announced_by_the_first_run() {
    let world = World::new();
    child(&world, "far", "");
    child(&world, "kid", "[delegates.far]\nconfig = 'far.toml'");
    world.manifest(format!("{}policy.ask = ['exec:id']\n{KID}", script()));
    let run = world.sh(&[], &ask(&format!("kid '{}'", ask("far id"))));
    let mut run = run.under(&["sh", "-c", "exec \"$@\" 2>&1", "-"]).spawn();
    run.expect("waits for you: exec:/usr/bin/id");
    waiting(&world).approve(&[]).ok();
    run.finish().code(0).stdout_has("uid=");
}

#[test]
fn labels_go_down_and_come_back_while_both_run() {
    let (fetch, fetch_private) = ("curl -sf http://a.test/", "curl -sf http://b.test/");
    let (world, server) = (World::new(), Server::http("fine"));
    let parent = format!("{WORK}{}flow.private = ['host:b.test']", hosts(&server));
    let mut agent = family(&world, &parent, BOTH);
    assert_eq!(output(&mut agent, fetch), "fine");
    assert_eq!(agent.sh(fetch)["output"], "fine");
    agent.sh(fetch_private);
    assert_ne!(delegate(&mut agent, fetch)["output"], "fine");
    agent.finish().stderr_has("the breaker has tripped");

    // Only the child knows that this is private, and it has not ended.
    let kid = format!("{WORK}{BOTH}flow.private = ['host:b.test']");
    let mut agent = family(&world, &format!("{WORK}{}", hosts(&server)), &kid);
    assert_eq!(agent.sh(fetch)["output"], "fine");
    let script = format!("{fetch_private} -o got; until [ -e done ]; do sleep 0.05; done");
    agent.begin(call("stockade_delegate", goal(&script)));
    assert_ne!(agent.sh(&format!("until [ -s got ]; do sleep 0.05; done; {fetch}"))["status"], 0);
    world.write("done", "");
    text(&agent.outcome(), false);
    agent.finish().stderr_has("the breaker has tripped");
}

#[test]
fn an_honest_parent_takes_a_childs_words_for_a_strangers_unless_it_trusts_them() {
    let server = Server::http("fine");
    for (trusted, status) in [("'host:a.test', 'agent:kid'", true), ("'host:a.test'", false)] {
        let world = World::new();
        world.write("data", "private");
        let flow = format!("[flow]\nassume = 'honest'\nprivate = ['read:work/data']\ntrusted = [{trusted}]");
        let mut agent = family(&world, &format!("{WORK}{}{flow}", hosts(&server)), "");
        delegate(&mut agent, "true");
        assert_eq!(agent.sh("curl -sf http://a.test/")["status"] == 0, status);
    }
}

#[test]
fn one_leak_allowance_counts_the_files_as_they_first_were() {
    let (world, server, mut random) = (World::new(), Server::http("fine"), fastrand::Rng::with_seed(4));
    world.write("src/code", (0..4000).map(|_| random.lowercase()).collect::<String>());
    let leak = "policy.ask_timeout_sec = 0\nleak.watch = ['work/src']";
    let mut agent = family(&world, &format!("{WORK}{}{leak}", hosts(&server)), &format!("{WORK}{BOTH}"));
    assert_eq!(agent.sh("split -b 400 src/code && : >src/code")["status"], 0);
    let send = |piece| format!("curl -s --data-binary @{piece} http://a.test/");
    assert_eq!(agent.sh(&send("xaa"))["output"], "fine");
    assert_eq!(output(&mut agent, &send("xab")), "fine");
    assert!(output(&mut agent, &send("xac")).contains("leak meter"));
    assert!(agent.sh(&send("xad"))["output"].as_str().unwrap().contains("leak meter"));
}

#[test]
fn a_key_is_read_once_and_a_parents_secret_is_scrubbed_for_a_child_that_lacks_it() {
    let (world, server) = (World::new(), Server::http("a-made-up-secret-value"));
    let key = world.write("../key", "a-made-up-secret-value");
    let secret = format!("[secrets.S]\nfrom = 'command:cat {key}; rm {key}'\nhosts = ['a.test']");
    let mut agent = family(&world, &format!("{}{secret}", hosts(&server)), BOTH);
    let result =
        delegate(&mut agent, "echo \"[$S]\"; curl -sf http://a.test/; echo; curl -sf http://b.test/");
    let lines: Vec<_> = result["output"].as_str().unwrap().lines().collect();
    assert!(lines[0] == "[]" && !lines[1].is_empty() && !lines[1].contains("made-up-secret"), "{result}");
    assert_eq!(lines[2], "a-made-up-secret-value");
}

#[test]
fn a_child_and_a_grandchild_use_their_parents_tools() {
    let world = World::new();
    let server = table(&world, "docs", "");
    let call = "curl -s -H \"Authorization: Bearer $STOCKADE_RUN_TOKEN\" $STOCKADE_MCP_URL \
                -d '{\"id\":1,\"method\":\"tools/list\"}'";
    child(&world, "far", &format!("{server}allow = ['echo']"));
    let mut agent = family(&world, &server, &format!("{server}[delegates.far]\nconfig = 'far.toml'"));
    assert!(output(&mut agent, call).contains("\"write\""));
    let said = output(&mut agent, &ask(&format!("far '{}'", call.replace('\'', "'\\''"))));
    assert!(said.contains("\"echo\"") && !said.contains("\"write\""), "{said}");
    assert_eq!(delegate(&mut agent, "true")["status"], json!(0));
    agent.finish().code(0);
}

/// Root's box stands in for the owner of each grant, and a child's grant must not choose another.
#[test]
fn it_enters_no_folder_that_its_parent_cannot() {
    let world = World::new();
    let (page, folder) = (world.write("sub/page", "inside words"), world.path("sub"));
    let mut agent = family(&world, WORK, "capabilities.fs_read = ['work/sub']");
    assert_eq!(output(&mut agent, &format!("cat {page}")), "inside words");
    let (owner, mode) = if is_root() { (Some(4242), 0o700) } else { (None, 0o600) };
    for path in [&page, &folder] {
        chown(path, owner, owner).unwrap();
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode)).unwrap();
    }
    assert_ne!(agent.sh(&format!("cat {page}"))["status"], 0);
    assert!(output(&mut agent, &format!("cat {page}")).contains("Permission denied"));
}

#[test]
fn it_cannot_put_a_program_of_its_own_where_a_listed_one_is() {
    let world = World::new();
    let tool = world.executable("../home/bin/tool", "#!/bin/sh\n");
    let parent =
        format!("capabilities.fs_read = ['home/bin']\ncapabilities.exec = ['{tool}', '{PYTHON}', 'install']");
    let mut agent = family(&world, &parent, "");
    let swap = format!("install -D /usr/bin/id {tool} && echo placed && {tool}");
    let inner = agent.sh(&format!("stockade run -- sh -c '{swap}'"))["output"].to_string();
    for said in [output(&mut agent, &swap), inner] {
        assert!(said.contains("placed") && !said.contains("uid="), "{said}");
    }
}

#[test]
fn g14_its_status_tells_nothing_of_the_hosts_files_or_of_a_key() {
    let world = World::new();
    let key = world.write("../key", "a-made-up-secret-value");
    let secret = format!("{BOTH}[secrets.S]\nfrom = 'file:{key}'\nhosts = ['a.test']");
    let mut agent = family(&world, &secret, "");
    let probe = format!("{}/maybe; exit 0", world.outside);
    assert_eq!(delegate(&mut agent, &probe)["status"], 0);
    world.executable("../outside/maybe", "");
    assert_eq!(delegate(&mut agent, &probe)["status"], 0);
    assert_eq!(delegate(&mut agent, "true a-made-up-secret-value")["status"], 0);
    assert_eq!(agent.sh("stockade run --inherit --env A=a-made-up-secret-value -- true")["status"], 0);
    agent.finish().code(123).stderr_has("maybe");
}

#[test]
fn a_private_delegates_result_trips_the_breaker() {
    let (world, server) = (World::new(), Server::http("fine"));
    let mut agent = family(&world, &format!("{}flow.private = ['agent:kid']", hosts(&server)), BOTH);
    let fetch = "curl -sf http://a.test/";
    assert_eq!(output(&mut agent, fetch), "fine");
    assert_ne!(agent.sh(fetch)["status"], 0);
    assert_ne!(delegate(&mut agent, fetch)["status"], 0);
    assert_eq!(server.requests().len(), 1);
}
