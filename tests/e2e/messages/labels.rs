//! Labels go where data goes, so that the receiver's breaker knows.

use super::scene::{Scene, channel, said};
use crate::support::Server;

const PRIVATE: &str = "fs_read = [\"raw\"]\n[flow]\nprivate = [\"read:./raw\"]";

/// `a` holds private data, and its message goes by `relay` to `b`, which posts before and after it.
fn posts(filter: &str, never: &str, flow_of_a: &str, flow_of_rest: &str) -> String {
    let server = Server::http("");
    let flow_of_rest = flow_of_rest.replace("PORT", &server.port.to_string());
    let b = format!("print(post({0}, 'x')); receive(); print(post({0}, 'x'))", server.port);
    let agents = [("a", "send('relay', 5)"), ("relay", "send('b', receive()['message'])"), ("b", &b)];
    let scene = Scene::new(&agents, &(channel("a", "relay", filter) + &channel("relay", "b", "") + never));
    scene.write("raw/data", "");
    scene.write("bounded.json", r#"{"type": "integer", "minimum": 0, "maximum": 9}"#);
    scene.grant("a", &format!("{PRIVATE}\n{flow_of_a}"));
    scene.grant("relay", &format!("[flow]\n{flow_of_rest}"));
    let network = format!("network = [\"localhost:{}\"]", server.port);
    scene.grant("b", &format!("{network}\n[policy]\non_denial = \"warn\"\n[flow]\n{flow_of_rest}"));
    let output = scene.fleet().ok();
    let outcome = said(&output, "b").join(" ");
    assert_eq!(server.requests().len(), outcome.matches("posted").count());
    assert_eq!(
        outcome.contains("refused"),
        output.stderr.contains("private data (a message from agent:relay)")
    );
    outcome
}

#[test]
fn private_travels_with_messages_until_a_filter_named_in_unless_clears_it() {
    let never = "[[never]]\nfrom = \"read:./raw\"\nto = \"outside\"\nunless = [\"schema\"]";
    assert_eq!(posts("", "", "", ""), "posted refused");
    assert_eq!(posts("filter = \"schema:bounded.json\"", "", "", ""), "posted refused");
    assert_eq!(posts("filter = \"schema:bounded.json\"", never, "", ""), "posted posted");
}

#[test]
fn untrusted_travels_too_whoever_trusts_the_sender() {
    let honest = "assume = \"honest\"\ntrusted = [\"host:localhost:PORT\"]";
    let trusting = &honest.replace("]", ", \"agent:*\"]");
    assert_eq!(posts("", "", "assume = \"honest\"", trusting), "posted posted");
    assert_eq!(posts("", "", "assume = \"honest\"", honest), "posted refused");
    assert_eq!(posts("", "", "", trusting), "posted refused");
}

#[test]
fn whoever_reads_a_folder_that_a_holder_of_private_data_writes_holds_it_too() {
    for (writer, expected) in [(PRIVATE, "refused"), ("", "posted")] {
        let server = Server::http("");
        let scene = Scene::new(&[("a", ""), ("b", &format!("print(post({}, 'x'))", server.port))], "");
        scene.write("raw/data", "");
        scene.mkdir("shared");
        scene.grant("a", &format!("fs_write = [\"shared\"]\n{writer}"));
        scene.grant("b", &format!("fs_read = [\"shared\"]\nnetwork = [\"localhost:{}\"]", server.port));
        assert_eq!(said(&scene.fleet().output(), "b"), [expected]);
    }
}

#[test]
fn the_leak_meter_weighs_messages() {
    let a = "print(send('b', 'a few words')['status']); print(send('b', open(os.environ['CUES'] + '/../../raw/data').read()))";
    let scene = Scene::new(&[("a", a), ("b", "print(len(list(messages())))")], &channel("a", "b", ""));
    let mut random = fastrand::Rng::with_seed(8);
    scene.write("raw/data", (0..4000).map(|_| random.alphanumeric()).collect::<String>());
    let watch = "fs_read = [\"raw\"]\n[policy]\nask_timeout_sec = 0\n[leak]\nwatch = [\"raw\"]\n";
    scene.grant("a", watch);
    scene
        .fleet()
        .output()
        .code(123)
        .stdout_has("a | sent")
        .stdout_has("the leak meter's limit")
        .stdout_has("b | 1");
    scene.grant("a", &format!("{watch}[flow]\nmay_receive = [\"agent:b\"]"));
    scene.fleet().ok().stdout_has("b | 2");
}
