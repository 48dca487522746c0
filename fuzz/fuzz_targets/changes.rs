//! The changes that come back from another machine. An `@` in the stream stands for the folder above the grant.

#![no_main]

mod support;

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use stockade_held::{Holding, How};
use support::scratch;

/// Each name at or below `path`, with its mode, its number of links and its content.
fn snapshot(path: &Path) -> Vec<(PathBuf, u32, u64, Vec<u8>)> {
    let found = path.symlink_metadata().unwrap();
    let content = if found.is_file() { fs::read(path).unwrap() } else { Vec::new() };
    let mut all = vec![(path.to_owned(), found.mode(), found.nlink(), content)];
    for entry in found.is_dir().then(|| fs::read_dir(path).unwrap()).into_iter().flatten() {
        all.extend(snapshot(&entry.unwrap().path()));
    }
    all
}

// No real file changes before `apply`, and none but those in the grant changes after it.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (top, run) = (scratch().join("top"), scratch().join("state/runs/a"));
    let (grant, hidden, outside) = (top.join("w"), top.join("w/h"), top.join("o"));
    for folder in [&top, &run] {
        let _ = stockade_host::remove_tree(folder);
    }
    for folder in [&run, &hidden, &grant.join("d"), &outside] {
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("f"), "old\n").unwrap();
    }
    symlink(&outside, grant.join("l")).unwrap();
    let untouchable = || [snapshot(&outside), snapshot(&hidden)];
    let (all, kept) = (snapshot(&top), untouchable());

    let stream =
        data.split(|byte| *byte == b'@').collect::<Vec<_>>().join(top.as_os_str().as_encoded_bytes());
    let mut holding = Holding::begin(&run).unwrap();
    holding.add(&grant, How::Copy, std::slice::from_ref(&hidden)).unwrap();
    if holding.take_back(&mut &*stream, 4096).is_err() {
        holding.give_up().unwrap();
    }
    let mut changes = holding.finish().unwrap();
    changes.list().iter().for_each(|change| drop(changes.patch(change).unwrap()));
    assert_eq!(snapshot(&top), all);
    let _ = changes.apply(&[]);
    assert_eq!(untouchable(), kept);
});
