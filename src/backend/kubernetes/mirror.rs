//! Keeps here the records that a pod writes: the run's, and those of its tools.
//!
//! Each line is parsed and written anew, so it has this machine's bounds, chain and keyed seal.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use stockade_gate::Summary;
use stockade_record::{Ending, Entry, Event, State, Store, Verdict, Writer};

use super::line::{Line, lock};
use crate::error::{Error, Result};
use crate::run::desk::relay;
use crate::run::desk::wire::{Reply, Request, SOCKET};

const MAX_RUNS: usize = 4096;
/// Each of these holds three descriptors.
const MAX_OPEN: usize = 200;

pub struct Mirror {
    store: Store,
    main: Record,
    /// `None` once it has ended.
    children: BTreeMap<String, Option<Record>>,
    max_bytes: u64,
    line: Line,
    parent: Option<String>,
    /// By this machine's clock, which `last` goes by. No event is older, or newer than now.
    began: Timestamp,
    pub summary: Summary,
    /// The pod's own `exit` event. It waits here, as the changes are recorded before it.
    pub exit: Option<Exit>,
}

pub struct Exit {
    pub status: u8,
    pub ending: Ending,
    pub reason: Option<String>,
    pub time: Timestamp,
}

struct Record {
    writer: Writer,
    /// Who answered each step here. There is none until a step first waits.
    desk: Option<Arc<Mutex<BTreeMap<u64, String>>>>,
}

impl Mirror {
    pub fn new(
        store: Store,
        writer: Writer,
        max_bytes: u64,
        line: Line,
        parent: Option<String>,
        began: Timestamp,
    ) -> Mirror {
        let main = Record { writer, desk: None };
        Mirror {
            store,
            main,
            children: BTreeMap::new(),
            max_bytes,
            line,
            parent,
            began,
            summary: Summary::default(),
            exit: None,
        }
    }

    pub fn folder(&self) -> &Path {
        self.main.writer.folder()
    }

    pub fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    pub fn has_started(&self) -> bool {
        self.main.writer.seq() > 0
    }

    pub fn take(&mut self, run: &str, line: &[u8]) -> Result<()> {
        let Entry { seq, time, mut event, .. } =
            Entry::parse(line).ok_or_else(|| bad("a line that is no event"))?;
        let time = time.min(Timestamp::now()).max(self.began);
        event.bound();
        if event.kind == "held" && run == self.main.writer.id() || (event.kind == "start") != (seq == 1) {
            return Err(bad("an event that is out of place"));
        } else if event.kind == "start" {
            event.backend = Some("kubernetes".into());
            // Whether the cluster enforces the NetworkPolicy, nobody here can tell.
            event.layers.insert(0, "pod".into());
        }
        if run == self.main.writer.id() {
            event.parent = self.parent.clone().filter(|_| seq == 1).map(Into::into);
            self.summary.add(&event);
            if event.kind != "exit" {
                return self.main.add(seq, time, event, &self.line);
            }
            let (status, ending) =
                event.status.zip(event.ending).ok_or_else(|| bad("an exit with no status"))?;
            self.exit = Some(Exit { status, ending, reason: event.reason.map(String::from), time });
            return Ok(());
        }
        if !self.children.contains_key(run) {
            let record = self.child(run, &mut event)?;
            self.children.insert(run.to_owned(), record);
        }
        let Some(slot) = self.children.get_mut(run) else { return Ok(()) };
        let is_last = event.kind == "exit";
        slot.as_mut().map_or(Ok(()), |record| record.add(seq, time, event, &self.line))?;
        slot.take_if(|_| is_last);
        Ok(())
    }

    /// A pod can only write to runs below its own. An earlier `collect` may have begun or ended this one.
    fn child(&self, run: &str, start: &mut Event) -> Result<Option<Record>> {
        let is_ours = |parent: Option<&str>| {
            parent.is_some_and(|parent| parent == self.main.writer.id() || self.children.contains_key(parent))
        };
        if start.kind != "start" || !is_ours(start.parent.as_deref()) {
            return Err(bad("a run that is not its own"));
        } else if self.children.len() >= MAX_RUNS || self.children.values().flatten().count() >= MAX_OPEN {
            return Err(bad("too many runs"));
        }
        let mut writer = match self.store.get(run).map(|kept| (kept.overview(), kept)) {
            None => self.store.create_as(Some(run), self.max_bytes)?,
            Some((known, _)) if !is_ours(known.parent.as_deref()) => {
                return Err(bad("a run whose id is taken"));
            }
            Some((known, kept)) if known.state == State::Crashed => {
                self.store.resume(&kept, self.max_bytes)?
            }
            Some(_) => return Ok(None),
        };
        start.inputs.take().into_iter().for_each(|inputs| writer.made_from(*inputs));
        Ok(Some(Record { writer, desk: None }))
    }

    pub fn flush(&mut self) -> Result<()> {
        let children = self.children.values_mut().flatten();
        Ok([&mut self.main].into_iter().chain(children).try_for_each(|record| record.writer.flush())?)
    }

