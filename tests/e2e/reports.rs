//! `could`, `audit` and `backends`: what they say is what a run does.

use serde_json::{Value, json};

use crate::support::World;

const MANIFEST: &str = r#"[capabilities]
fs_write = ["work"]
fs_read = ["notes"]
fs_hide = ["work/.env"]
exec = ["cat"]
network = ["api.example.test", "db.example.test:5432"]
publish = [3000]
[limits]
max_wall_sec = 300
"#;

fn project() -> (World, String) {
    let world = World::new();
    for file in ["file", ".env", "../notes/file", "../outside/file"] {
        world.write(file, "text\n");
    }
    world.symlink("../outside/file", "link");
    let manifest = world.manifest(MANIFEST);
    (world, manifest)
}

/// The one row of `list` whose `key` is `value`.
#[track_caller]
fn row<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    let rows: Vec<_> = list.as_array().unwrap().iter().filter(|row| row[key] == value).collect();
    assert_eq!(rows.len(), 1, "rows with {key} = {value} in {list:#}");
    rows[0]
}

#[test]
fn could_agrees_with_a_real_run() {
    let (world, manifest) = project();
    let cases = [
        ("read:file", true),
        ("write:file", true),
        ("write:new", true),
        ("read:.env", false),
        ("write:.env", false),
        ("read:link", false),
        ("read:../notes/file", true),
        ("write:../notes/file", false),
        ("read:../outside/file", false),
        ("write:../outside/new", false),
        ("read:/etc/passwd", true),
        ("write:/etc/passwd", false),
        ("write:/tmp/new", true),
        ("exec:cat", true),
        ("exec:ls", false),
    ];
    for (subject, allowed) in cases {
        let could = world.stockade(&["could", "--json", "--config", &manifest, subject]).output();
        assert_eq!(could.code(if allowed { 0 } else { 1 }).json()["allowed"], allowed, "{subject}");
        let attempt = match subject.split_once(':').unwrap() {
            ("read", path) => format!(": < {path}"),
            ("write", path) => format!(": >> {path}"),
            (_, program) => format!("{program} > /dev/null"),
        };
        let script = format!("({attempt}) && echo true || echo false");
        world.run(&["--exec", "sh"], &["sh", "-c", &script]).output().stdout_is(&format!("{allowed}\n"));
    }
}

#[test]
fn could_names_the_line_that_allows_or_the_fix_that_would() {
    let (world, manifest) = project();
    let could = |words: &[&str]| world.stockade(&[&["could", "--config", &manifest], words].concat());
    for (subject, line) in [("read:../notes/file", 3), ("host:db.example.test:5432", 6), ("publish:3000", 7)]
    {
        let answer = could(&["--json", subject]).ok().json();
        assert_eq!((&answer["file"], &answer["line"]), (&json!(manifest), &json!(line)), "{answer:#}");
        could(&[subject]).ok().stdout_has(&format!("box.toml:{line}"));
    }
    for subject in
        ["write:../outside/file", "read:link", "exec:ls", "host:api.example.test:22", "publish:3001"]
    {
        let answer = could(&["--json", subject]).output().code(1).json();
        assert_eq!(answer["verdict"], "deny");
        let (_, flag) = answer["fix"].as_str().unwrap().split_once("pass ").unwrap();
        let (flag, value) = flag.split_once(' ').unwrap();
        could(&[flag, value, subject]).ok();
    }
    could(&["syscall:getpid"]).ok();
    could(&["syscall:ptrace"]).output().code(1);
}

#[test]
fn could_refuses_what_is_no_subject() {
    for subject in ["", "file", "reed:file", "host:", "host:a:99999", "publish:web", "syscall:ptarce"] {
        World::new().stockade(&["could", subject]).output().code(2).stdout_is("").stderr_has("stockade: ");
    }
}

#[test]
fn audit_lists_paths_programs_hosts_limits_and_system_calls() {
    let (world, manifest) = project();
    let audit = world.stockade(&["audit", "--json", "--config", &manifest]).ok().json();
    let notes = format!("{}/notes", world.root);
    let paths = [
        (&*world.workspace, "write"),
        (&notes, "read"),
        (&world.path(".env"), "hidden"),
        ("/tmp", "scratch"),
    ];
    for (path, access) in paths {
        assert_eq!(row(&audit["paths"], "path", path)["access"], access);
    }
    assert_eq!(row(&audit["programs"], "path", "/usr/bin/cat")["origin"], format!("{manifest}:5"));
    assert_eq!(row(&audit["hosts"], "host", "api.example.test")["ports"], json!([443, 80]));
    assert_eq!(row(&audit["hosts"], "host", "db.example.test")["ports"], json!([5432]));
    assert!(row(&audit["refused_syscalls"], "name", "io_uring_setup")["reason"].is_string());
    let limits = json!({
        "max_wall_sec": 300, "max_output_kb": null, "max_memory_mb": 2048, "max_cpu_sec": 86400,
        "max_processes": 4096, "max_open_files": 16384, "max_file_mb": 16384, "max_record_mb": 4096,
        "max_upload_kb": null, "max_steps": null, "max_tokens": null,
        "max_cost_usd": null, "max_cost_usd_per_day": null, "max_cost_usd_per_month": null,
    });
    assert_eq!(audit["limits"], limits);

    let text = world.stockade(&["audit", "--config", &manifest]).ok();
    text.stdout_has(&notes)
        .stdout_has("/usr/bin/cat")
        .stdout_has("db.example.test:5432")
        .stdout_has("max_wall_sec");
}

#[test]
fn reports_change_nothing_on_disk() {
    let world = World::new();
    let manifest =
        world.manifest("[agent]\nname = 'a'\nhome = 'persistent'\n[capabilities]\nfs_write = ['missing']\n");
    let listing = || world.host(&["find", &world.root]).ok().stdout;
    let before = listing();
    world.stockade(&["audit", "--config", &manifest]).ok();
    world.stockade(&["could", "--config", &manifest, "write:../missing/file"]).ok();
    world.stockade(&["backends"]).ok();
    assert_eq!(listing(), before);
}

#[test]
fn backends_lists_the_layers_that_a_run_then_uses() {
    let world = World::new();
    let backends = world.stockade(&["backends", "--json"]).ok().json();
    let native = row(&backends, "name", "native");
    assert_eq!(native["available"], true);
    world.run(&[], &["true"]).ok();
    let start = &world.events()[0];
    assert_eq!(start["backend"], "native");
    for layer in ["namespaces", "proc", "landlock", "seccomp", "observer"] {
        assert_eq!(row(&native["layers"], "name", layer)["available"], true);
        assert!(start["layers"].as_array().unwrap().contains(&json!(layer)), "{start}");
    }
}
