//! Measures what the whole box uses, through its own /proc.
//!
//! Memory is what the box has written, not what it has reserved: agents reserve tens of gigabytes and use
//! a few hundred megabytes, so no resource limit of the kernel's fits them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{AtFlags, Dir, OFlags};

use crate::bare::{Known, Members};
use crate::files::BoxFiles;

/// About what the kernel spends on an empty file in memory.
const INODE_BYTES: u64 = 1024;
/// Memfds and segments are counted again when the machine's shared memory has moved by this much.
const RECOUNT_BYTES: u64 = 4 << 20;

#[derive(Debug, Default, Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Usage {
    pub memory_bytes: u64,
    pub cpu: Duration,
    /// Threads and processes, init aside.
    pub tasks: u64,
}

impl std::ops::Add for Usage {
    type Output = Usage;

    fn add(self, other: Usage) -> Usage {
        let memory_bytes = self.memory_bytes.saturating_add(other.memory_bytes);
        Usage { memory_bytes, cpu: self.cpu + other.cpu, tasks: self.tasks + other.tasks }
    }
}

pub struct Meter {
    files: BoxFiles,
    /// The scratch space and the list of System V segments. A bare box's scratch is on disk, and it has no segments.
    own: Option<(OwnedFd, File)>,
    /// How a bare box's processes are found in the host's /proc.
    members: Option<(Members, Known)>,
    /// The machine's shared memory when memfds and segments were last counted, and their sum then.
    counted: (u64, u64),
}

impl Meter {
    pub(crate) fn new(files: BoxFiles, scratch: OwnedFd, segments: File) -> Self {
        Self { files, own: Some((scratch, segments)), members: None, counted: (0, 0) }
    }

    pub(crate) fn bare(host: BoxFiles, members: Members) -> Self {
        Self { files: host, own: None, members: Some((members, Known::new())), counted: (0, 0) }
    }

    /// Memory may be overstated while it is under `memory_limit`, which saves walking page tables.
    pub fn measure(&mut self, memory_limit: u64) -> Usage {
        let (init, processes) = match &mut self.members {
            Some((members, known)) => (members.init, members.list(known)),
            None => (1, self.numbered("/proc")),
        };
        let (mut usage, mut ticks, mut resident) = (Usage::default(), 0, 0);
        for &pid in &processes {
            let stat = self.read(&format!("/proc/{pid}/stat")).unwrap_or_default();
            // Fields are numbered as in proc(5). The second is a name that the program chooses.
            let fields: Vec<_> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
            let field =
                |number: usize| fields.get(number - 3).and_then(|text| text.parse().ok()).unwrap_or(0u64);
            ticks += (14..=17).map(field).sum::<u64>();
            if pid != init {
                usage.tasks += field(20);
                // A process whose first thread has ended shows no memory here, whatever the others hold.
                resident += if field(24) == 0 && field(20) > 1 { memory_limit >> 10 } else { field(24) };
            }
        }
        usage.cpu = Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
        let files = self.scratch_bytes() + self.unnamed_bytes(&processes);
        usage.memory_bytes = resident.saturating_mul(rustix::param::page_size() as u64).saturating_add(files);
        if usage.memory_bytes > memory_limit {
            let shares = processes.iter().filter_map(|&pid| self.share(pid));
            let (private, shared) = shares.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
            // Shared memory that is mapped is mostly that of the files, and must not count twice.
            usage.memory_bytes = private + files.max(shared);
        }
        usage
    }

    pub fn scratch_bytes(&self) -> u64 {
        self.own.as_ref().and_then(|(scratch, _)| rustix::fs::fstatvfs(scratch).ok()).map_or(0, |fs| {
            (fs.f_blocks - fs.f_bfree) * fs.f_frsize + (fs.f_files - fs.f_ffree) * INODE_BYTES
        })
    }

    /// A process's private and shared memory, with each page split among the processes that map it.
    fn share(&self, pid: u32) -> Option<(u64, u64)> {
        let threads = || std::iter::once(pid).chain(self.numbered(&format!("/proc/{pid}/task")));
        let first = |name, key| {
            threads()
                .find_map(|id| self.read(&format!("/proc/{id}/{name}")).filter(|text| text.contains(key)))
        };
        // A bare box can close its page tables to us, by running a program that it cannot read.
        let text = first("smaps_rollup", "Pss_Anon:").or_else(|| first("status", "RssAnon:"))?;
        let bytes = |key| {
            let value =
                text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok());
            value.unwrap_or(0u64) * 1024
        };
        let private = bytes("Pss_Anon:") + bytes("SwapPss:") + bytes("RssAnon:");
        Some((private, bytes("Pss_Shmem:") + bytes("RssShmem:")))
    }

    /// Memfds and System V segments, which hold memory even while nobody maps them.
    fn unnamed_bytes(&mut self, processes: &[u32]) -> u64 {
        let machine = rustix::system::sysinfo();
        let shared = machine.sharedram * u64::from(machine.mem_unit);
        if shared.abs_diff(self.counted.0) > RECOUNT_BYTES {
            let memfds: BTreeMap<_, _> = processes.iter().flat_map(|&pid| self.memfds(pid)).collect();
            let mut table = String::new();
            if let Some((_, segments)) = &mut self.own {
                let _ = segments.rewind().and_then(|()| segments.read_to_string(&mut table));
            }
            let segments =
                table.lines().filter_map(|line| line.split_whitespace().nth(14)?.parse::<u64>().ok());
            self.counted = (shared, memfds.into_values().chain(segments).sum());
        }
        self.counted.1
    }

    /// The inode and size of each memfd that a process has open.
    fn memfds(&self, pid: u32) -> Vec<(u64, u64)> {
        let path = format!("/proc/{pid}/fd");
        let Ok(folder) = self.files.open(Path::new(&path), OFlags::PATH) else { return Vec::new() };
        let is_memfd = |name: &String| {
            rustix::fs::readlinkat(&folder, name, Vec::new())
                .is_ok_and(|link| link.to_bytes().starts_with(b"/memfd:"))
        };
        let names = self.numbered(&path).into_iter().map(|fd| fd.to_string()).filter(is_memfd);
        let stats = names.filter_map(|name| rustix::fs::statat(&folder, name, AtFlags::empty()).ok());
        stats.map(|stat| (stat.st_ino, stat.st_blocks as u64 * 512)).collect()
    }

    /// The entries of a folder whose names are numbers. A process may end at any time, and then has none.
    fn numbered(&self, folder: &str) -> Vec<u32> {
        let entries =
            self.files.open(Path::new(folder), OFlags::DIRECTORY).and_then(|folder| Ok(Dir::new(folder)?));
        let entries = entries.into_iter().flatten().map_while(Result::ok);
        entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect()
    }

    fn read(&self, path: &str) -> Option<String> {
        let mut bytes = [0; 2048];
        let count = self.files.open(Path::new(path), OFlags::RDONLY).ok()?.read(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(bytes.get(..count)?).into_owned())
    }
}
