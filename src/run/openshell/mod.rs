//! A run whose program is in an OpenShell sandbox, while its gate, services and record stay here.
//!
//! ```text
//! supervisor ─► `openshell` ─► gateway ─► sandbox: relay ─► program
//! services ◄─ door ◄─ host.openshell.internal ◄─────┘
//! ```
//!
//! The sandbox's policy has one endpoint, the door. So the gate decides every way out, as for a box on this host.

pub mod cli;
mod door;
mod program;
pub mod relay;
mod session;
mod wire;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stockade_gate::{Ending, Gate};
use stockade_held::Luggage;
use stockade_host::{CommandError, Purpose, Survey};
use stockade_policy::{Caller, Home, Host, Hosts, Observe, Origin, Place, Policy};
use stockade_record::Store;
use stockade_sandbox::HomeFile;
use stockade_services::{RELAY, Services, Setup, Tools};

use self::cli::Cli;
use self::session::Session;
use self::wire::Order;
use super::desk::{self, Desk, Site};
use super::environment::{self, Environment};
use super::{
    Args, End, certificates, conclude, describe, open_trace, plan, receipt, review, sources, tools, watch,
};
use crate::backend::openshell;
use crate::error::Result;
use crate::output;

/// Of the caller's own variables, those that mean the same in any image.
const PORTABLE: [&str; 3] = ["TERM", "TZ", "NO_COLOR"];
/// These would lead past our proxy, to the sandbox's own.
const OTHER_PROXIES: [&str; 3] = ["ALL_PROXY", "all_proxy", "grpc_proxy"];
/// Holds the caller's name for commits.
const GIT_SETTINGS: &str = "/etc/gitconfig";

pub fn run(mut policy: Policy, args: Args, caller: &Caller) -> Result<u8> {
    openshell::image(&policy)?;
    if policy.agent.command.is_empty() {
        return Err(CommandError::Missing.into());
    }
    let wants_home = std::mem::take(&mut policy.agent.home) == Home::Persistent;
    let ((uid, gid), made) = (stockade_sandbox::box_ids(), review::missing_folders(&policy));
    let mut survey = stockade_host::survey(policy, caller, uid, gid, Purpose::Run)?;
    survey.review = true;
    survey.warnings.extend(
        wants_home.then(|| "a profile asks for a persistent home, but a sandbox's home ends with it".into()),
    );
    let passed = std::mem::take(&mut survey.env);
    let mut read = sources::read(&mut survey, caller, &[])?;
    let level = if args.trace.is_some() { Observe::All } else { survey.rules.policy.observe };
    let boxes = tools::Boxes::plan(&mut survey, &read, caller, level)?;
    let (authority, extra_roots) = certificates::prepare(&mut survey, caller)?;
    if own_files(&survey).any(|file| file.at == Path::new(GIT_SETTINGS)) {
        survey.env.insert("GIT_CONFIG_SYSTEM".into(), GIT_SETTINGS.into());
    }
    if !args.quiet {
        args.manifest.grants.warn_of_keys();
        survey.warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
    }
    Cli::find(&survey.rules, caller)?;
    desk::check_approver(&survey.rules, caller)?;
    let leak = watch::read(&survey.rules.policy, caller, None)?;
    let store = Store::new(&caller.state_dir());
    let mut writer = store.create(survey.rules.policy.limits.max_record_mb << 20)?;
    writer.made_from(receipt::inputs(&args, &survey.rules.policy)?);
    let trace = args.trace.as_ref().map(|path| caller.cwd.join(path));
    if let Some(path) = &trace {
        writer.copy_to(open_trace(path, caller, &mut survey)?);
    }
    let (id, folder) = (writer.id().to_owned(), writer.folder().canonicalize()?);
    let luggage = Luggage::of(&survey.rules.view);
    luggage.warnings().filter(|_| !args.quiet).for_each(|it| output::note(&format!("warning: {it}")));
    let mut holding = review::hold(&survey, &folder, &made)?;
    holding.send_away(&luggage)?;

    let gate =
        Arc::new(Gate::new(survey.rules.clone(), writer, describe(&survey, &["openshell"], Observe::Off))?);
    if let Some(name) = &survey.rules.policy.agent.name {
        gate.keep_spend(store.ledger(name, &id));
    }
    let mut session = Session::new(Cli::find(gate.rules(), caller)?, &gate, &environment::token()?)?;
    let (token, boxes) = (environment::token()?, boxes.of_run(&id, trace, None));
    let setup = Setup {
        token: token.clone(),
        keys: std::mem::take(&mut read.keys),
        secrets: std::mem::take(&mut read.secrets),
        company: read.company.take(),
        tools: Tools {
            keys: std::mem::take(&mut read.tool_keys),
            cwd: survey.cwd.clone(),
            boxes: Some(boxes.clone()),
            ..Tools::default()
        },
        authority,
        extra_roots,
        leak,
    };
    let services = Arc::new(Services::new(gate.clone(), std::process::id(), setup));
    let mut desk = Desk::new(
        &gate,
        Site { id: id.clone(), folder: folder.clone(), caller: caller.clone(), family: None },
    );

    let ports = local_ports(&survey.rules.policy);
    let ran = session.connect(&folder, &token, &ports, services.clone()).and_then(|mut sandbox| {
        let (cwd, prefix) = (survey.cwd.clone(), session.prefix());
        relocate(&mut survey, &prefix, std::mem::take(&mut sandbox.env), passed);
        survey.env.append(&mut read.env);
        let env = environment::at_address(RELAY, &survey, &id, &token, args.goal.clone())?;
        read.check(&env)?;
        let plan = plan::for_box(&survey, Path::new(""), env, Observe::Off)?;
        let files = plan.home_files.into_iter().chain(own_files(&survey)).collect();
        let order = Order { command: plan.args, env: plan.env, cwd: cwd.into(), files, ports };
        session.run(sandbox, &order, &luggage, &mut desk)
    });
    desk.close();
    gate.give_up_waiting("the run ended first");
    services.shut_down();
    desk.clear_notice();
    let (mut end, came_back) = match ran {
        Ok((end, program)) => session.collect(end, program, &mut holding),
        Err(end) => (end, false),
    };
    let deleted = session.delete();
    boxes.finish(args.quiet);
    let held = (|| {
        if !came_back {
            holding.give_up()?;
        }
        review::close(holding, &id, |count, digest| gate.held(count, digest))
    })();
    let held = held.map_err(|error| end = End::from(error)).ok();
    let held = held.filter(|_| !args.quiet && (came_back || end.ending != Ending::Error));
    let status = conclude(end, &gate, &id, args.quiet);
    held.iter().for_each(|words| output::note(words));
    deleted.err().inspect(|error| output::note(&format!("warning: {error}")));
    Ok(status)
}

