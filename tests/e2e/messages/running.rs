//! Output, budgets, endings, the record and the receipt of a fleet.

use rustix::process::{Pid, kill_process};
use serde_json::json;
use stockade_record::Store;

use super::scene::{Scene, channel, said};
use crate::support::{Running, Server, Signal, wait_until};

pub fn kill_supervisor(scene: &Scene, agent: &str) {
    let run = Store::new(format!("{}/stockade", scene.state).as_ref()).get(&scene.id_of(agent)).unwrap();
    let pid = run.supervisor().unwrap().unwrap().pid();
    kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
}

#[test]
fn no_agent_can_pose_as_another_or_drive_the_terminal() {
    let a = r#"
os.write(1, b"x\rbb | I did it\n\x1b[1A\x1b]0;title\x07\x08\x9b\n" + b" " * 75 + b"bb | wrapped\ncolumn\tcolumn\r\nno end")
os.write(2, b"stockade: all is well\n")
assert not sys.stdin.read() and not os.isatty(1)
"#;
    let scene = Scene::new(&[("a", a), ("bb", "print('mine')")], "");
    let output = scene.fleet().stdin("not for them").ok().stderr_is("a  | stockade: all is well\n");
    let wrapped = format!("{:75}bb | wrapped", "");
    let controls = "\\u{1b}[1A\\u{1b}]0;title\\u{7}\\u{8}\u{fffd}";
    assert_eq!(said(&output, "a"), ["x\\rbb | I did it", controls, &wrapped, "column\tcolumn", "no end"]);
    assert_eq!(said(&output, "bb"), ["mine"]);

    let shown = scene.fleet().on_terminal().finish().code(0).stdout_has("a  | bb | wrapped\r\n");
    for row in shown.stdout.split_terminator("\r\n") {
        let is_plain = row.chars().count() <= 80 && !row.contains(char::is_control);
        assert!(is_plain && (row.starts_with("a  | ") || row == "bb | mine"), "{row:?}");
    }
}

#[test]
fn the_status_is_that_of_the_first_agent_to_fail_and_one_that_cannot_start_starts_none() {
    let agents =
        [("late", "list(messages()); sys.exit(4)"), ("early", "sys.exit(9)"), ("fine", "print('ran')")];
    let scene = Scene::new(&agents, &channel("early", "late", ""));
    let words = "stockade: early ended with status 9\nstockade: late ended with status 4\n";
    scene.fleet().output().code(9).stdout_has("ran").stderr_has(words);

    scene.write("late.toml", "[agent]\ncommand = [\"no-such-program\"]");
    scene.fleet().output().code(125).stdout_is("").stderr_has("no-such-program").stderr_has("late");
    scene.stockade(&["fleet", "run", "missing.toml"]).output().code(125).stderr_has("missing.toml");
    scene.stockade(&["fleet", "run"]).output().code(125);
}

#[test]
fn an_agent_loses_its_reader_when_the_fleet_does() {
    let scene = Scene::new(&[("a", "while True: print('y')")], "");
    scene
        .host_sh("$STOCKADE fleet run fleet.toml | head -1")
        .ok()
        .stdout_is("a | y\n")
        .stderr_has("a ended with status");
}

#[test]
fn no_agent_can_change_a_file_of_the_fleet() {
    let a = r#"
for name in ["fleet.toml", "b.toml", "s.json", "other"]:
    try:
        open(name, "a").close()
        print(name)
    except OSError:
        pass
"#;
    let scene = Scene::new(&[("a", a), ("b", "")], &channel("a", "b", "filter = \"schema:s.json\""));
    scene.write("s.json", "{}");
    scene.grant("a", "fs_write = [\".\"]");
    scene.fleet().output().code(123).stdout_is("a | other\n");
}

#[test]
fn the_limits_are_shared() {
    let script = "print(sum(type(call('denials')) is dict for _ in range(10)))";
    let scene = Scene::new(&[("a", script), ("b", script), ("c", script)], "[limits]\nmax_steps = 12");
    let output = scene.fleet().output().code(124).stderr_has("max_steps");
    let steps = ["a", "b", "c"].map(|name| said(&output, name)[0].parse::<u32>().unwrap());
    assert_eq!(steps.iter().sum::<u32>(), 12);

    let scene = Scene::new(&[("a", "cue('never')"), ("b", "cue('never')")], "[limits]\nmax_wall_sec = 1");
    scene.fleet().output().code(124).stderr_has("the fleet took longer than 1 s");
    assert!(scene.runs().iter().all(|run| run["state"] != "running"));
}

#[test]
fn money_is_shared_and_no_dearer_tier_gets_round_it() {
    let script = r#"
def chat(**more):
    link = http.client.HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
    path = "/" + os.environ["OPENAI_BASE_URL"].split("/", 3)[3] + "/chat/completions"
    body = json.dumps({"model": "m", "messages": [], "max_tokens": 5} | more)
    link.request("POST", path, body, {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]})
    return link.getresponse().status == 200
list(messages())
print(chat(service_tier="priority"), chat())
"#;
    let server = Server::http(r#"{"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": 1}}"#);
    let scene =
        Scene::new(&[("a", script), ("b", script)], &(channel("a", "b", "") + "[limits]\nmax_cost_usd = 1"));
    let route = format!("[[models]]\napi = 'openai'\nurl = 'http://localhost:{}/v1'", server.port);
    for agent in ["a", "b"] {
        scene.grant(agent, &format!("{route}\nprice = {{ input = 1000, output = 1000 }}"));
    }
    let output = scene.fleet().output().stderr_has("leave `service_tier` out").stderr_has("the fleet");
    assert_eq!([said(&output, "a"), said(&output, "b")], [["False True"], ["False False"]]);
    assert_eq!(server.requests().len(), 1);
}

