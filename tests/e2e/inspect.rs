//! Inspected hosts: every way to one meets its rules, and what HTTP can carry arrives whole.

mod guards;
mod protocols;
mod runtimes;
mod servers;
mod waits;

pub use servers::{Ca, Https, Speaks};

use crate::support::{Cmd, PYTHON, World, which};

/// Rules that inspect `host`, and allow all but the paths below `/secret`.
fn rules(host: &str) -> String {
    format!("[[http]]\nhost = '{host}'\nallow = ['* /**']\ndeny = ['* /secret/**']\n")
}

/// A world whose manifest inspects `api.test`, and that host's server.
fn inspected(speaks: Speaks, script: &str) -> (World, Https) {
    let world = World::new();
    let ca = Ca::new(&world);
    let api = Https::speaking(speaks, &world, &ca, "api.test", script);
    manifest(&world, "", &(rules("api.test") + &ca.network(&[&api])));
    (world, api)
}

/// `network` is the inside of that list.
fn manifest(world: &World, network: &str, tables: &str) {
    let grants = format!("[capabilities]\nfs_write = ['${{PWD}}']\nnetwork = [{network}]\n");
    world.manifest(format!("{grants}[policy]\non_denial = 'warn'\n{tables}"));
}

/// Runs Python that can open connections by hand.
fn python(world: &World, script: &str) -> Cmd {
    const PRELUDE: &str = r#"
import socket, ssl, sys
def plain(host='api.test', port=443): return socket.create_connection((host, port))
def proxy(): return plain('198.18.0.1', 3128)
def secure(stream=None, name='api.test'):
    return ssl.create_default_context().wrap_socket(stream or plain(), server_hostname=name)
def until(stream, end):
    data = b''
    while not data.endswith(end) and (byte := stream.recv(1)): data += byte
    return data
def status(stream, request):
    try:
        stream.sendall(request)
        return until(stream, b'\r\n\r\n')[9:12].decode() or 'closed'
    except OSError: return 'closed'
"#;
    world.run(&[], &[PYTHON, "-c", &format!("{PRELUDE}{script}")])
}

fn node(world: &World, script: &str) -> Cmd {
    world.run(&[], &[&which("node"), "-e", script])
}

/// The reasons of the denials that are about a connection. Each must have a fix.
#[track_caller]
fn refusals(world: &World) -> Vec<String> {
    let denied = world.events_of("host").into_iter().filter(|event| event["verdict"] == "deny");
    let explained = denied.inspect(|event| assert!(event["fix"].is_string(), "{event}"));
    explained.map(|event| event["reason"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn assert_refusals(world: &World, expected: &[&str]) {
    let found = refusals(world);
    let fits = found.len() == expected.len()
        && expected.iter().all(|part| found.iter().any(|one| one.contains(part)));
    assert!(fits, "expected {expected:#?}, found {found:#?}");
}
