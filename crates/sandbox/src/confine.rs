//! Landlock: the second layer under the mount flags, and the first for programs, ports and host sockets.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::{CWD, FileType, OFlags};

use crate::error::{Error, Result, Step};
use crate::plan::{Mount, Nesting, Plan, Source};
use crate::probe::Layer;
use crate::{bare, sys, tree};

/// Before this version, any Landlock rule forbids all renames across folders.
const FLOOR: i32 = 2;
pub(crate) const PORTS: i32 = 4;
pub(crate) const HOST_SOCKETS: i32 = 9;

const LOADERS: [&str; 4] = [
    "/lib64/ld-linux-x86-64.so.2",
    "/lib/ld-linux-aarch64.so.1",
    "/lib/ld-musl-x86_64.so.1",
    "/lib/ld-musl-aarch64.so.1",
];

/// The kernel's Landlock version, if it is enough for a box.
pub(crate) fn abi(own_servers: bool) -> Result<i32> {
    let abi = sys::landlock_abi().needs(Layer::Landlock, "use Landlock")?;
    let (needed, layer) = if own_servers { (FLOOR, Layer::Landlock) } else { (PORTS, Layer::Ports) };
    if abi < needed {
        let cause = io::Error::other(format!("this kernel has version {abi}, and {needed} is needed"));
        return Err(Error::new("use Landlock", cause).in_layer(layer));
    }
    Ok(abi)
}

/// Whether Landlock keeps the host's named Unix sockets out of reach.
pub fn guards_sockets() -> bool {
    sys::landlock_abi().is_ok_and(|abi| abi >= HOST_SOCKETS)
}

/// Confines the calling process, which is inside the finished box with its standard streams in place.
pub(crate) fn restrict(plan: &Plan) -> Result<()> {
    // Rights newer than these are left alone, since we could not know what they would break.
    let abi = ABI::from(abi(plan.own_servers)?.min(HOST_SOCKETS));
    apply(plan, abi).map_err(io::Error::other).step("apply the Landlock rules")
}

fn apply(plan: &Plan, abi: ABI) -> std::result::Result<(), Box<dyn std::error::Error + Send + Sync>> {
    // Any file rule forbids mounting, which is what `Mounts` exists to allow.
    let files = plan.nesting != Nesting::Mounts;
    let scopes = Scope::from_all(abi);
    if !files && scopes.is_empty() && plan.own_servers {
        return Ok(());
    }
    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    if files {
        ruleset = ruleset.handle_access(AccessFs::from_all(abi))?;
    }
    if !scopes.is_empty() {
        ruleset = ruleset.scope(scopes)?;
    }
    if plan.bare.is_some() {
        ruleset = ruleset.handle_access(AccessNet::ConnectTcp | AccessNet::BindTcp)?;
    } else if !plan.own_servers {
        // No port is allowed: the supervisor makes the handed-in connections on the program's behalf.
        ruleset = ruleset.handle_access(AccessNet::ConnectTcp)?;
    }
    let mut ruleset = ruleset.create()?;
    if files {
        for (path, rights) in plan.bare.iter().flat_map(|_| bare::file_rules(plan)) {
            // Another box may be swapping the host's folders for links. What has gone needs no rule.
            match tree::handle(CWD, &path) {
                Ok(file) => allow(&mut ruleset, file, rights, abi)?,
                Err(rustix::io::Errno::NOENT | rustix::io::Errno::ACCESS) => {}
                Err(error) => return Err(format!("{}: {error}", path.display()).into()),
            }
        }
        for (path, rights) in file_rules(plan) {
            match rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, rustix::fs::Mode::empty()) {
                Ok(file) => allow(&mut ruleset, file, rights, abi)?,
                // A listed program that is not there needs no right to run.
                Err(_) if rights == AccessFs::Execute => {}
                Err(error) => return Err(format!("{}: {error}", path.display()).into()),
            }
        }
        // `/dev/stdin` reopens a file that may lie outside the box. Pipes need no rule, and take none.
        if matches!(tree::file_type(io::stdin())?, FileType::RegularFile | FileType::CharacterDevice) {
            let _ = allow(&mut ruleset, io::stdin(), AccessFs::ReadFile.into(), abi);
        }
    }
    ruleset.restrict_self()?;
    Ok(())
}

