//! Where a box is made. Each backend is one [`Row`], and only the manifest or a flag chooses among them.

pub mod kubernetes;
mod landlock;
mod native;
pub mod openshell;

use serde::Serialize;
use stockade_policy::{Backend, Caller, Policy};
use stockade_sandbox::LayerState;

use crate::error::{Error, Result};
use crate::run;

pub struct Row {
    pub backend: Backend,
    /// What this host has of each layer, for `backends`.
    pub probe: fn(&Caller) -> Vec<Layer>,
    /// Refuses, by name, a key that the backend cannot enforce.
    pub check: fn(&Policy) -> Result<()>,
    /// `None` if this process supervises the box itself.
    pub run: Option<Elsewhere>,
}

/// Carries out a run in another place, and gives its exit status.
pub type Elsewhere = fn(Policy, run::Args, &Caller) -> Result<u8>;

pub const ROWS: [&Row; 4] = [&native::ROW, &landlock::ROW, &kubernetes::ROW, &openshell::ROW];

pub fn of(policy: &Policy) -> &'static Row {
    match policy.agent.backend {
        Backend::Native => &native::ROW,
        Backend::Landlock => &landlock::ROW,
        Backend::Kubernetes => &kubernetes::ROW,
        Backend::Openshell => &openshell::ROW,
    }
}

/// Refuses what the policy's own backend cannot enforce.
pub fn check(policy: &Policy) -> Result<()> {
    (of(policy).check)(policy)
}

/// The refusal of `key` by the policy's backend.
pub fn cannot_enforce(policy: &Policy, key: &str, why: &str) -> Error {
    Error::new(format!("the {} backend cannot enforce {key}: {why}", policy.agent.backend))
}

/// For the backends that run the host's own programs.
fn refuse_image(policy: &Policy) -> Result<()> {
    policy.agent.image.iter().try_for_each(|_| {
        Err(cannot_enforce(policy, "`image`", "it runs this host's own programs")
            .hint("remove `image` or --image, or pass --backend kubernetes or --backend openshell"))
    })
}

/// One thing that a backend stands on.
#[derive(Serialize)]
pub struct Layer {
    pub name: &'static str,
    pub purpose: &'static str,
    pub required: bool,
    /// `null` if a layer that it stands on is missing.
    pub available: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl From<(stockade_sandbox::Layer, LayerState)> for Layer {
    fn from((layer, state): (stockade_sandbox::Layer, LayerState)) -> Layer {
        let (available, cause, fix) = match state {
            LayerState::Available => (Some(true), None, None),
            LayerState::Missing(error) => (Some(false), Some(error.to_string()), error.cure()),
            LayerState::Unchecked => (None, None, None),
        };
        let (name, purpose, required) = (layer.name(), layer.purpose(), layer.required());
        Layer { name, purpose, required, available, cause, fix }
    }
}
