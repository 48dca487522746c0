//! Reads a run that is over, and finds how much of its record the key can vouch for.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::mac::{Mac, Sealer};
use crate::store::MAC;
use crate::text::hex;
use crate::{Break, Entry, Error, Key, Run};

/// A record whose chain is whole, and is the one that the run's supervisor sealed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attested {
    pub events: u64,
    /// The hash of the last line.
    pub head: String,
    /// Of all the whole lines, with their newlines.
    pub sha256: String,
    /// How many events, from the first, the keyed seal covers. 0 for a run from before there were such seals.
    pub sealed: u64,
    pub torn: bool,
}

impl Run {
    /// Hands `each` the sealed events, or all of a run that has no keyed seal. After an error they mean nothing.
    pub fn attest(&self, key: &Key, each: impl FnMut(&Entry)) -> Result<Attested, Error> {
        if self.detached_file().exists() {
            return Err(Error::Detached(self.id().to_owned()));
        }
        self.vouch(key, each)
    }

    pub(crate) fn vouch(&self, key: &Key, mut each: impl FnMut(&Entry)) -> Result<Attested, Error> {
        let refused =
            |reason: &str| Error::Unvouched { run: self.id().to_owned(), reason: reason.to_owned() };
        if self.is_live()? {
            return Err(Error::Running(self.id().to_owned()));
        }
        let (sealer, mac) = (Sealer::new(key, self.id()), Mac::read(&self.folder().join(MAC))?);
        let sealed = mac.as_ref().map(|mac| mac.events);
        let (mut reader, mut whole) = (self.read()?, Sha256::new());
        let (mut fits, mut was_keyed, mut exit) = (false, false, None);
        while let Some(line) = reader.next_line()? {
            whole.update(line.bytes);
            whole.update(b"\n");
            let Some(entry) = line.entry else { continue };
            was_keyed |= entry.event.inputs.is_some();
            if sealed.is_none_or(|sealed| entry.seq <= sealed) {
                exit = exit.or((entry.event.kind == "exit").then_some(entry.seq));
                each(&entry);
            }
            if Some(entry.seq) == sealed {
                fits = mac.as_ref().is_some_and(|mac| sealer.made(mac, reader.head()));
            }
        }

        let chain = reader.chain();
        if let Some(Break { line, reason }) = chain.broken {
            return Err(refused(&format!("its record is BROKEN at line {line}: {reason}")));
        }
        Err(refused(match &mac {
            _ if chain.events == 0 => "its record holds no event",
            _ if exit.is_some_and(|seq| seq != chain.events || chain.torn) => {
                "its record was added to after the run ended"
            }
            None if was_keyed => "its keyed seal has been removed",
            Some(mac) if !sealer.has_key_of(mac) => {
                "it was sealed with another key than this machine has now, or under another id"
            }
            Some(_) if !fits => "its record was rewritten after the run: the keyed seal does not fit it",
            _ => {
                let (head, sha256) = (reader.head().to_owned(), hex(&whole.finalize()));
                let (events, sealed, torn) = (chain.events, sealed.unwrap_or(0), chain.torn);
                return Ok(Attested { events, head, sha256, sealed, torn });
            }
        }))
    }
}
