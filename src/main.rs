//! The `stockade` binary: commands and wiring. The rules live in the crates.

mod cli;
mod commands;
mod error;
mod manifest;
mod output;
mod run;
mod suggest;
mod summary;
mod trust;

use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(cli::main())
}
