//! The policy crate, through its public interface. Nothing here opens a socket.

#![cfg(test)]

mod errors;
mod extends;
mod files;
mod flow;
mod hosts;
mod keys;
mod manifest;
mod paths;
mod routes;
mod within;
mod within_flow;
mod within_keys;

use std::path::Path;

use stockade_policy::{Caller, Error, Policy, Rules};

fn caller() -> Caller {
    let env = [("DATA", "/srv/data"), ("EMPTY", ""), ("STARRY", "/srv/a*b")];
    let env = env.map(|(name, value)| (name.into(), value.into())).into();
    Caller { cwd: "/project/sub".into(), home: "/home/me".into(), env }
}

fn parse(text: impl Into<Vec<u8>>) -> Result<Policy, Error> {
    Policy::parse(text, Path::new("/project/stockade.toml"), &caller())
}

fn rules(text: &str) -> Rules {
    Rules { policy: parse(text).unwrap(), ..Rules::default() }
}

/// Up to `most` of `pieces`, joined.
fn soup(rng: &mut fastrand::Rng, pieces: &[&str], most: usize) -> String {
    (0..rng.usize(1..=most)).map(|_| *rng.choice(pieces).unwrap()).collect()
}

/// The part of `text` between two marks; an empty `end` is the end of the text.
fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let rest = text.split_once(start).unwrap_or_else(|| panic!("no {start:?} in {text:?}")).1;
    if end.is_empty() {
        rest
    } else {
        rest.rsplit_once(end).unwrap_or_else(|| panic!("no {end:?} in {text:?}")).0
    }
}
