//! Decisions on paths. They read the same [`View`](crate::View) that the box's mounts are made from.

use std::path::Path;

use super::remedy::{Need, OUTSIDE};
use super::{Decision, Effect, Found, Rules, Verdict, devices, fix, probes, syscalls};
use crate::text::shell_path;
use crate::{Entry, Flag, Nested, Origin, Place, is_credential};

/// Where a box has stockade's own program.
const ITSELF: &str = "/dev/.stockade/stockade";

impl Rules {
    pub(super) fn read_by(&self, path: &Path, found: Found, effect: Effect) -> Decision {
        let decision = self.read(path, found);
        let place = || self.view.covering(path).map(|(_, entry)| &entry.place);
        // With no mounts, the folders on the way to a grant are the host's, and tools try to list them.
        let is_hosts = || {
            place().is_none()
                || place() == Some(&Place::Dev) && ["/dev", "/dev/pts"].map(Path::new).contains(&path)
        };
        if self.is_bare() && effect == Effect::Use && decision.verdict == Verdict::Allow && is_hosts() {
            return Decision::deny("it holds more than is granted, so it cannot be listed").quiet_if(true);
        }
        decision
    }

    pub(super) fn read(&self, path: &Path, found: Found) -> Decision {
        let covering = self.view.covering(path);
        match (covering.map(|(at, entry)| (at, &entry.place, &entry.origin)), found) {
            (_, Found::Nowhere) => Decision::absent(),
            (Some((at, Place::Hidden, origin)), _) => {
                // `git status` and `grep -r` list every folder, and find this one empty.
                self.hidden(path, origin, Need::Read)
                    .quiet_if(at == path && self.view.masked_folders.contains(at))
            }
            (Some((_, Place::Read | Place::Write | Place::Guarded | Place::System, origin)), _) => {
                Decision::allow("it is readable in the box").by(origin)
            }
            (Some((_, Place::Device, origin)), _) => Decision::allow("declared in devices").by(origin),
            (Some((_, Place::Scratch | Place::Kept(_) | Place::Proc | Place::Dev, origin)), Found::InBox) => {
                Decision::allow("it is the box's own").by(origin)
            }
            (Some((at, Place::File(_) | Place::Link(_) | Place::Socket | Place::Sealed, origin)), _)
                if at == path =>
            {
                Decision::allow("it is the box's own").by(origin)
            }
            _ if self.view.leads_to_entry(path) => {
                Decision::allow("the box sees only what is granted in this folder")
            }
            _ => self.out_of_reach(path, Need::Read).unwrap_or_else(|| {
                Decision::deny(self.not_granted(path)).fix(fix::add_path(path, "fs_read", Flag::Read))
            }),
        }
    }

    pub(super) fn write(&self, path: &Path, found: Found, effect: Effect) -> Decision {
        let decision = self.write_by_place(path, found, effect);
        let is_mount = || self.view.pins.contains(path) || self.view.entries.contains_key(path);
        match (effect, decision.verdict) {
            (Effect::Name | Effect::Prune, Verdict::Allow) if is_mount() => {
                // Tools remove empty parents until one will not go.
                self.immovable(path).quiet_if(effect == Effect::Prune)
            }
            // `git clone` and package managers try a link first, and then copy.
            (Effect::Link, Verdict::Deny) if self.read(path, found).verdict == Verdict::Allow => {
                decision.quiet_if(true)
            }
            _ => decision,
        }
    }

    fn immovable(&self, path: &Path) -> Decision {
        match self.view.entries.get(path) {
            // Inside a writable folder it needs no mount of its own.
            Some(Entry { place: Place::Write, origin }) => {
                Decision::deny("a grant itself cannot be moved, replaced or removed")
                    .by(origin)
                    .fix(self.write_fix(path, Effect::Name, false))
            }
            Some(Entry { origin, .. }) => Decision::deny("it is a fixed part of the box").by(origin),
            None => Decision::deny("it leads to something protected, so it cannot be moved or removed")
                .fix(OUTSIDE),
        }
    }

