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

use crate::files::BoxFiles;

/// About what the kernel spends on an empty file in memory.
const INODE_BYTES: u64 = 1024;
/// Memfds and segments are counted again when the machine's shared memory has moved by this much.
const RECOUNT_BYTES: u64 = 4 << 20;

#[derive(Debug, Default, Clone, Copy)]
pub struct Usage {
    pub memory_bytes: u64,
    pub cpu: Duration,
    /// Threads and processes, init aside.
    pub tasks: u64,
}

pub struct Meter {
    files: BoxFiles,
    scratch: OwnedFd,
    segments: File,
    /// The machine's shared memory when memfds and segments were last counted, and their sum then.
    counted: (u64, u64),
}

impl Meter {
    pub(crate) fn new(files: BoxFiles, scratch: OwnedFd, segments: File) -> Self {
        Self { files, scratch, segments, counted: (0, 0) }
    }

    /// Memory may be overstated while it is under `memory_limit`, which saves walking page tables.
    pub fn measure(&mut self, memory_limit: u64) -> Usage {
        let processes = self.numbered("/proc");
        let (mut usage, mut ticks, mut resident) = (Usage::default(), 0, 0);
        for &pid in &processes {
            let stat = self.read(&format!("/proc/{pid}/stat")).unwrap_or_default();
            // Fields are numbered as in proc(5). The second is a name that the program chooses.
            let fields: Vec<_> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
            let field =
                |number: usize| fields.get(number - 3).and_then(|text| text.parse().ok()).unwrap_or(0u64);
            ticks += (14..=17).map(field).sum::<u64>();
            if pid != 1 {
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
        rustix::fs::fstatvfs(&self.scratch).map_or(0, |fs| {
            (fs.f_blocks - fs.f_bfree) * fs.f_frsize + (fs.f_files - fs.f_ffree) * INODE_BYTES
        })
    }

    /// A process's private and shared memory, with each page split among the processes that map it.
    fn share(&self, pid: u32) -> Option<(u64, u64)> {
        let mut threads = std::iter::once(pid).chain(self.numbered(&format!("/proc/{pid}/task")));
        let text = threads
            .find_map(|id| self.read(&format!("/proc/{id}/smaps_rollup")).filter(|text| !text.is_empty()))?;
        let bytes = |key| {
            let value =
                text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok());
            value.unwrap_or(0u64) * 1024
        };
        Some((bytes("Pss_Anon:") + bytes("SwapPss:"), bytes("Pss_Shmem:")))
    }

    /// Memfds and System V segments, which hold memory even while nobody maps them.
    fn unnamed_bytes(&mut self, processes: &[u32]) -> u64 {
        let machine = rustix::system::sysinfo();
        let shared = machine.sharedram * u64::from(machine.mem_unit);
        if shared.abs_diff(self.counted.0) > RECOUNT_BYTES {
            let memfds: BTreeMap<_, _> = processes.iter().flat_map(|&pid| self.memfds(pid)).collect();
            let mut table = String::new();
            let _ = self.segments.rewind().and_then(|()| self.segments.read_to_string(&mut table));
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
