//! Records that were changed after the run, by somebody who can write the store but has no key.

use std::fs;

use serde_json::{Value, json};
use stockade_record::{Event, Store, digest};

use super::{last_id, predicate, save, stored};
use crate::support::World;

fn lines(events: &[Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

/// Gives the events a chain that is whole, and returns its head.
fn rechain(events: &mut [Value]) -> String {
    let mut prev = "0".repeat(64);
    for (index, event) in events.iter_mut().enumerate() {
        (event["seq"], event["prev"]) = (json!(index + 1), json!(prev));
        prev = digest(event.to_string().as_bytes());
    }
    prev
}

/// Replaces the run's record and plain seal, so that `trace` finds nothing amiss.
fn rewrite(world: &World, record: &str, mut events: Vec<Value>) {
    let head = rechain(&mut events);
    let ended = events.last().unwrap()["kind"] == "exit";
    world.write(record, lines(&events));
    world.write(&record.replace("record.jsonl", "seal"), if ended { head + "\n" } else { String::new() });
    world.stockade(&["trace", "last"]).ok();
}

fn refused_once() -> World {
    let world = World::new();
    world.sh(&[], "uname > a; echo > /etc/passwd; cat a > b").ok();
    world
}

#[test]
fn changing_dropping_adding_reordering_or_truncating_events_fails_verify() {
    let (world, other) = (refused_once(), World::new());
    let (events, record) = (world.events(), stored(&world, "record.jsonl"));
    let receipt = save(&world, "receipt", &["receipt", "last"]);
    let given = |text: &str| other.stockade(&["verify", &receipt, "--record", "-"]).stdin(text).output();
    let mut rng = fastrand::Rng::with_seed(7);
    for round in 0..30 {
        let (mut forged, at) =
            (events.clone(), if round < 5 { events.len() - 1 } else { rng.usize(1..events.len()) });
        match round % 5 {
            0 => forged[at]["target"] = json!("forged"),
            1 => drop(forged.remove(at)),
            2 => forged.insert(at + 1, events[rng.usize(1..events.len())].clone()),
            3 => forged.swap(at - 1, at),
            _ => forged.truncate(at),
        }
        given(&lines(&forged)).code(1).stdout_has("NOT VALID");
        rewrite(&world, &record, forged);
        given(&world.read(&record)).code(1).stdout_lacks("BROKEN");
        world.stockade(&["verify", &receipt]).output().code(1).stdout_has("NOT VALID");
        world.stockade(&["receipt", "last"]).output().code(1).stdout_is("").stderr_has("after the run");
    }
    let whole = lines(&events);
    for text in [
        "",
        whole.trim_end(),
        &format!("{whole}{{"),
        &format!("{whole}\n"),
        &whole.replace("\"v\":1", "\"v\":2"),
    ] {
        given(text).code(1);
    }

    given(&whole).code(0);
    rewrite(&world, &record, events);
    world.stockade(&["verify", &receipt]).ok();
    world.stockade(&["receipt", "last"]).ok().stdout_is(&world.read(&receipt));
    world.write(&record, whole.replacen("deny", "allow", 1));
    world.stockade(&["receipt", "last"]).output().code(1).stderr_has("BROKEN at line");
    fs::remove_file(&record).unwrap();
    world.stockade(&["verify", &receipt]).output().code(1);
}

#[test]
fn the_keyed_seal_cannot_be_dropped_moved_back_or_borrowed() {
    let world = refused_once();
    let (mut events, record, mac) = (world.events(), stored(&world, "record.jsonl"), stored(&world, "mac"));
    let (id, sealed) = (last_id(&world), world.read(&mac));
    let refused =
        |id: &str, why: &str| drop(world.stockade(&["receipt", id]).output().code(1).stderr_has(why));

    let folder = stored(&world, "");
    world.host(&["cp", "-r", &folder, &folder.replace(&id, "222222")]).ok();
    refused("222222", "another id");
    fs::remove_dir_all(folder.replace(&id, "222222")).unwrap();

    world.write(&mac, sealed.replace(&format!("\"events\":{},", events.len()), "\"events\":2,"));
    rewrite(&world, &record, events[..2].to_vec());
    refused(&id, "does not fit");
    for (text, why) in [("", "damaged"), ("{\"v\":2}", "upgrade")] {
        world.write(&mac, text);
        world.stockade(&["receipt", &id]).output().code(2).stderr_has(why);
    }
    fs::remove_file(&mac).unwrap();
    refused(&id, "has been removed");

    // Dressed up as a run of an earlier release, it gets a receipt, which does not pass.
    events[0].as_object_mut().unwrap().remove("inputs").unwrap();
    rewrite(&world, &record, events);
    let receipt = save(&world, "receipt", &["receipt", &id]);
    world.stockade(&["verify", &receipt]).output().code(1).stdout_has("no keyed seal");
}

pub fn only_sealed_events_of_a_crashed_run_count(world: &World) {
    let (events, record, before) = (world.events(), stored(world, "record.jsonl"), predicate(world));
    let last = |kind: &str| json!({"v": 1, "time": events[0]["time"], "kind": kind, "answer": "approved", "status": 0});
    rewrite(world, &record, [&events[..], &[last("approval"), last("exit")]].concat());
    let after = predicate(world);
    assert_eq!(
        json!([after["ending"], after["approvals"], after["steps"]]),
        json!(["crashed", [], before["steps"]])
    );
    assert!(after["lacks"].to_string().contains("never sealed"), "{after}");

    rewrite(world, &record, events.into_iter().filter(|event| event["verdict"] != "deny").collect());
    world.stockade(&["receipt", "last"]).output().code(1).stderr_has("does not fit");
}

#[test]
fn a_receipt_lists_child_runs_and_vouches_for_none_that_was_rewritten() {
    let world = refused_once();
    let (parent, store) = (last_id(&world), Store::new(format!("{}/stockade", world.state).as_ref()));
    let children = [Some(&parent), Some(&parent), None].map(|parent| {
        let mut writer = store.create(u64::MAX).unwrap();
        writer
            .append(&mut Event {
                parent: Some(parent.map_or("222222", |id| id).into()),
                ..Event::new("start", "tool")
            })
            .unwrap();
        writer.append(&mut Event { status: Some(3), ..Event::new("exit", "3") }).unwrap();
        (writer.id().to_owned(), format!("{}/record.jsonl", writer.folder().display()))
    });
    let events = world
        .read(&children[1].1)
        .lines()
        .map(|line| line.replace("tool", "fool").parse().unwrap())
        .collect();
    rewrite(&world, &children[1].1, events);

    let said = predicate(&world);
    let listed = said["children"].as_array().unwrap();
    let of = |index: usize| listed.iter().find(|child| child["run"] == children[index].0).unwrap();
    assert_eq!((listed.len(), &of(0)["status"]), (2, &json!(3)));
    assert_eq!(of(0)["record"]["sha256"], digest(world.read(&children[0].1).as_bytes()));
    assert!(of(1)["record"].is_null() && said["lacks"].to_string().contains(&children[1].0), "{said}");
}
