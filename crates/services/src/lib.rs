//! The services that are handed into a box.
