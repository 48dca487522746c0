//! The one place where a step is decided and recorded.

mod approval;
mod breaker;
mod budget;
mod children;
mod fleet;
mod gate;
mod log;
mod model;
pub mod personal;
mod pool;
mod spending;
mod summary;
mod turns;

pub use approval::{Answer, AnswerError, MAX_DETAIL, Outcome, Pending, Waiting};
pub use gate::{Gate, Step, lock};
pub use model::{ModelCall, Refusal, Reservation};
pub use pool::Pool;
pub use stockade_record::{Actor, Ending, Error, Fault, Start, Usage, digest};
pub use summary::{Connections, Denial, Flag, Limit, Spend, Summary};
