//! `suggest-manifest`: from a loose run and its trace to a tight manifest that the same job passes under.

mod jobs;
mod requests;
mod traces;

use std::os::unix::net::UnixListener;

use serde_json::json;

use crate::support::*;

/// Runs a script under this world's manifest, with its trace in `trace.jsonl` beside that manifest.
fn traced(world: &World, flags: &[&str], script: &str) -> Cmd {
    world.sh(&[&["--trace", "../trace.jsonl"], flags].concat(), script)
}

fn suggest(world: &World, flags: &[&str]) -> Cmd {
    world.stockade(&[&["suggest-manifest", "--trace", "../trace.jsonl"], flags].concat())
}

/// Writes the suggestion to `tight.toml`, beside the world's manifest.
#[track_caller]
fn tighten(world: &World, flags: &[&str]) -> Output {
    suggest(world, &[&["--output", "../tight.toml"], flags].concat()).ok().stdout_is("")
}

fn strict(world: &World, script: &str) -> Cmd {
    world.stockade(&["run", "--strict", "--config", "../tight.toml", "--", "sh", "-c", script])
}

/// The entries of one list in `tight.toml`, sorted.
#[track_caller]
fn list(world: &World, key: &str) -> Vec<String> {
    let document: toml_edit::DocumentMut = world.read("../tight.toml").parse().unwrap();
    let list = document.get("capabilities").and_then(|table| table.get(key)?.as_array());
    let text =
        |value: &toml_edit::Value| value.as_str().map_or(value.to_string().trim().into(), String::from);
    let mut entries: Vec<_> = list.into_iter().flatten().map(text).collect();
    entries.sort();
    entries
}

const NONE: [&str; 0] = [];

#[test]
fn grants_shrink_and_the_rest_of_the_text_stays() {
    let world = World::new();
    world.write("../notes/today", "notes\n");
    world.write("../data/2027/in", "data\n");
    world.write("../data/2026/in", "old\n");
    world.manifest(
        "# The nightly job.\n[agent]\nname = 'nightly' # in records\n\n[capabilities]\nfs_write = [\n\
         \x20   # Ours.\n    'work', # the checkout\n    'outside', # a leftover\n    'notes',\n] # end\n\
         fs_read = ['data']\nfs_hide = ['work/.env']\npublish = [3000]\n\n[limits]\nmax_wall_sec = 60\n",
    );
    let script = "cat ../notes/today ../data/2027/in > out";
    traced(&world, &[], script).ok();
    let output = suggest(&world, &[]).ok().stdout_is(
        "# The nightly job.\n[agent]\nname = 'nightly' # in records\n\n[capabilities]\nfs_write = [\n\
         \x20   # Ours.\n    'work', # the checkout\n] # end\nfs_read = [\"./data/2027\", \"notes\"]\n\
         fs_hide = ['work/.env']\npublish = []\nexec = [\"cat\", \"sh\"]\n\n[limits]\nmax_wall_sec = 60\n",
    );
    output.stderr_has("never used").stderr_has("only read").stderr_has("narrowed to what was used");
    let report = suggest(&world, &["--json"]).ok().stderr_is("").json();
    let dropped = json!({"action": "dropped", "key": "fs_write", "entry": "outside", "reason": "never used"});
    assert!(report["changes"].as_array().unwrap().contains(&dropped), "{report}");
    tighten(&world, &[]);
    assert_eq!(report["manifest"], world.read("../tight.toml"));
    strict(&world, script).ok();
    strict(&world, "cat ../data/2026/in").output().code(123);
}

#[test]
fn the_starting_folder_and_what_protects_part_of_it_stay() {
    let world = World::new();
    world.mkdir("vendor");
    world.manifest("[capabilities]\nfs_write = ['${PWD}']\nfs_read = ['work/vendor']");
    traced(&world, &[], ": > new").ok();
    tighten(&world, &[]);
    assert_eq!([list(&world, "fs_write"), list(&world, "fs_read")], [["${PWD}"], ["work/vendor"]]);
    traced(&world, &[], "true").ok();
    tighten(&world, &[]);
    assert_eq!(list(&world, "fs_read"), ["${PWD}"]);
    strict(&world, "pwd").ok().stdout_has(&world.workspace);
}

