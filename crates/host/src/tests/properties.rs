//! Random trees and manifests, checked against the kernel's own resolution of paths.

use fastrand::Rng;

use super::*;
use crate::layout::is_hosts;

fn random_path(rng: &mut Rng, names: &[&str]) -> String {
    let steps: Vec<&str> = (0..rng.usize(1..4)).map(|_| names[rng.usize(..names.len())]).collect();
    steps.join("/")
}

/// Fills `work/x/y/z`, deep enough that no `..` leads out of the tree. Returns every file and folder.
fn plant(tree: &Tree, rng: &mut Rng) -> Vec<PathBuf> {
    let mut paths = vec![tree.folder("work/x/y/z").path("work/x/y/z")];
    for _ in 0..25 {
        let folders: Vec<&PathBuf> = paths.iter().filter(|path| path.is_dir()).collect();
        let path = folders[rng.usize(..folders.len())].join(["a", "b", "c"][rng.usize(..3)]);
        match rng.u8(..5) {
            _ if path.symlink_metadata().is_ok() => {}
            0 => symlink(&paths[rng.usize(..paths.len())], &path).unwrap(),
            1 => symlink(format!("../{}", random_path(rng, &["a", "b", "c"])), &path).unwrap(),
            2 => paths.push(fs::write(&path, "").map(|()| path).unwrap()),
            _ => paths.push(fs::create_dir(&path).map(|()| path).unwrap()),
        }
    }
    paths
}

#[test]
fn a_view_means_what_the_grants_say_and_can_be_mounted() {
    for seed in 0..150 {
        let (tree, rng) = (Tree::new(), &mut Rng::with_seed(seed));
        let paths = plant(&tree, rng);
        let mut pick = |count| -> Vec<PathBuf> {
            let all = (0..40).map(|_| paths[0].join(random_path(rng, &["a", "b", "c", "a", "b", ".."])));
            all.filter(|path| path.exists()).take(count).collect()
        };
        let (writes, reads, hides) = (pick(3), pick(3), pick(seed as usize % 3));
        let manifest = format!("fs_write = {writes:?}\nfs_read = {reads:?}\nfs_hide = {hides:?}");
        let survey = match tree.try_survey(&manifest, Purpose::Run) {
            Ok(survey) => survey,
            Err(error) => panic!("seed {seed}: {error}"),
        };
        let depth = |grants: &[PathBuf], path: &Path| {
            let real = grants.iter().map(|grant| grant.canonicalize().unwrap());
            real.filter(|grant| path.starts_with(grant)).map(|grant| grant.iter().count()).max()
        };
        let view = &survey.rules.view;

        for path in &paths {
            let (write, read) = (depth(&writes, path), depth(&reads, path));
            let expected = match write.max(read).filter(|_| depth(&hides, path).is_none()) {
                Some(_) if write >= read => Some(Place::Write),
                Some(_) => Some(Place::Read),
                None => None,
            };
            let place = view.covering(path).map(|(_, entry)| entry.place.clone()).filter(is_hosts);
            assert_eq!(place, expected, "seed {seed}: {}", path.display());
        }
        for grant in writes.iter().chain(&reads).filter(|_| hides.is_empty()) {
            assert!(tree.allows(&survey, Subject::Read, grant), "seed {seed}: {}", grant.display());
        }
        for (path, entry) in &view.entries {
            let Some((root, outer)) = view.covering(path.parent().unwrap()) else { continue };
            let context = format!("seed {seed}: {} {entry:?} in {outer:?}", path.display());
            assert!(!matches!(outer.place, Place::File(_) | Place::Link(_) | Place::Hidden), "{context}");
            if is_hosts(&outer.place) {
                assert!(entry.place != outer.place && path.canonicalize().unwrap() == *path, "{context}");
            }
            if outer.place == Place::Write {
                let mut between = path.ancestors().skip(1).take_while(|step| *step != root);
                assert!(between.all(|step| view.pins.contains(step)), "{context}");
            }
        }
    }
}

#[test]
fn no_bytes_make_a_parser_panic_or_invent_a_name() {
    let pieces: [&[u8]; 12] =
        [b"#!", b" ", b"\t", b"\n", b"\0", b"/", b".git", b".envrc", b".", b"\xff", b"hooks", &[b'a'; 120]];
    let mut rng = Rng::with_seed(7);
    for _ in 0..20_000 {
        let bytes: Vec<u8> =
            (0..rng.usize(..9)).flat_map(|_| pieces[rng.usize(..pieces.len())]).copied().collect();
        let path: &Path = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(&bytes).as_ref();
        if let Some((program, _)) = crate::interpreter(&bytes) {
            let name = program.as_os_str().as_encoded_bytes();
            assert!(!name.is_empty() && !name.iter().any(|byte| b" \t\n\0".contains(byte)), "{bytes:?}");
        }
        if let Some((file, _)) = crate::later::classify(path) {
            assert!(bytes.starts_with(file.as_os_str().as_encoded_bytes()), "{bytes:?}");
        }
    }
}
