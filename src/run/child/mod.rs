//! Second supervisors. Each is this binary again, and runs one box with a record of its own.
//!
//! Its standard input is its link to whoever started it, and begins with an [`Order`].

mod order;
mod process;
mod report;

pub use self::order::{Order, receive};
pub use self::process::{Child, Streams, command};
pub use self::report::{Outcome, Report, report};
