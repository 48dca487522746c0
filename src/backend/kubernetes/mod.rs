//! The `kubernetes` backend: a run is a Job, and a supervisor in its pod confines the program with `landlock`.
//!
//! ```text
//! stockade run ── kubectl exec ── pod attach ── inbox, journal ── pod keep ── supervisor ── program
//! ```
//!
//! The pod runs the very binary that started it. This side keeps the run's record, seals it with this machine's
//! key, and takes nothing that the pod sends on trust. `docs/kubernetes.md` is the manual.

mod baggage;
mod check;
mod collect;
mod egress;
mod export;
mod follow;
#[cfg(fuzzing)]
pub mod fuzz;
mod kubectl;
mod launch;
mod line;
mod mirror;
mod objects;
pub mod pod;
mod wire;

use std::fs::File;
use std::os::fd::AsFd;

use jiff::Timestamp;
use stockade_host::Purpose;
use stockade_policy::{Backend, Caller};
use stockade_record::Store;

use self::baggage::Baggage;
pub use self::check::check_detach;
pub use self::collect::{Collect, collect, stop};
pub use self::export::{Export, export};
use self::follow::{Follower, Mode, Outputs};
use self::kubectl::Kubectl;
use self::launch::Launch;
use self::line::Line;
use self::mirror::Mirror;
use self::wire::Up;
use super::{Layer, Row};
use crate::error::Result;
use crate::output;
use crate::run::child::Order;
use crate::run::{self, receipt, review, sources};

pub const ROW: Row = Row {
    backend: Backend::Kubernetes,
    probe,
    check: check::policy,
    run: Some(|policy, args, caller| carry_out(Order::new(policy, &caller.cwd), None, args, caller)),
};

/// `link` is the stream of a fleet's hub. It then goes to the pod's supervisor, and the program gets no input.
pub fn carry_out(mut order: Order, link: Option<File>, args: run::Args, caller: &Caller) -> Result<u8> {
    let policy = std::mem::take(&mut order.policy);
    let caller = &order.caller(caller);
    (order.goal, order.quiet) = (args.goal.clone(), args.quiet);
    let (made, limits) = (review::missing_folders(&policy), policy.limits.clone());
    let mut survey = baggage::survey(&policy, caller, Purpose::Run)?;
    let kubectl = Kubectl::find(&survey.rules, caller)?.logged_in()?;
    let keys = sources::read(&mut survey, caller, &[])?.known;

    let store = Store::new(&caller.state_dir());
    // The pod's record is to be the first that is full.
    let max_record_bytes = (limits.max_record_mb + 1) << 20;
    let mut writer = store.create(max_record_bytes)?;
    writer.made_from(receipt::inputs(&args, &policy)?);
    if let Some(path) = &args.trace {
        writer.copy_to(run::open_trace(&caller.cwd.join(path), caller, &mut survey)?);
    }
    let (id, folder) = (writer.id().to_owned(), writer.folder().to_owned());
    (order.run, order.traced) = (Some(id.clone()), args.trace.is_some());
    let baggage = Baggage::new(&policy, &survey, caller)?;
    if !args.quiet {
        args.manifest.grants.warn_of_keys();
        baggage
            .warnings
            .iter()
            .cloned()
            .chain(baggage.luggage.warnings())
            .for_each(|warning| output::note(&format!("warning: {warning}")));
    }
    let parent = order.parent.clone();
    let ticket = baggage.ticket(&policy, order, caller, args.detach, link.is_some())?;

    let launch = Launch::new(kubectl, &id, &folder, args.quiet);
    let line = Line::new();
    let mode = if args.detach { Mode::Detach } else { Mode::Attached };
    launch.obey_signals(&line, mode)?;
    link.iter().try_for_each(|link| launch.obey_hub(link.try_clone()?))?;
    let mut holding = review::hold(&survey, &folder, &made)?;
    let started = holding.send_away(&baggage.luggage).map_err(Into::into);
    let pod = match started.and_then(|()| launch.start(&policy, &baggage, &keys, &ticket)) {
        Ok(pod) => pod,
        Err(error) => {
            drop(holding);
            launch.abandon();
            return Err(error);
        }
    };
    drop((keys, ticket));
    match &link {
        Some(link) => line.feed(link.try_clone()?)?,
        None if args.detach => line.send(&Up::Input(Vec::new())),
        None => line.feed(std::io::stdin().as_fd().try_clone_to_owned()?.into())?,
    }
    let mirror = Mirror::new(store, writer, max_record_bytes, line.clone(), parent, Timestamp::now());
    let outputs = if args.detach { Outputs::default() } else { Outputs::standard(link)? };
    let (max_bytes, quiet) = (limits.max_file_mb << 20, args.quiet);
    Follower { pod, line, mirror, holding, outputs, mode, max_bytes, quiet }.follow()
}

/// It asks no cluster, since that may mean a login.
fn probe(caller: &Caller) -> Vec<Layer> {
    let kubectl = Kubectl::find(&kubectl::rules_over([]), caller);
    let context = kubectl.as_ref().ok().map(Kubectl::has_cluster);
    let layer = |name, purpose, available: Option<bool>, cause: Option<String>| Layer {
        name,
        purpose,
        required: true,
        available,
        cause,
        fix: None,
    };
    let none = "kubectl has no current context\n  hint: choose one with `kubectl config use-context`";
    vec![
        layer(
            "kubectl",
            "starts and follows the Job",
            Some(kubectl.is_ok()),
            kubectl.err().map(|it| it.to_string()),
        ),
        layer(
            "context",
            "names the cluster, whose nodes need what `landlock` needs",
            context,
            (context == Some(false)).then(|| none.to_owned()),
        ),
    ]
}
