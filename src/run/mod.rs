//! `stockade run`: from a manifest to a box, and from the box's end to an exit status.

mod backlog;
mod bare;
mod certificates;
pub mod child;
pub mod desk;
mod environment;
pub mod family;
mod files;
mod held;
mod inner;
pub mod keys;
mod labels;
mod lookup;
mod observe;
pub mod openshell;
pub mod outside;
mod plan;
pub mod receipt;
pub mod review;
mod settings;
mod sockets;
pub mod sources;
mod supervise;
pub mod tools;
mod watch;

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stockade_gate::{Ending, Gate, Start};
use stockade_host::{CommandError, Purpose, Survey};
use stockade_policy::{Backend, Caller, Observe, OnDenial, Policy, Source, Template};
use stockade_record::{Store, Trace};
use stockade_sandbox::{ITSELF, Interrupt, Sandbox};
use stockade_services::{Setup, Tools};

use self::child::{Order, Outcome, Report};
use self::family::{Family, Parent, delegates};
use self::review::Review;
use self::supervise::Served;
use crate::error::{Error, Result};
use crate::fleet::member::Member;
use crate::manifest::ManifestArgs;
use crate::{backend, output, summary};

const DENIED: u8 = 123;
pub const LIMIT: u8 = 124;
pub const ERROR: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
pub const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
pub struct Args {
    /// What the agent is to do; the box gets it as $STOCKADE_GOAL
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub goal: Option<OsString>,
    /// Say nothing unless stockade changes the exit status
    #[arg(long, short)]
    pub quiet: bool,
    /// Write every file, exec, network and refused call to FILE as it happens, as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// End the run at the first denial, before that call happens, with status 123
    #[arg(long)]
    pub strict: bool,
    /// Hold a connection to an undeclared host until you approve or decline it
    #[arg(long, conflicts_with = "strict")]
    pub ask: bool,
    /// Leave your files untouched, and hold the changes for `diff`, `apply` and `discard`
    #[arg(long)]
    pub review: bool,
    /// With --backend kubernetes: print the run's id once it has started, and leave it for `collect`
    #[arg(long, conflicts_with = "trace")]
    pub detach: bool,
    /// Run what another stockade sends on standard input
    #[arg(long, hide = true, exclusive = true)]
    order: bool,
    /// The program and its arguments, in place of the manifest's
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub manifest: ManifestArgs,
}

/// How a run ended.
struct End {
    status: u8,
    ending: Ending,
    /// What went wrong, where the summary does not say it.
    message: Option<String>,
    interrupt: Option<Interrupt>,
}

impl End {
    fn new(status: u8, ending: Ending) -> End {
        End { status, ending, message: None, interrupt: None }
    }

    fn failed(status: u8, error: impl ToString) -> End {
        End { message: Some(error.to_string()), ..End::new(status, Ending::Error) }
    }
}

pub fn open_sandbox() -> Result<Sandbox> {
    Sandbox::open(stockade_services::GATEWAY).map_err(with_cure)
}

pub fn run(args: Args, caller: &Caller, sandbox: Result<Sandbox>) -> Result<u8> {
    if args.order {
        let (mut order, link) = child::receive()?;
        let args = Args { goal: order.goal.take(), review: order.review, quiet: order.quiet, ..args };
        if order.has_hub && order.policy.agent.backend == Backend::Kubernetes {
            return backend::kubernetes::carry_out(order, Some(link), args, caller);
        }
        let policy = std::mem::take(&mut order.policy);
        return run_policy(
            policy,
            args,
            &order.caller(caller),
            sandbox,
            Some(&order),
            order.has_hub.then_some(link),
        );
    }
    let mut policy = args.manifest.load(caller, &args.command)?;
    if args.goal.is_some() {
        policy.agent.expect_goal();
    }
    if args.strict {
        policy.on_denial = OnDenial::Abort;
    } else if args.ask {
        policy.on_denial = OnDenial::Ask;
    }
    backend::check(&policy)?;
    backend::kubernetes::check_detach(&policy, &args)?;
    keys::require_one(&policy, caller)?;
    if let Some(elsewhere) = backend::of(&policy).run {
        drop(sandbox);
        return elsewhere(policy, args, caller);
    }
    run_policy(policy, args, caller, sandbox, None, None)
}

