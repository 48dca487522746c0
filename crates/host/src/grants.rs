//! `fs_read`, `fs_write` and `fs_hide`, and the files of stockade's own that no grant opens up.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use stockade_policy::{Capabilities, Grant, KeySource, Origin, Place, Policy, Source, is_kernels};

use crate::disk::{self, Kind, Resolved};
use crate::error::shown;
use crate::layout::{Layout, built_in, is_hosts};
use crate::{Error, Purpose};

/// Granted whole, these are still seen with an unprivileged user's rights: root's box gets no `/etc/shadow`.
const SYSTEM_FOLDERS: &[&str] =
    &["/bin", "/boot", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/run", "/sbin", "/usr", "/var"];

/// A grant of `/` leaves these to the box.
const BOX_FOLDERS: &[&str] = &["dev", "proc", "sys", "tmp"];

pub(crate) fn add(layout: &mut Layout, capabilities: &Capabilities) -> Result<(), Error> {
    let own = own_folders(layout)?;
    for grant in &capabilities.fs_hide {
        hide(layout, grant).map_err(|error| error.in_grant("fs_hide", &grant.origin))?;
    }
    // Writes come first: they may make a folder that is also granted for reading.
    for (key, grants, place) in
        [("fs_write", &capabilities.fs_write, Place::Write), ("fs_read", &capabilities.fs_read, Place::Read)]
    {
        // `/` comes last, so that a top-level folder which is also named keeps the caller's rights.
        let (roots, others): (Vec<_>, Vec<_>) =
            grants.iter().partition(|grant| grant.value.parent().is_none());
        for grant in others.into_iter().chain(roots) {
            add_grant(layout, key, grant, &place, &own)
                .map_err(|error| error.in_grant(key, &grant.origin))?;
        }
    }
    for Resolved { path, .. } in &own {
        // Left missing, the folder could be made by the program, and filled with forged trust.
        if layout.purpose == Purpose::Run
            && layout.place(path).is_some_and(is_hosts)
            && !layout.disk.has(path)
        {
            let made = layout.disk.make_folder(path, 0o700);
            if layout.is_writable(path) {
                made.map_err(|cause| {
                    Error::path(path, cause, "make this folder, or grant less than its parent")
                })?;
            }
        }
    }
    for folder in own {
        layout.anchors.extend(folder.trail().cloned());
        layout.hidden.push(Grant { value: folder.path, origin: built_in("stockade's own files") });
    }
    Ok(())
}

/// A key that is read from a file stays outside, even where a grant or a toolchain covers that file.
pub(crate) fn hide_key_files(layout: &mut Layout, policy: &Policy) {
    for (source, _) in policy.key_sources() {
        if let KeySource::File(path) = source
            && !is_kernels(path)
            && let Ok(found) = layout.disk.resolve(path)
            && !matches!(found.kind, Kind::Folder | Kind::Missing)
            && !is_kernels(&found.path)
        {
            layout.anchors.extend(found.trail().cloned());
            layout.hidden.push(Grant { value: found.path, origin: built_in("the file of a key or secret") });
        }
    }
}

/// The state and the configuration folder, where the caller can reach them.
fn own_folders(layout: &Layout) -> Result<Vec<Resolved>, Error> {
    let mut folders = Vec::new();
    for path in [layout.caller.state_dir(), layout.caller.config_dir()] {
        if let Ok(folder) = layout.disk.resolve(&layout.caller.cwd.join(path)) {
            layout.disk.check(&folder)?;
            folders.push(folder);
        }
    }
    Ok(folders)
}

/// Any link is followed here, since hiding more is never a danger. One that a box made must not pass unnoticed,
/// nor keep the run from starting.
fn hide(layout: &mut Layout, grant: &Grant<PathBuf>) -> Result<(), Error> {
    let mut warn = |text: &str| {
        layout.warnings.push(format!("fs_hide ({}): {} {text}", grant.origin, shown(&grant.value)));
    };
    let resolved = layout.disk.resolve(&grant.value);
    if resolved.as_ref().is_err_and(|cause| Errno::from_io_error(cause) == Some(Errno::LOOP)) {
        warn("is a loop of links, and counts as missing");
        return Ok(());
    }
    let resolved = resolved.map_err(|cause| {
        let fix = match cause.kind() {
            ErrorKind::PermissionDenied => "hide the folder that you cannot enter instead",
            _ => "check the links along this path",
        };
        Error::path(&grant.value, cause, fix)
    })?;
    let is_boxes_own = resolved.path.parent().is_none() || is_kernels(&resolved.path);
    if let Some((link, _)) = resolved.links.iter().find(|(link, _)| layout.disk.made_in_a_box(link)) {
        let outcome = if is_boxes_own { "cannot be hidden" } else { "is hidden" };
        let (target, link) = (shown(&resolved.path), shown(link));
        warn(&format!(
            "leads to {target}, which {outcome}; a box made the link {link}: remove it unless it is yours"
        ));
        if is_boxes_own {
            return Ok(());
        }
    }
    if is_boxes_own {
        let cause = format!("{} cannot be hidden: every box has its own", shown(&resolved.path));
        return Err(Error::path(&grant.value, cause, "remove it from fs_hide"));
    }
    layout.anchors.extend(resolved.trail().cloned());
    layout.hidden.push(Grant { value: resolved.path, origin: grant.origin.clone() });
    Ok(())
}

fn add_grant(
    layout: &mut Layout,
    key: &str,
    grant: &Grant<PathBuf>,
    place: &Place,
    own: &[Resolved],
) -> Result<(), Error> {
    let Grant { value: written, origin } = grant;
    let resolved = layout.disk.resolve_trusted(written)?;
    let path = &resolved.path;
    refuse_unfit(written, &resolved, place, own)?;
    if let Some(hidden) = layout.hider(path) {
        let warning =
            format!("{key} ({origin}): {} stays hidden, by fs_hide ({})", shown(written), hidden.origin);
        layout.warnings.push(warning);
        return Ok(());
    }
    if resolved.kind == Kind::Missing && !layout.view.entries.contains_key(path) {
        if *place == Place::Read {
            layout
                .warnings
                .push(format!("{key} ({origin}): {} does not exist, and is skipped", shown(written)));
            return Ok(());
        }
        if layout.purpose == Purpose::Run {
            layout.disk.make_folder(path, 0o777).map_err(|cause| {
                let cause = format!("does not exist, and cannot be made: {cause}");
                Error::path(path, cause, "make it yourself, or remove the grant")
            })?;
        }
    }
    layout.add_trail(&resolved, origin);
    if *place == Place::Read && layout.is_writable(path) {
        layout.anchors.extend(resolved.trail().cloned());
    }
    // A program must not lift a guard by aiming a granted name at the guarded path.
    if *place == Place::Write && !resolved.links.iter().any(|(link, _)| layout.disk.made_in_a_box(link)) {
        layout.named.push(path.clone());
    }
    match path.parent() {
        Some(_) => insert(layout, path, place, origin),
        None => add_root(layout, place, origin),
    }
    Ok(())
}

fn refuse_unfit(written: &Path, resolved: &Resolved, place: &Place, own: &[Resolved]) -> Result<(), Error> {
    let path = &resolved.path;
    let through =
        |folder| resolved.trail().chain([path]).any(|step| step.starts_with(folder) && is_kernels(step));
    let (cause, fix) = if through("/dev") {
        (
            "the box has a /dev of its own, with null, zero, random and its terminal",
            "remove the grant; hand in other devices by name, as in devices = [\"kvm\"]",
        )
    } else if through("/proc") {
        ("the box has a /proc of its own", "remove the grant, or name the file by its real path")
    } else if path.starts_with("/sys") && *place == Place::Write {
        ("no box may write the kernel's settings", "grant it in fs_read instead")
    } else if own.iter().any(|folder| path.starts_with(&folder.path)) {
        (
            "no box may see stockade's own records and settings",
            "copy what the program needs to another folder",
        )
    } else {
        match resolved.kind {
            Kind::Socket => ("this is a socket", "list it in sockets instead"),
            Kind::CharacterDevice(_) | Kind::BlockDevice => {
                ("this is a device", "list it in devices instead")
            }
            _ => return Ok(()),
        }
    };
    Err(Error::path(written, cause, fix))
}

fn insert(layout: &mut Layout, path: &Path, place: &Place, origin: &Origin) {
    if layout.view.entries.contains_key(path) {
        return;
    }
    let is_system = path.starts_with("/sys") || SYSTEM_FOLDERS.iter().any(|folder| path == Path::new(folder));
    let place = if is_system && *place == Place::Read { Place::System } else { place.clone() };
    layout.set(path, place, origin);
    layout.granted.push(path.to_owned());
}

fn add_root(layout: &mut Layout, place: &Place, origin: &Origin) {
    let (root, is_root) = (Path::new("/"), rustix::process::geteuid().is_root());
    let home = layout.disk.resolve(&layout.caller.home).map(|home| home.path).unwrap_or_default();
    for (name, _) in disk::names(root).filter(|(name, _)| !BOX_FOLDERS.iter().any(|own| name == own)) {
        let path = root.join(name);
        // Whoever grants everything does not mean the files that only root's rights open.
        let is_system = *place == Place::Read && !home.starts_with(&path);
        match layout.disk.kind(&path) {
            _ if layout.hider(&path).is_some() => {}
            Kind::Link(target) => layout.make(path, Place::Link(target), origin),
            // Root's box could not enter this folder, nor reach a toolchain or a grant inside it.
            Kind::Folder if is_system && is_root && layout.disk.is_private(&path) => {}
            Kind::Folder | Kind::File { .. } if is_system => insert(layout, &path, &Place::System, origin),
            Kind::Folder | Kind::File { .. } => insert(layout, &path, place, origin),
            _ => {}
        }
    }
}

/// The manifest and what it pulls in decide the next run, so the program may not change them.
pub(crate) fn guard_sources(layout: &mut Layout, sources: &[Source]) {
    for source in sources {
        let Ok(resolved) = layout.disk.resolve(&layout.caller.cwd.join(&source.path)) else { continue };
        if layout.named.contains(&resolved.path) {
            continue;
        }
        layout.anchors.extend(resolved.trail().cloned());
        if layout.is_writable(&resolved.path) && matches!(resolved.kind, Kind::File { .. }) {
            layout.set(resolved.path, Place::Guarded, &built_in("the manifest"));
        }
    }
}
