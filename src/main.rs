//! The `stockade` binary: commands and wiring. The rules live in the crates.

#![recursion_limit = "256"]

mod backend;
mod cli;
mod commands;
mod error;
mod fleet;
mod inner;
mod manifest;
mod output;
mod run;
mod suggest;
mod summary;
mod trust;
mod ui;

use std::process::ExitCode;

// The linker reads this file. Naming it here has cargo build again when it changes.
const _: &str = include_str!("../scripts/start-up.ld");

fn main() -> ExitCode {
    // No thread goes on with a guard missing, whichever profile this was built with.
    if cfg!(panic = "unwind") {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::abort();
        }));
    }
    ExitCode::from(cli::main())
}
