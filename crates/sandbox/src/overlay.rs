//! An overlay, which shows a folder of the host's and takes all changes to it elsewhere.
//!
//! It is mounted before the plan is made, so that the supervisor can choose another way if the kernel refuses.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;
use serde::{Deserialize, Serialize};

use crate::{bytes, tree};

/// Paths hold no links.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Overlay {
    /// The host's folder, and the place in the box.
    #[serde(with = "bytes")]
    pub at: PathBuf,
    /// The folder that holds the next two, which are plain names. The box's user must own all three.
    #[serde(with = "bytes")]
    pub layer: PathBuf,
    pub upper: String,
    pub work: String,
}

impl Overlay {
    /// `lower` and `layer` are where the two folders are mounted, as plain names in the current folder.
    pub(crate) fn mount(&self, lower: &Path, layer: &Path) -> io::Result<OwnedFd> {
        let inside = |name| format!("{}/{name}", layer.display());
        let options = [
            ("lowerdir", &*lower.to_string_lossy()),
            ("upperdir", &inside(&self.upper)),
            ("workdir", &inside(&self.work)),
            // This also rules out redirects and data kept in the lower file, so a path shows no other's content.
            ("userxattr", ""),
            // Otherwise each first write waits for the disk, and the box's end for all of its file system.
            ("volatile", ""),
        ];
        let mount = tree::fresh("overlay", &options, tree::WRITABLE)?;
        // Where it cannot use the work folder, the kernel says so only in its log.
        match rustix::fs::fstatvfs(&mount)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
            true => Err(rustix::io::Errno::ROFS.into()),
            false => Ok(mount),
        }
    }
}
