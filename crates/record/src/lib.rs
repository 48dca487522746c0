//! The hash-chained record of a run, the store of runs, and the key that vouches for them.
//! `docs/record.md` and `docs/receipts.md` give the formats.

mod attest;
mod envelope;
mod error;
mod event;
mod inputs;
mod key;
mod ledger;
mod mac;
mod reader;
mod run;
mod seal;
mod spend;
mod store;
mod text;
mod trace;
mod writer;

pub use attest::Attested;
pub use envelope::Envelope;
pub use error::{Error, Fault};
pub use event::{Actor, Ending, Event, FORMAT, Start, Verdict};
pub use inputs::{Input, Inputs};
pub use key::{Key, PublicKey};
pub use ledger::{Hold, Ledger, Locked, Taken};
pub use reader::{Break, Chain, Entry, Line, Reader};
pub use run::{Overview, Run, State};
pub use seal::Supervisor;
pub use spend::{Cost, Usage};
pub use store::{DETACHED, Store};
pub use text::{MAX_TEXT, digest, path_text, printable_json};
pub use trace::Trace;
pub use writer::Writer;
