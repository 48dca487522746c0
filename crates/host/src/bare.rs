//! The view of a box that has no mounts. Every path in it is the host's own, so its home and scratch space move
//! into the state folder, and nothing inside a writable folder can be kept from it.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use stockade_policy::{Entry, Origin, Place, View};

use crate::disk::Disk;
use crate::error::shown;
use crate::layout::{built_in, is_hosts};
use crate::wipe::wipe;
use crate::{Error, Purpose, Survey};

/// Below the state folder.
const SCRATCH: &str = "scratch";
/// A scratch folder that no run holds is a dead run's, unless it is this new.
const JUST_MADE: Duration = Duration::from_secs(60);

/// Turns the survey for a box with mounts into one for a box without.
pub(crate) fn adapt(survey: &mut Survey, disk: &Disk, purpose: Purpose) -> Result<(), Error> {
    let mut name = [0; 5];
    let random = rustix::rand::getrandom(&mut name, rustix::rand::GetRandomFlags::empty());
    random.map_err(|cause| Error::path(&survey.state, cause, "try again"))?;
    let name: String = name.iter().map(|byte| format!("{byte:02x}")).collect();
    let all = disk.resolve_trusted(&survey.state.join(SCRATCH))?.path;
    let folder = all.join(if purpose == Purpose::Run { &name } else { "RUN" });

    let old = survey.rules.view.clone();
    refuse_roots_own(&old)?;
    let moved = |path: &Path| {
        let (at, entry) = old.covering(path)?;
        let top = match &entry.place {
            Place::Kept(home) => home.clone(),
            Place::Scratch if at == old.home => folder.join("home"),
            Place::Scratch if at == survey.cwd => folder.join("work"),
            Place::Scratch => folder.join("tmp"),
            _ => return None,
        };
        Some(top.iter().chain(path.strip_prefix(at).ok()?).collect::<PathBuf>())
    };
    let view = &mut survey.rules.view;
    let home = moved(&old.home);
    for (path, entry) in &old.entries {
        let is_inside = enclosing(&old, path).is_some_and(is_hosts);
        let in_home = home.as_ref().zip(path.strip_prefix(&old.home).ok().filter(|_| !is_inside));
        match (&entry.place, in_home.map(|(home, below)| home.join(below))) {
            (Place::Scratch | Place::Kept(_), _) => {
                view.entries.remove(path);
                view.entries.extend(moved(path).map(|to| (to, entry.clone())));
            }
            (Place::Sealed, _) if !is_inside => drop(view.entries.remove(path)),
            (Place::File(content), Some(at)) => {
                view.entries.remove(path);
                let below = home.as_ref().and_then(|home| at.strip_prefix(home).ok());
                survey.home_files.extend(below.map(|below| (below.to_owned(), content.clone())));
            }
            // So `~/notes` still leads to the grant.
            (Place::Sealed, _) | (_, None) => {}
            (_, Some(at)) => {
                view.entries
                    .insert(at, Entry { place: Place::Link(path.clone()), origin: entry.origin.clone() });
            }
        }
    }
    let tmp = Entry { place: Place::Scratch, origin: built_in("scratch space") };
    view.entries.insert(folder.join("tmp"), tmp);
    point_at_scratch(&mut survey.env, &folder.join("tmp"));
    if rustix::process::geteuid().is_root() {
        // As root, tar would give each file the owner that the archive names.
        survey.env.entry("TAR_OPTIONS".into()).or_insert("--no-same-owner".into());
        survey.warnings.extend(others_folders(&old));
    }
    survey.env.extend(home.clone().map(|home| ("HOME".into(), home.into())));
    view.moved_home = home;
    name_the_host(
        view,
        disk,
        survey.env.get(std::ffi::OsStr::new("USER")).map(|user| user.to_string_lossy()),
    );

    let listed = survey.rules.programs.iter_mut().flatten().map(|program| &mut program.value);
    let cwd = moved(&survey.cwd);
    for path in listed.chain(survey.program.as_mut()) {
        *path = moved(path).unwrap_or_else(|| path.clone());
    }
    survey.cwd = cwd.unwrap_or_else(|| survey.cwd.clone());
    survey.scratch = Some(folder);
    Ok(())
}