    fn write_by_place(&self, path: &Path, found: Found, effect: Effect) -> Decision {
        let need = Need::Write(effect);
        let Some((at, Entry { place, origin })) = self.view.covering(path) else {
            return self.unwritable(path, found, effect);
        };
        match (place, found) {
            (Place::Hidden, Found::InBox | Found::HostOnly) => self.hidden(path, origin, need),
            (_, Found::Nowhere) => Decision::absent(),
            (Place::Write, _) => Decision::allow("granted in fs_write").by(origin),
            (Place::Device, _) => Decision::allow("declared in devices").by(origin),
            (Place::Scratch, Found::InBox) => {
                Decision::allow("it is scratch space, discarded after the run").by(origin)
            }
            (Place::Kept(_), Found::InBox) => {
                Decision::allow("it is in the box's persistent home").by(origin)
            }
            (Place::Scratch | Place::Kept(_), _) => {
                self.unwritable(path, found, effect).quiet_if(probes::is_tool_state(path, &self.view.home))
            }
            (Place::Dev, _) if self.is_bare() && path.starts_with("/dev/shm") => {
                self.unwritable(path, found, effect)
            }
            (Place::Dev, _) if !matches!(effect, Effect::Use | Effect::Link) => {
                Decision::deny("the names in the box's /dev are fixed").by(origin)
            }
            (Place::Dev, Found::InBox) if path.strip_prefix(at).is_ok_and(devices::is_standard) => {
                Decision::allow("every box has this device").by(origin)
            }
            (Place::Proc, Found::InBox) => self.write_proc(path).by(origin),
            (Place::Guarded, _) => self.guarded(at, origin),
            (Place::File(_), _) if *origin == Origin::TRACE => Decision::deny("it is the run's trace")
                .by(origin)
                .fix("pass --trace a path outside the granted folders"),
            (Place::File(_) | Place::Link(_) | Place::Socket, _) => {
                Decision::deny("stockade made it for the box, read-only").by(origin)
            }
            (Place::Read | Place::System, _) => self.out_of_reach(path, need).unwrap_or_else(|| {
                let reason = match origin {
                    Origin::BuiltIn(what) => format!("it is read-only ({what})"),
                    _ => "it is granted only in fs_read".to_owned(),
                };
                Decision::deny(reason).by(origin).fix(self.write_fix(path, effect, at == path))
            }),
            (Place::Dev | Place::Proc | Place::Sealed, _) => self.unwritable(path, found, effect),
        }
    }

    pub(super) fn exec(&self, path: &Path, found: Found) -> Decision {
        if path == Path::new(ITSELF) {
            return Decision::allow("every box may run stockade, which gives it no more than it has");
        }
        let read = self.read(path, found);
        let Some(programs) = &self.programs else {
            return match read.verdict {
                Verdict::Allow => Decision::allow("there is no exec list, so any program in the box may run"),
                _ => read,
            };
        };
        let add = || fix::add_path(path, "exec", Flag::Exec);
        match (programs.iter().find(|program| lists(&program.value, path)), read.verdict) {
            (Some(program), Verdict::Allow) => Decision::allow("on the exec list").by(&program.origin),
            (Some(_), _) | (None, Verdict::Absent) => read,
            (None, Verdict::Deny) if self.out_of_reach(path, Need::Read).is_some() => {
                Decision { fix: read.fix.map(|first| fix::steps([first, add()])), ..read }
            }
            (None, Verdict::Allow) => Decision::deny("not on the exec list").fix(add()),
            (None, _) => {
                let both = fix::add_path(path, "exec and to fs_read", Flag::Exec);
                Decision::deny("not on the exec list, and not granted")
                    .fix(format!("{both} --read {}", shell_path(path)))
            }
        }
    }

    pub(super) fn socket(&self, path: &Path, found: Found) -> Decision {
        match (self.view.covering(path).map(|(_, entry)| (&entry.place, &entry.origin)), found) {
            (Some((Place::Socket, origin)), _) => Decision::allow("declared in sockets").by(origin),
            (_, Found::Nowhere) => Decision::absent(),
            (Some((Place::Hidden, origin)), _) => self.hidden(path, origin, Need::Socket),
            (Some((Place::Scratch | Place::Kept(_) | Place::Write, _)), Found::InBox) => {
                Decision::allow("the box itself listens there")
            }
            (_, Found::InBox) if path.is_relative() => {
                Decision::allow("the box has abstract sockets of its own")
            }
            _ if path.is_relative() => Decision::deny("the host's abstract sockets are out of reach"),
            _ if path.starts_with("/dev") && !path.starts_with("/dev/shm") => {
                Decision::deny("the box has its own /dev")
            }
            _ => self
                .out_of_reach(path, Need::Socket)
                .unwrap_or_else(|| Decision::deny("not declared in sockets").fix_if(fix::add_socket(path))),
        }
    }