/// `order` is there if this is a second supervisor, and `hub` if it is a fleet's.
fn run_policy(
    policy: Policy,
    args: Args,
    caller: &Caller,
    sandbox: Result<Sandbox>,
    order: Option<&Order>,
    hub: Option<std::fs::File>,
) -> Result<u8> {
    let is_traced = args.trace.is_some() || order.is_some_and(|order| order.traced);
    let level = if is_traced || policy.sees(Observe::All) { Observe::All } else { policy.observe };
    let mut sandbox = match policy.agent.backend {
        Backend::Native => sandbox?,
        Backend::Landlock => {
            drop(sandbox);
            Sandbox::open_bare().map_err(with_cure)?
        }
        other => return Err(Error::new(format!("a box on the {other} backend cannot be started from here"))),
    };
    if let Some(tree) = order.and_then(|order| order.tree.as_ref()) {
        sandbox.take_from(tree)?;
    }
    let (uid, gid) = stockade_sandbox::box_ids();
    let missing = args.review.then(|| review::missing_folders(&policy));
    let heritage = order.and_then(|order| order.heritage.as_ref());
    let is_delegate = order.is_some_and(|order| order.is_delegate);
    let mut survey = match order.and_then(|order| order.surveyed.as_ref()) {
        Some(surveyed) => surveyed.survey(policy, caller),
        None if is_delegate => delegates::survey_own(policy, caller)?,
        None => stockade_host::survey(policy, caller, uid, gid, Purpose::Run)?,
    };
    if let Some(checked) = order.and_then(|order| order.checked.as_ref()) {
        checked.admit(&survey.rules.view)?;
    }
    survey.review |= args.review;
    let mut read = sources::read(&mut survey, caller, heritage.map_or(&[], |it| &it.keys))?;
    survey.env.append(&mut read.env);
    let boxes = match heritage {
        Some(heritage) => tools::Boxes::inherit(&survey.rules.policy, &heritage.tools, level),
        None => tools::Boxes::plan(&mut survey, &read, caller, level)?,
    };
    if heritage.is_none() {
        delegates::settle(&mut survey, caller, Purpose::Run)?;
    }
    order.inspect(|order| tools::shield(&mut survey.rules, &order.shielded));
    let (authority, extra_roots) = certificates::prepare(&mut survey, caller)?;
    survey.drop_guards()?;
    if caller.var(sources::HANDED).is_some() {
        // A pod's mounts hold those guards.
        survey.warnings.retain(|warning| !warning.starts_with("unguarded:"));
    }
    let is_descriptor = |word: &&OsString| word.as_encoded_bytes().starts_with(b"/dev/fd/") && word.len() > 9;
    survey.warnings.extend(args.command.iter().find(is_descriptor).map(|word| {
        format!(
            "{} is not handed in, as only the standard streams are; use `<(…)` inside the box",
            word.display()
        )
    }));
    if !args.quiet && heritage.is_none() {
        args.manifest.grants.warn_of_keys();
        survey.warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
    }
    let program = &match survey.program.clone() {
        Ok(program) => program,
        Err(CommandError::NotFound { command, .. })
            if ["stockade", ITSELF].map(Path::new).contains(&&*command) && !survey.rules.is_bare() =>
        {
            ITSELF.into()
        }
        Err(error) => return Ok(cannot_start(&error)),
    };
    desk::check_approver(&survey.rules, caller)?;
    let leak = watch::read(&survey.rules.policy, caller, heritage.and_then(|it| it.leak_index.as_ref()))?;
    let published = publish(&survey.rules.policy)?;
    let store = Store::new(&caller.state_dir());
    let mut writer = store.create_as(
        order.and_then(|order| order.run.as_deref()),
        survey.rules.policy.limits.max_record_mb << 20,
    )?;
    writer.made_from(receipt::inputs(&args, &survey.rules.policy)?);
    if let Some(path) = &args.trace {
        writer.copy_to(open_trace(&caller.cwd.join(path), caller, &mut survey)?);
        survey.drop_guards()?;
    }
    let (id, folder) = (writer.id().to_owned(), writer.folder().to_owned());
    let token = environment::token()?;
    let env = environment::for_box(&survey, &id, &token, args.goal)?;
    // What a parent's program wrote is not checked, since a refusal would tell it that it had guessed a key.
    match heritage {
        None => read.check(&env)?,
        Some(_) if is_delegate => read.check(&environment::for_box(&survey, &id, &token, None)?)?,
        Some(_) => {}
    }
    let scratch = survey.make_scratch()?;
    let mut plan = plan::for_box(&survey, program, env, level)?;
    let review = missing.map(|made| Review::begin(&mut plan, &sandbox, &survey, &folder, &made, args.quiet));
    let review = review.transpose()?;
    heritage.inspect(|heritage| heritage.mark_overlays(&mut plan));
    let overlays = plan.mounts.iter().filter(|mount| mount.source == stockade_sandbox::Source::Overlay);
    let overlays = overlays.map(|mount| mount.at.clone()).collect();
    let start = describe(&survey, &stockade_sandbox::layers(&plan), level);
    let start = Start { parent: order.and_then(|order| order.parent.clone()), ..start };
    let home_labels = stockade_host::HomeLabels::open(&survey.rules)?;
    let member = hub.map(|hub| Member::join(hub, &id)).transpose()?;
    let starting = sandbox.start(plan).map_err(with_cure)?;
    let gate = Arc::new(Gate::new(survey.rules.clone(), writer, start)?);
    if let Some(home) = home_labels {
        labels::share(home, &gate);
    }
    if let Some(order) = order {
        child::report(|| Report::Started(id.clone()));
        order.tool.clone().into_iter().for_each(|table| gate.reword_fixes(tools::rewording(table)));
        if is_delegate {
            gate.reword_fixes(delegates::rewording(&survey.rules.policy));
        }
        gate.label(&order.labels);
        gate.spend_from(&order.pools, &store)?;
    }
    if let Some(name) = &survey.rules.policy.agent.name {
        gate.keep_spend(store.ledger(name, &id));
    }

    let sources::Read { keys, tool_keys, secrets, company, known, unset, .. } = read;
    let boxes = boxes.of_run(&id, args.trace.as_ref().map(|path| caller.cwd.join(path)), order);
    let mailbox = member.map(|member| member.listen(&starting)).transpose()?;
    let own = Parent {
        gate: gate.clone(),
        store,
        id: id.clone(),
        folder: folder.clone(),
        cwd: caller.cwd.clone(),
        quiet: args.quiet,
        keys: [known, unset].concat(),
        leak: leak.clone(),
        tools: boxes.clone(),
        overlays,
    };
    let family = Family::new(own, order)?;
    let delegates = Some(Box::new(delegates::Starter(family.clone())) as _);
    let tools =
        Tools { delegates, mailbox, keys: tool_keys, cwd: survey.cwd.clone(), boxes: Some(boxes.clone()) };
    let served = Served {
        published,
        setup: Setup { token, keys, secrets, authority, extra_roots, company, leak, tools },
    };
    let site = desk::Site { id: id.clone(), folder, caller: caller.clone(), family: Some(family.clone()) };
    let end = supervise::supervise(starting, &survey, program, &gate, served, site, level);
    boxes.finish(args.quiet);
    family.finish();
    drop(scratch);
    let mut end = end.unwrap_or_else(|error| End::failed(ERROR, error));
    let held = review.and_then(|review| {
        review
            .finish(&gate, &id)
            .map_err(|error| end = End::failed(ERROR, error))
            .ok()
            .filter(|_| !args.quiet)
    });
    let interrupt =
        end.interrupt.take().filter(|_| end.status == INTERRUPTED && end.ending == Ending::Signalled);
    let failed_by_itself =
        heritage.is_none() && end.ending == Ending::Exited && (1..128).contains(&end.status);
    let status = conclude(end, &gate, &id, args.quiet);
    if failed_by_itself && status != LIMIT && level == Observe::Light && gate.denials() == 0 && !args.quiet {
        output::note(&format!(
            "exit status {status}; if a file seemed missing, --trace FILE shows the denied reads too"
        ));
    }
    held.iter().for_each(|words| output::note(words));
    interrupt.into_iter().for_each(Interrupt::pass_on);
    Ok(status)
}

