//! `stockade collect`: takes up a detached run.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use stockade_held::Holding;
use stockade_policy::Caller;
use stockade_record::{DETACHED, Run, Store};

use super::follow::{Follower, Mode, Outputs};
use super::kubectl::{self, Cluster, Kubectl};
use super::launch::{Launch, Pod};
use super::line::Line;
use super::mirror::Mirror;
use super::wire::{self, Up};
use crate::error::{Error, Result};
use crate::output;

#[derive(clap::Args)]
pub struct Collect {
    /// An id, the start of one, or `last`
    run: String,
    /// Say nothing of the held changes
    #[arg(long, short)]
    quiet: bool,
}

/// Where a detached run is. `v` is the version of the wire that its pod speaks.
#[derive(Serialize, Deserialize)]
pub struct Whereabouts {
    v: u32,
    release: String,
    #[serde(flatten)]
    cluster: Cluster,
    pod: String,
    writable: Vec<PathBuf>,
    max_record_bytes: u64,
    max_changed_bytes: u64,
}

impl Whereabouts {
    pub fn of(follower: &Follower) -> Whereabouts {
        Whereabouts {
            v: wire::VERSION,
            release: env!("CARGO_PKG_VERSION").to_owned(),
            cluster: follower.pod.kubectl.cluster.clone(),
            pod: follower.pod.name.clone(),
            writable: follower.holding.roots().map(Path::to_owned).collect(),
            max_record_bytes: follower.mirror.max_bytes(),
            max_changed_bytes: follower.max_bytes,
        }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        Ok(fs::write(folder.join(DETACHED), serde_json::to_vec(self)?)?)
    }

    pub fn remove(folder: &Path) -> Result<()> {
        match fs::remove_file(folder.join(DETACHED)) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause.into()),
            _ => Ok(()),
        }
    }

    fn parse(bytes: &[u8]) -> Result<Whereabouts> {
        let stored: serde_json::Value = serde_json::from_slice(bytes)?;
        if stored.get("v") != Some(&wire::VERSION.into()) {
            let release = kubectl::text(&stored, "/release");
            return Err(Error::new(format!(
                "stockade {release} started this run, and its pod runs that release"
            ))
            .hint("collect it with that release"));
        }
        Ok(serde_json::from_value(stored)?)
    }
}

/// Exits as the run would have.
pub fn collect(args: Collect, caller: &Caller) -> Result<u8> {
    let run = Store::new(&caller.state_dir()).find(&args.run)?;
    take_up(&run, caller, args.quiet, || Ok(Outputs::standard(None)?))?.follow()
}

/// Ends a detached run, and collects it. Its output goes into its folder.
pub fn stop(run: &Run, caller: &Caller) -> Result<()> {
    let file = |name| File::create(run.folder().join(name)).map(Some);
    let outputs = || Ok(Outputs { stdout: file("stdout")?, stderr: file("stderr")?, link: None });
    let follower = take_up(run, caller, false, outputs)?;
    follower.line.send(&Up::Signal(Signal::TERM.as_raw()));
    follower.follow()?;
    output::note(&format!("its output is in stdout and stderr, in {}", run.folder().display()));
    Ok(())
}

fn take_up(
    run: &Run,
    caller: &Caller,
    quiet: bool,
    outputs: impl FnOnce() -> Result<Outputs>,
) -> Result<Follower> {
    let id = run.id();
    let bytes = fs::read(run.detached_file()).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => {
            let state = <&str>::from(run.overview().state);
            Error::new(format!("run {id} is not detached; its state is {state}"))
                .hint("`stockade runs` lists the detached runs, which `run --detach` starts")
        }
        _ => cause.into(),
    })?;
    let stored = Whereabouts::parse(&bytes)?;
    let mut kubectl = Kubectl::find(&kubectl::rules_over(stored.writable), caller)?;
    kubectl.cluster = stored.cluster;
    let pod = Pod { kubectl: kubectl.logged_in()?, run: id.to_owned(), name: stored.pod };
    let (store, line) = (Store::new(&caller.state_dir()), Line::new());
    let writer = store.resume(run, stored.max_record_bytes)?;
    let holding = Holding::resume(run.folder())?;
    Launch::done(pod.clone()).obey_signals(&line, Mode::Collect)?;
    let mirror =
        Mirror::new(store, writer, stored.max_record_bytes, line.clone(), None, run.overview().start);
    let (outputs, max_bytes) = (outputs()?, stored.max_changed_bytes);
    Ok(Follower { pod, line, mirror, holding, outputs, mode: Mode::Collect, max_bytes, quiet })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_opens_and_a_later_one_names_its_release() {
        let first = include_str!("detached-v1.json");
        let stored = Whereabouts::parse(first.as_bytes()).unwrap();
        assert_eq!(
            (&*stored.pod, stored.cluster.namespace.as_deref()),
            ("stockade-7k3mxz-abcde", Some("agents"))
        );
        let later = first.replace("\"v\":1", "\"v\":2").replace("0.1.0", "9.0.0");
        let error = Whereabouts::parse(later.as_bytes()).err().unwrap().to_string();
        assert!(error.contains("stockade 9.0.0 started this run"), "{error}");
    }
}
