//! `approve --for manifest`: adds a host to the manifest of a live run.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use stockade_policy::{Draft, Flag, Policy, Source, Subject};
use stockade_record::path_text;

use super::Shared;
use super::wire::Edited;
use crate::error::{Error, Result};
use crate::manifest::LOCAL;
use crate::trust::Review;

/// A longer file is no manifest.
const MAX_BYTES: u64 = 16 << 20;
/// The ports that a bare host stands for.
const WEB_PORTS: [u16; 2] = [443, 80];
const INSTEAD: &str = "the step still waits; `--for run` grants the host until the run ends";

pub struct Edit {
    /// Locked, since several runs may share it.
    file: File,
    old: Vec<u8>,
    new: String,
    /// The trust to renew, if the file had it and the host is all that changes.
    trust: Option<Review>,
    edited: Edited,
}

impl Edit {
    pub fn prepare(shared: &Shared, subject: &Subject) -> Result<Edit> {
        let (caller, sources) = (&shared.site.caller, &shared.gate.rules().policy.sources);
        let (Some(source), Subject::Host { host, port }) = (sources.first(), subject) else {
            return Err(Error::new(
                "this run has the built-in manifest, so there is no file to add the host to",
            )
            .hint(format!("{INSTEAD}, and `stockade init` writes a manifest for later runs")));
        };
        let path = path_text(&source.path).into_owned();
        let cannot = |cause: &dyn std::fmt::Display| {
            Error::new(format!("cannot add the host to {path}: {cause}")).hint(INSTEAD)
        };
        let (file, old) = open(shared).map_err(|cause| cannot(&cause))?;
        let entry = host.authority(port.filter(|port| !WEB_PORTS.contains(port)));
        let edit = || {
            let before = Policy::parse(old.clone(), &source.path, caller)?;
            let mut draft = Draft::of(Source { bytes: old.clone(), ..source.clone() }, caller)?;
            draft.apply(Flag::Host, entry.as_ref())?;
            Ok((before, draft.finish()?))
        };
        let (before, (new, after)) = edit().map_err(|cause: Error| cannot(&cause))?;
        let (before, after) = (Review::new(&before, caller)?, Review::new(&after, caller)?);
        let is_rest_alike =
            before.now.files.get(1..) == after.now.files.get(1..) && before.now.links == after.now.links;
        let trust = (before.is_trusted() && is_rest_alike).then_some(after);
        let edited =
            Edited { path, entry, trusted: trust.is_some(), needs_trust: source.path.ends_with(LOCAL) };
        Ok(Edit { file, old, new, trust, edited })
    }

    /// Writes in place. The box has this very file mounted read-only, and a new one in its place would be
    /// the program's to change.
    pub fn write(self) -> Result<Edited> {
        let put = |bytes: &[u8]| {
            self.file.write_all_at(bytes, 0)?;
            self.file.set_len(bytes.len() as u64)?;
            self.file.sync_all()
        };
        if let Err(cause) = put(self.new.as_bytes()) {
            // The old text needs no new room on the disk.
            let _ = put(&self.old);
            let Edited { path, entry, .. } = &self.edited;
            return Err(Error::new(format!(
                "the host is granted for this run, but {path} cannot be written: {cause}"
            ))
            .hint(format!("add \"{entry}\" to network there yourself")));
        }
        let trusted = self.trust.is_some_and(|trust| trust.accept().is_ok());
        Ok(Edited { trusted, ..self.edited })
    }
}

/// Follows no link, as the program may have made one since the run began.
fn open(shared: &Shared) -> io::Result<(File, Vec<u8>)> {
    let not_a_file = || io::Error::other("it is not a regular file");
    let (path, flags) = (shared.manifest.as_ref().ok_or_else(not_a_file)?, OFlags::RDWR | OFlags::NONBLOCK);
    let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
    let file = File::from(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?);
    if !file.metadata()?.is_file() {
        return Err(not_a_file());
    }
    // The program can lock it too, so we do not wait.
    file.try_lock().map_err(|_| io::Error::other("another process has locked it"))?;
    let mut bytes = Vec::new();
    if (&file).take(MAX_BYTES).read_to_end(&mut bytes)? as u64 == MAX_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok((file, bytes))
}
