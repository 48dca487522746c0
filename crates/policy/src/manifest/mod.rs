//! From a manifest and the files that it extends to a [`Policy`].

mod check;
mod conceal;
mod delegates;
mod egress;
mod entry;
mod field;
mod file;
mod flags;
mod fleet;
mod flow;
mod keys;
mod named;
mod profiles;
mod routes;
mod settings;
mod sources;
mod tools;
mod unknown;
mod values;

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

pub use entry::Part;
pub use flags::Flag;
pub use keys::{KEYS, Key, Kind};
pub use named::{AgentName, Draft};
pub use profiles::{PROFILES, Profile};
pub(crate) use values::{device, expand_path, normal, without_tilde};

use crate::{Caller, Error, Grant, OnDenial, Origin, Policy, Role, Source};
use file::File;

/// How many files may lie between a manifest and the farthest one that it extends.
const MAX_DEPTH: usize = 8;
/// How many files one manifest may pull in, counting each time that one is named.
const MAX_FILES: usize = 64;

/// A manifest's line, with stars for what may be a key.
pub fn concealed(line: &str) -> String {
    conceal::conceal(line, 0..0)
}

/// Who chose a manifest, which decides what its errors may show.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Chosen {
    ByUser,
    /// It came with a folder, and may point at any file of the user's. Errors quote only manifests.
    ByFolder,
}

impl Policy {
    /// Reads the manifest at `path`, which is absolute or relative to the caller.
    pub fn load(path: &Path, caller: &Caller, chosen: Chosen) -> Result<Policy, Error> {
        let path = normal(&caller.cwd.join(path));
        let bytes = file::read(&path)?;
        let private = chosen == Chosen::ByFolder && path.is_symlink();
        Loader { caller, chosen, files: Vec::new() }
            .finish(File::new(Source { path, bytes, role: Role::Manifest }, private)?)
    }

    /// Reads `text` as if the user had chosen a file at `path` that holds it.
    pub fn parse(text: impl Into<Vec<u8>>, path: &Path, caller: &Caller) -> Result<Policy, Error> {
        let source =
            Source { path: normal(&caller.cwd.join(path)), bytes: text.into(), role: Role::Manifest };
        Loader { caller, chosen: Chosen::ByUser, files: Vec::new() }.finish(File::new(source, false)?)
    }

    /// The policy where there is no manifest: the caller's folder is writable, and denials only warn.
    pub fn built_in(caller: &Caller) -> Result<Policy, Error> {
        let real = |path: &Path| fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let (cwd, home) = (real(&caller.cwd), real(&caller.home));
        if cwd.parent().is_none() || home.starts_with(&cwd) || caller.home.starts_with(&cwd) {
            let what = match cwd.parent() {
                None => "the whole file system",
                Some(_) => "your whole home folder",
            };
            return Err(Error::new(format!(
                "with no manifest the box may write to the current folder, and {} holds {what}",
                cwd.display()
            ))
            .hint("change to a project's folder, or name what to grant in a file and pass --config FILE"));
        }
        let mut policy = Policy { on_denial: OnDenial::Warn, ..Policy::default() };
        let origin = Origin::BuiltIn("built-in manifest".into());
        policy.capabilities.fs_write.push(Grant { value: caller.cwd.clone(), origin });
        Ok(policy)
    }
}

struct Loader<'a> {
    caller: &'a Caller,
    chosen: Chosen,
    /// Each file, after those that it extends, with its distance from the manifest.
    files: Vec<(usize, File)>,
}

impl Loader<'_> {
    fn finish(self, manifest: File) -> Result<Policy, Error> {
        self.finish_in(manifest, &mut delegates::Lineage::default())
    }

    fn finish_in(mut self, manifest: File, lineage: &mut delegates::Lineage) -> Result<Policy, Error> {
        self.gather(manifest, &mut Vec::new())?;
        // The farthest file goes first, so that a nearer one overwrites its scalars.
        self.files.sort_by_key(|(distance, _)| Reverse(*distance));
        let mut policy = Policy::default();
        for (_, file) in &self.files {
            // On top of a manifest a profile's routes yield, but in `extends` the nearer ones win.
            if file.profile.is_some() && file.has("models") {
                policy.declared_models.retain(|route| route.origin.is_built_in());
                policy.models.retain(|route| route.origin.is_built_in());
            }
            file.apply_to(&mut policy, self.caller)?;
        }
        for (_, file) in self.files.into_iter().rev() {
            if file.profile.is_none() && !policy.sources.contains(&file.source) {
                policy.sources.push(file.source);
            }
        }
        sources::pull_in(&mut policy, self.caller)?;
        delegates::load(&mut policy, self.caller, self.chosen, lineage)?;
        flow::locate(&mut policy, self.caller);
        policy.check()?;
        Ok(policy)
    }

    /// `chain` holds the real paths of the files that led to this one.
    fn gather(&mut self, file: File, chain: &mut Vec<PathBuf>) -> Result<(), Error> {
        let extends = file.fields(self.caller)?.into_iter().find(|(key, _)| key.name == "extends");
        if let Some((_, extends)) = extends {
            chain.push(fs::canonicalize(&file.source.path).unwrap_or_else(|_| file.source.path.clone()));
            for entry in extends.list()? {
                if let Some(profile) = entry.read(|text| profile_in(text, file.folder()))? {
                    self.gather(File::of_profile(profile)?, chain)?;
                    continue;
                }
                let source = entry.read(|text| self.source(text, file.folder(), chain))?;
                self.gather(File::new(source, self.chosen == Chosen::ByFolder)?, chain)?;
            }
            chain.pop();
        }
        self.files.push((chain.len(), file));
        Ok(())
    }

    fn source(&self, text: &str, folder: &Path, chain: &[PathBuf]) -> Result<Source, Error> {
        let path = values::path(text, folder, self.caller)?;
        if fs::canonicalize(&path).is_ok_and(|real| chain.contains(&real)) {
            return Err(Error::new(format!("`extends` goes round in a cycle, back to {text}"))
                .hint("remove this entry"));
        }
        if chain.len() > MAX_DEPTH || self.files.len() + chain.len() > MAX_FILES {
            return Err(Error::new(format!(
                "`extends` may go {MAX_DEPTH} files deep, and name {MAX_FILES} in all"
            ))
            .hint("merge some of the files"));
        }
        Ok(Source { bytes: file::read(&path)?, path, role: Role::Manifest })
    }
}

/// An entry of `extends` that is a bare word names a profile, whatever files lie beside the manifest.
fn profile_in(text: &str, folder: &Path) -> Result<Option<&'static Profile>, Error> {
    if text.is_empty() || text.contains(['/', '.', '\\', '$']) {
        return Ok(None);
    }
    Profile::find(text).map(Some).map_err(|error| {
        match [format!("./{text}.toml"), format!("./{text}")].iter().find(|file| folder.join(file).is_file())
        {
            Some(file) => error.hint(format!("to extend a file, give its path: \"{file}\"")),
            None => error,
        }
    })
}
