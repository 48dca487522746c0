//! Granting an undeclared host: once, for the run, or into the manifest.

use super::waiting;
use crate::support::{Server, World};

/// Fetches a page for each line of input.
const FETCH: &str = "while read _; do curl -sf http://a.test/ || echo refused; done";

fn manifest(server: &Server) -> String {
    format!(
        "# Ours.\n[capabilities]\nfs_write = ['.']\nnetwork = ['b.test'] # for docs\n\n\
         [network]\nresolve = {{ 'a.test' = '127.0.0.1:{}' }}\n",
        server.port
    )
}

#[test]
fn a_host_is_granted_once_or_for_the_run() {
    let (world, server) = (World::new(), Server::http("page\n"));
    let file = world.write("box.toml", manifest(&server));
    let mut run = world.sh(&["--ask", "--config", &file], FETCH).spawn();
    run.send("\n");
    let step = waiting(&world);
    assert!(step["subject"] == "host:a.test:80" && step["grantable"] == true && server.connections() == 0);
    step.approve(&[]).ok();
    run.expect("page\n");
    run.send("\n\n");
    waiting(&world).approve(&["--for", "run"]).ok();
    run.finish().code(0).stdout_is("page\npage\npage\n");
    assert_eq!(world.read(&file), manifest(&server));
}

#[test]
fn a_host_goes_into_the_manifest_which_stays_trusted_and_read_only() {
    let (world, server) = (World::new(), Server::http("page\n"));
    world.write("stockade.toml", manifest(&server));
    world.stockade(&["trust"]).ok();
    let script = format!("{FETCH}; echo x >> stockade.toml || mv stockade.toml x || echo guarded");
    let mut run = world.sh(&["--ask"], &script).spawn();
    run.send("\n\n");
    waiting(&world)
        .approve(&["--for", "manifest"])
        .ok()
        .stderr_has("added \"a.test\"")
        .stderr_lacks("warning");
    run.finish().stdout_is("page\npage\nguarded\n");
    assert_eq!(world.read("stockade.toml"), manifest(&server).replace("'b.test'", "'b.test', \"a.test\""));
    world.sh(&[], FETCH).stdin("\n").ok().stdout_is("page\n");
}

#[test]
fn a_manifest_that_changed_meanwhile_gets_the_host_but_no_trust() {
    let (world, server) = (World::new(), Server::http("page\n"));
    world.write("stockade.toml", manifest(&server));
    world.stockade(&["trust"]).ok();
    let mut run = world.sh(&["--ask"], FETCH).spawn();
    run.send("\n");
    let step = waiting(&world);
    world.write("stockade.toml", "[capabilities");
    step.approve(&["--for", "manifest"]).output().code(2).stderr_has("the step still waits");
    world.write("stockade.toml", manifest(&server).replace("b.test", "c.test"));
    step.approve(&["--for", "manifest"]).ok().stderr_has("stockade trust");
    run.finish().code(0).stdout_is("page\n");
    assert!(world.read("stockade.toml").contains("'c.test', \"a.test\""));
    world.sh(&[], "true").output().code(125).stderr_has("no longer trusted");
}

#[test]
fn g9_a_manifest_that_became_a_link_is_not_written_through() {
    let (world, server) = (World::new(), Server::http("page\n"));
    let (file, other) =
        (world.write("box.toml", manifest(&server)), world.write("../outside/other.toml", ""));
    let mut run = world.sh(&["--ask", "--config", &file], FETCH).spawn();
    run.send("\n");
    let step = waiting(&world);
    std::fs::rename(world.symlink(&other, "link"), &file).unwrap();
    step.approve(&["--for", "manifest"]).output().code(2).stderr_has("cannot add the host");
    assert_eq!(world.read(&other), "");
}

#[test]
fn the_built_in_manifest_has_no_file_to_add_a_host_to() {
    let (world, server) = (World::new(), Server::http("page\n"));
    let url = format!("http://a.test:{}/", server.port);
    let run = world.run(&["--ask"], &["curl", "-sf", &url]).spawn();
    let step = waiting(&world);
    step.approve(&["--for", "manifest"]).output().code(2).stderr_has("no file").stderr_has("--for run");
    step.decline(&[]).ok();
    run.finish().code(22);
    assert!(world.list(".").is_empty());
    world.run(&["--ask", "--strict"], &["true"]).output().code(125);
}
