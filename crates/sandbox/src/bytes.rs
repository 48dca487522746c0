//! Sends paths as the bytes that they are. Serde's own form refuses any that is not UTF-8.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) trait Paths {
    type Sent: Serialize + DeserializeOwned;
    fn to_sent(&self) -> Self::Sent;
    fn from_sent(sent: Self::Sent) -> Self;
}

impl Paths for PathBuf {
    type Sent = OsString;
    fn to_sent(&self) -> OsString {
        self.into()
    }
    fn from_sent(sent: OsString) -> Self {
        sent.into()
    }
}

impl<T: Paths> Paths for Vec<T> {
    type Sent = Vec<T::Sent>;
    fn to_sent(&self) -> Self::Sent {
        self.iter().map(T::to_sent).collect()
    }
    fn from_sent(sent: Self::Sent) -> Self {
        sent.into_iter().map(T::from_sent).collect()
    }
}

impl<T: Paths> Paths for Option<T> {
    type Sent = Option<T::Sent>;
    fn to_sent(&self) -> Self::Sent {
        self.as_ref().map(T::to_sent)
    }
    fn from_sent(sent: Self::Sent) -> Self {
        sent.map(T::from_sent)
    }
}

pub(crate) fn serialize<S: Serializer>(paths: &impl Paths, serializer: S) -> Result<S::Ok, S::Error> {
    paths.to_sent().serialize(serializer)
}

pub(crate) fn deserialize<'de, T: Paths, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::Sent::deserialize(deserializer).map(T::from_sent)
}
