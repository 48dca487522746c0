//! Sees a fleet from its start to the end of its last agent, and decides its exit status.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use stockade_gate::{Ending, Fault, Gate};
use stockade_policy::fleet::Fleet;
use stockade_sandbox::EndSignals;
use stockade_services::mail::wire::Down;

use super::link::{Ends, Heard, Kill, Link};
use super::post::{Post, name};
use crate::error::Result;
use crate::run::desk::Desk;
use crate::run::{ERROR, LIMIT};
use crate::summary::counted;

/// How often signals and answers are looked for, and senders hear of room. `docs/messages.md` relies on it.
const TICK: Duration = Duration::from_millis(100);
/// For supervisors to end their boxes and close their records: well over the grace that they give.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long a reader has to take the last output of a fleet that was cut short.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

/// A word, and the agent that it is from.
type News = (usize, Heard);

pub struct Hub<'a> {
    fleet: &'a Fleet,
    gate: &'a Arc<Gate>,
    post: Post<'a>,
    desk: Desk,
    signals: EndSignals,
    agents: Vec<Agent>,
    has_begun: bool,
    news: (Sender<News>, Receiver<News>),
    relays: Vec<super::link::Relay>,
    /// The agents that failed before anything stopped the fleet, with their statuses, in order of ending.
    failed: Vec<(usize, u8)>,
    /// Why it is cut short, and when what is left gets killed.
    stopping: Option<(End, Instant)>,
}

struct Agent {
    kill: Kill,
    /// Its run's id, once it is ready.
    run: Option<String>,
    /// The `seq` of the event of its start.
    started: Option<u64>,
    ended: bool,
}

pub struct End {
    pub status: u8,
    pub ending: Ending,
    pub message: Option<String>,
}

impl End {
    pub fn failed(error: impl ToString) -> End {
        End { status: ERROR, ending: Ending::Error, message: Some(error.to_string()) }
    }
}

