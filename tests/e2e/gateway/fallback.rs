//! When a route's fallback is used, and what it is sent.

use std::io;

use serde_json::json;

use super::provider::{Provider, ask, chat, sse, statuses, usual};
use super::{CHAT, ends, message, post};
use crate::support::World;

/// Fails as the model's name says.
fn failing() -> Provider {
    Provider::new(|seen, reply| match seen.body["model"].as_str().unwrap() {
        "silent" => Err(io::ErrorKind::Other.into()),
        "cut" => {
            reply.begin()?;
            reply.piece(&sse(&usual(seen).1[0]))?;
            Err(io::ErrorKind::Other.into())
        }
        status => reply.send(status.parse().unwrap(), "Retry-After: 7\r\n", "its own words"),
    })
}

fn world_of(main: &Provider, main_lines: &str, spare: &Provider, spare_lines: &str) -> World {
    let world = World::new();
    let routes = main.route("main", "openai", main_lines) + &spare.route("spare", "openai", spare_lines);
    world.manifest(format!("[policy]\non_denial = 'warn'\n{routes}"));
    world
}

#[test]
fn a_fallback_is_used_on_connection_errors_429_and_5xx() {
    let (main, spare) = (failing(), Provider::usual());
    let world = world_of(&main, "fallback = 'spare'", &spare, "price = { input = 10, output = 50 }");
    let requests =
        ["silent", "429", "500", "529", "400", "401"].map(|model| post(CHAT, json!({"model": model})));
    assert_eq!(statuses(&ask(&world, &requests)), [200, 200, 200, 200, 400, 401]);
    assert_eq!((spare.seen().len(), world.events_of("fallback").len()), (4, 4));
    assert!(ends(&world)[..4].iter().all(|end| end["route"] == "spare" && end["cost_usd"] == 0.002));
    drop(main);
    assert_eq!(statuses(&ask(&world, &requests[5..])), [200]);
}

#[test]
fn without_one_the_failure_is_passed_on_and_costs_nothing() {
    let (main, spare) = (failing(), Provider::usual());
    let world = world_of(&main, "", &spare, "");
    let requests = [post(CHAT, json!({"model": "429"}))];
    let answer = ask(&world, &requests).remove(0);
    assert_eq!([&answer["text"], &answer["headers"]["retry-after"]], ["its own words", "7"]);
    assert_eq!([&ends(&world)[0]["http_status"], &ends(&world)[0]["usage"]["input"]], [429, 0]);
    drop(main);
    let answer = ask(&world, &requests).remove(0);
    assert!(answer["status"] == 502 && message(&answer).contains("route `main`"), "{answer}");
    assert_eq!((&ends(&world)[0]["usage"]["input"], spare.seen().len()), (&json!(0), 0));
}

#[test]
fn a_stream_that_breaks_is_not_sent_elsewhere_and_does_not_pass_for_whole() {
    let (main, spare) = (failing(), Provider::usual());
    let world = world_of(&main, "fallback = 'spare'", &spare, "");
    let answer = ask(&world, &[post(CHAT, json!({"model": "cut", "stream": true}))]).remove(0);
    let text = answer["text"].as_str().unwrap();
    assert!(answer["broken"] == true && text.contains("Hello") && text.contains("server_error"), "{answer}");
    assert_eq!((spare.seen().len(), &ends(&world)[0]["usage"]["estimated"]), (0, &json!(true)));
}

#[test]
fn a_connection_that_breaks_after_the_last_event_spoils_nothing() {
    let provider = Provider::new(|seen, reply| {
        reply.begin()?;
        reply.piece(&usual(seen).1.iter().map(sse).collect::<String>())?;
        Err(io::ErrorKind::Other.into())
    });
    let world = super::world_of(&provider, "", "");
    let answer = ask(&world, &[post(CHAT, json!({"stream": true}))]).remove(0);
    assert!(
        answer["broken"].is_null() && answer["text"].as_str().unwrap().ends_with("[DONE]\n\n"),
        "{answer}"
    );
}

#[test]
fn a_fallback_is_sent_only_what_its_own_route_permits() {
    let (main, spare) = (failing(), Provider::usual());
    let lenient = "fallback = 'spare'\npersonal_data = 'allow'";
    let request =
        |model| post(CHAT, json!({"model": model, "messages": chat("ask jo@mail.test")["messages"]}));
    let world = world_of(&main, lenient, &spare, "allow = ['500']");
    assert_eq!(statuses(&ask(&world, &[request("500"), request("503")])), [200, 503]);
    assert!(main.seen()[0].text.contains("jo@mail.test") && !spare.seen()[0].text.contains("jo@mail.test"));
    let world = world_of(&main, lenient, &spare, "personal_data = 'refuse'");
    assert_eq!((statuses(&ask(&world, &[request("500")])), spare.seen().len()), (vec![500], 1));
}
