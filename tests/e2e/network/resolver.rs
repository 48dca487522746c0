//! G3 and G4: what is looked up, and which answers are dialled, with a resolver of the test's own.

use serde_json::json;

use super::*;

/// Runs `script` in a box beside the servers of `resolver.py`, and returns their report.
fn beside_resolver(world: &World, script: &str) -> Value {
    let user: &[&str] = if is_root() { &[] } else { &["--map-current-user", "--keep-caps"] };
    let unshare = [&["unshare", "--net", "--mount"], user].concat();
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
    let run = world.sh(&[], script).env("PATH", &path);
    run.under(&[PYTHON, "-c", include_str!("resolver.py")]).under(&unshare).ok().json()
}

/// Prints "yes" or "no" for each name.
fn fetch(curl: &str, names: &[&str]) -> String {
    format!("for name in {}; do {curl} http://$name/ || printf no; printf ' '; done", names.join(" "))
}

#[test]
fn g3_a_wildcard_reaches_public_addresses_only() {
    let world = World::new();
    let labels =
        ["link-local", "loopback", "loopback6", "mapped-loopback", "mapped-private", "private", "zero"];
    let names = labels.map(|label| format!("{label}.wild.test"));
    let all = [&names.each_ref().map(String::as_str)[..], &["public.wild.test", "listed.wild.test"]].concat();
    for (rule, curl) in [("*.wild.test", CURLS[0]), ("*.wild.test", CURLS[1]), ("*", CURLS[0])] {
        allow(&world, &[rule], &[]);
        let report = beside_resolver(&world, &fetch(curl, &all));
        assert_eq!(report["stdout"], "no ".repeat(names.len()) + "yes yes ", "{report:#}");
        assert_eq!((&report["reached"], &report["status"]), (&json!(["11.0.0.1", "11.0.0.1"]), &json!(123)));
        assert_eq!(world.denials(), names.each_ref().map(|name| format!("host:{name}:80")));
    }
}

#[test]
fn g3_an_exact_name_may_be_private_but_not_the_host_itself() {
    let world = World::new();
    let names = [
        "private.test",
        "mapped-private.test",
        "loopback.test",
        "mapped-loopback.test",
        "zero.test",
        "link-local.test",
    ];
    allow(&world, &names, &[]);
    for curl in CURLS {
        let report = beside_resolver(&world, &fetch(curl, &names));
        assert_eq!(report["stdout"], "yes yes no no no no ", "{report:#}");
        assert_eq!(report["reached"], json!(["10.0.0.1", "10.0.0.1"]));
    }
    allow(&world, &["169.254.0.7"], &[]);
    for curl in CURLS {
        assert_eq!(beside_resolver(&world, &fetch(curl, &["169.254.0.7", "10.0.0.1"]))["stdout"], "yes no ");
    }
}

#[test]
fn g4_only_a_name_that_is_about_to_be_dialled_is_looked_up() {
    let world = World::new();
    allow(&world, &["*.wild.test", "public.db.test:5432"], &[]);
    // A denied name, a denied port, a name that does not exist, and the control.
    let names = ["public.secret.test", "public.db.test", "missing.wild.test", "public.wild.test"];
    for curl in CURLS {
        let report = beside_resolver(
            &world,
            &format!("getent hosts public.unused.wild.test >&2; {}", fetch(curl, &names)),
        );
        assert_eq!(report["stdout"], "no no no yes ", "{report:#}");
        // Neither has taken the host's search domain.
        assert_eq!(report["asked"], json!(["missing.wild.test", "public.wild.test"]));
    }
}

#[test]
fn an_exact_short_name_takes_the_hosts_search_domain() {
    let world = World::new();
    allow(&world, &["private"], &[]);
    for curl in CURLS {
        let report = beside_resolver(&world, &fetch(curl, &["private"]));
        assert_eq!((&report["stdout"], &report["asked"]), (&json!("yes "), &json!(["private.corp.test"])));
    }
}

#[test]
fn an_address_that_never_answers_does_not_hide_the_next() {
    let world = World::new();
    allow(&world, &["half-dead.test"], &[]);
    let report = beside_resolver(&world, &fetch(CURLS[0], &["half-dead.test"]));
    assert_eq!((&report["stdout"], &report["reached"]), (&json!("yes "), &json!(["11.0.0.1"])));
}
