//! `fleet run`, and the messages between its agents.

mod example;
mod filters;
mod labels;
mod routes;
mod running;
mod scene;

use self::scene::{Scene, channel, said};
use crate::support::wait_until;

#[test]
fn messages_go_only_along_channels_in_order_and_stockade_names_the_sender() {
    let a = r#"
print(send("b", "one")["number"], call("send", to="b", message={"from": "c"}, **{"from": "c"})["number"])
print(send("c", "past b").splitlines()[0])
print(send("nobody\x1b[2J", "x").splitlines()[0])
print(send("b", "x" * 2000).splitlines()[0])
print(call("send", to="b"), call("send", to="b", message=1, timeout_sec=-1), sep="\n")
print(receive(), receive(**{"from": "b"}).splitlines()[0], sep="\n")
"#;
    let b = r#"
for got in messages():
    print(got["from"], got["number"], json.dumps(got["message"]))
print([tool["description"].split(". ")[-1] for tool in answer(ask("", "{}", "tools/list"))["tools"][-2:]])
"#;
    let agents = [("a", a), ("b", b), ("c", "print(len(list(messages())))")];
    let scene = Scene::new(&agents, &(channel("a", "b", "max_message_kb = 1") + &channel("b", "c", "")));
    let output = scene.fleet().output().code(123).stderr_has("a ended with status 123");
    assert_eq!(
        said(&output, "a"),
        [
            "1 2",
            r#"agent:c was refused: the fleet has no channel from "a" to "c""#,
            r#"agent:nobody\u{1b}[2J was refused: the fleet has no channel from "a" to "nobody\u001B[2J""#,
            "agent:b was refused: the message is over the channel's 1024 bytes",
            "`message` is missing or null",
            "`timeout_sec` must be a number from 0 to 3600",
            "{'status': 'ended'}",
            r#"agent:b was refused: the fleet has no channel from "b" to "a""#,
        ]
    );
    let tools = "['You can send to `c`, up to 65536 bytes.', 'Those that can send to you: a.']";
    assert_eq!(said(&output, "b"), [r#"a 1 "one""#, r#"a 2 {"from": "c"}"#, tools]);
    assert_eq!(said(&output, "c"), ["0"]);
    output.stderr_has(r#"add a [[channels]] table with from = "a" and to = "c""#);

    // Outside a fleet there are no such tools.
    scene.write("code/c.py", scene.read("code/b.py").replace("for got in messages()", "for got in []"));
    scene.stockade(&["run", "--config", "c.toml"]).ok().stdout_lacks("send to");
}

#[test]
fn a_full_queue_holds_its_sender_back_and_loses_nothing() {
    let a = r#"
print([send("b", n, 0)["number"] for n in (1, 2)], send("b", "never", 0.05))
link = ask("send", json.dumps({"to": "b", "message": "abandoned", "timeout_sec": LONG}))
cue("asked")
link.close()
cue("dropped")
print("waiting")
for n in range(3, 9):
    assert send("b", n)["number"] == n
"#;
    let b = "cue('read'); print([got['message'] for got in messages()])";
    let scene = Scene::new(&[("a", a), ("b", b)], &channel("a", "b", "max_queue = 2"));
    let mut fleet = scene.fleet().spawn();
    fleet.expect("a | [1, 2] full: the queue to b is full, so nothing was sent");
    let trace = || scene.stockade(&["trace", &scene.id_of("a")]).ok().stdout;
    let is_call = |line: &&str| line.contains("stockade_send") && !line.contains("closes");
    wait_until("the fourth send", || trace().lines().filter(is_call).count() == 4);
    scene.cue("asked");
    wait_until("the abandoned send's end", || trace().contains("the program stopped waiting"));
    scene.cue("dropped");
    fleet.expect("a | waiting");
    scene.cue("read");
    fleet.finish().code(0).stdout_has("b | [1, 2, 3, 4, 5, 6, 7, 8]\n").stderr_is("");
}

#[test]
fn a_receive_times_out_picks_its_sender_and_takes_nothing_for_a_client_that_has_left() {
    // Each message is sent the moment that the client which waited for it has hung up.
    let b = r#"
print(receive(0), receive(0.05))
for n in range(10):
    link = ask("receive", json.dumps({"timeout_sec": LONG}))
    call("denials")
    link.close()
    send("a", n)
    assert receive(**{"from": "a"})["message"] == n
send("a", "done")
print(receive(**{"from": "a"}))
print("first")
cue("sent")
print(receive(**{"from": "a"}), receive()["message"], receive())
"#;
    let a = "while (n := receive()['message']) != 'done': send('b', n)";
    let agents = [("a", a), ("b", b), ("c", "cue('c'); send('b', 'late'); print('sent')")];
    let scene =
        Scene::new(&agents, &[("a", "b"), ("b", "a"), ("c", "b")].map(|(x, y)| channel(x, y, "")).concat());
    let mut fleet = scene.fleet().spawn();
    fleet.expect("b | first");
    scene.cue("c");
    fleet.expect("c | sent");
    scene.cue("sent");
    let (ended, timeout) = ("{'status': 'ended'}", "{'status': 'timeout'}");
    assert_eq!(
        said(&fleet.finish().code(0), "b"),
        [&format!("{timeout} {timeout}"), ended, "first", &format!("{ended} late {ended}")]
    );
}

#[test]
fn a_ring_of_boxes_loses_and_repeats_no_message() {
    const BOXES: usize = 6;
    let script = format!(
        r#"
import threading
def sender():
    for n in range(100):
        assert send(f"n{{(int(ME[1:]) + 1) % {BOXES}}}", [ME, n])["number"] == n + 1
thread = threading.Thread(target=sender)
thread.start()
for n in range(100):
    got = receive()
    assert (got["message"], got["number"]) == ([got["from"], n], n + 1), got
thread.join()
print(receive(0)["status"] != "message")
"#
    );
    let names: Vec<_> = (0..BOXES).map(|n| format!("n{n}")).collect();
    let agents: Vec<_> = names.iter().map(|name| (&**name, &*script)).collect();
    let ring = (0..BOXES).map(|n| channel(&names[n], &names[(n + 1) % BOXES], "max_queue = 16"));
    let scene = Scene::new(&agents, &ring.collect::<String>());
    let few_descriptors = scene.fleet().under(&["prlimit", "--nofile=24:"]);
    assert_eq!(few_descriptors.ok().stderr_is("").stdout.matches("| True\n").count(), BOXES);
    assert_eq!(scene.targets("message", "allow").len(), 100 * BOXES);
}

#[test]
fn an_agent_that_crashes_hangs_neither_its_sender_nor_its_receiver() {
    for kills_supervisor in [false, true] {
        let first = "send('middle', 1); print('queued'); print(send('middle', 2))";
        let middle = "send('last', 'before'); print('sent'); cue('crash'); os.kill(os.getpid(), 9)";
        let last = "print([got['message'] for got in messages()])";
        let channels = channel("first", "middle", "max_queue = 1") + &channel("middle", "last", "");
        let scene = Scene::new(&[("first", first), ("middle", middle), ("last", last)], &channels);
        let fleet = scene.fleet().spawn();
        wait_until("both messages", || {
            !scene.runs().is_empty() && scene.targets("message", "allow").len() == 2
        });
        match kills_supervisor {
            true => running::kill_supervisor(&scene, "middle"),
            false => scene.cue("crash"),
        }
        let output = fleet.finish().code(137).stdout_has("| ended: middle has ended, so nothing was sent");
        assert_eq!(said(&output, "last"), ["['before']"]);
        output
            .stderr_has("middle ended with status 137")
            .stderr_has("first -> middle: 1 message never received");
    }
}