impl<'a> Hub<'a> {
    pub fn new(
        fleet: &'a Fleet,
        clears: &[bool],
        gate: &'a Arc<Gate>,
        desk: Desk,
        signals: EndSignals,
    ) -> Hub<'a> {
        let (post, news) = (Post::new(fleet, clears, gate), mpsc::channel());
        let (agents, relays, failed) = Default::default();
        Hub {
            fleet,
            gate,
            post,
            desk,
            signals,
            agents,
            has_begun: false,
            news,
            relays,
            failed,
            stopping: None,
        }
    }

    /// Each step of `agents` starts one's supervisor. Gives the end, and remarks for the user.
    pub fn run(mut self, agents: impl Iterator<Item = (Ends, Result<Link>)>) -> (End, Vec<String>) {
        let seconds = self.fleet.limits.max_wall_sec;
        let deadline = seconds.and_then(|seconds| Instant::now().checked_add(Duration::from_secs(seconds)));
        for (agent, (ends, link)) in agents.enumerate() {
            if let Err(cause) = link.and_then(|link| self.join(agent, link, ends)) {
                self.stop(End::failed(format!("cannot start {}: {cause}", name(self.fleet, agent))));
                break;
            }
        }
        let mut next_tick = Instant::now() + TICK;
        while self.agents.iter().any(|agent| !agent.ended) {
            if let Ok((agent, heard)) =
                self.news.1.recv_timeout(next_tick.saturating_duration_since(Instant::now()))
            {
                self.hear(agent, heard);
            }
            if Instant::now() >= next_tick {
                next_tick = Instant::now() + TICK;
                self.tick(deadline);
            }
        }
        self.close()
    }

    fn join(&mut self, agent: usize, link: Link, ends: Ends) -> Result<()> {
        let width = self.fleet.agents.iter().map(|member| member.name.len()).max().unwrap_or(0);
        let (prefix, hub) = (format!("{:width$} | ", name(self.fleet, agent)), self.news.0.clone());
        let kill = link.kill.clone();
        let served = link.serve(ends, prefix, move |heard| drop(hub.send((agent, heard))));
        let (line, relays) = served.inspect_err(|_| kill())?;
        self.post.connect(line);
        self.relays.extend(relays);
        self.agents.push(Agent { kill, run: None, started: None, ended: false });
        Ok(())
    }

    fn hear(&mut self, agent: usize, heard: Heard) {
        match heard {
            Heard::Ready(run) => self.ready(agent, run),
            Heard::Offer(offer) => self.post.offer(offer),
            Heard::Withdraw(id) => self.post.withdraw(agent, id),
            Heard::Taken(lane) => self.post.taken(lane),
            Heard::Ended(status) => self.ended(agent, status),
        }
    }

    /// No program starts until every box is planned, so none can move a path that another's plan follows.
    fn ready(&mut self, agent: usize, run: String) {
        self.agents.get_mut(agent).map(|agent| agent.run.insert(run));
        if self.stopping.is_none() && self.agents.iter().all(|agent| agent.run.is_some()) {
            self.has_begun = true;
            for (agent, Agent { run, started, .. }) in self.agents.iter_mut().enumerate() {
                *started =
                    self.gate.child_started(name(self.fleet, agent), run.as_deref().unwrap_or_default());
                self.post.tell(agent, Down::Go(self.post.seat(agent)));
            }
        }
    }

    fn ended(&mut self, agent: usize, status: u8) {
        let name = name(self.fleet, agent);
        let Some(it) = self.agents.get_mut(agent) else { return };
        it.ended = true;
        match &it.run {
            Some(run) if self.has_begun => self.gate.child_ended(it.started, name, run, status, None),
            _ => self.stop(End::failed(format!("{name} could not start, so no agent was started"))),
        }
        self.failed.extend((status != 0 && self.stopping.is_none()).then_some((agent, status)));
        self.post.ended(agent);
    }

    fn tick(&mut self, deadline: Option<Instant>) {
        self.desk.attend(deadline, None);
        self.post.tick();
        let signal = self.signals.pending();
        if self.stopping.as_ref().is_some_and(|(_, at)| signal.is_some() || Instant::now() >= *at) {
            self.agents.iter().filter(|agent| !agent.ended).for_each(|agent| (agent.kill)());
        } else if let Some(signal) = signal {
            self.stop(End { status: 128 | signal.as_raw() as u8, ending: Ending::Stopped, message: None });
        }
        let limit = End { status: LIMIT, ending: Ending::Limit, message: None };
        match self.gate.flush() {
            Err(Fault::TooLarge) => self.stop(limit),
            Err(fault) => self.stop(End::failed(fault)),
            Ok(()) if self.stopping.is_none() && deadline.is_some_and(|at| Instant::now() >= at) => {
                let seconds = self.fleet.limits.max_wall_sec.unwrap_or(0);
                self.gate.limit("max_wall_sec", &format!("the fleet took longer than {seconds} s"), true);
                self.stop(limit);
            }
            Ok(()) => {}
        }
    }

    fn stop(&mut self, end: End) {
        if self.stopping.is_none() {
            (0..self.agents.len()).for_each(|agent| self.post.tell(agent, Down::Stop));
            self.stopping = Some((end, Instant::now() + PATIENCE));
        }
    }

    fn close(mut self) -> (End, Vec<String>) {
        self.desk.close();
        let began = Instant::now();
        while self.relays.iter().any(|relay| !relay.is_finished())
            && self.signals.pending().is_none()
            && (self.stopping.is_none() || began.elapsed() < LAST_OUTPUT)
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.desk.clear_notice();
        let finished = self.relays.into_iter().filter(JoinHandle::is_finished);
        let mut faults = finished.filter_map(|relay| relay.join().ok()?.err());
        let end = match (self.stopping, faults.find(|fault| fault.kind() != io::ErrorKind::BrokenPipe)) {
            (Some((end, _)), _) => end,
            (None, Some(fault)) => End::failed(format!("cannot pass on the agents' output: {fault}")),
            (None, None) => {
                let status = self.failed.first().map_or(0, |(_, status)| *status);
                End { status, ending: Ending::Exited, message: None }
            }
        };
        let failed = self.failed.iter();
        let failed =
            failed.map(|(agent, status)| format!("{} ended with status {status}", name(self.fleet, *agent)));
        let unread = self.post.unread();
        let unread =
            unread.map(|(lane, count)| format!("{lane}: {} never received", counted(count, "message")));
        (end, failed.chain(unread).collect())
    }
}
