//! What the supervisor has init do inside the box, on a channel that any of its threads may use.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::channel::{Channel, Descriptors};
use crate::{family, movable, network};

#[derive(Serialize, Deserialize)]
pub(crate) enum Errand {
    TcpSocket { v6: bool },
    MakeMovable(OsString),
    Namespaces,
}

/// In init: does one errand, and says whether it succeeded.
pub(crate) fn serve(channel: &Channel) -> io::Result<()> {
    match channel.receive()?.0 {
        Errand::TcpSocket { v6 } => {
            let socket = network::tcp_socket(v6);
            channel.send(&socket.is_ok(), socket.as_ref().ok().map(AsFd::as_fd).as_slice())
        }
        Errand::MakeMovable(path) => channel.send(&movable::make_movable(Path::new(&path)).is_ok(), &[]),
        Errand::Namespaces => {
            channel.send(&true, &Vec::from_iter(family::namespaces().iter().map(AsFd::as_fd)))
        }
    }
}

/// The supervisor's end. Init ends when the last of these is dropped.
#[derive(Clone)]
pub(crate) struct Errands(Arc<Mutex<Channel>>);

impl Errands {
    pub(crate) fn new(channel: Channel) -> Self {
        Self(Arc::new(Mutex::new(channel)))
    }

    pub(crate) fn ask(&self, errand: &Errand) -> io::Result<(bool, Descriptors)> {
        let channel = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(errand, &[])?;
        channel.receive()
    }
}