#[test]
fn grants_from_flags_are_carried_and_scratch_space_is_not() {
    let (world, server) = (World::new(), Server::http("hello"));
    let (file, out) = (world.write("../outside/one", "one"), world.mkdir("../out"));
    let host = format!("localhost:{}", server.port);
    let script = format!(
        "set -e; cat {file} > copy; mkdir {out}/$$-$(date +%N); echo > /tmp/x; echo > ~/x; \
         curl -sS --noproxy '' http://{host}/"
    );
    traced(&world, &["--read", &file, "--write", &out, "--host", &host], &script).ok();
    tighten(&world, &[]).stderr_has("a new manifest");
    assert_eq!(list(&world, "fs_read"), ["./outside/one"]);
    assert_eq!(list(&world, "fs_write"), ["./out", "./work"]);
    assert_eq!(list(&world, "network"), [host]);
    strict(&world, &script).ok().stdout_is("hello");
}

#[test]
fn a_denial_that_a_flag_made_is_not_lost_in_silence() {
    let world = World::new();
    world.write(".env", "made-up");
    traced(&world, &["--hide", ".env"], "cat .env; true").ok();
    tighten(&world, &[]).stderr_has(".env was denied, but these lists allow it");
}

#[test]
fn a_device_stays_only_if_it_was_used() {
    let world = World::new();

    // Not every machine has a device to hand in, so the event is made from that of a granted file.
    traced(&world, &[], "echo > /dev/null; echo > file").ok();
    let trace = world.read("../trace.jsonl").replace(&world.path("file"), "/dev/nvidia0");
    world.write("../trace.jsonl", trace);
    tighten(&world, &["--config", &world.manifest("[capabilities]\ndevices = ['gpu', 'kvm']")]);
    assert_eq!(list(&world, "devices"), ["gpu"]);
}

#[test]
fn both_ends_of_a_rename_stay_in_one_grant() {
    let world = World::new();
    world.write("../outside/spool/new/job", "");
    world.mkdir("../outside/spool/done");
    world.manifest("[capabilities]\nfs_write = ['outside']");
    traced(&world, &[], &format!("cd {}/spool && mv new/job done/job", world.outside)).ok();
    tighten(&world, &[]);
    assert_eq!([list(&world, "fs_write"), list(&world, "fs_read")].concat(), ["./outside/spool"]);
}

#[test]
fn hosts_and_sockets_narrow_to_those_used() {
    let (world, server) = (World::new(), Server::http("hello"));
    let _listeners =
        ["used", "idle"].map(|name| UnixListener::bind(world.path(&format!("../{name}"))).unwrap());
    world.manifest(format!(
        "[capabilities]\nnetwork = ['*', '*.test:8080', 'idle.test']\nsockets = ['used', 'idle']\n\
         [network]\nresolve = {{ 'a.test' = '127.0.0.1:{0}', 'b.test' = '127.0.0.1:{0}' }}",
        server.port
    ));
    let script = format!(
        "curl -sS a.test b.test:8080 && {PYTHON} -c \"import socket; socket.socket(1).connect('{}/used')\"",
        world.root
    );
    traced(&world, &[], &script).ok();
    tighten(&world, &[]);
    assert_eq!(list(&world, "network"), ["a.test:80", "b.test:8080"]);
    assert_eq!(list(&world, "sockets"), ["used"]);
    assert_eq!(list(&world, "fs_read"), NONE);
    strict(&world, &script).ok().stdout_is("hellohello");
}

