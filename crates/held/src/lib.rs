//! Holds what a program changed in its writable folders, until a person applies or discards it.
//!
//! A run's [`Holding`] gives the box an overlay's upper folder, or a copy, for each writable place. Once the box
//! is dead, those trees are read once into a flat list of [`Changes`] and removed. The program made every name,
//! mode and link in them, and may have made some in the real folders too, so no link is ever followed.

mod apply;
mod change;
mod changes;
mod check;
mod content;
mod copy;
mod disk;
mod error;
#[cfg(fuzzing)]
pub mod fuzz;
mod holding;
mod index;
mod marks;
mod patch;
mod scan;
mod store;
mod travel;
mod work;

pub use apply::{Applied, Choice};
pub use change::{Change, Kind, LeftOut, Node, State, What};
pub use changes::{Changes, discard, is_waiting};
pub use check::Conflict;
pub use error::{Error, Result};
pub use holding::{Holding, How, Layer};
pub use patch::{Hunk, Line, Patch, Side};
pub use travel::{Far, Luggage};
