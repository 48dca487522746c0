//! Turns a plan into a running box.
