//! Reads the files that `[leak]` watches, before the box can change them.

use std::ffi::OsString;

use stockade_policy::{Caller, Policy};
use stockade_services::Watch;

use crate::error::{Error, Result};

/// A child gets its parent's fingerprints in the file `index`.
pub fn read(policy: &Policy, caller: &Caller, index: Option<&OsString>) -> Result<Option<Watch>> {
    let Some(leak) = &policy.leak else { return Ok(None) };
    if let Some(file) = index {
        return Ok(Some(Watch::of(postcard::from_bytes(&std::fs::read(file)?)?, leak)));
    }
    // An earlier run may have put a link in a path's place, so as to have other files watched.
    leak.watch.iter().try_for_each(|path| stockade_host::check_links(&path.value, caller))?;
    let hint = "name only files and folders that you can read in watch, under [leak]";
    Watch::new(leak).map(Some).map_err(|cause| Error::new(cause.to_string()).hint(hint))
}