fn allow(
    ruleset: &mut RulesetCreated,
    file: impl AsFd,
    rights: BitFlags<AccessFs>,
    abi: ABI,
) -> io::Result<()> {
    let known =
        if tree::file_type(&file)?.is_dir() { AccessFs::from_all(abi) } else { AccessFs::from_file(abi) };
    if !(rights & known).is_empty() {
        ruleset.add_rule(PathBeneath::new(file, rights & known)).map_err(io::Error::other)?;
    }
    Ok(())
}

fn file_rules(plan: &Plan) -> Vec<(PathBuf, BitFlags<AccessFs>)> {
    use AccessFs::{
        Execute, IoctlDev, MakeBlock, MakeChar, MakeFifo, MakeSock, ReadDir, ReadFile, ResolveUnix, Truncate,
        WriteFile,
    };

    // The box holds only what may be read. The rule keeps out what a stray descriptor could reach.
    let mut rules = Vec::from_iter(plan.bare.is_none().then(|| (PathBuf::from("/"), ReadFile | ReadDir)));
    for mount in plan.mounts.iter().filter(|_| plan.bare.is_none()) {
        let rights = match mount.source {
            Source::Host { writable: true }
            | Source::Overlay
            | Source::Copy(_)
            | Source::Kept(_)
            | Source::Scratch => !(Execute | MakeChar | MakeBlock | IoctlDev | ResolveUnix),
            Source::Dev => WriteFile | Truncate | IoctlDev,
            Source::Proc if plan.nesting != Nesting::None => WriteFile | Truncate,
            // Sockets that the program makes need no rule. Those of the host get none.
            Source::Socket => ResolveUnix.into(),
            _ => continue,
        };
        // A right holds for all that is mounted below, too.
        let leads_to_host = |inner: &Mount| {
            inner.source == Source::Host { writable: true } && inner.at.starts_with(&mount.at)
        };
        let withheld = match !plan.host_pipes && plan.mounts.iter().any(leads_to_host) {
            true if guards_sockets() => MakeFifo.into(),
            true => MakeFifo | MakeSock,
            false => BitFlags::EMPTY,
        };
        rules.push((mount.at.clone(), rights & !withheld));
    }
    let programs = match &plan.programs {
        None => vec![PathBuf::from("/")],
        Some(listed) => {
            let loaders =
                listed.iter().filter_map(|program| loader_of(program)).chain(LOADERS.map(PathBuf::from));
            listed.iter().cloned().chain(loaders).chain([crate::ITSELF.into()]).collect()
        }
    };
    rules.extend(programs.into_iter().map(|program| (program, Execute.into())));
    rules
}

/// The dynamic loader that a 64-bit ELF file names, which on Nix and Homebrew is not the system's.
pub(crate) fn loader_of(program: &Path) -> Option<PathBuf> {
    const HEADER_SIZE: usize = 56;
    const INTERPRETER: [u8; 4] = 3u32.to_le_bytes();
    let mut head = Vec::with_capacity(4096);
    File::from(tree::open(CWD, program, OFlags::NONBLOCK).ok()?).take(4096).read_to_end(&mut head).ok()?;
    head.strip_prefix(b"\x7fELF\x02")?;
    let number = |bytes: &[u8], at: usize| Some(usize::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let count = number(&head, 56)? & 0xffff;
    let mut headers = head.get(number(&head, 32)?..)?.chunks(HEADER_SIZE).take(count);
    let header = headers.find(|header| header.starts_with(&INTERPRETER))?;
    let name = head.get(number(header, 8)?..)?.split(|&byte| byte == 0).next()?;
    let loader = Path::new(std::ffi::OsStr::from_bytes(name));
    loader.file_name()?.as_bytes().starts_with(b"ld").then(|| loader.to_owned())
}
