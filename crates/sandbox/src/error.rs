//! Why a box could not be built or kept.

use std::fmt::{self, Display};
use std::io;

use serde::{Deserialize, Serialize};

use crate::probe::{Layer, cure};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Error {
    step: String,
    cause: String,
    errno: Option<i32>,
    /// The layer that the host withholds, when the fault is the host's.
    pub(crate) layer: Option<Layer>,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(step: impl Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        Self { step: step.to_string(), cause: cause.to_string(), errno: cause.raw_os_error(), layer: None }
    }

    pub(crate) fn in_layer(self, layer: Layer) -> Self {
        Self { layer: Some(layer), ..self }
    }

    /// What to change on this host, if the host is at fault.
    pub fn cure(&self) -> Option<String> {
        self.layer.map(|layer| cure(layer, self.errno))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "cannot {}: {}", self.step, self.cause)
    }
}

impl std::error::Error for Error {}

/// Names the step that a failed system call belonged to.
pub(crate) trait Step<T>: Sized {
    fn step(self, step: impl Display) -> Result<T>;

    /// As [`Step::step`], for a step that fails only where the host withholds `layer`.
    fn needs(self, layer: Layer, step: impl Display) -> Result<T> {
        self.step(step).map_err(|error| error.in_layer(layer))
    }
}

impl<T, E: Into<io::Error>> Step<T> for std::result::Result<T, E> {
    fn step(self, step: impl Display) -> Result<T> {
        self.map_err(|cause| Error::new(step, cause))
    }
}
