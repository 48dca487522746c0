//! Properties of the request rules.