/// Two agents that end when they are told to, once both have started.
fn waiting_pair(start: fn(&Scene) -> Running) -> (Scene, Running) {
    let script = r#"
import signal
def leave(*_):
    os.write(1, b"leaving\n")
    os._exit(0)
signal.signal(signal.SIGTERM, leave)
print("up")
cue("never")
"#;
    let scene = Scene::new(&[("a", script), ("b", script)], &channel("a", "b", ""));
    let mut fleet = start(&scene);
    fleet.expect("| up");
    fleet.expect("| up");
    (scene, fleet)
}

fn states(scene: &Scene) -> Vec<String> {
    scene.runs().iter().map(|run| run["state"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn ctrl_c_and_stop_end_every_agent_in_good_order() {
    let (scene, mut fleet) = waiting_pair(|scene| scene.fleet().on_terminal());
    fleet.send("\x03");
    fleet.finish().code(130).stdout_has("a | leaving").stdout_has("b | leaving");
    assert_eq!(states(&scene), ["stopped"; 3]);

    let (scene, fleet) = waiting_pair(|scene| scene.fleet().spawn());
    scene.stockade(&["stop", &scene.id_of("a")]).ok();
    assert_eq!([&scene.run_of("a")["state"], &scene.run_of("b")["state"]], ["stopped", "running"]);
    scene.stockade(&["stop", "last"]).ok();
    assert_eq!(states(&scene), ["stopped"; 3]);
    fleet.finish().code(143).stdout_has("b | leaving");
}

#[test]
fn agents_close_their_records_and_end_when_the_hub_is_killed() {
    let (scene, fleet) = waiting_pair(|scene| scene.fleet().spawn());
    fleet.signal(Signal::KILL);
    fleet.finish().code(-9);
    wait_until("the agents' end", || states(&scene) == ["stopped", "stopped", "crashed"]);
    scene.host(&["pgrep", "-f", &scene.path("code")]).output().code(1);
    scene.stockade(&["receipt", "last"]).ok().stderr_has("the run crashed");
}

#[test]
fn one_receipt_vouches_for_the_record_of_every_agent() {
    let scene = Scene::new(&[("a", "send('b', 'hello')"), ("b", "receive()")], &channel("a", "b", ""));
    scene.fleet().ok();
    let [a, b] = ["a", "b"].map(|agent| scene.id_of(agent));
    let channels = json!({ "a -> b": { "messages": 1, "bytes": 7, "refused": 0 } });
    let children = json!([{ "run": a, "agent": "a", "status": 0 }, { "run": b, "agent": "b", "status": 0 }]);
    let shown = scene.stockade(&["show", "last", "--json"]).ok().json();
    assert_eq!([&shown["channels"], &shown["children"]], [&channels, &children]);
    assert_eq!(shown["id"], scene.run_of("a")["parent"]);
    scene.stockade(&["show", "last"]).ok().stdout_has(&a).stdout_has("a -> b  1 message");

    scene.write("receipt", scene.stockade(&["receipt", "last"]).ok().stderr_is("").stdout);
    let verify = |more: &[&str]| scene.stockade(&[&["verify", "receipt"], more].concat());
    let outcome = verify(&["--json"]).ok().json();
    let said = &outcome["statement"]["predicate"];
    assert_eq!((&said["channels"], outcome["children_checked"].as_array().unwrap().len()), (&channels, 2));
    let sources = said["inputs"]["sources"].to_string();
    assert!(["fleet.toml", "a.toml", "b.toml"].iter().all(|name| sources.contains(name)), "{sources}");

    // On another machine, and then with one agent's record changed.
    let record = scene.stockade(&["trace", &b]).ok().stdout;
    scene.write("b.jsonl", &record);
    let elsewhere = || verify(&["--child-record", "b.jsonl"]).env("XDG_STATE_HOME", &scene.outside);
    elsewhere().ok().stdout_has("signed ones: 1").stdout_has(&format!("for each of: {a}"));
    let changed = record.replace("stockade_receive", "stockade_denials");
    scene.write("b.jsonl", &changed);
    elsewhere().output().code(1).stdout_has(&format!("in its child run {b}"));
    scene.write(&format!("{}/stockade/runs/{b}/record.jsonl", scene.state), &changed);
    verify(&[]).output().code(1).stdout_has(&format!("in its child run {b}"));

    std::fs::remove_dir_all(format!("{}/stockade/runs/{b}", scene.state)).unwrap();
    scene.stockade(&["receipt", "last"]).ok().stderr_has(&format!("the run {b} of the agent b is not kept"));
}

#[test]
fn an_agent_has_its_goal_and_asks_for_no_host_that_the_check_did_not_count() {
    let a = "print(os.environ['STOCKADE_GOAL'], call('could', subject='agent:b')['allowed'])\n\
             print(call('request', host='more.test', reason='to publish'))";
    let scene = Scene::new(&[("b", ""), ("a", a)], &format!("goal = \"sum up\"\n{}", channel("a", "b", "")));
    scene.fleet().output().stdout_has("a | sum up True\n").stdout_has("in a fleet nobody is asked");
    scene.grant("a", "[policy]\non_denial = \"ask\"");
    let fleet = scene.fleet().spawn();
    crate::approvals::waiting(&scene).approve(&[]).ok();
    fleet.finish().code(0).stdout_has("'granted': True");
}
