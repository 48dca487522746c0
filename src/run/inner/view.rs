//! Cuts a child's view out of its parent's. This looks at no file, so its answers tell nothing about the host.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stockade_policy::{Entry, Origin, Place, Rules, Subject, View};

use crate::inner::wire::{Request, Text};

pub const ASKED: Origin = Origin::BuiltIn(std::borrow::Cow::Borrowed("asked for inside the parent's box"));
/// The child has these even where the parent has them by a grant.
const SYSTEM: [&str; 10] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/nix", "/gnu"];
const SCRATCH: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// What the child could get of the parent's file at this path: `Write`, `Read` or nothing.
fn access(parent: &View, path: &Path) -> Option<Place> {
    match parent.covering(path)?.1.place {
        Place::Write | Place::Scratch | Place::Kept(_) => Some(Place::Write),
        Place::Read | Place::System | Place::Guarded | Place::File(_) => Some(Place::Read),
        _ => None,
    }
}

fn is_shared(place: &Place) -> bool {
    matches!(place, Place::Read | Place::System | Place::Write | Place::Guarded)
}

fn shows(view: &View, path: &Path) -> bool {
    view.covering(path).is_some_and(|(_, entry)| is_shared(&entry.place))
}

fn is_own(view: &View, path: &Path) -> bool {
    view.covering(path).is_some_and(|(_, entry)| matches!(entry.place, Place::Scratch | Place::Kept(_)))
}

/// The paths that a request is granted, or those that go beyond the parent's.
pub fn grants(parent: &Rules, request: &Request) -> Result<BTreeMap<PathBuf, Place>, Vec<Subject>> {
    let (view, declared) = (&parent.view, &parent.policy.capabilities);
    let (mut granted, mut excess) = (BTreeMap::new(), Vec::new());
    for (paths, wanted) in [(&request.fs_read, Place::Read), (&request.fs_write, Place::Write)] {
        let fits = |path: &Path| access(view, path).is_some_and(|has| has == wanted || has == Place::Write);
        let mut wide =
            declared.fs_write.iter().chain(declared.fs_read.iter().filter(|_| wanted == Place::Read));
        let has_root = wide.any(|grant| grant.value == Path::new("/"));
        for text in paths {
            let (path, is_missing) = (text.path(), request.missing.contains(text));
            if path == Path::new("/") && has_root {
                let tops = view.entries.keys().filter(|top| top.parent() == Some(path));
                let tops = tops.filter(|top| fits(top) && !is_own(view, top));
                granted.extend(tops.map(|top| (top.clone(), wanted.clone())));
            // What the parent's scratch space lacks can only be meant for the host's.
            } else if !fits(path) || is_missing && is_own(view, path) {
                let subject = if wanted == Place::Read { Subject::Read } else { Subject::Write };
                excess.push(subject(path.into()));
            } else if !is_missing || wanted == Place::Write {
                granted.insert(path.to_owned(), wanted.clone());
            }
        }
    }
    let cwd = request.cwd.path();
    if let Some(place) = access(view, cwd).filter(|_| request.here && !view.home.starts_with(cwd)) {
        granted.insert(cwd.to_owned(), place);
    }
    let is_socket = |path: &Path| view.entries.get(path).is_some_and(|entry| entry.place == Place::Socket);
    let sockets = request.sockets.iter().map(Text::path).filter(|path| !is_socket(path));
    excess.extend(sockets.map(|path| Subject::Socket(path.into())));
    if excess.is_empty() { Ok(granted) } else { Err(excess) }
}

/// The child's view, and the folder that it starts in.
pub fn cut(parent: &View, request: &Request, granted: &BTreeMap<PathBuf, Place>) -> (View, PathBuf) {
    let mut view = View { home: parent.home.clone(), withheld: parent.withheld.clone(), ..View::default() };
    let is_granted = |path: &Path| granted.keys().any(|grant| path.starts_with(grant));
    let set = |view: &mut View, path: &Path, place| {
        view.entries.insert(path.into(), Entry { place, origin: ASKED })
    };
    for (path, place) in granted {
        // A mount point of its own would make renames into it fail.
        if view.covering(path).is_none_or(|(_, outer)| outer.place != *place) {
            set(&mut view, path, place.clone());
        }
    }
    for path in SCRATCH.map(Path::new).into_iter().chain([&*parent.home]) {
        let is_link = parent.entries.get(path).is_some_and(|entry| matches!(entry.place, Place::Link(_)));
        if !is_granted(path) && !is_link {
            let origin = Origin::BuiltIn("scratch space".into());
            view.entries.insert(path.into(), Entry { place: Place::Scratch, origin });
        }
    }
    // Parents come first, so each entry finds what the child has above it.
    for (path, entry) in &parent.entries {
        let grant = path.ancestors().find_map(|above| granted.get(above));
        if let Some(place) = inherited(&view, path, entry, grant, request) {
            view.entries.insert(path.clone(), Entry { place, origin: entry.origin.clone() });
        }
    }
    let file = request.file.path();
    if !shows(&view, file) && access(parent, file).is_some() {
        set(&mut view, file, Place::Read);
    }
    for path in request.fs_hide.iter().filter(|path| !request.missing.contains(path)).map(Text::path) {
        view.entries.retain(|below, entry| !(below.starts_with(path) && is_shared(&entry.place)));
        if shows(&view, path) {
            view.entries.retain(|below, _| !below.starts_with(path));
            set(&mut view, path, Place::Hidden);
        }
    }
    // A mask needs the file that it covers.
    for path in Vec::from_iter(view.entries.keys().cloned()) {
        let is_mask = view.entries.get(&path).is_some_and(|entry| entry.place == Place::Hidden);
        if is_mask && !path.parent().is_some_and(|above| shows(&view, above)) {
            view.entries.remove(&path);
        }
    }
    let mut cwd = request.cwd.path().to_owned();
    if !is_granted(&cwd) || !shows(&view, &cwd) {
        let mut names = ["/work".into()]
            .into_iter()
            .chain((1..=view.entries.len()).map(|number| PathBuf::from(format!("/work-{number}"))));
        cwd = names
            .find(|path| view.covering(path).is_none() && !view.leads_to_entry(path))
            .unwrap_or_default();
        set(&mut view, &cwd, Place::Scratch);
    }
    for (link, target) in &request.links {
        let is_ours = view.covering(link.path()).is_none_or(|(at, entry)| {
            at != link.path() && matches!(entry.place, Place::Scratch | Place::Sealed)
        });
        if is_ours && !view.leads_to_entry(link.path()) && link.path().parent().is_some() {
            set(&mut view, link.path(), Place::Link(target.path().into()));
        }
    }
    seal(&mut view, granted);
    view.pins = pins(&view, parent);
    let masks = view.entries.iter().filter(|(_, entry)| entry.place == Place::Hidden);
    let quiet = masks.filter(|(path, entry)| entry.origin == ASKED || parent.masked_folders.contains(*path));
    view.masked_folders = quiet.map(|(path, _)| path.clone()).collect();
    (view, cwd)
}

