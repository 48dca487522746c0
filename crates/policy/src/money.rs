//! Sums of money, as whole numbers, so that adding them up loses nothing.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const PER_USD: u64 = 1_000_000_000;

/// Billionths of a US dollar.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Money(pub u64);

impl Money {
    /// The largest sum that a manifest may name, in dollars. To the cent and beyond, it is exact as a float.
    pub const MAX_USD: u32 = 1_000_000;

    /// The nearest sum, if `usd` is from 0 to [`Money::MAX_USD`].
    pub fn from_usd(usd: f64) -> Option<Money> {
        (0.0..=Money::MAX_USD.into()).contains(&usd).then(|| Money((usd * PER_USD as f64).round() as u64))
    }

    pub fn usd(self) -> f64 {
        self.0 as f64 / PER_USD as f64
    }
}

/// With cents, and as many more digits as it takes: `$1.20`, `$0.00045`.
impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fraction = format!("{:09}", self.0 % PER_USD);
        write!(f, "${}.{:0<2}", self.0 / PER_USD, fraction.trim_end_matches('0'))
    }
}

/// As a number of dollars.
impl Serialize for Money {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.usd())
    }
}

impl<'de> Deserialize<'de> for Money {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Money, D::Error> {
        Money::from_usd(f64::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("not a sum"))
    }
}
