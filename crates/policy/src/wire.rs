//! For the fields of a policy that serde cannot carry to another process by itself.
//!
//! serde refuses a path that is not UTF-8, and a compact format cannot hold a JSON value.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Entry, HostRule, Pattern, Pin, RequestPattern, Template};

/// One of our own words. Under its plain name, serde would try to borrow it from the input.
pub type Word = &'static str;

/// A value with a form that serde can carry.
pub trait Wire: Sized {
    type Form: Serialize + DeserializeOwned;
    fn form(&self) -> Self::Form;
    fn of(form: Self::Form) -> Option<Self>;
}

pub(crate) fn serialize<T: Wire, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.form().serialize(serializer)
}

pub(crate) fn deserialize<'de, T: Wire, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::of(T::Form::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("a value is damaged"))
}

macro_rules! wire {
    ($($type:ty),*) => { $(wire!($type => $type, |value| value.clone(), |form| Some(form));)* };
    ($type:ty => $to:ty, |$value:ident| $there:expr, |$form:ident| $back:expr) => {
        impl Wire for $type {
            type Form = $to;
            fn form(&self) -> $to {
                let $value = self;
                $there
            }
            fn of($form: $to) -> Option<$type> {
                $back
            }
        }
    };
}

wire!(String, u16, Entry, HostRule, Pattern, Pin, RequestPattern, Template);
wire!(PathBuf => OsString, |path| path.into(), |bytes| Some(bytes.into()));
wire!(Option<PathBuf> => Option<OsString>, |path| path.clone().map(Into::into), |bytes| Some(bytes.map(Into::into)));
wire!(Arc<Path> => OsString, |path| path.as_os_str().into(), |bytes| Some(Path::new(&bytes).into()));
wire!(BTreeSet<PathBuf> => Vec<OsString>, |paths| paths.iter().map(Into::into).collect(), |all| {
    Some(all.into_iter().map(Into::into).collect())
});
wire!(serde_json::Value => String, |value| value.to_string(), |text| serde_json::from_str(&text).ok());
// A process reads one policy, and keeps it to its end.
wire!(Word => String, |word| (*word).to_owned(), |text| Some(text.leak()));

impl<V: Wire> Wire for BTreeMap<PathBuf, V> {
    type Form = Vec<(OsString, V::Form)>;

    fn form(&self) -> Self::Form {
        self.iter().map(|(path, value)| (path.into(), value.form())).collect()
    }

    fn of(pairs: Self::Form) -> Option<Self> {
        pairs.into_iter().map(|(path, value)| Some((path.into(), V::of(value)?))).collect()
    }
}