/// What the child gets for an entry of the parent's, if anything. `grant` is the nearest of its own above that.
fn inherited(
    view: &View,
    path: &Path,
    Entry { place, origin }: &Entry,
    grant: Option<&Place>,
    request: &Request,
) -> Option<Place> {
    let outer = view.covering(path).map(|(at, entry)| (at, &entry.place));
    let is_asked = |paths: &[Text]| paths.iter().any(|asked| asked.path() == path);
    let is_gpu = |name: &str| name.starts_with("nvidia") || matches!(name, "dri" | "kfd" | "dxg");
    let is_device = |asked: &String| {
        let name = path.strip_prefix("/dev").ok().and_then(Path::to_str);
        name.is_some_and(|name| name == asked || asked == "gpu" && is_gpu(name))
    };
    let why = match origin {
        Origin::BuiltIn(why) => why,
        _ => "",
    };
    match (place, outer) {
        (Place::Socket, _) if is_asked(&request.sockets) => Some(Place::Socket),
        (Place::Device, _) => request.devices.iter().any(is_device).then_some(Place::Device),
        (_, Some((at, _))) if at == path => None,
        // Below a shared folder, the parent's mounts come along. These entries only say what they are.
        (Place::Hidden | Place::Socket, Some((_, outer))) if is_shared(outer) => Some(Place::Hidden),
        (Place::Guarded | Place::File(_), Some((_, Place::Write))) => Some(Place::Guarded),
        (Place::Read | Place::System | Place::Sealed, Some((_, Place::Write))) => Some(Place::Read),
        // One of those read-only entries has covered it.
        (Place::Write | Place::Scratch | Place::Kept(_), Some((_, Place::Read | Place::Guarded)))
            if grant == Some(&Place::Write) =>
        {
            Some(Place::Write)
        }
        (_, Some((_, outer))) if is_shared(outer) => None,
        // The child's own authority takes their place, if it has one.
        (Place::File(_), _) if why == "certificates" => Some(Place::Read),
        (Place::File(_), _) if why == "system" => Some(place.clone()),
        (Place::Proc | Place::Dev, _) => Some(place.clone()),
        (Place::Link(_), _) if !why.is_empty() || SYSTEM.iter().any(|top| path == Path::new(top)) => {
            Some(place.clone())
        }
        (Place::Scratch, _) if why == "scratch space" && path.ends_with("tmp") => Some(Place::Scratch),
        (Place::Sealed, _) if why == "system" => Some(Place::Sealed),
        (Place::Read | Place::System | Place::Write, _) => {
            let is_standard =
                ["system", "toolchain", "terminal", "profile"].iter().any(|it| why.starts_with(it));
            let holds_command = why == "the command" && request.file.path().starts_with(path);
            let is_hardware = path == Path::new("/sys") && !request.devices.is_empty();
            let is_system = SYSTEM.iter().any(|top| path == Path::new(top));
            (is_system || *place != Place::Write && (is_standard || holds_command || is_hardware))
                .then_some(if *place == Place::System { Place::System } else { Place::Read })
        }
        _ => None,
    }
}

/// A write beside a grant must fail, not vanish into scratch space. Tools expect to write their home's dot-folders.
fn seal(view: &mut View, granted: &BTreeMap<PathBuf, Place>) {
    for grant in granted.keys() {
        let Some((root, entry)) = grant.parent().and_then(|above| view.covering(above)) else { continue };
        let Some(first) = grant.iter().nth(root.iter().count()) else { continue };
        if entry.place == Place::Scratch && !(root == view.home && first.as_bytes().starts_with(b".")) {
            let folder = root.join(first);
            view.entries.entry(folder).or_insert(Entry { place: Place::Sealed, origin: ASKED });
        }
    }
}

/// The kernel holds a path in place only for the box that has it as a mount point, so the child pins the parent's too.
fn pins(view: &View, parent: &View) -> BTreeSet<PathBuf> {
    let mut pins = BTreeSet::new();
    for start in view.entries.keys().chain(&parent.pins) {
        let enclosing = start.parent().and_then(|above| view.covering(above));
        if let Some((root, Entry { place: Place::Write, .. })) = enclosing {
            let between = start.ancestors().take_while(|step| *step != root);
            pins.extend(between.filter(|step| !view.entries.contains_key(*step)).map(Path::to_owned));
        }
    }
    pins
}