#[test]
fn denials_are_comments_until_included_and_credentials_always() {
    let world = World::new();
    let (notes, key) = (world.write("../outside/notes", ""), world.write("../home/.ssh/id", "made-up"));
    world.write(".env", "");
    world.manifest(
        "[capabilities]\nfs_write = ['work']\nfs_hide = ['work/.env']\n[policy]\non_denial = 'warn'",
    );
    let out = world.mkdir("../out");
    let fair = format!("cat {notes}; echo > {out}/new");
    traced(&world, &[], &format!("{fair}; cat {key} .env; curl -s api.test:81; true")).ok();
    tighten(&world, &[]).stderr_has("CREDENTIALS");
    let text = world.read("../tight.toml");
    for line in ["fs_read = [\"./outside/notes\"]", "fs_write = [\"./out\"]", "network = [\"api.test:81\"]"] {
        assert!(text.contains(&format!("\n#   {line}")), "{text}");
    }
    assert_eq!(list(&world, "fs_read"), ["work"]);

    // From the first suggestion, whose comments are replaced.
    tighten(&world, &["--include-denied", "--config", "../tight.toml"]).stderr_has("hidden from the box");
    assert_eq!(list(&world, "fs_read"), ["./outside/notes", "work"]);
    assert_eq!(list(&world, "network"), ["api.test:81"]);
    assert_eq!(world.read("../tight.toml").matches("CREDENTIALS").count(), 1);
    strict(&world, &fair).ok();
    strict(&world, &format!("cat {key}")).output().code(123);
}

#[test]
fn a_missing_folder_is_offered_and_a_missing_file_is_not() {
    let world = World::new();
    world.manifest("[capabilities]\nfs_write = ['work']\n[policy]\non_denial = 'warn'");
    traced(&world, &[], "mkdir -p ../new/inner; mkdir '../odd*'; echo > ../file; true").ok();
    tighten(&world, &["--include-denied"]).stderr_has("file (denied, and no entry can allow it)");
    assert_eq!(list(&world, "fs_write"), ["./new"]);
    strict(&world, "mkdir -p ../new/inner").ok();
    assert!(world.exists("../new/inner"));
}

#[test]
fn a_hidden_path_gets_no_entry() {
    let world = World::new();
    world.write(".env", "made-up");
    world.manifest("[capabilities]\nfs_write = ['work']\nfs_hide = ['work/.env']");
    traced(&world, &[], "cat .env; echo > .env; true").output().code(123);
    let report = suggest(&world, &["--json", "--include-denied"]).ok().json();
    let suggestions = report["suggestions"].as_array().unwrap();
    assert_eq!(suggestions.len(), 2, "{report}");
    for advice in suggestions {
        assert!(advice["entry"].is_null(), "{advice}");
        assert!(advice["reason"].as_str().unwrap().ends_with("remove it from fs_hide"), "{advice}");
    }
}

#[test]
fn a_denial_whose_grant_would_be_risky_is_never_included() {
    let world = World::new();
    let sockets = ["docker.sock", "agent", "plain"].map(|name| world.path(&format!("../outside/{name}")));
    let _listeners = sockets.each_ref().map(|path| UnixListener::bind(path).unwrap());
    let bin = world.mkdir("../bin");
    world.manifest("[policy]\non_denial = 'warn'");
    let connect =
        |path: &String| format!("{PYTHON} -c \"import socket; socket.socket(1).connect('{path}')\"\n");
    let script: String = sockets.iter().map(connect).collect();
    traced(&world, &[], &format!("{script}echo > {bin}/ls; true")).ok();
    let command = suggest(&world, &["--include-denied", "--output", "../tight.toml"]);
    let command = command.env("SSH_AUTH_SOCK", &sockets[1]).env("PATH", &format!("{bin}:/usr/bin:/bin"));
    command.ok().stderr_has("`audit` would warn").stderr_has("CREDENTIALS");
    assert_eq!([list(&world, "sockets"), list(&world, "fs_write")].concat(), ["./outside/plain"]);
}

#[test]
fn credentials_that_a_wide_grant_let_through_are_left_out() {
    let world = World::new();
    world.write("../home/.aws/credentials", "made-up");
    world.write("../home/.config/tool/settings", "");
    world.write("../home/.toolrc", "");
    world.write("../home/.kube/config", "made-up");
    world.manifest("[capabilities]\nfs_read = ['~', '~/.kube']");
    let script = "ls ~ ~/.config; cat ~/.aws/credentials ~/.config/tool/settings ~/.toolrc ~/.kube/config";
    traced(&world, &[], script).ok();
    tighten(&world, &["--include-denied"]).stderr_has(".aws/credentials").stderr_has("keeps \"~/.kube\"");
    assert_eq!(list(&world, "fs_read"), ["~/.config/tool", "~/.kube", "~/.toolrc"]);
}

