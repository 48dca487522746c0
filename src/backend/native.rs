//! A box made of namespaces and mounts, with Landlock and seccomp behind them.

use stockade_policy::Backend;

use super::{Layer, Row};

pub const ROW: Row = Row {
    backend: Backend::Native,
    probe: |_| stockade_sandbox::probe().into_iter().map(Layer::from).collect(),
    check: super::refuse_image,
    run: None,
};
