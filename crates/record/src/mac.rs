//! The `mac` file of a run: a keyed seal over the chain so far, which the supervisor overwrites as it goes.
//!
//! Anyone can compute a new chain, but only the key's holder a new `mac`. Each one replaces the last, so
//! none is left behind that would fit a record cut short.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use ring::hmac;
use serde::Deserialize;

use crate::store::open_plain;
use crate::text::{digest, hex};
use crate::{Error, Key};

const FORMAT: u64 = 1;
const MAX_FILE: u64 = 4096;

/// Computes the seals of one run.
#[derive(Debug)]
pub(crate) struct Sealer {
    key: hmac::Key,
    /// Tells a seal made with another key from a forged one.
    key_tag: String,
}

#[derive(Debug)]
pub(crate) struct MacFile {
    file: File,
    sealer: Sealer,
    events: u64,
}

/// What a `mac` file claims.
#[derive(Debug, Deserialize)]
pub(crate) struct Mac {
    pub(crate) events: u64,
    key: String,
    mac: String,
}

impl Sealer {
    pub(crate) fn new(key: &Key, run: &str) -> Sealer {
        let secret = key.derive(&format!("stockade mac {FORMAT} {run}"));
        let key_tag = digest(secret.as_ref()).chars().take(16).collect();
        Sealer { key: hmac::Key::new(hmac::HMAC_SHA256, secret.as_ref()), key_tag }
    }

    fn mac(&self, events: u64, head: &str) -> String {
        hex(hmac::sign(&self.key, format!("{events} {head}").as_bytes()).as_ref())
    }

    pub(crate) fn has_key_of(&self, mac: &Mac) -> bool {
        self.key_tag == mac.key
    }

    /// `head` is the hash of the last line that `mac` covers.
    pub(crate) fn made(&self, mac: &Mac, head: &str) -> bool {
        // Hashed first, so that the time taken tells nothing of the right answer.
        digest(self.mac(mac.events, head).as_bytes()) == digest(mac.mac.as_bytes())
    }
}

impl MacFile {
    pub(crate) fn new(file: File, sealer: Sealer) -> io::Result<MacFile> {
        // It is opened to append, which would make `write_all_at` append too.
        rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::empty())?;
        Ok(MacFile { file, sealer, events: 0 })
    }

    /// The text never gets shorter, so one write replaces all of it.
    pub(crate) fn cover(&mut self, events: u64, head: &str) -> io::Result<()> {
        if events != self.events {
            let (key, mac) = (&self.sealer.key_tag, self.sealer.mac(events, head));
            let text =
                format!("{{\"v\":{FORMAT},\"events\":{events},\"key\":\"{key}\",\"mac\":\"{mac}\"}}\n");
            self.file.write_all_at(text.as_bytes(), 0)?;
            self.events = events;
        }
        Ok(())
    }
}

impl Mac {
    /// None if there is no such file.
    pub(crate) fn read(path: &Path) -> Result<Option<Mac>, Error> {
        let mut bytes = Vec::new();
        let cause = match open_plain(path).and_then(|file| file.take(MAX_FILE).read_to_end(&mut bytes)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            Err(cause) => cause,
            Ok(_) => {
                let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
                match (json.get("v").and_then(serde_json::Value::as_u64), Mac::deserialize(&json)) {
                    (Some(FORMAT), Ok(mac)) => return Ok(Some(mac)),
                    (Some(v), _) if v > FORMAT => {
                        io::Error::other("a later stockade wrote it; upgrade this one")
                    }
                    _ => io::Error::other("it is damaged, so the run can have no receipt"),
                }
            }
        };
        Err(Error::io("read", path, cause))
    }
}
