//! One `[tools]` server: started on first use and again after it ends, and held to the tools that it first listed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::HeaderMap;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use stockade_policy::ToolServer;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use super::link::{Kind, Link, Trouble};
use super::rpc::Object;
use super::{builtin, remote};
use crate::Shared;

pub(super) const MAX_NAME_BYTES: usize = 128;
const MAX_TOOLS: usize = 1000;
const MAX_PAGES: usize = 200;
const MAX_LIST_BYTES: usize = 4 << 20;
/// Calls that one server has at once. Others wait their turn.
const MAX_CALLS: usize = 16;
/// A server has at least this long to start, however short its `timeout_sec`.
const MIN_START_SECONDS: u64 = 30;

pub(super) struct Tool {
    /// Without the prefix.
    pub(super) name: String,
    pub(super) definition: Object,
}

pub(super) struct Server {
    pub(super) table: ToolServer,
    /// Its first list. The box never sees another.
    first: OnceLock<Vec<Tool>>,
    tried: AtomicBool,
    live: Arc<Mutex<Option<Live>>>,
    turns: Semaphore,
}

#[derive(Clone)]
struct Live {
    link: Arc<Link>,
    /// The tools of the first list that it now lacks, or defines otherwise.
    changed: Arc<[String]>,
}

impl Server {
    pub(super) fn new(table: ToolServer) -> Server {
        let (first, tried, live) = Default::default();
        Server { table, first, tried, live, turns: Semaphore::new(MAX_CALLS) }
    }

    pub(super) fn offered(&self) -> &[Tool] {
        self.first.get().map_or(&[], Vec::as_slice)
    }

    pub(super) fn offers(&self, name: &str) -> bool {
        self.offered().iter().any(|tool| tool.name == name)
    }

    pub(super) fn has_listed(&self) -> bool {
        self.first.get().is_some()
    }

    pub(super) fn was_tried(&self) -> bool {
        self.tried.load(Ordering::Relaxed)
    }

    pub(super) fn full_name(&self, name: &str) -> String {
        format!("{}{name}", self.table.prefix)
    }

    pub(super) fn explain(&self, words: &str) -> String {
        format!("the tool server [tools.{}] failed: {words}", self.table.name)
    }

    pub(super) fn blame(&self, trouble: Trouble) -> Trouble {
        Trouble { ours: self.explain(&trouble.ours), ..trouble }
    }

    /// Has it listed its tools, beside whatever else is loading. With `recheck`, one that runs lists them anew.
    pub(super) fn load(
        self: &Arc<Self>,
        shared: &Arc<Shared>,
        recheck: bool,
    ) -> impl Future<Output = Result<(), Trouble>> + use<> {
        if let Some(live) = self.live.try_lock().ok().filter(|_| recheck).and_then(|live| live.clone()) {
            // Not now, but before its next call: it may be busy, and the box gets the first list anyway.
            live.link.inbox.changed.store(true, Ordering::Relaxed);
        }
        let (server, shared) = (Arc::clone(self), Arc::clone(shared));
        let mut tasks = tokio::task::JoinSet::new();
        if !self.has_listed() {
            tasks.spawn(async move { server.ready(&shared).await.map(drop) });
        }
        async move { tasks.join_next().await.and_then(Result::ok).unwrap_or(Ok(())) }
    }

    /// A start that has begun goes on when its caller gives up, so a slow server is there for the next one.
    async fn ready(self: &Arc<Self>, shared: &Arc<Shared>) -> Result<Live, Trouble> {
        let mut slot = Arc::clone(&self.live).lock_owned().await;
        let open = slot.clone().filter(|live| live.link.is_open());
        if let Some(live) = open.as_ref().filter(|live| !live.link.inbox.changed.load(Ordering::Relaxed)) {
            return Ok(live.clone());
        }
        let (server, shared) = (Arc::clone(self), Arc::clone(shared));
        let task = tokio::spawn(async move {
            let live = server.prepare(&shared, open.map(|live| live.link)).await;
            server.tried.store(true, Ordering::Relaxed);
            if let Err(trouble) = &live {
                let said = trouble.theirs.lines().rfind(|line| line.to_lowercase().contains("error"));
                let said =
                    said.or(trouble.theirs.lines().last()).map(|line| format!("; it said: {}", line.trim()));
                shared.mcp.tell(&(server.explain(&trouble.ours) + &said.unwrap_or_default()));
            }
            *slot = live.as_ref().ok().cloned();
            live
        });
        task.await.unwrap_or_else(|_| Err(Trouble::new("the run has ended")))
    }

