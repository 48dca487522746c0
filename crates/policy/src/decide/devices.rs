//! Decisions on the names below `/dev`.

use std::path::Path;

use super::{Decision, Rules, fix};

/// What every box's `/dev` holds, all of it harmless or the box's own.
const STANDARD: &[&str] = &[
    "null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "fd", "stdin", "stdout", "stderr",
    "shm",
];

/// Globs for the usual names of disks and terminals, which `devices` refuses.
#[rustfmt::skip]
const REFUSED: &[&str] = &[
    "sd*", "vd*", "xvd*", "nvme*n*", "mmcblk*", "sr?", "md*", "dm-*", "loop?", "loop??", "zram*", "disk", "block",
    "tty?", "tty??", "ttyS*", "hvc*", "vcs*",
];

impl Rules {
    pub(super) fn device(&self, name: &str) -> Decision {
        let path = Path::new(name);
        if is_standard(path) {
            return Decision::allow("every box has this device");
        }
        let covers = |granted: &str| path.starts_with(granted) || granted == "gpu" && is_gpu(path);
        match self.policy.capabilities.devices.iter().find(|grant| covers(&grant.value)) {
            Some(grant) => Decision::allow("declared in devices").by(&grant.origin),
            None => undeclared(path),
        }
    }
}

pub(super) fn is_standard(name: &Path) -> bool {
    STANDARD.iter().any(|standard| name.starts_with(standard))
}

fn is_gpu(name: &Path) -> bool {
    name.as_os_str().as_encoded_bytes().starts_with(b"nvidia")
        || ["dri", "kfd", "dxg"].iter().any(|gpu| name.starts_with(gpu))
}

pub(super) fn undeclared(name: &Path) -> Decision {
    let entry = if is_gpu(name) { Path::new("gpu") } else { name };
    let first = name.iter().next().unwrap_or_default().to_string_lossy();
    let is_refused = REFUSED.iter().any(|glob| crate::glob::name_matches(glob, &first));
    if is_refused || crate::manifest::device(&entry.to_string_lossy()).is_err() {
        return Decision::deny("this device is never handed in");
    }
    Decision::deny("not declared in devices").fix(format!("add {} to devices", fix::in_manifest(entry)))
}
