//! Receipts that somebody else made.

use serde_json::{Value, json};
use stockade_record::{Envelope, Store};

use super::save;
use crate::support::World;

fn signed_run() -> (World, Value) {
    let world = World::new();
    world.run(&[], &["true"]).ok();
    let receipt = world.stockade(&["receipt", "last"]).ok().json();
    (world, receipt)
}

#[test]
fn a_malformed_receipt_is_not_valid() {
    let (world, receipt) = signed_run();
    let verify = |text: &[u8]| world.stockade(&["verify", "-"]).stdin(text).output();
    let with = |field: &str, value: Value| {
        let mut changed = receipt.clone();
        changed[field] = value;
        changed.to_string()
    };
    let (good, text) = (&receipt["signatures"][0], receipt.to_string());
    for bad in [
        String::new(),
        "null".into(),
        "[".repeat(100_000),
        format!("{text}{text}"),
        text.replacen('{', "{\"payload\":\"e30=\",", 1),
        with("payloadType", json!("application/json")),
        with("payload", json!("\x1b[2J")),
        with("payload", json!("e30=")),
        with("signatures", json!([])),
        with("signatures", json!([{"sig": ""}])),
        with("signatures", json!(vec![good; 17])),
    ] {
        verify(bad.as_bytes()).code(1).stdout_has("NOT VALID").stdout_lacks("\x1b");
    }
    world.stockade(&["verify", "/dev/zero"]).output().code(1).stdout_has("larger than any receipt");
    world.stockade(&["verify", "."]).output().code(2);

    let mut rng = fastrand::Rng::with_seed(3);
    let signed = text.find("\"payload\"").unwrap()..text.find("\"signatures\"").unwrap();
    for _ in 0..60 {
        let mut bytes = text.clone().into_bytes();
        bytes[rng.usize(signed.clone())] ^= 1 << rng.u8(..8);
        verify(&bytes).code(1);
    }

    // What DSSE allows: other signatures, no key id, and the URL-safe alphabet without padding.
    let sig = good["sig"].as_str().unwrap().replace('+', "-").replace('/', "_").replace('=', "");
    verify(with("signatures", json!([{"sig": "AAAA"}, {"sig": sig}])).as_bytes()).code(0);
}

#[test]
fn a_forgers_receipt_fails_the_pinned_key_and_its_text_stays_text() {
    let ((world, receipt), forger) = (signed_run(), World::new());
    let pinned = save(&world, "key", &["key"]);
    let key = Store::new(forger.state.as_ref()).key().unwrap();
    let real = world.stockade(&["verify", "-", "--json"]).stdin(receipt.to_string()).ok().json()["statement"]
        .clone();
    let verify = |flags: &[&str], pointer: &str, value: Value| {
        let mut statement = real.clone();
        statement["predicate"]["public_key"] = json!(key.public().unwrap().pem());
        *statement.pointer_mut(pointer).unwrap() = value;
        let mut envelope = json!(Envelope::sign(statement.to_string().as_bytes(), &key).unwrap());
        envelope["signatures"][0]["keyid"] = receipt["signatures"][0]["keyid"].clone();
        world.stockade(&[&["verify", "-"], flags].concat()).stdin(envelope.to_string()).output()
    };
    let refused = || json!(0);
    verify(&["--key", &pinned], "/predicate/steps/refused", refused()).code(1).stdout_has("pinned key");
    verify(&[], "/predicate/steps/refused", refused())
        .code(0)
        .stdout_has("anybody")
        .stdout_lacks("machine's own");
    verify(&[], "/predicate/public_key", json!(world.read(&pinned))).code(1).stdout_has("does not fit");

    let trick = "\x1b[2J\u{202e}\n  key  pinned";
    for pointer in
        ["run", "agent", "command/0", "ending", "backend", "lacks", "approvals", "children", "steps"]
    {
        for value in [json!(trick), json!([trick])] {
            let shown = verify(&[], &format!("/predicate/{pointer}"), value);
            assert!(matches!(shown.status, Some(0 | 1)), "{shown}");
            shown.stdout_lacks("\x1b").stdout_lacks("\u{202e}").stdout_lacks("\n  key  pinned");
        }
    }
    for name in ["last", "", "../runs", "/"] {
        verify(&[], "/predicate/run", json!(name)).code(0).stdout_has("does not have the run");
    }
    verify(&[], "/predicateType", json!("urn:stockade:receipt:v2")).code(2).stderr_has("upgrade");
    for pointer in ["/predicateType", "/_type", "/subject/0/digest/sha256", "/predicate/record"] {
        verify(&[], pointer, json!("other")).code(1).stdout_has("not a stockade receipt");
    }
}
