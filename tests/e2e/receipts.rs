//! `receipt`, `verify` and `key`.

mod forged;
mod hostile;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use stockade_record::digest;

use crate::support::{CHECKOUT, Cmd, PYTHON, Server, Signal, World};
use crate::tools::{Agent, table};

const FIXTURES: &str = "crates/record/tests/fixtures";

/// Python, with the packages of `scripts/needs/receipts`.
pub fn python(world: &World, script: &str, args: &[&str]) -> Cmd {
    let packages = fs::canonicalize(format!("{CHECKOUT}/.cache/receipts")).expect("run scripts/setup");
    world.host(&[&[PYTHON, "-B", "-c", script], args].concat()).env("PYTHONPATH", packages.to_str().unwrap())
}

/// A run whose model asks for a command, which writes, connects and is refused a host. A second call fails.
pub fn busy_run(flags: &[&str]) -> World {
    const AGENT: &str = r#"
ask() { curl -s -H "x-api-key: $ANTHROPIC_API_KEY" -H 'content-type: application/json' \
    -d '{"model": "'$1'", "max_tokens": 50, "messages": []}' "$ANTHROPIC_BASE_URL/v1/messages" > /dev/null; }
ask m; sh -c 'uname > made'; curl -s --noproxy '*' http://docs.test/; curl -s http://other.test/; ask gone; true"#;
    let call =
        json!({"type": "tool_use", "id": "toolu_7", "name": "Bash", "input": {"command": "uname > made"}});
    let usage = json!({"input_tokens": 100, "output_tokens": 20, "cache_read_input_tokens": 7});
    let provider = Server::http(&json!({"type": "message", "content": [call], "usage": usage}).to_string());
    let (docs, closer) = (Server::http("page"), Server::tcp("127.0.0.1:0", |_| Ok(())));
    let route = |name: &str, port: u16| {
        format!(
            "[[models]]\nname = '{name}'\nallow = ['{name}']\napi = 'anthropic'\nurl = 'http://127.0.0.1:{port}'\n\
             price = {{ input = 3, output = 15, cache_read = 0 }}\n"
        )
    };
    let world = World::new();
    world.write(
        "../base.toml",
        "[agent]\nname = 'builder'\n[policy]\non_denial = 'warn'\n[limits]\nmax_cost_usd = 2.5\n",
    );
    world.manifest(format!(
        "extends = ['./base.toml']\n[capabilities]\nfs_write = ['work']\nnetwork = ['docs.test']\n\
         [network]\nresolve = {{ 'docs.test' = '127.0.0.1:{}' }}\n{}{}",
        docs.port,
        route("m", provider.port),
        route("gone", closer.port)
    ));
    world.sh(flags, AGENT).ok();
    world
}

fn last_id(world: &World) -> String {
    world.events()[0]["run"].as_str().unwrap().to_owned()
}

fn stored(world: &World, name: &str) -> String {
    format!("{}/stockade/runs/{}/{name}", world.state, last_id(world))
}

fn key_file(world: &World) -> String {
    format!("{}/stockade/keys/receipts-v1.pem", world.state)
}

/// Saves what `stockade ARGS` prints, outside the workspace.
fn save(world: &World, name: &str, args: &[&str]) -> String {
    world.write(&format!("../outside/{name}"), world.stockade(args).ok().stdout)
}

fn predicate(world: &World) -> Value {
    let receipt = world.stockade(&["receipt", "last"]).ok().stdout;
    world.stockade(&["verify", "-", "--json"]).stdin(receipt).ok().json()["statement"]["predicate"].clone()
}

/// A world whose state is that of a fixture.
pub fn planted(fixture: &str) -> World {
    let world = World::new();
    let (from, to) = (format!("{CHECKOUT}/{FIXTURES}/{fixture}"), format!("{}/stockade", world.state));
    world.host(&["cp", "-r", "--no-preserve=mode", &from, &to]).ok();
    world
}

