//! `resolve`, against the kernel.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use stockade_policy::resolve;

use crate::soup;

const O_PATH: i32 = 0o10000000;
const O_NOFOLLOW: i32 = if cfg!(target_arch = "aarch64") { 0o100000 } else { 0o400000 };
const ELOOP: Option<i32> = Some(40);

fn by_kernel(path: &Path, follow_last: bool) -> std::io::Result<PathBuf> {
    let flags = if follow_last { O_PATH } else { O_PATH | O_NOFOLLOW };
    let file = fs::OpenOptions::new().read(true).custom_flags(flags).open(path)?;
    fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))
}

#[test]
fn links_and_dots_resolve_as_in_the_kernel() {
    let mut rng = fastrand::Rng::with_seed(4);
    let steps = ["a/", "b/", "l/", "m/", "../", "./"];
    let (mut found, mut loops) = (0, 0);
    for _ in 0..40 {
        let temp = tempfile::tempdir().unwrap();
        // Deep enough for most `..` to stay in this tree.
        let root = temp.path().join("x/x/x/x/x/x");
        for folder in ["", "a", "b", "a/a", "a/b"].map(|folder| root.join(folder)) {
            fs::create_dir_all(&folder).unwrap();
            for link in ["l", "m"] {
                let target = PathBuf::from(soup(&mut rng, &steps, 2).trim_end_matches('/'));
                symlink(if rng.bool() { root.join(target) } else { target }, folder.join(link)).unwrap();
            }
        }
        for _ in 0..200 {
            let written = soup(&mut rng, &steps, 4);
            let path = root.join(if rng.bool() { &written } else { written.trim_end_matches('/') });
            let follow_last = rng.bool();
            let ours = resolve(&path, follow_last, |step| Ok(fs::read_link(step).ok()));
            match by_kernel(&path, follow_last) {
                Ok(real) => {
                    assert_eq!(ours.unwrap(), real, "{path:?} {follow_last}");
                    found += 1;
                }
                Err(error) if error.raw_os_error() == ELOOP => {
                    assert_eq!(ours.unwrap_err().raw_os_error(), ELOOP, "{path:?}");
                    loops += 1;
                }
                Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::NotFound),
            }
        }
    }
    assert!(found > 1000 && loops > 100, "{found} found, {loops} loops");
}

#[test]
fn what_is_missing_resolves_by_its_spelling() {
    assert_eq!(resolve(Path::new("/../a//gone/../b/."), true, |_| Ok(None)).unwrap(), Path::new("/a/b"));
}
