//! A copy of the record that the user asked for, written as the run goes.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;

use crate::Fault;

/// How long a pipe's reader may take no line. Meanwhile the run waits, since no event is dropped.
const PATIENCE: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };

#[derive(Debug)]
pub struct Trace {
    /// `None` after a failure, which leaves the copy cut short rather than holed.
    file: Option<File>,
    path: PathBuf,
}

impl Trace {
    /// A file that is there already is replaced, never written through: a box may have left it as a link.
    /// Pipes and devices are written as they are.
    pub fn create(path: &Path) -> io::Result<Trace> {
        // Opened anew, a file behind a standard stream would have two positions, and its lines be overwritten.
        for (name, stream) in
            [("/dev/stdout", rustix::stdio::stdout()), ("/dev/stderr", rustix::stdio::stderr())]
        {
            if path == Path::new(name) && path.is_file() {
                return Ok(Trace { file: Some(stream.try_clone_to_owned()?.into()), path: path.to_owned() });
            }
        }
        let is_stream = path.starts_with("/dev/fd") || path.parent() == Some(Path::new("/dev"));
        let mut options = File::options();
        options.append(true).mode(0o600).custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32);
        match fs::symlink_metadata(path) {
            _ if is_stream => {}
            Ok(old) if old.is_symlink() => {
                return Err(io::Error::other("it is a link, and links are not followed"));
            }
            Ok(old) if old.is_file() => fs::remove_file(path).map(|()| _ = options.create_new(true))?,
            Ok(_) => {
                _ = options.custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::NOFOLLOW).bits() as i32)
            }
            Err(_) => _ = options.create_new(true),
        }
        Ok(Trace { file: Some(options.open(path)?), path: path.to_owned() })
    }

    pub(crate) fn write(&mut self, lines: &[u8]) -> Result<(), Fault> {
        let Some(file) = &mut self.file else { return Ok(()) };
        write_patiently(file, lines).map_err(|cause| {
            self.file = None;
            let path = self.path.display();
            Fault::Io(format!(
                "cannot write the trace {path}: {cause}; make room, or pass --trace another file"
            ))
        })
    }
}

fn write_patiently(file: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = bytes.get(written..).unwrap_or_default(),
            Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                if rustix::event::poll(&mut [PollFd::new(file, PollFlags::OUT)], Some(&PATIENCE)) == Ok(0) {
                    return Err(io::Error::other(format!("nothing has read it for {} s", PATIENCE.tv_sec)));
                }
            }
            Err(cause) => return Err(cause),
        }
    }
    Ok(())
}
