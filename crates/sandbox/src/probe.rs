//! Which layers this host offers, and how to mend the ones that it withholds.

use std::fs;
use std::net::Ipv4Addr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::confine::{self, HOST_SOCKETS, PORTS};
use crate::error::{Error, Result};
use crate::launch::Sandbox;
use crate::plan::{Limits, Mount, Nesting, Plan, Source, Watching};
use crate::streams::Streams;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Layer {
    Namespaces,
    Proc,
    Landlock,
    Seccomp,
    Observer,
    Ports,
    HostSockets,
    Idmap,
    Scopes,
}

impl Layer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces",
            Self::Proc => "proc",
            Self::Landlock => "landlock",
            Self::Seccomp => "seccomp",
            Self::Observer => "observer",
            Self::Ports => "landlock-ports",
            Self::HostSockets => "landlock-sockets",
            Self::Idmap => "idmapped-mounts",
            Self::Scopes => "landlock-scopes",
        }
    }

    pub fn purpose(self) -> &'static str {
        match self {
            Self::Namespaces => "user, mount, PID, network, IPC, UTS and cgroup namespaces",
            Self::Proc => "a /proc that shows only the box",
            Self::Landlock => "a second check on files, and the exec list",
            Self::Seccomp => "refuses dangerous system calls",
            Self::Observer => "explains denials and hands in connections",
            Self::Ports => "backs `loopback = \"services\"`",
            Self::HostSockets => "keeps the host's Unix sockets in granted folders out of reach",
            Self::Idmap => "lets a root caller's box work as an unprivileged user",
            Self::Scopes => "keeps signals and abstract sockets inside a box that has no namespaces",
        }
    }

    /// Whether every box needs it.
    pub fn required(self) -> bool {
        !matches!(self, Self::Ports | Self::HostSockets | Self::Idmap)
    }
}

#[derive(Debug)]
pub enum LayerState {
    Available,
    Missing(Error),
    /// A layer that it stands on is missing.
    Unchecked,
}

/// The layers that hold a box of this plan on this kernel.
pub fn layers(plan: &Plan) -> Vec<&'static str> {
    let files = plan.nesting != Nesting::Mounts;
    let sockets = files && confine::guards_sockets();
    let bare = plan.bare.is_some();
    let layers = [
        (Layer::Namespaces, !bare),
        (Layer::Proc, !bare),
        (Layer::Landlock, files),
        (Layer::Seccomp, true),
        (Layer::Observer, true),
        (Layer::Ports, bare || !plan.own_servers),
        (Layer::Scopes, bare),
        (Layer::HostSockets, sockets),
    ];
    let has = |is: fn(&Source) -> bool| plan.mounts.iter().any(|mount| is(&mount.source));
    let review = [
        ("review-overlay", has(|source| *source == Source::Overlay)),
        ("review-copy", has(|source| matches!(source, Source::Copy(_)))),
    ];
    let layers = layers.into_iter().map(|(layer, used)| (layer.name(), used)).chain(review);
    layers.filter(|(_, used)| *used).map(|(name, _)| name).collect()
}

/// Tries each layer by building a real box, since a host may allow a namespace and then forbid its use.
pub fn probe() -> Vec<(Layer, LayerState)> {
    let required = [Layer::Namespaces, Layer::Proc, Layer::Landlock, Layer::Seccomp, Layer::Observer];
    probe_with(false, &required, &[(Layer::Ports, PORTS), (Layer::HostSockets, HOST_SOCKETS)])
}

/// As [`probe`], for a box with no namespaces.
pub fn probe_bare() -> Vec<(Layer, LayerState)> {
    let required = [Layer::Landlock, Layer::Scopes, Layer::Proc, Layer::Seccomp, Layer::Observer];
    probe_with(true, &required, &[(Layer::HostSockets, HOST_SOCKETS)])
}

fn probe_with(bare: bool, required: &[Layer], optional: &[(Layer, i32)]) -> Vec<(Layer, LayerState)> {
    let state = |result: Result<()>| result.map_or_else(LayerState::Missing, |()| LayerState::Available);
    let landlock = confine::abi(true);
    let from_abi = |layer: Layer, needed: i32| match landlock {
        Ok(abi) if abi >= needed => LayerState::Available,
        Ok(abi) => {
            let cause =
                std::io::Error::other(format!("this kernel has Landlock version {abi}, not {needed}"));
            LayerState::Missing(Error::new("use it", cause).in_layer(layer))
        }
        Err(_) => LayerState::Unchecked,
    };
    let optional = optional.iter().map(|&(layer, abi)| (layer, from_abi(layer, abi)));
    let mut failure = try_box(bare).err();
    let mut failed = false;
    let required = required.iter().map(|&layer| {
        let own = failure.take_if(|error| error.layer.is_none_or(|at_fault| at_fault == layer));
        let unchecked = failed;
        failed |= own.is_some();
        match own {
            _ if layer == Layer::Landlock => (layer, state(landlock.clone().map(drop))),
            Some(error) => (layer, LayerState::Missing(error)),
            None if unchecked => (layer, LayerState::Unchecked),
            None => (layer, LayerState::Available),
        }
    });
    required.chain(optional).collect()
}