#[test]
fn an_independent_library_verifies_a_receipt_that_tells_what_the_run_did() {
    let world = busy_run(&["--profile", "go", "--env", "PASSWORD=hunter2", "--timeout", "90"]);
    let sha256 = |path: &str| digest(world.read(path).as_bytes());
    let sources =
        [sha256("../box.toml"), sha256("../base.toml"), sha256(&format!("{CHECKOUT}/profiles/go.toml"))];
    world.manifest("# changed since");

    let key = save(&world, "key.json", &["key", "--json"]);
    let receipt = world.stockade(&["receipt", "last"]).ok().stderr_is("").stdout;
    let check = python(&world, include_str!("receipts/dsse.py"), &[&key]);
    let statement = check.clone().stdin(&receipt).ok().stdout_lacks("hunter2").json();
    check
        .stdin(receipt.replacen("\"payload\": \"eyJf", "\"payload\": \"eyJG", 1))
        .output()
        .stderr_has("VerificationError");

    let (said, events) = (&statement["predicate"], world.events());
    let record = world.read(&stored(&world, "record.jsonl"));
    assert_eq!(statement["subject"][0]["digest"]["sha256"], digest(record.as_bytes()));
    assert_eq!(said["record"]["head"], digest(record.lines().last().unwrap().as_bytes()));
    assert_eq!([&said["record"]["events"], &said["record"]["sealed"]], [events.len(); 2]);
    let listed: Vec<_> =
        said["inputs"]["sources"].as_array().unwrap().iter().map(|one| &one["sha256"]).collect();
    assert_eq!(json!(listed), json!(sources));
    assert_eq!(said["inputs"]["flags"], json!(["--profile=go", "--env=PASSWORD", "--timeout=90"]));
    assert_eq!(said["inputs"]["budget"], json!({"max_cost_usd": 2.5}));
    for field in ["command", "backend", "layers", "agent", "cwd", "manifest"] {
        assert!(said[field] == events[0][field] && !said[field].is_null(), "{field} in {said}");
    }
    assert_eq!(json!([said["ending"], said["status"], said["lacks"]]), json!(["exited", 0, []]));
    let count = |verdict: &str| events.iter().filter(|event| event["verdict"] == verdict).count();
    let steps = |of: &Value| json!([of["done"], of["refused"], of["failed"]]);
    assert_eq!(steps(&said["steps"]), json!([count("allow") - 1, count("deny"), 1]));
    assert_eq!(steps(&said["steps_by_kind"]["model"]), json!([1, 0, 1]));
    assert_eq!(said["steps_by_kind"]["host"]["refused"], 1);
    assert_eq!(said["spend"], world.stockade(&["show", "last", "--json"]).ok().json()["spend"]);
    assert_eq!(said["spend"]["calls"], 2);
}

#[test]
fn verify_works_on_an_empty_machine_and_says_what_it_did_not_check() {
    let (world, other) = (World::new(), World::new());
    world.run(&[], &["true"]).ok();
    let receipt = save(&world, "receipt", &["receipt", "last"]);
    let (key, record) = (save(&world, "key", &["key"]), save(&world, "record", &["trace", "last"]));
    let verify = |flags: &[&str]| other.stockade(&[&["verify", &receipt], flags].concat());

    verify(&[]).ok().stdout_has("the key was not pinned").stdout_has("anybody").stdout_has("pass --record");
    let checks = |flags: &[&str]| {
        let found = verify(&[flags, &["--json"]].concat()).ok().json();
        json!([found["valid"], found["pinned"], found["own_key"], found["record_checked"]])
    };
    assert_eq!(checks(&[]), json!([true, false, false, null]));
    assert_eq!(checks(&["--key", &key, "--record", &record]), json!([true, true, false, "file"]));
    assert_eq!(checks(&["--key", &save(&world, "key.json", &["key", "--json"])])[1], true);
    verify(&["--key", &key]).ok().stdout_lacks("PINNED").stdout_lacks("not pinned");
    verify(&["--record", "/dev/stdin"]).stdin(world.read(&record)).ok().stdout_has("is the signed record");
    assert!([&other.home, &other.state, &other.config].iter().all(|folder| other.list(folder).is_empty()));

    world
        .stockade(&["verify", &receipt])
        .ok()
        .stdout_has("this machine's own")
        .stdout_has("is the signed one");
    verify(&["--key", &save(&other, "key", &["key"])])
        .output()
        .code(1)
        .stdout_has("not signed with the pinned");
    verify(&["--key", &key_file(&world)]).output().code(2).stderr_has("not an Ed25519 public key");
    verify(&["--record", "missing"]).output().code(2).stderr_has("cannot open missing");
}

