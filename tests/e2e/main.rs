//! End-to-end tests: the real binary, with real programs in its box. One module an area.
//!
//! The top of `scripts/test` says how to run one module. `support` explains how to write a test.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unwrap_used,
    reason = "a panic is how a test fails"
)]

mod agent;
mod agents;
mod agreement;
mod approvals;
mod asking;
mod audit;
mod breaker;
mod budget;
mod callers;
mod delegation;
mod denials;
mod examples;
mod extras;
mod files;
mod fixes;
mod fleet_check;
mod flow;
mod gateway;
mod git;
mod harness;
mod held;
mod hosts;
mod init;
mod inner;
mod inspect;
mod kernel;
mod kubernetes;
mod landlock;
mod leak;
mod limits;
mod links;
mod manifest;
mod messages;
mod network;
mod openshell;
mod otlp;
mod process;
mod profiles;
mod programs;
mod receipts;
mod record;
mod reports;
mod requests;
mod review;
mod screen;
mod sdks;
mod secrets;
mod security;
mod soak;
mod strict;
mod suggest;
mod support;
mod terminal;
mod toolchains;
mod tools;
mod trace;
mod transport;
mod trust;
mod turns;
mod ui;
