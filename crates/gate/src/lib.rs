//! The one place where a step is decided and recorded.

mod budget;
mod gate;
mod model;
pub mod personal;
mod summary;
mod turns;

pub use gate::{Gate, Step};
pub use model::{ModelCall, Refusal, Reservation};
pub use stockade_record::{Actor, Ending, Error, Fault, Start, Usage};
pub use summary::{Connections, Denial, Flag, Limit, Spend, Summary};
