//! Paging, filters and counts, on records that take many windows.

use std::fs::File;
use std::io::Write;

use serde_json::{Value, json};

use super::Page;
use crate::support::World;

fn event(seq: usize, kind: &str, target: &str, verdict: &str) -> Value {
    json!({"v": 1, "seq": seq, "time": "2027-01-05T10:00:00Z", "kind": kind, "target": target, "verdict": verdict, "prev": ""})
}

fn keep(world: &World, id: &str, events: &[Value]) -> String {
    let text: String = events.iter().map(|event| format!("{event}\n")).collect();
    world.write(&format!("{}/stockade/runs/{id}/record.jsonl", world.state), text)
}

/// The `seq` of every event that the filter lets through, page by page.
fn walk(page: &Page, filter: &str, forward: bool) -> Vec<Value> {
    let (mut seqs, mut place) = (Vec::new(), if forward { "after=0".to_owned() } else { String::new() });
    loop {
        let reply = page.get(&format!("runs/bbbbbb/events?{filter}&{place}"));
        let found = reply["events"].as_array().unwrap();
        assert!(found.len() <= 200);
        let at = if forward { seqs.len() } else { 0 };
        seqs.splice(at..at, found.iter().map(|event| event["seq"].clone()));
        place = if forward { format!("after={}", reply["to"]) } else { format!("before={}", reply["from"]) };
        if reply["more"] == false {
            return seqs;
        }
    }
}

fn account(page: &Page) -> Value {
    std::iter::repeat_with(|| page.get("runs/bbbbbb")).find(|account| account["read"].is_null()).unwrap()
}

#[test]
fn pages_in_either_direction_hold_each_event_that_fits_once() {
    let (world, mut random) = (World::new(), fastrand::Rng::with_seed(7));
    let events: Vec<_> = (1..=1200)
        .map(|seq| {
            let word =
                random.choice(["plain", "NeedLe\"é", "\"kind\":\"exec\"", "\"verdict\":\"deny\""]).unwrap();
            let target = "x".repeat(random.usize(..4000)) + word;
            event(
                seq,
                random.choice(["read", "exec"]).unwrap(),
                &target,
                random.choice(["allow", "deny"]).unwrap(),
            )
        })
        .collect();
    keep(&world, "bbbbbb", &events);
    let page = Page::open(&world, &[]);
    type Fits = fn(&Value) -> bool;
    let filters: [(&str, Fits); 4] = [
        ("", |_| true),
        ("kind=exec&verdict=deny", |it| it["kind"] == "exec" && it["verdict"] == "deny"),
        ("text=needle%22%C3%A9", |it| it["target"].as_str().unwrap().ends_with('é')),
        ("text=2027", |_| false),
    ];
    for (filter, fits) in filters {
        let expected: Vec<_> = events.iter().filter(|it| fits(it)).map(|it| it["seq"].clone()).collect();
        assert_eq!(
            [walk(&page, filter, true), walk(&page, filter, false)],
            [expected.clone(), expected],
            "{filter}"
        );
    }
    let count = |field: &str, value: &str| events.iter().filter(|it| it[field] == value).count();
    let account = account(&page);
    assert_eq!(account["kinds"], json!({"exec": count("kind", "exec"), "read": count("kind", "read")}));
    assert_eq!(account["denials"], count("verdict", "deny"));
}

#[test]
fn a_record_is_read_on_as_it_grows_and_past_damage() {
    let world = World::new();
    let path = keep(&world, "bbbbbb", &[event(1, "read", "/a", "deny")]);
    let (page, mut file) = (Page::open(&world, &[]), File::options().append(true).open(path).unwrap());
    let line = format!("{}\n", event(2, "read", "/b", "deny"));
    let (first, rest) = line.split_at(90);
    let damage = format!("{}\nnot an event\n{}\n", "x".repeat(3 << 20), event(3, "read", "/c", "deny"));
    for (more, count) in [(first, 1), (rest, 2), (&damage, 3)] {
        file.write_all(more.as_bytes()).unwrap();
        assert_eq!(account(&page)["denials"], count);
        assert_eq!([walk(&page, "", true).len(), walk(&page, "", false).len()], [count; 2]);
    }
}

#[test]
fn runs_are_paged_and_filtered_and_those_that_are_removed_go() {
    let world = World::new();
    for number in 0..64 {
        let mut start = event(1, "start", "", "allow");
        (start["command"], start["agent"]) =
            (json!(["job", format!("n{number}")]), json!(["odd", "even"][1 - number % 2]));
        keep(&world, &format!("bbbb{}{}", 2 + number / 8, 2 + number % 8), &[start]);
    }
    let page = Page::open(&world, &[]);
    let sizes = |query: &str| {
        let list = page.get(&format!("runs?{query}"));
        (list["total"].as_u64().unwrap(), list["runs"].as_array().unwrap().len())
    };
    let queries = ["", "skip=50", "agent=odd", "text=JOB+n63", "state=running"];
    assert_eq!(queries.map(sizes), [(64, 50), (64, 14), (32, 32), (1, 1), (0, 0)]);
    world.stockade(&["prune", "--keep", "3"]).ok();
    assert_eq!(sizes("state=crashed"), (3, 3));
}