    /// Ends the run's record. `held` is the count and the digest of its changes.
    pub fn close(&mut self, held: Option<(u64, String)>, exit: &Exit) -> Result<()> {
        let writer = &mut self.main.writer;
        if let Some((count, digest)) = held {
            let mut event = Event { digest: Some(digest.into()), ..Event::new("held", count.to_string()) };
            writer.append_at(&mut event, exit.time)?;
        }
        let mut event = Event {
            reason: exit.reason.as_deref().map(Into::into),
            status: Some(exit.status),
            ending: Some(exit.ending),
            denials: Some(self.summary.denied),
            ..Event::new("exit", exit.status.to_string())
        };
        Ok(writer.append_at(&mut event, exit.time).map(drop)?)
    }
}

impl Record {
    fn add(&mut self, seq: u64, time: Timestamp, mut event: Event, line: &Line) -> Result<()> {
        if event.verdict == Some(Verdict::Ask) && self.desk.is_none() {
            self.open_desk(line.clone())?;
        }
        // `collect` is sent the record from its start.
        if seq <= self.writer.seq() {
            return Ok(());
        } else if seq != self.writer.seq() + 1 {
            return Err(bad("a record with a gap"));
        }
        if event.kind == "approval"
            && event.by.as_deref().is_some_and(|by| by.contains("uid "))
            && let Some(by) =
                self.desk.as_ref().zip(event.step).and_then(|(all, step)| lock(all).remove(&step))
        {
            event.by = Some(by.into());
        }
        Ok(self.writer.append_at(&mut event, time).map(drop)?)
    }

    fn open_desk(&mut self, line: Line) -> Result<()> {
        let (run, people) = (self.writer.id().to_owned(), Arc::clone(self.desk.insert(Arc::default())));
        Ok(relay::listen(self.writer.folder(), move |request, by| {
            if let Request::Approve { step, .. } | Request::Decline { step, .. } = request {
                lock(&people).insert(step, by);
            }
            let reply =
                serde_json::to_string(&request).ok().and_then(|request| line.ask(run.clone(), request));
            match reply.and_then(|reply| serde_json::from_str(&reply).ok()) {
                Some(Reply::Steps(mut steps)) => {
                    steps.iter_mut().for_each(|step| step.run.clone_from(&run));
                    Reply::Steps(steps)
                }
                Some(reply) => reply,
                None => Reply::Failed(format!("the pod of run {run} does not answer\n  hint: try again")),
            }
        })?)
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        // A socket that is left behind refuses connections, which says the same.
        let _ = std::fs::remove_file(self.writer.folder().join(SOCKET));
    }
}

fn bad(what: &str) -> Error {
    Error::new(format!("the pod sent {what}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn line(seq: u64, mut event: Value) -> Vec<u8> {
        let stamp = json!({"v": 1, "seq": seq, "time": "9000-01-01T00:00:00Z", "prev": ""});
        event.as_object_mut().unwrap().extend(stamp.as_object().unwrap().clone());
        event.to_string().into_bytes()
    }

    #[test]
    fn a_pod_speaks_only_of_its_own_runs_and_within_the_bounds() {
        let state = tempfile::tempdir().unwrap();
        let store = Store::new(state.path());
        let mut others = store.create(u64::MAX).unwrap();
        others.append(&mut Event::new("start", "true")).unwrap();
        let (other, writer) = (others.id().to_owned(), store.create(u64::MAX).unwrap());
        drop(others);
        let id = writer.id().to_owned();
        let mut mirror =
            Mirror::new(Store::new(state.path()), writer, 4 << 20, Line::new(), None, Timestamp::now());
        let start = |parent: &str| line(1, json!({"kind": "start", "parent": parent, "backend": "native"}));

        mirror.take(&id, &start(&other)).unwrap();
        let overview = store.get(&id).unwrap().overview();
        assert!(overview.parent.is_none() && overview.start <= Timestamp::now());
        for (run, line, why) in [
            (&*id, b"\xff".to_vec(), "no event"),
            (&id, line(2, json!({"kind": "held"})), "out of place"),
            (&id, line(2, json!({"kind": "start"})), "out of place"),
            (&id, line(3, json!({"kind": "read"})), "a gap"),
            (&id, line(2, json!({"kind": "exit"})), "no status"),
            (&id, line(2, json!({"kind": "model", "endpoint": "x".repeat(1 << 20)})), "longer than"),
            (&other, start(&id), "id is taken"),
            (&other, line(2, json!({"kind": "read"})), "not its own"),
            ("7k3mxz", start(&other), "not its own"),
            ("../../x", start(&id), "cannot"),
        ] {
            let error = mirror.take(run, &line).unwrap_err().to_string();
            assert!(error.contains(why), "{why}: {error}");
        }
        assert_eq!((store.runs().unwrap().len(), mirror.main.writer.seq()), (2, 1));
    }
}
