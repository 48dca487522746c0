//! Takes a box's files to another machine, and holds what is changed there.
//!
//! ```text
//! here    Holding::send_away, Luggage::pack  ─►  Luggage::unpack, Luggage::watch    there
//!         Holding::take_back                 ◄─  Far::give_back
//! ```
//!
//! Each way is one stream that marks its own end: a line of JSON for each name, folders before what they hold,
//! and a file's bytes after its line. What comes back may be the program's own work, and is only ever written
//! into the run's copy.

mod pack;
#[cfg(test)]
mod tests;
mod unpack;

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stockade_policy::{Origin, Place, View, git_copy_of, printable};

use self::pack::Packer;
use self::unpack::Unpacker;
use crate::copy::{COPIED, Copied};
use crate::disk::{self, Time};
use crate::error::Doing;
use crate::holding::UPPER;
use crate::store::{AWAY, Store, Stored};
use crate::{Holding, How, Result};

/// The far machine has its own of these, so a read grant in them means that one's.
const SYSTEM: &[&str] =
    &["/bin", "/etc", "/gnu", "/lib", "/lib32", "/lib64", "/nix", "/run", "/sbin", "/sys", "/usr"];
const MAX_LINE: u64 = 1 << 20;

/// The granted files of a box.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Luggage {
    /// Outermost first, and whether the box may change it.
    places: Vec<(Stored, bool)>,
    /// Where the box sees something other than the host's files.
    #[serde(skip)]
    withheld: Vec<PathBuf>,
}

/// The writable places on the far machine, as they were before the program started.
pub struct Far {
    luggage: Luggage,
    prefix: PathBuf,
    before: HashMap<PathBuf, (u64, Time)>,
}

/// One line of a stream. `None` ends it.
type Line = Option<(Stored, Item)>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Item {
    Folder {
        mode: u32,
    },
    File {
        mode: u32,
        size: u64,
        time: Time,
    },
    Link {
        target: Stored,
    },
    Pipe {
        mode: u32,
    },
    /// As it was sent.
    Same,
}

impl Luggage {
    /// What the manifest grants. Toolchains, system folders, hidden paths and the files of keys stay here.
    pub fn of(view: &View) -> Luggage {
        let mut luggage = Luggage::default();
        for (path, entry) in &view.entries {
            let is_granted = !matches!(entry.origin, Origin::BuiltIn(_))
                && !SYSTEM.iter().any(|folder| path.starts_with(folder));
            let is_inside = luggage.places().any(|(place, _)| path.starts_with(place));
            match entry.place {
                Place::Write => luggage.places.push((Stored(path.clone()), true)),
                Place::Guarded => luggage.places.push((Stored(path.clone()), false)),
                Place::Read if is_granted || is_inside => luggage.places.push((Stored(path.clone()), false)),
                _ => luggage.withheld.push(path.clone()),
            }
        }
        luggage.places.retain(|(path, _)| path.0.symlink_metadata().is_ok());
        luggage.withheld.extend(view.withheld.iter().map(|hidden| hidden.value.clone()));
        luggage
    }

    /// Each place by its canonical path, outermost first, and whether the box may change it.
    pub fn places(&self) -> impl Iterator<Item = (&Path, bool)> {
        self.places.iter().map(|(path, writable)| (path.0.as_path(), *writable))
    }