#[test]
fn a_live_run_gets_no_receipt_and_a_crashed_one_says_so() {
    let world = World::new();
    let mut running = world.sh(&[], "echo > /etc/passwd; echo up; read line").spawn();
    running.expect("up\n");
    world.stockade(&["receipt", "last"]).output().code(2).stdout_is("").stderr_has("still running");
    running.signal(Signal::KILL);
    running.finish();

    let said = predicate(&world);
    assert_eq!(
        json!([said["ending"], said["status"], said["steps"]["refused"]]),
        json!(["crashed", null, 1])
    );
    let receipt = save(&world, "receipt", &["receipt", "last"]);
    world.stockade(&["verify", &receipt]).ok().stdout_has("the run crashed");
    forged::only_sealed_events_of_a_crashed_run_count(&world);
}

#[test]
fn a_receipt_says_who_approved_what() {
    let world = World::new();
    world.executable("../hook", "#!/bin/sh\necho approve\n");
    world.manifest("[policy]\nask = ['exec:uname']\napprover = ['./hook']\n");
    world.sh(&[], "uname").ok();
    let (said, event) = (predicate(&world), &world.events_of("approval")[0]);
    let expected = json!([{
        "step": event["step"], "subject": event["target"], "answer": "approved", "by": event["by"].as_str().unwrap(),
        "time": said["approvals"][0]["time"],
    }]);
    assert_eq!(said["approvals"], expected);
    let hook = &said["inputs"]["sources"][1];
    assert_eq!(
        json!([hook["role"], hook["sha256"]]),
        json!(["script", digest(b"#!/bin/sh\necho approve\n")])
    );
}

#[test]
fn a_tools_box_is_a_child_in_the_receipt_and_has_its_own() {
    let world = World::new();
    let mut agent = Agent::start(&world, &table(&world, "docs", ""));
    agent.text("read", json!({"path": world.write("../outside/page", "a page")}));
    agent.finish().code(0);
    let said = predicate(&world);
    let child = &said["children"][0];
    assert_eq!(
        json!([child["agent"], said["steps_by_kind"]["tool"]["done"], said["lacks"]]),
        json!(["tools.docs", 1, []])
    );
    let receipt = save(&world, "receipt", &["receipt", child["run"].as_str().unwrap()]);
    let own = &world.stockade(&["verify", &receipt, "--json"]).ok().json()["statement"]["predicate"];
    assert_eq!(
        json!([own["parent"], own["record"], own["inputs"]["sources"]]),
        json!([said["run"], child["record"], []])
    );
}

