//! `[delegates]`: holds each child to its parent, before any program runs and again as it starts.

use std::io;
use std::sync::Arc;

use rustix::process::Signal;
use stockade_host::{Purpose, Survey};
use stockade_policy::{
    AgentName, Backend, Caller, Concern, Delegate, Escape, Home, Place, Policy, Rights, Rules, printable,
};
use stockade_services::{Delegates, Delegation};

use super::{Family, Kind, ancestors};
use crate::backend;
use crate::error::{Error, Result};
use crate::run::child::{Child, Order, Streams};
use crate::run::{keys, tools};

const DELEGATE: Kind = Kind { name: "delegate", most_at_once: 16, most_in_all: 256, fails_parent: true };

pub fn rights() -> Rights {
    if rustix::process::geteuid().is_root() { Rights::Root } else { Rights::User }
}

fn survey(policy: Policy, caller: &Caller, purpose: Purpose) -> Result<Survey> {
    let (uid, gid) = stockade_sandbox::box_ids();
    Ok(stockade_host::survey(policy, caller, uid, gid, purpose)?)
}

/// Gives every delegate, at any depth, the policy that it will run under. One that asks for more is an error.
pub fn settle(parent: &mut Survey, caller: &Caller, purpose: Purpose) -> Result<()> {
    let mut delegates = std::mem::take(&mut parent.rules.policy.delegates);
    for delegate in &mut delegates {
        let table = format!("[delegates.{}]", delegate.name);
        let child = settle_one(delegate, parent, caller, purpose);
        let child = child.map_err(|error| Error::new(format!("{table} ({}): {error}", delegate.origin)))?;
        // What it takes from its parent may well be idle in it.
        let idle = child.rules.policy.idle_entries();
        let news = child.warnings.iter().filter(|it| !idle.contains(it) && !parent.warnings.contains(it));
        let news: Vec<_> = news.map(|warning| format!("{table}: {warning}")).collect();
        parent.warnings.extend(news);
        *delegate.policy = child.rules.policy;
    }
    parent.rules.policy.delegates = delegates;
    Ok(())
}

/// The survey of a manifest, with its delegates settled.
pub fn settled(policy: Policy, caller: &Caller, purpose: Purpose) -> Result<Survey> {
    let mut own = survey(policy, caller, purpose)?;
    settle(&mut own, caller, purpose).map(|()| own)
}

fn settle_one(delegate: &Delegate, parent: &Survey, caller: &Caller, purpose: Purpose) -> Result<Survey> {
    let mut policy = (*delegate.policy).clone().under(&parent.rules.policy);
    policy.agent.name.get_or_insert_with(|| format!("delegates.{}", delegate.name));
    policy.agent.expect_goal();
    policy.check()?;
    backend::check(&policy)?;
    if policy.agent.backend != Backend::Native {
        let why = "a child is held to its parent by mounts of its own";
        return Err(backend::cannot_enforce(&policy, "`[delegates]`", why).hint("use the native backend"));
    }
    refuse_unshared(&policy, caller)?;
    if purpose == Purpose::Run {
        keys::require_one(&policy, caller)?;
    }
    let mut child = survey(policy, caller, if purpose == Purpose::Run { Purpose::Report } else { purpose })?;
    let in_tools = tools::escapes(&child.rules.policy, &parent.rules.policy, rights(), caller)?;
    hold_to(&mut child.rules, &parent.rules, in_tools)?;
    if parent.review {
        refuse_held(&child.rules, &parent.rules)?;
    }
    settle(&mut child, caller, purpose)?;
    Ok(child)
}

/// The survey of a delegate that is starting. By now its parent's program may have moved anything that it can write.
pub fn survey_own(policy: Policy, caller: &Caller) -> Result<Survey> {
    let parent = ancestors().last().ok_or_else(|| Error::new("a delegate needs a parent"))?;
    // First without making any missing folder.
    hold_to(&mut survey(policy.clone(), caller, Purpose::Report)?.rules, parent, Vec::new())?;
    let mut own = survey(policy, caller, Purpose::Run)?;
    hold_to(&mut own.rules, parent, Vec::new())?;
    Ok(own)
}

