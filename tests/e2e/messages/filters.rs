//! `schema`, `scrub` and `ask`.

use super::scene::{Scene, channel, said};
use crate::approvals::{listed, waiting};
use crate::support::{Server, wait_until};

const SHOW: &str = "for got in messages(): print(got['number'], json.dumps(got['message']))";
const SCHEMA: &str = r##"{
    "type": "object", "additionalProperties": false, "required": ["n"],
    "properties": { "n": { "$ref": "#/$defs/small" }, "tag": { "type": "string", "maxLength": 20, "pattern": "^[A-Za-z_0-9]*$" } },
    "$defs": { "small": { "type": "integer", "minimum": 0, "maximum": 99 } }
}"##;

#[test]
fn a_schema_passes_only_what_fits_in_one_spelling_and_no_body_is_recorded() {
    let a = r#"
for message in [
    '{"tag": "ok", "n": "SECRET",   "n": 7.000000000000000000000031337}',
    '"{\\"n\\": 8}"',
    '{"n": 100}', '{"n": 1, "SECRET": 1}', '{"n": 1, "tag": "SECRET!"}', '"SECRET"', "[" * 40 + "]" * 40,
    '{"n": 9}', '{"n": 10}',
]:
    got = answer(ask("send", f'{{"to": "b", "message": {message}}}'))
    print(got["status"] if "status" in got and type(got) is dict else got.splitlines()[0].split(": ", 1)[1])
"#;
    let rest = channel("a", "b", "filter = \"schema:s.json\"\nmax_queue = 3\nmax_messages = 3");
    let scene = Scene::new(&[("a", a), ("b", SHOW)], &rest);
    scene.write("s.json", SCHEMA);
    let output = scene.fleet().output().code(123);
    let misses = |place| format!("it does not fit the schema s.json at #/{place}");
    let [large, more, odd, text] =
        ["$defs/small/maximum", "additionalProperties", "properties/tag/pattern", "type"].map(misses);
    let (deep, spent) = ("it is nested more than 32 deep", "the channel has carried its max_messages");
    assert_eq!(said(&output, "a"), ["sent", "sent", &large, &more, &odd, &text, deep, "sent", spent]);
    assert_eq!(said(&output, "b"), [r#"1 {"n": 7, "tag": "ok"}"#, r#"2 {"n": 8}"#, r#"3 {"n": 9}"#]);
    assert_eq!(scene.targets("message", "deny").len(), 6);
    scene.host(&["grep", "-r", "SECRET", &scene.state]).output().code(1);
}

#[test]
fn a_schema_that_is_invalid_or_leads_elsewhere_starts_nothing() {
    let (scene, server) = (
        Scene::new(&[("a", ""), ("b", "")], &channel("a", "b", "filter = \"schema:s.json\"")),
        Server::http("{}"),
    );
    let (file, url) = (scene.write("other.json", "{}"), format!("http://127.0.0.1:{}/s", server.port));
    let elsewhere = [format!("file://{file}"), url.clone(), "other.json".into()]
        .map(|to| format!(r#"{{"$ref": "{to}"}}"#));
    for schema in elsewhere.into_iter().chain([format!(r#"{{"$schema": "{url}"}}"#), r#"{"type": 5}"#.into()])
    {
        scene.write("s.json", schema);
        scene.fleet().output().code(125).stderr_has("s.json");
        scene.stockade(&["fleet", "check", "fleet.toml"]).output().code(2).stderr_has("s.json");
    }
    assert_eq!((server.connections(), scene.runs().len()), (0, 0));
    scene.write("s.json", "{}");
    scene.fleet().ok();
}

#[test]
fn scrub_masks_as_the_gateway_does_before_a_schema_looks() {
    let a = r#"
data = {"ssn": "123456789", "card": 4111111111111111, "someone@example.com": ["write to someone@example.com"], "n": 5}
send("b", data), send("plain", data)
print(send("strict", {"n": 1, "tag": "someone@example.com"})["status"])
"#;
    let strict = channel("a", "strict", "filter = [\"schema:s.json\", \"scrub\"]");
    let rest = channel("a", "b", "filter = \"scrub\"") + &channel("a", "plain", "") + &strict;
    let scene = Scene::new(&[("a", a), ("b", SHOW), ("plain", SHOW), ("strict", SHOW)], &rest);
    scene.write("s.json", SCHEMA);
    let output = scene.fleet().ok().stdout_has(r#"strict | 1 {"n": 1, "tag": "PII_EMAIL_"#);
    let (masked, plain) = (said(&output, "b")[0], said(&output, "plain")[0]);
    for value in ["123456789", "4111111111111111", "someone@example.com"] {
        assert!(plain.contains(value) && !masked.contains(value), "{value} in {masked}");
    }
    let mask = &masked[masked.find("PII_EMAIL_").unwrap()..][.."PII_EMAIL_12345678".len()];
    assert!(masked.matches(mask).count() == 2 && masked.contains(r#""n": 5"#), "{masked}");
}

#[test]
fn ask_holds_each_message_for_a_person_who_sees_what_would_be_delivered() {
    let a = r#"
print(send("b", {"to": "someone@example.com"})["number"])
print(send("b", "second").splitlines()[0])
link = ask("send", '{"to": "b", "message": "abandoned"}')
cue("leave")
link.close()
cue("left")
print(send("b", "fourth")["number"])
send("c", "by its own rule")
"#;
    let rest = channel("a", "b", "filter = [\"ask\", \"scrub\"]\nmax_queue = 1") + &channel("a", "c", "");
    let scene = Scene::new(&[("a", a), ("b", SHOW), ("c", SHOW)], &rest);
    scene.grant("a", "[policy]\nask = [\"agent:c\"]\non_denial = \"warn\"");
    let fleet = scene.fleet().spawn();
    let step = waiting(&scene);
    assert_eq!([step.text("subject"), step.text("program")], ["agent:b", "a"]);
    assert!(
        step.text("detail").starts_with(r#"{"to":"PII_EMAIL_"#)
            && scene.targets("message", "allow").is_empty()
    );
    step.approve(&[]).ok();
    waiting(&scene).decline(&["--reason", "too much"]).ok();
    assert_eq!(waiting(&scene).text("detail"), "\"abandoned\"");
    scene.cue("leave");
    wait_until("the step's withdrawal", || listed(&scene).is_empty());
    scene.cue("left");
    waiting(&scene).approve(&[]).ok();

    // An agent's own steps are listed with its fleet's.
    let own = waiting(&scene);
    assert_eq!(own.text("run"), scene.id_of("a"));
    scene.stockade(&["approvals", "last"]).ok().stdout_has("agent:c").stdout_has("by its own rule");
    scene.stockade(&["approvals", &scene.id_of("b")]).ok().stdout_is("");
    own.approve(&[]).ok();
    let output = fleet.finish().code(0).stdout_has("too much").stdout_has("c | 1 \"by its own rule\"");
    assert_eq!(
        said(&output, "b"),
        [&*format!("1 {}", step.text("detail").replace(':', ": ")), "2 \"fourth\""]
    );
    output.stderr_has("waits for you: agent:b");
}