#[test]
fn the_output_may_lie_in_another_folder() {
    let world = World::new();
    world.write("../base.toml", "[capabilities]\nnetwork = ['inherited.test']");
    world.write(".env", "made-up");
    world.executable("job", "#!/bin/sh\necho > made; cat .env; echo > ../outside/log; echo done\n");
    world.manifest(
        "extends = ['base.toml']\n[agent]\ncommand = ['work/job', 'a/b']\n[capabilities]\nfs_write = ['work']\n\
         fs_hide = ['work/.env']\n[policy]\nquiet = ['read:work/.e*', 'write:./outside']",
    );
    world.run(&["--trace", "../trace.jsonl"], &[]).ok();
    world.mkdir("ci");
    suggest(&world, &["--output", "ci/box.toml"]).ok().stderr_has("cannot be removed here: inherited.test");
    let text = world.read("ci/box.toml");
    for part in ["[\"../../base.toml\"]", "[\"../job\", 'a/b']", "fs_write = [\"..\"]", "[\"../.env\"]"] {
        assert!(text.contains(part), "{text}");
    }
    world.stockade(&["run", "--strict", "--config", "ci/box.toml"]).ok().stdout_is("done\n");
    assert_eq!(world.list("ci"), ["box.toml"]);
}

#[test]
fn a_light_record_drops_no_file_grant() {
    let world = World::new();
    world.manifest("[capabilities]\nfs_read = ['outside']\nfs_write = ['work']\nnetwork = ['idle.test']");
    world.sh(&[], "rm -f old").ok();
    world.write("../trace.jsonl", world.stockade(&["trace", "last"]).ok().stdout);
    tighten(&world, &[]).stderr_has("did not observe every file call");
    assert_eq!([list(&world, "fs_read"), list(&world, "fs_write")], [["outside"], ["work"]]);
    assert_eq!(list(&world, "network"), NONE);
    assert_eq!(list(&world, "exec"), ["rm", "sh"]);
}

#[test]
fn programs_with_random_names_are_listed_by_their_folder() {
    let world = World::new();
    world.manifest("[capabilities]\nfs_write = ['work']\nexec = ['/usr', '/tmp', './work', 'git']");
    let script = "set -e; mkdir -p bin; for f in $(mktemp -d)/x $(mktemp -u bin/XXXXXX); do \
                  cp /bin/true $f; $f; done";
    traced(&world, &[], script).ok();
    tighten(&world, &[]);
    assert_eq!(list(&world, "exec"), ["./work", "/tmp", "cp", "mkdir", "mktemp", "sh"]);
    strict(&world, script).ok();

    world.manifest("[agent]\nnested = 'mounts'");
    traced(&world, &[], "true").ok();
    suggest(&world, &[]).ok().stdout_lacks("exec").stderr_has("no exec list");
}

#[test]
fn names_that_the_program_chose_stay_names() {
    let world = World::new();
    let names = ["${HOME}", "~", "a\"]\nfs_write = [\"", "b\x1b[2J\u{202e}", "c*", "$${x}"];
    for name in names {
        world.write(&format!("../outside/{name}/file"), "");
        world.write(&format!("../denied/{name}"), "");
    }
    world.manifest("[capabilities]\nfs_read = ['outside']\n[policy]\non_denial = 'warn'");
    for name in names {
        let cat = |folder| world.run(&["--trace", "../trace.jsonl"], &["cat", &world.path(folder)]).output();
        let (allowed, denied) = (format!("../outside/{name}/file"), format!("../denied/{name}"));
        for (path, flags) in [(&allowed, &[][..]), (&denied, &[]), (&denied, &["--include-denied"])] {
            cat(path);
            let shown = tighten(&world, flags).stderr + &world.read("../tight.toml");
            assert!(!shown.contains(['\x1b', '\u{202e}']), "{shown}");
            assert_eq!(list(&world, "fs_write"), NONE);
            let could = |path: &str| {
                world.stockade(&["could", "--config", "../tight.toml", &format!("read:{}", world.path(path))])
            };
            could(path).output().code(i32::from(*path == denied && flags.is_empty()));
            world.write("../outside/other", "");
            could("../outside/other").output().code(1);
        }
    }
}
