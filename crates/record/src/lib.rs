//! The hash-chained record of a run, and the store of runs. `docs/record.md` gives the format.

mod error;
mod event;
mod ledger;
mod reader;
mod run;
mod seal;
mod spend;
mod store;
mod text;
mod trace;
mod writer;

pub use error::{Error, Fault};
pub use event::{Actor, Ending, Event, FORMAT, Start, Verdict};
pub use ledger::{Hold, Ledger, Locked, Taken};
pub use reader::{Break, Chain, Entry, Line, Reader};
pub use run::{Overview, Run, State};
pub use seal::Supervisor;
pub use spend::{Cost, Usage};
pub use store::Store;
pub use text::{MAX_TEXT, digest, path_text, printable_json};
pub use trace::Trace;
pub use writer::Writer;