fn hold_to(child: &mut Rules, parent: &Rules, mut excess: Vec<Escape>) -> Result<()> {
    child.keep_guards_of(parent);
    excess.extend(child.excess_over(parent, rights()));
    let line = |Escape { what, reason, origin }: &Escape| {
        let what = match what {
            Concern::Subject(subject) => subject.to_string(),
            Concern::Key(key) => (*key).to_owned(),
        };
        let by = origin.as_ref().map(|origin| format!(" ({origin})")).unwrap_or_default();
        format!("\n  {}", printable(&format!("{what}{by}: {}", reason.replace("the ceiling", "its parent"))))
    };
    match excess.iter().map(line).collect::<String>() {
        lines if lines.is_empty() => Ok(()),
        lines => Err(Error::new(format!("it asks for more than its parent has{lines}"))
            .hint("remove that from the child's manifest, or grant it to the parent too")),
    }
}

/// What a parent cannot hand on, even where it has the same key.
fn refuse_unshared(policy: &Policy, caller: &Caller) -> Result<()> {
    let named = policy.sources.first().and_then(|manifest| AgentName::of_file(&manifest.path, caller));
    if let Some(port) = policy.capabilities.publish.first() {
        let cause = format!(
            "a delegate cannot publish a port ({}), as its parent holds the host's side",
            port.origin
        );
        return Err(Error::new(cause).hint("remove `publish` from the child's manifest"));
    } else if let Some(name) = named.filter(|_| policy.agent.home == Home::Persistent) {
        return Err(Error::new(format!("a delegate cannot have the persistent home of the agent `{name}`"))
            .hint("name a manifest of your own that extends that file"));
    }
    Ok(())
}

/// A delegate's survey looks at the real folder, where its parent's held changes are not.
fn refuse_held(child: &Rules, parent: &Rules) -> Result<()> {
    let is = |rules: &Rules, path: &std::path::Path, fits: fn(&Place) -> bool| {
        rules.view.covering(path).is_some_and(|(_, entry)| fits(&entry.place))
    };
    let is_shared = |path: &&std::path::PathBuf| {
        is(parent, path, |place| *place == Place::Write)
            && is(child, path, |place| matches!(place, Place::Read | Place::Write))
    };
    child.view.entries.keys().chain(parent.view.entries.keys()).find(is_shared).map_or(Ok(()), |path| {
        Err(Error::new(format!(
            "--review cannot share the held changes of {} with a delegate",
            path.display()
        ))
        .hint("run without --review, or grant the child nothing that its parent writes"))
    })
}

/// Turns a fix for a manifest into one for a delegate's, where no flag reaches.
pub fn rewording(policy: &Policy) -> impl Fn(&str) -> String + use<> {
    let file = policy.sources.first().map(|source| printable(&source.path.to_string_lossy()).into_owned());
    let place = format!(", in {} (its parent must allow it too)", file.unwrap_or_default());
    move |fix| {
        // That of its own child has been through this.
        if fix.contains("(its parent must") {
            return fix.to_owned();
        }
        let step = |step: &'_ str| step.split_once(", or pass --").map_or(step, |(keys, _)| keys).to_owned();
        let steps = fix.split("; then ").map(step).collect::<Vec<_>>().join("; then ");
        if steps.starts_with("add ") || steps.ends_with("[limits]") { steps + &place } else { steps }
    }
}

/// Starts the delegates of one run.
pub struct Starter(pub Arc<Family>);

/// Asks a child to end, when it is dropped.
struct Life(Arc<Child>);

impl Drop for Life {
    fn drop(&mut self) {
        self.0.signal(Signal::TERM);
    }
}

impl Delegates for Starter {
    fn start(&self, name: &str, goal: &str) -> io::Result<Delegation> {
        let family = &self.0;
        let delegate = family.rules().policy.delegate(name).ok_or(io::ErrorKind::NotFound)?;
        let mut order = Order::new((*delegate.policy).clone(), &family.own.cwd);
        (order.goal, order.is_delegate) = (Some(goal.into()), true);
        let ((stdout, output), (stderr, errors)) = (io::pipe()?, io::pipe()?);
        let input = std::fs::File::open("/dev/null")?.into();
        let streams = Streams { input, output: output.into(), errors: errors.into() };
        let (sender, ended) = tokio::sync::oneshot::channel();
        let child = family.start(&DELEGATE, order, streams, |it| drop(sender.send((it.run, it.status))));
        let life = Box::new(Life(child.map_err(|error| io::Error::other(error.to_string()))?));
        Ok(Delegation { stdout: stdout.into(), stderr: stderr.into(), ended, life })
    }
}
