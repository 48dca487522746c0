//! An HTTP client for the endpoints that a manifest names for stockade itself.

#[derive(Default)]
pub(crate) struct Outbound;
