//! Measures the meter: `speed WATCHED_FOLDER FILE...` indexes the folder, then scans each file.

use std::error::Error;
use std::path::PathBuf;

use rustix::time::{ClockId, clock_gettime};
use stockade_leak::{Index, Meter};

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut paths = std::env::args_os().skip(1).map(PathBuf::from);
    let watched = paths.next().ok_or("usage: speed WATCHED_FOLDER FILE...")?;
    let index = Index::build(&[watched], &|_| false)?;
    println!("indexed {:.1} MB in {:.2} s", index.bytes() as f64 / 1e6, cpu_seconds());
    let status = std::fs::read_to_string("/proc/self/status")?;
    status.lines().filter(|line| line.starts_with("VmHWM")).for_each(|line| println!("{line}"));
    let meter = Meter::new(index);
    for path in paths {
        let bytes = std::fs::read(&path)?;
        let (mut scan, start) = (meter.scan(), cpu_seconds());
        let result = scan.feed(&bytes);
        let (seconds, found) = (cpu_seconds() - start, scan.pending());
        let speed = bytes.len() as f64 / 1e6 / seconds;
        println!("{}: {seconds:.2} s, {speed:.0} MB/s, {found} watched bytes, {result:?}", path.display());
    }
    Ok(())
}