/// Says why, and gives the exit status.
pub fn cannot_start(error: &CommandError) -> u8 {
    output::note(&error.to_string());
    match error {
        CommandError::NotFound { .. } => NOT_FOUND,
        CommandError::NotExecutable { .. } => NOT_EXECUTABLE,
        CommandError::Missing => ERROR,
    }
}

fn with_cure(error: stockade_sandbox::Error) -> Error {
    match error.cure() {
        Some(cure) => Error::from(error).hint(cure),
        None => error.into(),
    }
}

/// Takes the host's side of each published port, so that a port in use stops the run before it starts.
fn publish(policy: &Policy) -> Result<Vec<(u16, TcpListener)>> {
    let ports: std::collections::BTreeSet<u16> =
        policy.capabilities.publish.iter().map(|port| port.value).collect();
    let listen = |port| {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|cause| {
            let hint = match cause.kind() {
                std::io::ErrorKind::PermissionDenied => {
                    "ports below 1024 are root's; serve and publish a higher one"
                }
                _ => "stop what holds that port, or publish another",
            };
            Error::new(format!("cannot publish port {port} on the host's loopback: {cause}")).hint(hint)
        })?;
        Ok((port, listener))
    };
    let listeners: Vec<_> = ports.into_iter().map(listen).collect::<Result<_>>()?;
    // With no network namespace, the program listens there itself.
    Ok(if policy.agent.backend == Backend::Landlock { Vec::new() } else { listeners })
}