#[test]
fn a_receipt_holds_the_digests_of_held_changes_and_none_of_a_rewritten_list() {
    let world = World::new();
    world.write("old", "gone soon");
    world.sh(&["--review"], "echo new > made; rm old").ok();
    let said = predicate(&world);
    assert_eq!(
        json!([said["held"]["count"], said["held"]["digest"]]),
        json!([2, world.events_of("held")[0]["digest"]])
    );
    let changes = said["held"]["changes"].as_array().unwrap();
    let changes: Value = changes.iter().map(|one| json!([one["path"], one["kind"], one["digest"]])).collect();
    assert_eq!(
        changes,
        json!([[world.path("made"), "added", digest(b"new\n")], [world.path("old"), "deleted", null]])
    );
    assert!(stockade_held::discard(stored(&world, "").as_ref()).unwrap());
    assert_eq!(predicate(&world), said);

    let list = stored(&world, "held/changes.json");
    world.write(&list, world.read(&list).replace(&digest(b"new\n"), &digest(b"other")));
    world.stockade(&["receipt", "last"]).output().code(1).stderr_has("held changes was rewritten");
    fs::remove_dir_all(stored(&world, "held")).unwrap();
    assert!(predicate(&world)["lacks"][0].as_str().unwrap().contains("only the digest"));
}

#[test]
fn runs_that_start_at_once_share_one_private_key_that_no_box_sees() {
    let world = World::new();
    let runs: Vec<_> = (0..8).map(|_| world.run(&[], &["true"]).spawn()).collect();
    runs.into_iter().for_each(|run| drop(run.finish().code(0)));
    for id in world.list(&format!("{}/stockade/runs", world.state)) {
        world.stockade(&["receipt", &id]).ok();
    }
    let (key, keys) = (key_file(&world), format!("{}/stockade/keys", world.state));
    assert_eq!(world.list(&keys), ["receipts-v1.pem"]);
    assert_eq!(
        [&key, &keys].map(|path| fs::metadata(path).unwrap().permissions().mode() & 0o777),
        [0o600, 0o700]
    );
    let public = world.host(&["openssl", "pkey", "-pubout", "-in", &key]).ok().stdout;
    world.stockade(&["key"]).ok().stdout_is(&public);

    let control = world.write("../state/beside", "seen\n");
    let script = format!("cat {control} {key}; echo > {key}; true");
    world.sh(&["--write", &world.state], &script).ok().stdout_is("seen\n");
    world.run(&["--read", &key], &["cat", &key]).output().code(125).stdout_is("");
    world.stockade(&["key"]).ok().stdout_is(&public);
}

#[test]
fn a_damaged_key_is_never_replaced_and_a_new_one_vouches_for_no_earlier_run() {
    let world = World::new();
    world.run(&[], &["true"]).ok();
    world.write(&key_file(&world), "-----BEGIN PRIVATE KEY-----\nhalfofit");
    world.run(&[], &["true"]).output().code(125).stderr_has("restore it").stderr_lacks("halfofit");
    world.stockade(&["key"]).output().code(2).stderr_has("receipts-v1.pem");
    fs::remove_file(key_file(&world)).unwrap();
    world.stockade(&["receipt", "last"]).output().code(1).stderr_has("another key");
}

#[test]
fn a_run_of_an_earlier_release_gets_a_receipt_that_says_what_it_lacks() {
    let world = planted("v1");
    let receipt = world.stockade(&["receipt", "7k3mqz"]).ok().stderr_has("no keyed seal").stdout;
    world.stockade(&["verify", "-"]).stdin(&receipt).output().code(1).stdout_has("--allow-unsealed");
    let accepted = world.stockade(&["verify", "-", "--allow-unsealed"]).stdin(&receipt).ok();
    accepted.stdout_has("may have been rewritten").stdout_has("manifest's digests");
}

#[test]
fn the_stored_key_seal_and_receipt_of_format_1_still_work() {
    let (world, kept) = (planted("sealed-v1"), format!("{CHECKOUT}/{FIXTURES}/receipt-v1.json"));
    let key = save(&world, "key", &["key"]);
    let then = world.stockade(&["verify", &kept, "--key", &key, "--json"]).ok().json();
    assert_eq!(then["record_checked"], "store");
    let now = predicate(&world);
    for (field, value) in then["statement"]["predicate"].as_object().unwrap() {
        assert_eq!(&now[field], value, "{field}");
    }
}