    fn unwritable(&self, path: &Path, found: Found, effect: Effect) -> Decision {
        if found == Found::Nowhere {
            return Decision::absent();
        }
        self.out_of_reach(path, Need::Write(effect)).unwrap_or_else(|| {
            let shared = "not granted; on the landlock backend this folder is the host's, and scratch space is $TMPDIR";
            let fix = self.write_fix(path, effect, false);
            match path.parent().and_then(Path::to_str).filter(|_| self.is_bare()) {
                Some("/dev/shm") => Decision::deny(shared).fix(fix::add_path(Path::new("/dev/shm"), "fs_write", Flag::Write)),
                Some("/tmp" | "/var/tmp") => Decision::deny(shared).fix(format!("have the program use $TMPDIR, or {fix}")),
                _ => Decision::deny(self.not_granted(path)).fix(fix),
            }
        })
    }

    /// The denial for a path that a new file grant would not open.
    fn out_of_reach(&self, path: &Path, need: Need) -> Option<Decision> {
        if let Some(hider) = self.view.withheld.iter().find(|hider| path.starts_with(&hider.value)) {
            return Some(self.hidden(path, &hider.origin, need));
        }
        if let Some((_, Entry { place: Place::Hidden, origin })) = self.view.covering(path) {
            return Some(self.hidden(path, origin, need));
        }
        match path.strip_prefix("/dev") {
            Ok(name) if name.starts_with("shm") => None,
            Ok(name) => Some(devices::undeclared(name)),
            _ if path.starts_with("/proc") => {
                Some(Decision::deny("/proc shows only the box's own processes"))
            }
            _ if path.starts_with("/sys") => Some(Decision::deny("/sys is read-only, and shows no hardware")),
            _ => None,
        }
    }

    fn not_granted(&self, path: &Path) -> &'static str {
        if is_credential(path, &self.view.home) {
            "not granted, and a well-known place for credentials"
        } else {
            "not granted"
        }
    }

    fn write_proc(&self, path: &Path) -> Decision {
        // These links lead to what the program already has open, such as the pipe behind /dev/stdout.
        if path.parent().is_some_and(|folder| folder.ends_with("fd")) {
            Decision::allow("it is one of the box's open files")
        } else if path.starts_with("/proc/sys") || path.iter().count() < 4 {
            Decision::deny("no box may change the kernel's settings")
        } else if self.is_bare() {
            Decision::deny("/proc is read-only")
        } else if self.policy.agent.nested == Nested::None {
            Decision::deny("/proc is read-only").fix(syscalls::set_nested(Nested::Userns))
        } else {
            Decision::allow("`nested` makes the box's /proc writable")
        }
    }

    /// Only a grant of the guarded path itself lifts its guard.
    fn guarded(&self, at: &Path, origin: &Origin) -> Decision {
        let lift = fix::add_path(at, "fs_write", Flag::Write);
        Decision::deny(format!("it is read-only, as it takes effect outside the box ({origin})"))
            .by(origin)
            .fix(format!("change it from outside the box, or {lift}"))
    }

    fn hidden(&self, path: &Path, origin: &Origin, need: Need) -> Decision {
        match origin {
            Origin::BuiltIn(what) => Decision::deny(format!("hidden from the box ({what})")).by(origin),
            _ => Decision::deny("hidden by fs_hide").by(origin).fix_if(self.unhide_fix(path, need)),
        }
    }
}

/// Whether an entry of the exec list takes in `path`.
fn lists(entry: &Path, path: &Path) -> bool {
    let start = entry.as_os_str().as_encoded_bytes().strip_suffix(b"*").filter(|_| {
        entry.starts_with("/tmp") || entry.parent().is_some_and(|folder| folder.ends_with("tmp"))
    });
    path.starts_with(entry)
        || start.is_some_and(|start| path.as_os_str().as_encoded_bytes().starts_with(start))
}
