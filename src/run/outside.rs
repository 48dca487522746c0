//! Runs a command of the manifest outside the box.
