//! Puts real secrets into requests at the edge, and takes them out of replies.

use stockade_policy::KeySource;

pub struct Key {
    pub value: String,
    pub source: KeySource,
}

#[derive(Default)]
pub struct Secrets;
