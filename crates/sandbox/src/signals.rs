//! For a process that has no box of its own, and ends those of others in good order.

use std::io;
use std::os::fd::OwnedFd;

use rustix::process::Signal;

use crate::sys;

/// The signals that ask this process to end.
pub struct EndSignals(OwnedFd);

impl EndSignals {
    /// Takes them over, for this thread and those that it starts. Ctrl-Z then does nothing, as it would
    /// stop none of the boxes.
    pub fn take() -> io::Result<EndSignals> {
        let heeded = [Signal::HUP, Signal::INT, Signal::QUIT].into_iter().filter(|&it| !sys::is_ignored(it));
        let ends: Vec<_> = heeded.chain([Signal::TERM]).collect();
        sys::block_only(&[&ends[..], &[Signal::TSTP, Signal::TTOU, Signal::TTIN, Signal::XFSZ]].concat());
        sys::signalfd(&ends).map(EndSignals)
    }

    /// One that has come, if any. It never waits.
    pub fn pending(&self) -> Option<Signal> {
        sys::next_signal(&self.0)
    }
}
