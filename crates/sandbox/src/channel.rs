//! Messages and descriptors between the supervisor and init. The program never holds either end.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::filter::Instruction;
use crate::overlay::Overlay;
use crate::plan::Plan;
use crate::running::Status;

/// The first message: the box's ids are mapped.
#[derive(Serialize, Deserialize)]
pub(crate) struct Mapped {
    /// The ids that init is to take, if the caller is root.
    pub(crate) root: Option<(u32, u32)>,
}

/// The messages that follow: any number of overlays, and then the [`Build`].
#[derive(Serialize, Deserialize)]
pub(crate) enum Next<B> {
    /// For a root caller, carries the mounts of the lower folder and of the layer. Init replies with a [`Report`].
    Overlay(Overlay),
    /// Carries the tree of the box's parent.
    Parent,
    Build(B),
}

/// The plan. Its descriptors are the channel for errands, then each standard stream that is not the
/// terminal. If `idmapped`, a message with one mount follows for each `Host`, `Kept` and `Copy` source.
#[derive(Serialize, Deserialize)]
pub(crate) struct Build {
    pub(crate) plan: Plan,
    pub(crate) on_terminal: [bool; 3],
    /// The file on standard input, which init opens anew, read-only. It takes the first of the mounts.
    #[serde(with = "crate::bytes")]
    pub(crate) input_file: Option<PathBuf>,
    pub(crate) idmapped: bool,
}

/// The last message before the program starts: the network is up, and this is the seccomp filter.
#[derive(Serialize, Deserialize)]
pub(crate) struct Go {
    pub(crate) filter: Vec<Instruction>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    SignalProgram(i32),
    /// As a key on the terminal would: to the foreground job.
    SignalJob(i32),
    Freeze,
    Thaw,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    Failed(Error),
    /// The overlay is mounted, unless there is an error.
    Overlaid(Option<Error>),
    /// The first after the plan, unless the box is bare. Carries the DNS socket and the door, not yet bound.
    Network,
    /// Carries the listener of the plan's next `Socket`.
    Socket,
    /// The program is confined and about to exec. Carries the seccomp listener, the root, the scratch
    /// space, the System V segment list, the program's input and, if there is one, the pty's master.
    /// A bare box sends only the first and the last two.
    Ready,
    NotStarted(i32),
    Stopped,
    Frozen,
    Ended(Status),
}

const MAX_DESCRIPTORS: usize = 8;

pub(crate) struct Channel(UnixStream);

impl Channel {
    pub(crate) fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (Self(one), Self(other)))
    }

    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// To the other end this is as our death. What has come from there can still be received.
    pub(crate) fn hang_up(&self) {
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }

    pub(crate) fn send(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let frame = [&body.len().to_ne_bytes()[..], &body].concat();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(io::Error::other("too many descriptors"));
        }
        let sent = rustix::io::retry_on_intr(|| {
            rustix::net::sendmsg(&self.0, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL)
        })?;
        (&self.0).write_all(frame.get(sent..).unwrap_or_default())
    }

    pub(crate) fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Descriptors)> {
        let mut length = [0; size_of::<usize>()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
        let received = rustix::io::retry_on_intr(|| {
            rustix::net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut length)], &mut control, flags)
        })?;
        if received.bytes < length.len() {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the box's first process has gone"));
        }
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        let mut body = vec![0; usize::from_ne_bytes(length)];
        (&self.0).read_exact(&mut body)?;
        Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, Descriptors(fds.into_iter())))
    }
}

impl From<OwnedFd> for Channel {
    fn from(fd: OwnedFd) -> Self {
        Self(fd.into())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The descriptors that came with a message, in the order sent.
pub(crate) struct Descriptors(std::vec::IntoIter<OwnedFd>);

impl Descriptors {
    pub(crate) fn take(&mut self) -> io::Result<OwnedFd> {
        // The kernel drops descriptors in transit only when the receiver has no room for them.
        self.0.next().ok_or(rustix::io::Errno::MFILE.into())
    }
}
