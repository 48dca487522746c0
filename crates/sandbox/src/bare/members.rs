//! Tells a bare box's processes from the host's: they alone descend from its init, which adopts their orphans.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::DirEntryExt;

#[derive(Clone, Copy)]
pub(crate) struct Members {
    pub(crate) init: u32,
}

/// What earlier looks have found, by number and by the inode in /proc that tells a number's owners apart.
pub(crate) type Known = HashMap<(u32, u64), bool>;

impl Members {
    /// Whether this process or thread is the program's.
    pub(crate) fn holds(self, pid: u32) -> bool {
        pid != self.init && self.descends(pid, &mut HashMap::new()) == Some(true)
    }

    /// Every process of the box, init among them.
    pub(crate) fn list(self, known: &mut Known) -> Vec<u32> {
        let (before, mut seen) = (std::mem::take(known), HashMap::new());
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
            let key = (pid, entry.ino());
            // The kernel gives inode 1 to a process that it could not look up.
            let earlier = before.get(&key).copied().filter(|_| entry.ino() > 1);
            known.extend(earlier.or_else(|| self.descends(pid, &mut seen)).map(|is_ours| (key, is_ours)));
        }
        known.iter().filter(|(_, is_ours)| **is_ours).map(|((pid, _), _)| *pid).collect()
    }

    /// `None` if a process on the way up has just ended.
    fn descends(self, mut pid: u32, seen: &mut HashMap<u32, bool>) -> Option<bool> {
        const MAX_GENERATIONS: usize = 1 << 16;
        let mut line = Vec::new();
        while line.len() < MAX_GENERATIONS {
            if let Some(is_ours) =
                (pid == self.init || pid == 0).then_some(pid != 0).or(seen.get(&pid).copied())
            {
                seen.extend(line.into_iter().map(|pid| (pid, is_ours)));
                return Some(is_ours);
            }
            line.push(pid);
            // The parent is the second field after the name, which the program chooses.
            let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
            let mut fields =
                str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace();
            // A process that is being reaped shows no parent.
            let (state, parent) = (fields.next()?, fields.next()?.parse().ok()?);
            pid = Some(parent).filter(|parent| *parent != 0 || !matches!(state, "X" | "Z"))?;
        }
        None
    }
}
