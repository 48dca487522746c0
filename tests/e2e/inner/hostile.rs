//! Requests that no honest client sends.

use serde_json::{Value, json};

use super::world;
use crate::support::*;

pub const CLIENT: &str = include_str!("client.py");

fn send(world: &World, fields: Value, command: &[&str]) -> Output {
    world.run(&["-q"], &[&[PYTHON, "-c", CLIENT, &fields.to_string()], command].concat()).output()
}

#[test]
fn g9_no_path_in_a_request_leads_out_of_the_parents_grants() {
    let world = world("");
    let (at, outside) = (&world.workspace, &world.outside);
    let secret = world.executable("../outside/secret", "#!/nowhere/SECRET\n");
    world.write("real/secret", "granted");
    // As if swapped in after the check.
    let link = world.symlink(outside, "link");
    let cat = |fields, folder: &str| send(&world, fields, &["cat", &format!("{folder}/secret")]);
    cat(json!({"fs_read": [format!("{at}/real")]}), &format!("{at}/real")).code(0).stdout_has("granted");
    let through = format!("{link}/secret");
    for fields in [
        json!({"fs_read": [link]}),
        json!({"fs_read": [through]}),
        json!({"fs_write": [format!("{link}/new")]}),
        json!({"fs_read": [format!("{at}/../outside")]}),
        json!({"cwd": link, "here": true}),
        json!({"cwd": outside, "here": true}),
        json!({"fs_read": [at], "program": through}),
        json!({"program": secret}),
        json!({"file": secret}),
        json!({"file": through}),
        json!({"links": [["/way", outside]], "program": "/way/secret"}),
        json!({"env": {"PATH": {"plain": outside}, "JAVA_HOME": {"plain": outside}}}),
        json!({"sockets": [secret]}),
        json!({"input": "/etc/passwd"}),
    ] {
        for folder in [&link, outside] {
            let output = cat(fields.clone(), folder).stdout_lacks("SECRET").stderr_lacks("SECRET");
            assert_ne!(output.status, Some(0), "{fields}");
        }
    }
    assert_eq!(world.list(outside), ["secret"]);
}

#[test]
fn a_request_of_another_form_is_refused() {
    let world = world("");
    send(&world, json!({}), &["true"]).code(0);
    for (fields, words) in [
        (json!({"approver": ["x"]}), "unknown field `approver`"),
        (json!({"input": "/etc/passwd"}), "pipes and terminals"),
        (json!({"fs_read": vec!["/usr"; 2000]}), "may name 1024"),
        (json!({"fs_read": ["/usr/./bin"]}), "is not resolved"),
        (json!({"limits": {"max_memory_mb": 0, "other": 1}}), "limits.other"),
        (json!({"command": []}), "no command"),
    ] {
        send(&world, fields, &["true"]).code(125).stdout_has(words);
    }
}

#[test]
fn g14_no_answer_tells_which_files_the_host_has() {
    let world = World::new();
    world.manifest("[capabilities]\nfs_write = ['work']");
    let path = format!("{}/maybe", world.outside);
    let script = format!(
        "for flag in --read --write --hide --exec --config; do stockade run $flag {path} -- true; echo $?; done
         stockade run -- {path}; echo $?
         stockade run -- sh -c 'cat {path}; {path}; true > {path}/new; exit 0'; echo $?"
    );
    let told = || world.sh(&[], &format!("({script}) 2>&1")).output().stdout;
    let absent = told();
    assert!(absent.contains(&format!("read:{path}")), "{absent}");
    world.mkdir(&path);
    assert_eq!(told(), absent);
}
