//! An inspected request on its way out: a person, the leak meter and the breaker each have a say in it.

mod guard;
mod parts;

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use hyper::header::{CONTENT_ENCODING, UPGRADE};
use hyper::http::request::Parts;
use stockade_gate::Actor;
use stockade_policy::{Decision, Site, Subject, Verdict};

use self::parts::{Cleared, Rest};
use crate::body::{self, Body};
use crate::leak::{self, Tap};
use crate::proxy::message;
use crate::{Shared, asking};

/// One request, for as long as bytes can leave in its name.
#[derive(Clone)]
pub(crate) struct Outgoing {
    shared: Arc<Shared>,
    actor: Actor,
    pub(crate) subject: Subject,
    /// Why it was cut off after its head had left. This is recorded.
    refused: Arc<OnceLock<Decision>>,
}

/// Why a request does not start.
pub(crate) enum Stopped {
    /// This is recorded.
    Denied(Decision),
    /// Its body did not arrive.
    Broken,
}

impl Outgoing {
    pub(crate) fn new(shared: &Arc<Shared>, actor: &Actor, subject: Subject) -> Outgoing {
        Outgoing { shared: Arc::clone(shared), actor: actor.clone(), subject, refused: Arc::default() }
    }

    pub(crate) fn refusal(&self) -> Option<&Decision> {
        self.refused.get()
    }

    /// Takes the request's step, given what the rules decided. Afterwards `body` is the one to send, or else
    /// what is left unread. Secrets go in later, so neither a person nor the meter sees one. `remarks` are lines for the person.
    pub(crate) async fn start(
        &self,
        site: &Site,
        head: &mut Parts,
        body: &mut Body,
        decision: Decision,
        remarks: impl FnOnce() -> String,
    ) -> Result<(), Stopped> {
        let Outgoing { shared, actor, subject, .. } = self;
        let mut decision = shared.gate.judge(subject, decision);
        let asks = decision.verdict == Verdict::Ask;
        let is_metered = (asks || decision.verdict == Verdict::Allow) && leak::covers(shared, subject);
        if !asks && !is_metered {
            let pending = shared.gate.hold(actor, subject, decision, String::new);
            asking::wait(pending).await.map_err(Stopped::Denied)?;
            *body = self.guard_body(std::mem::take(body));
            return Ok(());
        }
        // They keep the case in which each header's name was written, which is neither shown nor scanned.
        head.extensions.clear();
        let is_encoded = head.headers.contains_key(CONTENT_ENCODING);
        let part = if asks { parts::whole(body).await } else { parts::first(body, is_encoded).await };
        let part = part.map_err(|_| Stopped::Broken)?;
        let mut tap = is_metered.then(|| Tap::new(shared, subject));
        if let Some(tap) = &mut tap {
            let objection = match unreadable(head, &part.data, part.is_last) {
                Some(why) => Some(leak::unreadable(subject, &why)),
                None => tap.weigh(vec![as_sent(head), part.data.clone()]).await,
            };
            decision = objection.unwrap_or(decision);
        }
        let text =
            asking::head_text(&format!("{} {site}{}", head.method, head.uri), &head.headers) + &remarks();
        let pending = shared.gate.hold(actor, subject, decision, || part.shown(&text, 0));
        asking::wait(pending).await.map_err(Stopped::Denied)?;
        let rest = tap.filter(|_| !part.is_last).map(|tap| Rest::new(self, std::mem::take(body), tap, text));
        *body = self.guard_body(body::boxed(Cleared::new(part, rest)));
        Ok(())
    }
}

/// The head as the meter reads it. A zero ends each value, so that no decoder runs on into the next name.
fn as_sent(head: &Parts) -> Bytes {
    let mut bytes = format!("{} {}\0", head.method, head.uri).into_bytes();
    for (name, value) in &head.headers {
        bytes.extend([name.as_str().as_bytes(), b"\0", value.as_bytes(), b"\0"].concat());
    }
    bytes.into()
}

/// Why the meter could not follow a request whose body begins with `start`.
fn unreadable(head: &Parts, start: &[u8], is_whole: bool) -> Option<String> {
    if head.headers.contains_key(UPGRADE) {
        return Some("it opens a WebSocket".into());
    }
    let unpacks = stockade_leak::unpacks(start) || start.is_empty() && is_whole;
    let is_read = |coding: &[u8]| match &*coding.to_ascii_lowercase() {
        b"" | b"identity" | b"aws-chunked" => true,
        b"gzip" | b"x-gzip" | b"deflate" => unpacks,
        _ => false,
    };
    let mut codings = message::words(&head.headers, &CONTENT_ENCODING);
    // gRPC compresses each message by itself, and the meter finds those by their headers.
    let mut messages = head.headers.get_all("grpc-encoding").iter().map(|coding| coding.as_bytes());
    let unknown = (codings.find(|coding| !is_read(coding)))
        .or_else(|| messages.find(|coding| !matches!(*coding, b"identity" | b"gzip" | b"deflate")))?;
    let name = unknown.get(..32).unwrap_or(unknown).escape_ascii();
    Some(format!("its body is encoded as `{name}`, and only gzip and zlib are unpacked"))
}