/// Builds a box with no program in it, and hears that program's exec.
fn try_box(bare: bool) -> Result<()> {
    let mounts =
        [("/dev", Source::Dev), ("/proc", Source::Proc)].map(|(at, source)| Mount { at: at.into(), source });
    let plan = Plan {
        bare: bare.then(Default::default),
        mounts: mounts.into(),
        pins: Vec::new(),
        home_files: Vec::new(),
        programs: None,
        program: "/none".into(),
        args: vec!["none".into()],
        env: Vec::new(),
        cwd: "/".into(),
        own_servers: true,
        host_pipes: true,
        nesting: Nesting::None,
        holds_programs: false,
        watching: Watching::Light,
        limits: Limits {
            scratch_bytes: 1 << 20,
            cpu_seconds: 10,
            processes: 8,
            open_files: 64,
            file_bytes: 1 << 20,
            output_bytes: None,
        },
    };
    let streams = Streams::none().map_err(|error| Error::new("open /dev/null", error))?;
    let sandbox = if bare { Sandbox::open_bare() } else { Sandbox::open(Ipv4Addr::new(198, 18, 0, 1)) }?;
    let (running, mut handles) = sandbox.start_with(plan, streams)?.ready()?;
    handles.observer.next_call()?;
    running.finish(Some(Duration::ZERO));
    Ok(())
}

const WITHOUT_NAMESPACES: &str =
    "  or pass --backend landlock, which needs no namespaces and holds less (docs/backends.md)";
const PROC_CURE: &str = "parts of this host's /proc are masked, as in a container, so the kernel gives no fresh one; start the \
             container with `--security-opt systempaths=unconfined` (Docker), `--security-opt unmask=ALL` (Podman) \
             or `procMount: Unmasked` (Kubernetes)";

pub(crate) fn cure(layer: Layer, errno: Option<i32>) -> String {
    match (layer, errno) {
        (Layer::Namespaces, _) => return format!("{}\n{WITHOUT_NAMESPACES}", namespace_cure(errno)),
        (Layer::Proc, _) => return format!("{PROC_CURE}\n{WITHOUT_NAMESPACES}"),
        (Layer::Scopes, _) => "a box with no namespaces needs Linux 6.12 or later; until then use the native backend",
        (Layer::Landlock, Some(libc::EOPNOTSUPP)) => {
            "Landlock is turned off: add `landlock` to the `lsm=` list on the kernel's command line"
        }
        (Layer::Landlock, _) => {
            "use Linux 5.19 or later with CONFIG_SECURITY_LANDLOCK, and in a container, a seccomp profile that \
             allows the landlock_* calls"
        }
        (Layer::Seccomp, Some(libc::EBUSY)) => {
            "a parent process holds the seccomp listener, and the kernel allows only one; start stockade outside \
             that sandbox or container manager"
        }
        (Layer::Seccomp, _) => "use Linux 5.19 or later with CONFIG_SECCOMP_FILTER",
        (Layer::Observer, _) => {
            "stockade must be able to read its own box's memory: kernel.yama.ptrace_scope must be below 3, and a \
             container's seccomp profile must allow process_vm_readv and pidfd_getfd"
        }
        (Layer::Ports, _) => "`loopback = \"services\"` needs Linux 6.7 or later; until then use `loopback = \"open\"`",
        (Layer::HostSockets, _) => {
            "on this kernel only the observer refuses a host socket inside a granted folder, and a hostile program \
             can get past it; hide such sockets with fs_hide, or use a newer kernel"
        }
        (Layer::Idmap, _) => {
            "a root caller's box runs unprivileged, which takes idmapped mounts, and this file system has none; run \
             stockade as an ordinary user, or keep the folder on ext4, XFS, Btrfs or tmpfs"
        }
    }
    .to_owned()
}

/// Lets the binary at `program` use user namespaces, where AppArmor restricts them.
pub fn apparmor_profile(program: &std::path::Path) -> String {
    let head = "abi <abi/4.0>,\ninclude <tunables/global>";
    format!("{head}\nprofile stockade \"{}\" flags=(unconfined) {{\n  userns,\n}}", program.display())
}

fn namespace_cure(errno: Option<i32>) -> String {
    let is = |name: &str, value: &str| {
        fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|v| v.trim() == value)
    };
    let program = std::env::current_exe().unwrap_or_else(|_| "/usr/bin/stockade".into());
    let apparmor = format!(
        "save this AppArmor profile as /etc/apparmor.d/stockade, and run `sudo apparmor_parser -r \
         /etc/apparmor.d/stockade`:\n\n{}",
        apparmor_profile(&program)
    );
    if errno == Some(libc::ENOSPC) {
        "user namespaces are turned off or used up; raise the limit with `sudo sysctl user.max_user_namespaces=15000`, \
         and likewise any other user.max_*_namespaces that is 0"
            .to_owned()
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "user namespaces are turned off; run `sudo sysctl kernel.unprivileged_userns_clone=1`".to_owned()
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        format!("AppArmor restricts user namespaces on this host; {apparmor}")
    } else {
        format!(
            "something on this host forbids user namespaces or their capabilities. In a container, start it with \
             `--security-opt seccomp=unconfined --security-opt apparmor=unconfined`. On Ubuntu 24.04 and later, \
             {apparmor}"
        )
    }
}
