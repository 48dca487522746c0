//! Manifests on disk, and the files that they pull in.

use std::fs;
use std::path::Path;

use stockade_policy::{Caller, Chosen, Policy};
use tempfile::TempDir;

use crate::caller;
use crate::manifest::paths;

fn folder(files: &[(&str, &str)]) -> TempDir {
    let temp = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = temp.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    temp
}

fn load(temp: &TempDir, chosen: Chosen) -> Result<Policy, String> {
    let caller = Caller { cwd: temp.path().into(), ..caller() };
    Policy::load(Path::new("a.toml"), &caller, chosen).map_err(|error| error.to_string())
}

#[track_caller]
fn refused(temp: &TempDir, words: &str) {
    let error = load(temp, Chosen::ByFolder).unwrap_err();
    assert!(error.contains(words), "no {words:?} in:\n{error}");
}

#[test]
fn lists_add_up_and_the_nearer_scalar_wins() {
    let temp = folder(&[
        ("a.toml", "extends = ['b.toml', 'c.toml']\nlimits.max_cpu_sec = 1\ncapabilities.fs_read = ['a']"),
        ("b.toml", "extends = ['sub/d.toml']\n[limits]\nmax_cpu_sec = 2\nmax_processes = 2\nmax_file_mb = 2"),
        ("c.toml", "extends = ['sub/d.toml']\nlimits.max_file_mb = 3\nagent.command = ['c']"),
        (
            "sub/d.toml",
            "agent.command = ['d', 'd']\ncapabilities.fs_read = ['d']\n[limits]\nmax_processes = 4\nmax_open_files = 4",
        ),
    ]);
    let (policy, root) = (load(&temp, Chosen::ByUser).unwrap(), temp.path().display());
    let limits = policy.limits;
    assert_eq!(
        [limits.max_cpu_sec, limits.max_processes, limits.max_file_mb, limits.max_open_files],
        [1, 2, 3, 4]
    );
    assert_eq!(policy.agent.command.iter().map(|word| word.written()).collect::<Vec<_>>(), ["c"]);
    assert_eq!(paths(&policy.capabilities.fs_read), [format!("{root}/sub/d"), format!("{root}/a")]);
    assert_eq!(policy.capabilities.fs_read[0].origin.to_string(), format!("{root}/sub/d.toml:2"));
    assert_eq!((policy.sources.len(), &policy.sources[0].path), (4, &temp.path().join("a.toml")));
}

#[test]
fn cycles_depth_breadth_and_size_are_bounded() {
    refused(
        &folder(&[("a.toml", "extends = ['sub/b.toml']"), ("sub/b.toml", "extends = ['../a.toml']")]),
        "cycle",
    );
    refused(&folder(&[("a.toml", "extends = ['b.toml']")]), "cannot read");
    refused(&folder(&[("a.toml", &"#".repeat(2 << 20))]), "too large");
    let chain = |length: usize, times: usize| {
        let temp = folder(&[("a.toml", "extends = ['1.toml']"), (&format!("{length}.toml"), "")]);
        for n in 1..length {
            let text = format!("extends = [{}]", format!("'{}.toml',", n + 1).repeat(times));
            fs::write(temp.path().join(format!("{n}.toml")), text).unwrap();
        }
        temp
    };
    assert_eq!(load(&chain(8, 1), Chosen::ByUser).unwrap().sources.len(), 9);
    refused(&chain(9, 1), "8 files deep");
    refused(&chain(7, 100), "64 in all");
}

#[test]
fn g8_only_regular_files_are_opened() {
    let temp = folder(&[("a.toml", "extends = ['./pipe']")]);
    assert!(std::process::Command::new("mkfifo").arg(temp.path().join("pipe")).status().unwrap().success());
    refused(&temp, "not a regular file");
    refused(&folder(&[("a.toml", "extends = ['/dev/zero']")]), "not a regular file");
}

#[test]
fn g8_a_folders_manifest_cannot_have_another_file_quoted() {
    for text in ["made-up-word", "made-up-word = 'x'", "[registry]\ntoken = 'made-up-word'\n[made-up-word"] {
        let extending = folder(&[("a.toml", "extends = ['./other']"), ("other", text)]);
        let linking = folder(&[("other", text)]);
        std::os::unix::fs::symlink("other", linking.path().join("a.toml")).unwrap();
        for temp in [extending, linking] {
            let error = load(&temp, Chosen::ByFolder).unwrap_err();
            assert!(!error.contains("made-up-word") && error.contains("--config"), "{error}");
            assert!(load(&temp, Chosen::ByUser).unwrap_err().contains("made-up-word"));
        }
    }
    refused(
        &folder(&[("a.toml", "extends = ['b.toml']"), ("b.toml", "[agent]\nnmae = 'x'")]),
        "did you mean `name`?",
    );
}

#[test]
fn a_name_that_looks_like_a_glob_is_taken_if_it_exists() {
    let temp = folder(&[("a.toml", "capabilities.fs_hide = ['app/[id]']"), ("app/[id]/page", "")]);
    assert_eq!(
        load(&temp, Chosen::ByUser).unwrap().capabilities.fs_hide[0].value,
        temp.path().join("app/[id]")
    );
}