/// Java does not heed `TMPDIR`.
fn point_at_scratch(env: &mut crate::env::Env, tmp: &Path) {
    env.entry("TMPDIR".into()).or_insert(tmp.into());
    let java = env.entry("JAVA_TOOL_OPTIONS".into()).or_default();
    let gap = if java.is_empty() { "" } else { " " };
    java.push(format!("{gap}\"-Djava.io.tmpdir={}\"", tmp.display()));
}

/// Root's box has no capabilities.
fn others_folders(view: &View) -> impl Iterator<Item = String> {
    let granted = view.entries.iter().filter(|(_, entry)| entry.place == Place::Write);
    granted.filter_map(|(path, _)| {
        let found = path.metadata().ok().filter(|it| it.uid() != 0 && it.mode() & 0o002 == 0)?;
        let cause = "on the landlock backend root's box cannot write another user's files";
        Some(format!("{cause}, such as {}; run stockade as uid {}", shown(path), found.uid()))
    })
}

fn enclosing<'v>(view: &'v View, path: &Path) -> Option<&'v Place> {
    Some(&view.covering(path.parent()?)?.1.place)
}

/// Root's box stays root, and would read `/etc/shadow` where a box with mounts has an ordinary user's rights.
fn refuse_roots_own(view: &View) -> Result<(), Error> {
    let holds_programs = |path: &Path| {
        ["/usr", "/bin", "/sbin", "/lib"].iter().any(|top| path.to_string_lossy().starts_with(top))
    };
    let mut granted = view.entries.iter().filter(|(path, entry)| {
        entry.place == Place::System && !matches!(entry.origin, Origin::BuiltIn(_)) && !holds_programs(path)
    });
    match granted.find(|(path, _)| !path.starts_with("/sys") && rustix::process::geteuid().is_root()) {
        Some((path, entry)) => {
            let cause =
                "the landlock backend cannot keep root's box from the files in here that only root may read";
            let error =
                Error::path(path, cause, "grant only what is needed inside it, or run as an ordinary user");
            Err(error.in_grant("fs_read", &entry.origin))
        }
        None => Ok(()),
    }
}

/// The box has the caller's ids and the host's name, and no UDP.
fn name_the_host(view: &mut View, disk: &Disk, user: Option<std::borrow::Cow<str>>) {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let (passwd, group) = crate::system::accounts(
        view.own_home(),
        crate::system::shell(disk),
        user.as_deref().unwrap_or("agent"),
        (uid, gid),
    );
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    // A resolver would take the host's domain for one to search.
    let search = if name.contains('.') { "search .\n" } else { "" };
    for (path, text) in [
        ("/etc/passwd", passwd),
        ("/etc/group", group),
        ("/etc/hosts", format!("127.0.0.1 localhost {name}\n::1 localhost ip6-localhost\n")),
        ("/etc/hostname", format!("{name}\n")),
        ("/etc/resolv.conf", format!("nameserver 198.18.0.1\n{search}options use-vc\n")),
    ] {
        if let Some(Entry { place: Place::File(content), .. }) = view.entries.get_mut(Path::new(path)) {
            *content = text.into();
        }
    }
}

