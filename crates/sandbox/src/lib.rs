//! Turns a plain-data [`Plan`] into a running box. Knows no manifest and no HTTP.
//!
//! Three processes take part. The *supervisor* is the caller of this crate and stays outside. *Init* is
//! PID 1 of the box: the same binary, started afresh with no environment, so that it holds nothing of the
//! caller's. It builds the box and forks the *program*, which confines itself and then execs.

#[expect(unsafe_code, reason = "the one module that makes raw system calls")]
mod sys;

mod call;
mod channel;
mod confine;
mod error;
mod files;
mod filter;
mod identity;
mod init;
mod launch;
mod mounts;
mod network;
mod observer;
mod plan;
mod probe;
mod program;
mod running;
mod streams;
mod terminal;
mod tree;
mod usage;

pub use call::{Call, FileUse, Request, Use};
pub use error::Error;
pub use files::BoxFiles;
pub use filter::{RefusedCall, refused_calls};
pub use identity::box_ids;
pub use init::run_if_init;
pub use launch::{Handles, Sandbox, Starting};
pub use network::{Dialer, ProgramSocket};
pub use observer::{Answer, Observer};
pub use plan::{HomeFile, Limits, Mount, Nesting, Plan, Source, Watching};
pub use probe::{Layer, LayerState, layers, probe};
pub use running::{Happening, Outcome, Running, Status};
pub use usage::{Meter, Usage};
