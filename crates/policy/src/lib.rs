//! Reads a manifest into a policy, and decides what it allows.