impl Survey {
    /// For a box with no mounts: takes out of the view what it cannot hold inside a writable folder, or refuses.
    /// Under review the real folders are out of reach, and the copy lacks what is hidden.
    pub fn drop_guards(&mut self) -> Result<(), Error> {
        let view = &mut self.rules.view;
        if self.scratch.is_none() {
            return Ok(());
        }
        let writable: Vec<_> = view.entries.iter().filter(|(_, entry)| entry.place == Place::Write).collect();
        let is_exposed =
            |path: &Path| writable.iter().any(|(root, _)| path.starts_with(root) && path != *root);
        let ours = |origin: &Origin| matches!(origin, Origin::BuiltIn(_));
        let mut secret = view.withheld.iter().filter(|hidden| ours(&hidden.origin) && !self.review);
        if let Some(hidden) = secret.find(|hidden| is_exposed(&hidden.value)) {
            let cause =
                format!("the landlock backend cannot hide this ({}) inside a writable grant", hidden.origin);
            return Err(Error::path(&hidden.value, cause, "grant less than its parent, or pass --review"));
        }
        let approver = self.rules.policy.approver.iter().filter_map(|word| std::fs::canonicalize(word).ok());
        let is_guarded =
            |path: &PathBuf| view.covering(path).is_some_and(|(_, entry)| entry.place == Place::Guarded);
        if let Some(script) = approver.filter(|_| !self.review).find(is_guarded) {
            let cause =
                "the landlock backend cannot keep the program from changing its approver in a writable grant";
            return Err(Error::path(script, cause, "move it out of the grant, or pass --review"));
        }
        let mut lost: Vec<(PathBuf, String)> = Vec::new();
        for (path, Entry { place, origin }) in view.entries.iter().filter(|(path, _)| is_exposed(path)) {
            let what = match place {
                Place::Guarded => format!("keep this read-only ({origin})"),
                Place::Read | Place::System => format!("enforce fs_read ({origin})"),
                Place::Hidden | Place::Sealed if !self.review => format!("enforce fs_hide ({origin})"),
                Place::File(_) if *origin == Origin::TRACE && !self.review => "guard the trace".to_owned(),
                Place::Write => String::new(),
                _ => continue,
            };
            lost.push((path.clone(), what));
        }
        let pins = view.pins.iter().map(|pin| (pin.clone(), "keep this from being moved".to_owned()));
        let unheld: Vec<_> = lost.iter().cloned().chain(pins).filter(|(_, what)| !what.is_empty()).collect();
        match unheld.first() {
            Some((path, what)) if !self.review && !self.rules.policy.agent.unguarded => {
                let cause = format!("the landlock backend cannot {what} inside a writable grant");
                let fix = "pass --review to work on a copy; or, to let the program read and change it, pass \
                           --unguarded or set unguarded = true under [agent]";
                return Err(Error::path(path, cause, fix));
            }
            Some(_) if !self.review => {
                let paths: Vec<_> = unheld.iter().map(|(path, _)| shown(path)).collect();
                self.warnings
                    .push(format!("unguarded: the program can read and change {}", paths.join(", ")));
            }
            _ => {}
        }
        for (path, _) in lost {
            let was = view.entries.remove(&path);
            self.unguarded.extend(was.filter(|entry| entry.place == Place::Guarded).map(|_| path.clone()));
            view.withheld.retain(|hidden| hidden.value != path);
            view.masked_folders.remove(&path);
        }
        view.pins.clear();
        Ok(())
    }

    /// As [`Survey::drop_guards`], for a report. Where only a run under review could start, it is about that one.
    pub fn foresee_guards(&mut self) -> Result<(), Error> {
        let Err(refusal) = self.drop_guards() else { return Ok(()) };
        self.warnings
            .push(format!("this holds for a run with --review; any other would be refused: {refusal}"));
        self.review = true;
        self.drop_guards()
    }

    /// Makes the scratch space of a box with no mounts, and removes what killed runs have left.
    pub fn make_scratch(&self) -> Result<Option<Scratch>, Error> {
        let Some(folder) = &self.scratch else { return Ok(None) };
        let make = || {
            let scratch = self.rules.view.entries.iter().filter(|(_, entry)| entry.place == Place::Scratch);
            for (path, _) in scratch {
                DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            }
            let lock = File::open(folder)?;
            lock.lock().map(|()| Scratch { folder: folder.clone(), _lock: lock })
        };
        let fix = "set XDG_STATE_HOME to a folder that you can write";
        let scratch = make().map_err(|cause| Error::path(folder, cause, fix))?;
        for other in folder.parent().into_iter().flat_map(std::fs::read_dir).flatten().flatten() {
            let age = other.metadata().and_then(|file| file.modified()).map(|time| time.elapsed());
            let is_dead = || File::open(other.path()).is_ok_and(|folder| folder.try_lock().is_ok());
            if matches!(age, Ok(Ok(age)) if age > JUST_MADE) && is_dead() {
                let _ = wipe(&other.path());
            }
        }
        Ok(Some(scratch))
    }
}

/// A run's scratch space, which goes when this does.
pub struct Scratch {
    folder: PathBuf,
    _lock: File,
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What is left, a later run removes.
        let _ = wipe(&self.folder);
    }
}
