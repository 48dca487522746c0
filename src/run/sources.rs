//! Reads every key and secret, before the box starts.

use std::collections::BTreeMap;

use stockade_host::Survey;
use stockade_policy::Caller;
use stockade_services::{Company, Key, Secrets};

use super::environment::Environment;
use crate::error::Result;

#[derive(Default)]
pub struct Read {
    pub keys: BTreeMap<String, Key>,
    pub secrets: Secrets,
    pub company: Option<Company>,
    pub env: Environment,
}

impl Read {
    pub fn check(&self, _: &Environment) -> Result<()> {
        Ok(())
    }
}

pub fn read(_: &mut Survey, _: &Caller) -> Result<Read> {
    Ok(Read::default())
}
