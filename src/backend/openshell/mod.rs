//! The `openshell` backend, which is not built yet.

use stockade_policy::Backend;

use super::Row;
use crate::error::Error;

pub const ROW: Row = Row {
    backend: Backend::Openshell,
    probe: |_| Vec::new(),
    check: |_| Err(Error::not_built("the openshell backend")),
    run: None,
};
