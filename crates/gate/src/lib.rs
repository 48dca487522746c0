//! The one place where a step is decided and recorded.

mod gate;
mod summary;

pub use gate::{Gate, Step};
pub use stockade_record::{Actor, Ending, Error, Fault, Start};
pub use summary::{Connections, Denial, Flag, Limit, Summary};
