//! Secrets. The box holds placeholders; the real values go into requests here, and come out of responses.

mod aws;
mod coding;
mod forms;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod held;
mod range;
mod request;
mod response;
mod scrubber;
mod stream;
mod websocket;

use std::io;
use std::sync::OnceLock;

use rustix::rand::{GetRandomFlags, getrandom};
use stockade_policy::{KeySource, Secret, Site};

use self::forms::Forms;
pub(crate) use self::request::reveal;
pub(crate) use self::response::scrub_key;
pub(crate) use self::websocket::join_upgraded;

/// A shorter value turns up in other text by chance.
pub const DISTINCT_BYTES: usize = 8;
/// A placeholder takes over a prefix only if this much is left to be random.
const RANDOM_BYTES: usize = 16;
/// These name a kind of token and are no secret. Some clients check them. Longer ones come first.
const PREFIXES: &[&str] = &[
    "sk-ant-api03-",
    "sk-ant-oat01-",
    "github_pat_",
    "sk-proj-",
    "sk_live_",
    "sk_test_",
    "glpat-",
    "pypi-",
    "xapp-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "ASIA",
    "gho_",
    "ghp_",
    "ghs_",
    "ghu_",
    "npm_",
    "hf_",
    "sk-",
];
const ALPHABET: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";

/// A model route's key.
pub struct Key {
    pub value: String,
    pub source: KeySource,
}

/// The secrets of one run.
#[derive(Default)]
pub struct Secrets(Vec<Entry>);

struct Entry {
    secret: Secret,
    value: String,
    placeholder: String,
    forms: OnceLock<Forms>,
}

impl Secrets {
    /// Takes in a real value, and gives the placeholder that the box gets for it.
    pub fn add(&mut self, secret: Secret, value: String) -> io::Result<String> {
        let placeholder = placeholder(&value)?;
        self.0.push(Entry { secret, value, placeholder: placeholder.clone(), forms: OnceLock::new() });
        Ok(placeholder)
    }

    /// The secrets that name this host and port.
    fn of(&self, site: &Site) -> Vec<&Entry> {
        self.0.iter().filter(|entry| entry.secret.is_for(&site.host, site.port)).collect()
    }

    /// What must not come back from `site`.
    fn forms(&self, site: &Site) -> Forms {
        let mut all = Forms::default();
        for entry in self.of(site) {
            all.extend(entry.forms.get_or_init(|| Forms::of(&entry.value, &entry.placeholder)));
        }
        all
    }
}

/// As long as the value, so that scrubbing moves no byte: lengths, ranges and frames stay true.
fn placeholder(value: &str) -> io::Result<String> {
    let length = if value.len() < DISTINCT_BYTES { RANDOM_BYTES } else { value.len() };
    let fits = |prefix: &&str| value.starts_with(prefix) && prefix.len() + RANDOM_BYTES <= length;
    let mut text = PREFIXES.iter().copied().find(fits).unwrap_or_default().to_owned();
    if length - text.len() >= RANDOM_BYTES + "STOCKADE".len() {
        text.push_str("STOCKADE");
    }
    while text.len() < length {
        let mut random = [0; 256];
        let count = getrandom(&mut random, GetRandomFlags::empty())?.min(length - text.len());
        let letters = random.iter().filter_map(|byte| ALPHABET.get(usize::from(*byte) % ALPHABET.len()));
        text.extend(letters.take(count).map(|letter| char::from(*letter)));
    }
    Ok(text)
}
