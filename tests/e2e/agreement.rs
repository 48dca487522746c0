//! For random manifests and file operations, the record, `could` and the kernel give one answer.
//!
//! `STOCKADE_TEST_SEEDS=100..200` tries other manifests than the usual few.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{PYTHON, World};

const OPERATIONS: usize = 120;
/// `could` starts a process for each question, so it is asked about the first operations only.
const ASKED: usize = 25;

const FOLDERS: &[&str] = &["a", "a/a", "a/b", "a/a/a", "a/a/b", "b", "b/a", "b/a/a"];
const VERBS: &[&str] =
    &["read", "write", "create", "stat", "lstat", "mkdir", "unlink", "rmdir", "rename", "rename", "link"];

/// How a call that the rules allow can fail, as it would outside a box. `EXDEV` also parts two grants.
const OWN_FAULTS: &[&str] = &["EEXIST", "EISDIR", "ENOTDIR", "ENOTEMPTY", "EINVAL", "EXDEV"];

/// A tree with a file `f` and a link `l` in each folder, under a random manifest.
struct Case {
    world: World,
    rng: Rng,
    manifest: String,
    /// Folders that the box is sure to have.
    bases: Vec<String>,
}

impl Case {
    fn new(seed: u64) -> Case {
        let (world, mut rng) = (World::new(), Rng::with_seed(seed));
        let pick = |rng: &mut Rng| match (rng.choice(FOLDERS).unwrap(), rng.u8(..4)) {
            (folder, 0) => format!("{folder}/f"),
            (folder, _) => folder.to_string(),
        };
        for folder in FOLDERS {
            world.write(&format!("{folder}/f"), "");
            let target = if rng.u8(..8) == 0 { "a/new".to_owned() } else { pick(&mut rng) };
            let relative = "../".repeat(folder.split('/').count()) + &target;
            world.symlink(&if rng.bool() { relative } else { world.path(&target) }, &format!("{folder}/l"));
        }
        world.mkdir("a/a/a/a");

        let mut manifest = String::from("[policy]\nobserve = 'all'\non_denial = 'warn'\n[capabilities]\n");
        let mut granted = Vec::new();
        for (key, counts) in [("fs_write", 1..4), ("fs_read", 0..4), ("fs_hide", 0..3)] {
            let mut paths: Vec<_> = (0..rng.usize(counts)).map(|_| world.path(&pick(&mut rng))).collect();
            let link = world.path(&format!("{}/l", rng.choice(FOLDERS).unwrap()));
            paths.extend((rng.u8(..4) == 0 && Path::new(&link).exists()).then_some(link));
            manifest += &format!("{key} = {paths:?}\n");
            granted
                .push(paths.iter().map(|path| Path::new(path).canonicalize().unwrap()).collect::<Vec<_>>());
        }
        // With one grant that nothing hides, the top of the tree is in the box.
        manifest = manifest.replace("fs_read = [", &format!("fs_read = [{:?}, ", world.write("f", "")));
        world.manifest(&manifest);
        let is_shown = |path: &String| {
            let within =
                |grants: &[std::path::PathBuf]| grants.iter().any(|at| Path::new(path).starts_with(at));
            (within(&granted[0]) || within(&granted[1])) && !within(&granted[2])
        };
        let folders = FOLDERS.iter().map(|folder| world.path(folder));
        let bases = folders.filter(is_shown).chain([world.workspace.clone()]).collect();
        Case { world, rng, manifest, bases }
    }

    /// A folder, a path that starts there, and whether that folder is a descriptor or the current one.
    fn path(&mut self, may_use_cwd: bool) -> (String, String, bool) {
        let rng = &mut self.rng;
        let base = rng.choice(&self.bases).unwrap().clone();
        // Each step is one that the host could take, and stays in the tree.
        let (mut path, mut at) = (String::new(), base.clone());
        for _ in 0..rng.usize(..5) {
            let step = rng.choice(["a", "a", "b", "l", "..", "."]).unwrap();
            match Path::new(&at).join(step).canonicalize() {
                Ok(next) if next.starts_with(&self.world.workspace) => at = next.to_str().unwrap().to_owned(),
                _ => continue,
            }
            path += &format!("{step}/");
        }
        path += rng.choice(["a", "b", "f", "f", "l", "new", "new", "new/new"]).unwrap();
        if rng.u8(..3) == 0 {
            path = format!("{base}/{path}");
        }
        (base, path, !may_use_cwd || rng.bool())
    }

    fn operation(&mut self) -> Operation {
        let verb = *self.rng.choice(VERBS).unwrap();
        let mut paths = vec![self.path(true)];
        paths.extend(matches!(verb, "rename" | "link").then(|| self.path(false)));
        Operation { verb, paths }
    }

    fn could(&self, kind: &str, path: &Path) -> Value {
        let (manifest, subject) = (self.world.path("../box.toml"), format!("{kind}:{}", path.display()));
        self.world.stockade(&["could", "--json", "--config", &manifest, &subject]).output().json()
    }
}

#[derive(Debug)]
struct Operation {
    verb: &'static str,
    paths: Vec<(String, String, bool)>,
}

impl Operation {
    fn whole_paths(&self) -> impl Iterator<Item = std::path::PathBuf> {
        self.paths.iter().map(|(base, path, _)| Path::new(base).join(path))
    }

    /// What `could` says of each path, where it has a word for the operation.
    fn foretell(&self, case: &Case) -> Vec<Option<Value>> {
        let follows = matches!(self.verb, "read" | "write" | "create" | "stat");
        let kind = if matches!(self.verb, "read" | "stat" | "lstat") { "read" } else { "write" };
        self.whole_paths()
            .map(|path| (follows || !path.is_symlink()).then(|| case.could(kind, &path)))
            .collect()
    }
}

