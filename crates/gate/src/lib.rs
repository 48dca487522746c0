//! The one place where a step is decided and recorded.
