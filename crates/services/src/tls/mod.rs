//! TLS on both sides of the services.

pub struct Authority;

pub(crate) struct Roots;

impl Roots {
    pub(crate) fn new(_extra: Vec<u8>) -> Roots {
        Roots
    }
}