/// The events between each pair of marks.
fn marked(events: Vec<Value>) -> Vec<Vec<Value>> {
    let parts = events.split(|event| event["target"] == "/mark/start").skip(1);
    parts
        .map(|part| part.iter().take_while(|event| event["target"] != "/mark/end").cloned().collect())
        .collect()
}

fn verdict_of(events: &[Value]) -> &'static str {
    let occurs = |verdict: &&str| events.iter().any(|event| event["verdict"] == *verdict);
    ["deny", "absent"].into_iter().find(occurs).unwrap_or("allow")
}

/// `inode` is that of the host's file at the first path.
fn kernel_agrees(operation: &Operation, events: &[Value], result: &Value, inode: Option<u64>) -> bool {
    match (verdict_of(events), result["error"].as_str()) {
        // No lookup gets past `file/..`, so there is nothing to decide.
        (_, error) if events.len() < operation.paths.len() => error.is_some(),
        ("allow", None) => true,
        // The kernel gives no folder a second name.
        ("allow", Some("EPERM")) => {
            operation.verb == "link" && operation.whole_paths().next().unwrap().is_dir()
        }
        ("allow", Some(error)) => OWN_FAULTS.contains(&error),
        // To rename a file to itself does nothing.
        ("deny", None) if operation.verb == "rename" => events[0]["target"] == events[1]["target"],
        // The landlock backend cannot keep it from looking, and the record says so.
        ("deny", None) if events[0]["reason"].to_string().contains("see that it exists") => {
            operation.verb.ends_with("stat")
        }
        // What the program found is a mask.
        ("deny", None) => {
            events[0]["reason"] == "hidden by fs_hide"
                && events[0]["kind"] == "read"
                && result["inode"].as_u64() != inode
        }
        ("deny", Some(_)) => true,
        (_, error) if events.len() == 2 => error.is_some(),
        // The kernel sees that a folder is read-only before it looks for the name to remove.
        (_, Some("EROFS")) => matches!(operation.verb, "unlink" | "rmdir"),
        (_, error) => matches!(error, Some("ENOENT" | "ENOTDIR")),
    }
}

fn could_agrees(operation: &Operation, event: &Value, could: &Value) -> bool {
    let moves = matches!(operation.verb, "rename" | "unlink" | "rmdir");
    if event["verdict"] == "absent" {
        // `write:` asks whether the file could be made, which these calls do not try.
        return could["verdict"] == "absent" || could["kind"] == "write" && operation.verb != "create";
    } else if operation.verb.ends_with("stat") && could["reason"].to_string().contains("cannot be listed") {
        return event["verdict"] == "allow";
    } else if event["kind"] != could["kind"] {
        // To make what exists only looks at it.
        return matches!(operation.verb, "mkdir" | "link") && event["target"] == could["target"];
    }
    let verdict = if moves && could["pinned"] == true { &json!("deny") } else { &could["verdict"] };
    (&event["target"], &event["verdict"]) == (&could["target"], verdict)
}

/// Returns each pair of operation and verdict that occurred.
fn check(seed: u64) -> BTreeSet<(&'static str, &'static str)> {
    let mut case = Case::new(seed);
    let operations: Vec<_> = (0..OPERATIONS).map(|_| case.operation()).collect();
    let foretold: Vec<_> = operations.iter().take(ASKED).map(|operation| operation.foretell(&case)).collect();
    let inode = |operation: &Operation| Some(operation.whole_paths().next()?.metadata().ok()?.ino());
    let inodes: Vec<_> = operations.iter().map(inode).collect();

    let input: Value = operations.iter().map(|it| json!({ "verb": it.verb, "paths": it.paths })).collect();
    let program = [PYTHON, "-IS", "-c", include_str!("probes/operate.py")];
    let output = case.world.run(&["--quiet"], &program).stdin(input.to_string()).ok();
    let results: Vec<Value> = output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let recorded = marked(case.world.events());
    assert_eq!((results.len(), recorded.len()), (OPERATIONS, OPERATIONS));

    let mut seen = BTreeSet::new();
    for (index, operation) in operations.iter().enumerate() {
        let (events, result) = (&recorded[index], &results[index]);
        let context = format!("seed {seed}\n{}\n{operation:?}\n{result}\n{}", case.manifest, json!(events));
        assert!(kernel_agrees(operation, events, result, inodes[index]), "the kernel differs: {context}");
        for event in events.iter().filter(|event| event["verdict"] == "absent") {
            assert!(!case.world.exists(event["target"].as_str().unwrap()), "the host has it: {context}");
        }
        let answers = foretold.get(index).filter(|answers| answers.len() == events.len());
        for (event, could) in events.iter().zip(answers.into_iter().flatten()) {
            let Some(could) = could else { continue };
            assert!(could_agrees(operation, event, could), "could says {could}: {context}");
        }
        seen.insert((operation.verb, verdict_of(events)));
    }
    seen
}

#[test]
fn the_record_could_and_the_kernel_agree() {
    let seeds = std::env::var("STOCKADE_TEST_SEEDS").unwrap_or("0..12".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let seen: BTreeSet<_> = (first.parse().unwrap()..end.parse().unwrap()).flat_map(check).collect();
    for verb in VERBS {
        for verdict in ["allow", "deny", "absent"] {
            assert!(seen.contains(&(verb, verdict)), "no {verb} was {verdict}");
        }
    }
}
