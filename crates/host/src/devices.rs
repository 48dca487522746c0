//! `devices` and `sockets`: single things of the host's that are handed in by name.

use std::path::{Path, PathBuf};

use stockade_policy::{Capabilities, Grant, Origin, Place, is_kernels};

use crate::disk::{self, Kind};
use crate::env::{self, Env};
use crate::error::shown;
use crate::layout::Layout;
use crate::{Error, Purpose};

/// What every box has in `/dev`.
pub(crate) const STANDARD: &[&str] =
    &["fd", "full", "null", "ptmx", "pts", "random", "stderr", "stdin", "stdout", "tty", "urandom", "zero"];

/// Major numbers of consoles, virtual terminals, their screens and pseudo-terminals. Serial ports share
/// major 4, and may be somebody's console too.
pub(crate) fn is_terminal(device: u64) -> bool {
    matches!(rustix::fs::major(device), 2..=5 | 7 | 128..=143 | 229)
}

pub(crate) fn add(layout: &mut Layout, capabilities: &Capabilities, env: &mut Env) -> Result<(), Error> {
    for Grant { value: name, origin } in &capabilities.devices {
        let added = match name.as_str() {
            "gpu" => add_gpu(layout, origin),
            name if STANDARD.contains(&name) => Ok(()),
            name => add_device(layout, &Path::new("/dev").join(name), origin),
        };
        added.map_err(|error| error.in_grant("devices", origin))?;
    }
    for grant in &capabilities.sockets {
        add_socket(layout, grant, env).map_err(|error| error.in_grant("sockets", &grant.origin))?;
    }
    Ok(())
}

fn add_gpu(layout: &mut Layout, origin: &Origin) -> Result<(), Error> {
    let dev = Path::new("/dev");
    let is_gpu = |name: &str| name.starts_with("nvidia") || matches!(name, "dri" | "kfd" | "dxg");
    let nodes =
        disk::names(dev).filter(|(name, kind)| !kind.is_symlink() && name.to_str().is_some_and(is_gpu));
    let nodes: Vec<PathBuf> = nodes.map(|(name, _)| dev.join(name)).collect();
    if nodes.is_empty() && layout.purpose != Purpose::Foresee {
        let cause = "this machine has no GPU device (nvidia*, dri, kfd or dxg)";
        return Err(Error::path(dev, cause, "load the GPU's driver, or remove \"gpu\" from devices"));
    }
    for node in nodes {
        layout.set(node, Place::Device, origin);
    }
    // The drivers' libraries find their hardware there.
    layout.make("/sys", Place::System, origin);
    Ok(())
}

fn add_device(layout: &mut Layout, path: &Path, origin: &Origin) -> Result<(), Error> {
    let found = layout.disk.resolve_trusted(path)?;
    let (cause, fix) = match found.kind {
        Kind::CharacterDevice(device) if is_terminal(device) => {
            ("a terminal would let the program type as you", "remove it; the box has a terminal of its own")
        }
        Kind::CharacterDevice(_) if found.path.starts_with("/dev") && is_kernels(&found.path) => {
            for (link, target) in found.links {
                layout.make(link, Place::Link(target), origin);
            }
            layout.set(found.path, Place::Device, origin);
            return Ok(());
        }
        Kind::BlockDevice => ("a disk would bypass every file rule", "mount it, and grant the folder"),
        Kind::Missing if layout.purpose == Purpose::Foresee => return Ok(()),
        Kind::Missing => ("there is no such device", "load its driver, or remove it from devices"),
        _ => ("this is not a character device in /dev", "name each device itself, as in \"net/tun\""),
    };
    Err(Error::path(path, cause, fix))
}

fn add_socket(layout: &mut Layout, grant: &Grant<PathBuf>, env: &mut Env) -> Result<(), Error> {
    let found = layout.disk.resolve_trusted(&grant.value)?;
    let refuse = |cause: &str, fix| Err(Error::path(&grant.value, cause, fix));
    match (&found.kind, layout.hider(&found.path)) {
        (Kind::Missing, None) if layout.purpose == Purpose::Foresee => {}
        (Kind::Missing, _) => {
            return refuse("there is no such socket", "start its server, or remove the grant");
        }
        (Kind::Socket, None) if is_kernels(&found.path) => {
            return refuse("the box has a /dev and a /proc of its own", "have the server listen elsewhere");
        }
        (Kind::Socket, None) => {}
        (Kind::Socket, Some(hidden)) => {
            let cause = format!("{} is hidden ({})", shown(&hidden.value), hidden.origin);
            return refuse(&cause, "remove the grant, or hide less");
        }
        _ => {
            return refuse(
                "this is not a socket",
                "name the socket itself; grant files in fs_read or fs_write",
            );
        }
    }
    layout.add_trail(&found, &grant.origin);
    layout.set(&found.path, Place::Socket, &grant.origin);

    let agent = layout.caller.var("SSH_AUTH_SOCK").and_then(|path| layout.disk.find(Path::new(path)));
    if let Some(agent) = agent.filter(|agent| agent.path == found.path) {
        layout.add_trail(&agent, &grant.origin);
        env::pass(env, layout.caller, ["SSH_AUTH_SOCK"]);
    }
    Ok(())
}