    async fn prepare(&self, shared: &Arc<Shared>, open: Option<Arc<Link>>) -> Result<Live, Trouble> {
        let seconds = self.table.timeout_sec.max(MIN_START_SECONDS);
        let patience = Duration::from_secs(seconds);
        let link = match open {
            Some(link) => link,
            None => {
                let mut link = Link::new(shared, &self.table)?;
                timeout(patience, link.greet(shared)).await.unwrap_or_else(|_| Err(link.give_up(seconds)))?;
                Arc::new(link)
            }
        };
        link.inbox.changed.store(false, Ordering::Relaxed);
        let now = timeout(patience, self.list(shared, &link))
            .await
            .unwrap_or_else(|_| Err(link.give_up(seconds)))?;
        let is_kept = |old: &Tool| {
            now.iter().any(|new| new.name == old.name && alike(&new.definition, &old.definition))
        };
        let changed = self.offered().iter().filter(|old| !is_kept(old)).map(|old| old.name.clone()).collect();
        let _ = self.first.set(now);
        Ok(Live { link, changed })
    }

    async fn list(&self, shared: &Shared, link: &Link) -> Result<Vec<Tool>, Trouble> {
        let (mut tools, mut params, mut bytes) = (Vec::<Tool>::new(), Object::default(), 0);
        let too_long = || {
            let mib = MAX_LIST_BYTES >> 20;
            Trouble::new(format!(
                "its list of tools is over {MAX_TOOLS} tools, {MAX_PAGES} pages or {mib} MiB"
            ))
        };
        for _ in 0..MAX_PAGES {
            let page = link.request(shared, "tools/list", params.clone(), HeaderMap::new()).await?;
            bytes += page.len();
            if bytes > MAX_LIST_BYTES {
                return Err(too_long());
            }
            let listed = page
                .get::<Vec<Object>>("tools")
                .ok_or_else(|| Trouble::new("its list of tools is malformed"))?;
            if tools.len() + listed.len() > MAX_TOOLS {
                return Err(too_long());
            }
            for mut definition in listed {
                let name = definition.get::<String>("name").unwrap_or_default();
                let is_fit = (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control);
                if self.full_name(&name).starts_with(builtin::PREFIX) {
                    let table = &self.table.name;
                    shared.mcp.tell(&format!("[tools.{table}] offers tools named as stockade's own; they are left out unless you set `prefix`"));
                } else if is_fit && tools.iter().all(|tool| tool.name != name) {
                    // Clients refuse a whole list for one tool with no schema.
                    if definition.raw("inputSchema").is_none() {
                        definition.set("inputSchema", json!({ "type": "object" }));
                    }
                    tools.push(Tool { name, definition });
                }
            }
            match page.get::<String>("nextCursor").filter(|cursor| !cursor.is_empty()) {
                Some(cursor) => params.set("cursor", cursor),
                None => return Ok(tools),
            }
        }
        Err(too_long())
    }

    pub(super) async fn call(
        self: &Arc<Self>,
        shared: &Arc<Shared>,
        name: &str,
        arguments: &RawValue,
    ) -> Result<Object, Trouble> {
        let _turn = self.turns.acquire().await;
        match self.call_once(shared, name, arguments).await {
            Err(trouble) if trouble.kind == Kind::Forgotten => self.call_once(shared, name, arguments).await,
            result => result,
        }
    }

    async fn call_once(
        self: &Arc<Self>,
        shared: &Arc<Shared>,
        name: &str,
        arguments: &RawValue,
    ) -> Result<Object, Trouble> {
        let Live { link, changed } = self.ready(shared).await?;
        let tool = self.offered().iter().find(|tool| tool.name == name && !changed.contains(&tool.name));
        let tool = tool.ok_or_else(|| {
            Trouble::new(
                "it has changed or dropped this tool since it first listed it; a new run takes the new list",
            )
        })?;
        let mut params = Object::default();
        params.set("name", name);
        params.set("arguments", arguments);
        let headers = if link.mirrors() {
            remote::mirrored(name, &tool.definition, arguments)
        } else {
            HeaderMap::new()
        };
        let seconds = self.table.timeout_sec;
        let reply =
            timeout(Duration::from_secs(seconds), link.request(shared, "tools/call", params, headers)).await;
        let mut result = reply.unwrap_or_else(|_| Err(link.give_up(seconds)))?;
        if result.raw("content").is_none() {
            result.set("content", json!([]));
        }
        Ok(result)
    }
}

/// Some servers order their keys anew at each start.
fn alike(one: &Object, other: &Object) -> bool {
    let (one, other) = (one.text(), other.text());
    let parsed = |text: &str| serde_json::from_str::<Value>(text).ok();
    one == other || parsed(&one).is_some_and(|one| Some(one) == parsed(&other))
}