fn local_ports(policy: &Policy) -> Vec<u16> {
    let (rules, local) = (policy.capabilities.network.iter(), Host::Address([127, 0, 0, 1].into()));
    let exact = rules.map(|rule| &rule.value).filter(|rule| matches!(rule.hosts, Hosts::Exact(_)));
    let ports = exact.flat_map(|rule| rule.ports().iter().copied().filter(|port| rule.covers(&local, *port)));
    std::collections::BTreeSet::from_iter(ports).into_iter().collect()
}

/// Gives the survey the folder and the environment that the program has in the sandbox. So far its
/// environment holds only the paths of [`own_files`]; `passed` is what a box on this host would get.
fn relocate(survey: &mut Survey, prefix: &Path, image: wire::Environment, mut passed: Environment) {
    let below = |path: &Path| wire::below(prefix, path);
    let pass_env = &survey.rules.policy.agent.pass_env;
    passed.retain(|name, _| {
        PORTABLE.iter().any(|it| name == it) || pass_env.iter().any(|it| name == it.as_str())
    });
    let paths = std::mem::take(&mut survey.env).into_iter().map(|(name, path)| (name, PathBuf::from(path)));
    let paths =
        paths.chain([("HOME".into(), survey.rules.view.home.clone()), ("PWD".into(), survey.cwd.clone())]);
    let image = image.into_iter().filter(|(name, _)| !OTHER_PROXIES.contains(&name.as_str()));
    survey.env.extend(image.map(|(name, value)| (OsString::from(name), OsString::from(value))));
    survey.env.append(&mut passed);
    survey.env.extend(paths.map(|(name, path)| (name, below(&path).into())));
    survey.cwd = below(&survey.cwd);
}

/// Those of the files that we make for a box which serve in any image.
fn own_files(survey: &Survey) -> impl Iterator<Item = HomeFile> {
    survey.rules.view.entries.iter().filter_map(|(at, entry)| match (&entry.place, &entry.origin) {
        (Place::File(content), Origin::BuiltIn(what))
            if what == certificates::ORIGIN || at == Path::new(GIT_SETTINGS) =>
        {
            Some(HomeFile { at: at.clone(), content: content.clone(), replace: true })
        }
        _ => None,
    })
}