    /// For each path that stays here and that git there would miss, words for the user.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let goes = |path: &Path| self.places().any(|(place, _)| path.starts_with(place));
        let is_sent =
            move |git: PathBuf| goes(&git) && !self.withheld.iter().any(|it| goes(it) && git.starts_with(it));
        let tracked =
            self.withheld.iter().filter(move |path| goes(path) && git_copy_of(path).is_some_and(is_sent));
        BTreeSet::from_iter(tracked).into_iter().map(|path| {
            format!(
                "{} is hidden, but git tracks it: its history is sent, and `git commit -a` there would record it as \
                 deleted; untrack it, or hide .git too",
                printable(&path.to_string_lossy())
            )
        })
    }

    /// What lies inside `place` and is no part of it.
    fn apart(&self, place: &Path) -> Vec<PathBuf> {
        let all = self.places().map(|(path, _)| path).chain(self.withheld.iter().map(PathBuf::as_path));
        all.filter(|path| path.starts_with(place) && *path != place).map(Path::to_owned).collect()
    }

    /// Links go as links. What the caller cannot read, sockets and devices are left out. Gives the files' bytes.
    pub fn pack(&self, to: &mut dyn Write) -> Result<u64> {
        let mut packer = Packer { to, prefix: Path::new("/"), before: None, bytes: 0 };
        write_line(packer.to, self).doing("send", Path::new("the files"))?;
        for (place, _) in self.places() {
            packer.tree(place, &self.apart(place))?;
        }
        packer.end()
    }

    /// On the far machine: puts each place at its own path below `prefix`, which must exist.
    pub fn unpack(from: &mut dyn BufRead, prefix: &Path) -> Result<Luggage> {
        let luggage: Luggage = read_line(from).doing("receive files for", prefix)?;
        let prefix = prefix.canonicalize().doing("open", prefix)?;
        let mut unpacker = Unpacker::new(u64::MAX);
        for (place, _) in luggage.places() {
            let at = below(&prefix, place);
            std::fs::create_dir_all(disk::split(&at).0).doing("make a folder for", &at)?;
            unpacker.roots.push((place.to_owned(), at));
        }
        unpacker.all(from)?;
        unpacker.close_folders()?;
        Ok(luggage)
    }

    /// On the far machine, before the program starts.
    pub fn watch(self, prefix: &Path) -> Result<Far> {
        let prefix = prefix.canonicalize().doing("open", prefix)?;
        let (mut before, mut newest) = (HashMap::new(), Time::default());
        for (place, _) in self.places().filter(|(_, writable)| *writable) {
            pack::walk(&prefix, place, &self.apart(place), false, &mut |path, _, meta| {
                newest = newest.max(meta.changed);
                before.insert(path.to_owned(), (meta.inode, meta.changed));
                Ok(())
            })?;
        }
        // A change in the same tick of the file system's clock would leave a change time as it is.
        let now = || rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
        let grain = if newest.1 == 0 { Time(newest.0, u32::MAX) } else { newest };
        for _ in (0..1100).take_while(|_| Time(now().tv_sec, now().tv_nsec as u32) <= grain) {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        Ok(Far { luggage: self, prefix, before })
    }
}

impl Far {
    /// Call this only once the program and all that it started are dead. Only what changed is sent whole.
    pub fn give_back(&self, to: &mut dyn Write) -> Result<()> {
        let mut packer = Packer { to, prefix: &self.prefix, before: Some(&self.before), bytes: 0 };
        for (place, _) in self.luggage.places().filter(|(_, writable)| *writable) {
            packer.tree(place, &self.luggage.apart(place))?;
        }
        packer.end().map(drop)
    }
}

impl Holding {
    /// Copies each writable place. Its changes cannot be listed until they are taken back or given up.
    pub fn send_away(&mut self, luggage: &Luggage) -> Result<()> {
        self.store.write(AWAY, &serde_json::Map::new())?;
        for (place, _) in luggage.places().filter(|(_, writable)| *writable) {
            let mut spared = luggage.apart(place);
            spared.retain(|path| path.symlink_metadata().is_ok());
            self.add(place, How::Copy, &spared)?;
        }
        Ok(())
    }

    /// Makes the copies as the stream says, with at most `max_bytes` of new content. After an error, either
    /// take the same stream again or [`Holding::give_up`].
    pub fn take_back(&mut self, from: &mut dyn BufRead, max_bytes: u64) -> Result<()> {
        let mut unpacker = Unpacker::new(max_bytes);
        for root in &self.setup.roots {
            unpacker.roots.push((root.path.clone(), self.store.layer(root.layer).join(UPPER)));
            unpacker.spared.extend(root.spared.iter().map(|path| (root.path.clone(), path.0.clone())));
        }
        unpacker.all(from)?;
        for root in &self.setup.roots {
            let layer = Store(self.store.layer(root.layer));
            let copied =
                layer.read::<Copied>(COPIED)?.ok_or_else(|| layer.damaged(COPIED, "it is missing"))?;
            let sent = copied.files.iter().filter_map(|(path, _)| path.0.strip_prefix(UPPER).ok());
            for path in sent.map(|rest| disk::joined(&root.path, rest)) {
                unpacker.remove_unless_named(&path).doing("take back", &path)?;
            }
        }
        unpacker.close_folders()?;
        self.come_home()
    }

    /// For a run whose files will not come back: it holds nothing.
    pub fn give_up(&mut self) -> Result<()> {
        self.setup.roots.clear();
        self.store.write(crate::store::RUN, &self.setup)?;
        self.come_home()
    }

    fn come_home(&self) -> Result<()> {
        match std::fs::remove_file(self.store.path(AWAY)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.doing("remove", &self.store.path(AWAY)),
        }
    }
}

fn below(prefix: &Path, path: &Path) -> PathBuf {
    disk::joined(prefix, path.strip_prefix("/").unwrap_or(path))
}

fn write_line(to: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    to.write_all(&line)
}

fn read_line<T: DeserializeOwned>(from: &mut dyn BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    from.take(MAX_LINE).read_until(b'\n', &mut line)?;
    if line.last() != Some(&b'\n') {
        return Err(io::Error::other("the stream is cut short, or has a line that is too long"));
    }
    // The parser's own words would quote the line.
    serde_json::from_slice(&line).map_err(|_| io::Error::other("the stream is damaged"))
}
