use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use stockade_policy::{Entry, Origin, Place, View};

use super::{Far, Luggage, below};
use crate::{Changes, Error, Holding};

/// A workspace with a hidden file and a guarded one, sent to a folder that stands for the far machine.
struct Trip {
    _top: tempfile::TempDir,
    here: PathBuf,
    there: PathBuf,
    run: PathBuf,
    holding: Holding,
    far: Far,
}

fn trip() -> Trip {
    let top = tempfile::tempdir().unwrap();
    let [here, prefix, run] =
        ["work", "far", "state/runs/id"].map(|name| top.path().canonicalize().unwrap().join(name));
    for folder in [&here.join("src/deep"), &prefix, &run] {
        fs::create_dir_all(folder).unwrap();
    }
    for name in ["a", "b", ".env", "box.toml", "src/c", "src/deep/d"] {
        fs::write(here.join(name), name).unwrap();
    }
    symlink(".env", here.join("link")).unwrap();
    let mut view = View::default();
    for (name, place) in [("", Place::Write), (".env", Place::Hidden), ("box.toml", Place::Guarded)] {
        let path = here.join(name).components().collect();
        view.entries.insert(path, Entry { place, origin: Origin::Flag("--write") });
    }
    let (luggage, mut holding, mut stream) = (Luggage::of(&view), Holding::begin(&run).unwrap(), Vec::new());
    holding.send_away(&luggage).unwrap();
    luggage.pack(&mut stream).unwrap();
    let far = Luggage::unpack(&mut &stream[..], &prefix).unwrap().watch(&prefix).unwrap();
    Trip { there: below(&prefix, &here), _top: top, here, run, holding, far }
}

fn listed(holding: Holding, here: &Path) -> Vec<String> {
    let changes = holding.finish().unwrap();
    let line =
        |it: &crate::Change| format!("{} {}", it.kind.name(), it.path.strip_prefix(here).unwrap().display());
    changes.list().iter().filter(|change| !change.implied).map(line).collect()
}

fn tree(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let (mut all, mut queue) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(path) = queue.pop() {
        let meta = path.symlink_metadata().unwrap();
        let content = match path.read_link() {
            Ok(target) => target.into_os_string().into_encoded_bytes(),
            Err(_) => fs::read(&path).unwrap_or_default(),
        };
        if meta.is_dir() {
            queue.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        }
        all.insert(path.strip_prefix(root).unwrap().to_owned(), (meta.permissions().mode(), content));
    }
    all
}

#[test]
fn only_the_programs_changes_come_back_and_hidden_files_never_leave() {
    let Trip { _top, here, there, mut holding, far, .. } = trip();
    let mut expected = tree(&here);
    expected.remove(Path::new(".env"));
    assert_eq!(tree(&there), expected);

    fs::write(here.join("b"), "the user's").unwrap();
    for name in ["a", "new", ".env", "box.toml"] {
        fs::write(there.join(name), "A").unwrap();
    }
    fs::set_permissions(there.join("new"), fs::Permissions::from_mode(0o0)).unwrap();
    fs::rename(there.join("src/deep"), there.join("moved")).unwrap();
    fs::remove_file(there.join("src/c")).unwrap();
    let mut stream = Vec::new();
    far.give_back(&mut stream).unwrap();
    for _ in 0..2 {
        holding.take_back(&mut &stream[..], 1 << 20).unwrap();
    }
    assert_eq!(listed(holding, &here), ["modified a", "renamed moved/d", "added new", "deleted src/c"]);
}

#[test]
fn changes_that_are_away_are_not_listed_as_none() {
    let Trip { _top, here, run, holding, .. } = trip();
    drop(holding);
    assert!(matches!(Changes::open(&run), Err(Error::Away)));
    let mut holding = Holding::resume(&run).unwrap();
    holding.give_up().unwrap();
    assert_eq!(listed(holding, &here), [""; 0]);
}

#[test]
fn a_bad_stream_is_refused_and_touches_nothing_real() {
    let file = r#"{"file":{"mode":420,"size":1,"time":[0,0]}}"#;
    let cases = [
        (format!("[\"@/../x\",{file}]\nx"), "outside"),
        (format!("[\"@x\",{file}]\nx"), "outside"),
        (format!("[\"x\",{file}]\nx"), "outside"),
        (format!("[\"@/l\",{{\"link\":{{\"target\":\"@\"}}}}]\n[\"@/l/a\",{file}]\nx"), "no folder"),
        (format!("[\"@/link\",\"same\"]\n[\"@/link/a\",{file}]\nx"), "no folder"),
        (format!("[\"@/a\",{file}]\nx[\"@/a\",{file}]\nx"), "twice"),
        (format!("[\"@/a\",{}]\n", file.replace(":1,", ":99999999,")), "max_file_mb"),
        (format!("[\"@/a\",{file}]\n"), "cut short"),
        ("\u{1b}[2J\n".to_owned(), "damaged"),
        (String::new(), "cut short"),
    ];
    for (lines, words) in cases {
        let Trip { _top, here, mut holding, .. } = trip();
        let before = tree(&here);
        let stream = format!("[\"@\",{{\"folder\":{{\"mode\":493}}}}]\n{lines}");
        let stream = stream.replace('@', here.to_str().unwrap());
        let error = holding.take_back(&mut stream.as_bytes(), 1 << 20).unwrap_err().to_string();
        assert!(error.contains(words), "{lines}: {error}");
        holding.give_up().unwrap();
        assert_eq!((listed(holding, &here).len(), tree(&here)), (0, before));
    }
}

#[test]
fn applying_what_comes_back_gives_the_far_tree() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let Trip { _top, here, there, mut holding, far, .. } = trip();
        let mut path = || there.join(rng.choice(["a", "b", "n", "src", "src/c", "src/deep", "n/x"]).unwrap());
        for step in 0..12 {
            let (from, to) = (path(), path());
            let _ = match (step + seed) % 6 {
                0 => fs::write(&from, format!("{step}")),
                1 => fs::rename(from, to),
                2 => fs::remove_file(&from).or_else(|_| fs::remove_dir_all(&from)),
                3 => fs::create_dir(from),
                4 => symlink("/no/such/file", from),
                _ => fs::set_permissions(from, fs::Permissions::from_mode(0o750)),
            };
        }
        let mut stream = Vec::new();
        far.give_back(&mut stream).unwrap();
        holding.take_back(&mut &stream[..], 1 << 20).unwrap();
        let mut changes = holding.finish().unwrap();
        changes.apply(&[]).unwrap();
        let mut applied = tree(&here);
        assert_eq!(applied.remove(Path::new(".env")).unwrap().1, b".env");
        assert_eq!(applied, tree(&there), "seed {seed}");
    }
}
