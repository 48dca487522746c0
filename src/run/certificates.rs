//! Has every runtime in the box trust the run's own authority, and `ca_files`.

use stockade_host::Survey;
use stockade_policy::Caller;
use stockade_services::Authority;

use crate::error::Result;

pub fn prepare(_: &mut Survey, _: &Caller) -> Result<(Option<Authority>, Vec<u8>)> {
    Ok((None, Vec::new()))
}