/// Opens the trace, and keeps the box from reading or changing it.
pub fn open_trace(path: &Path, caller: &Caller, survey: &mut Survey) -> Result<Trace> {
    let cannot = |cause| {
        Error::new(format!("cannot write the trace {}: {cause}", path.display()))
            .hint("name a file in a folder that you can write, or a pipe that something reads")
    };
    stockade_host::check_links(path, caller)?;
    if let Ok(old) = path.canonicalize() {
        let is_source = |source: &Source| source.path.canonicalize().is_ok_and(|source| source == old);
        if survey.rules.policy.sources.iter().any(is_source) || old.iter().any(|part| part == ".git") {
            return Err(cannot(std::io::Error::other("it would replace the manifest, or a file of git's")));
        }
    }
    let trace = Trace::create(path).map_err(cannot)?;
    // A pipe with no name has no place in the box.
    if let Ok(file) = path.canonicalize() {
        survey.shield_trace(&file);
    }
    Ok(trace)
}

fn describe(survey: &Survey, layers: &[&str], level: Observe) -> Start {
    let policy = &survey.rules.policy;
    Start {
        agent: policy.agent.name.clone(),
        // As written, since a variable may hold a prompt or a key.
        command: policy.agent.command.iter().map(Template::written).collect(),
        cwd: survey.cwd.clone(),
        manifest: policy.sources.first().map(|source| source.path.clone()),
        parent: None,
        backend: policy.agent.backend.to_string(),
        observe: level.to_string(),
        layers: layers.iter().copied().map(str::to_owned).collect(),
    }
}

/// Closes the record, has the last word, and gives the exit status.
fn conclude(mut end: End, gate: &Gate, id: &str, quiet: bool) -> u8 {
    let fails = match gate.rules().policy.on_denial {
        OnDenial::Fail | OnDenial::Ask => end.status == 0,
        OnDenial::Abort => matches!(end.ending, Ending::Exited | Ending::Signalled),
        OnDenial::Warn => false,
    };
    // A spent budget only refuses calls. A program that then fails was stopped by it all the same.
    let starved = gate.ran_out() && (fails || end.ending == Ending::Exited && end.status != 0);
    // Whether a path is denied or only absent depends on the host's files, and a parent's program sees the status.
    let is_told = family::ancestors().is_empty() || gate.rules().policy.on_denial == OnDenial::Abort;
    if starved || gate.is_stopped() && end.ending != Ending::Error {
        end = End::new(LIMIT, Ending::Limit);
    } else if fails && is_told && gate.denials() > 0 {
        end = End::new(DENIED, Ending::Denied);
    }
    if let Err(fault) = gate.finish(end.status, end.ending, end.message.as_deref()) {
        end = End::failed(ERROR, fault);
    }
    if !quiet || matches!(end.ending, Ending::Denied | Ending::Limit) {
        let mut summary = gate.summary();
        // A child's denials are in its parent's summary.
        if !family::ancestors().is_empty() {
            summary.denied = 0;
        }
        output::say(&summary::closing(id, &summary));
    }
    end.message.iter().for_each(|message| output::note(message));
    child::report(|| {
        let (run, labels, summary) = (Some(id.to_owned()), gate.labels(), gate.summary());
        let limit = summary.limits.iter().rfind(|_| end.ending == Ending::Limit);
        let words = limit.map(|limit| format!("{} ({})", limit.reason, limit.key)).or(end.message);
        let denials = summary.denials;
        Report::Ended(Outcome { run, status: end.status, ending: Some(end.ending), labels, denials, words })
    });
    end.status
}
