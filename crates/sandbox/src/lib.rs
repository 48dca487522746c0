//! Turns a plain-data [`Plan`] into a running box. Knows no manifest and no HTTP.
//!
//! Three processes take part. The *supervisor* is the caller of this crate and stays outside. *Init* is
//! PID 1 of the box: a fork of the supervisor, made before that has read anything of the caller's. It builds
//! the box and starts the *program*, which confines itself and then execs.

#[expect(unsafe_code, reason = "the one module that makes raw system calls")]
mod sys;

mod bare;
mod bytes;
mod call;
mod channel;
mod confine;
mod errands;
mod error;
mod exec;
mod family;
mod files;
mod filter;
#[cfg(fuzzing)]
pub mod fuzz;
mod identity;
mod init;
mod launch;
mod mounts;
mod movable;
mod network;
mod observer;
mod overlay;
mod plan;
mod probe;
mod program;
mod running;
mod screen;
mod signals;
mod streams;
mod terminal;
mod tree;
mod usage;

pub use bare::OTHER_PROCESS;
pub use call::{Call, FileUse, Request, Use};
pub use confine::guards_sockets;
pub use error::Error;
pub use exec::{Exec, MAX_ARGUMENTS};
pub use family::{ITSELF, MountTree, SUPERVISOR, Signals};
pub use files::BoxFiles;
pub use filter::{RefusedCall, SET_ID, refused_calls, refused_when_bare};
pub use identity::{box_ids, stands_for};
pub use launch::{Handles, Sandbox, Starting};
pub use network::{Dialer, ProgramSocket};
pub use observer::{Answer, Observer};
pub use overlay::Overlay;
pub use plan::{HomeFile, Limits, Mount, Nesting, Plan, Source, Watching};
pub use probe::{Layer, LayerState, apparmor_profile, layers, probe, probe_bare};
pub use running::{Happening, Interrupt, Outcome, Running, Status};
pub use screen::{Notice, Screen};
pub use signals::EndSignals;
pub use sys::{configure_c_library, end_with_this_thread, peer_of, unblock_signals_in};
pub use usage::{Meter, Usage};
