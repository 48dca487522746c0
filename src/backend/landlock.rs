//! The `landlock` backend, which is not built yet.

use stockade_policy::Backend;

use super::Row;
use crate::error::Error;

pub const ROW: Row = Row {
    backend: Backend::Landlock,
    probe: |_| Vec::new(),
    check: |_| Err(Error::not_built("the landlock backend")),
    run: None,
};
