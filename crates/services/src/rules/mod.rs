//! Reads of a request what the HTTP, GraphQL and git rules need, and has the gate record their answer.
//!
//! Nothing is decided here, but that what cannot be read is refused.

mod buffer;
mod document;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod graphql;
mod json;
mod overrides;
mod push;
mod refusal;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::Arc;

use hyper::header::AUTHORIZATION;
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use stockade_gate::Actor;
use stockade_policy::{
    Content, Decision, Found, Needs, Rules, Site, Subject, Url, Verdict, http_method, printable,
};

use self::buffer::Buffered;
use self::push::Push;
use crate::Shared;
use crate::body::{Body, full, text};
use crate::outgoing::{Outgoing, Stopped};

/// Why the rules could not be asked.
#[derive(Debug, PartialEq)]
enum Unread {
    /// A denial, with its reason.
    Refused(Cow<'static, str>),
    /// Other requests hold all the memory for bodies.
    Busy,
    /// The client stalled or left.
    Broken,
}

impl From<&'static str> for Unread {
    fn from(reason: &'static str) -> Unread {
        Unread::Refused(reason.into())
    }
}

/// Gives back the request as it is to be sent, or else the reply to it.
pub(crate) async fn check(
    shared: &Arc<Shared>,
    actor: &Actor,
    site: &Site,
    request: Request<Body>,
) -> Result<(Request<Body>, Outgoing), Response<Body>> {
    let (mut head, body) = request.into_parts();
    let bad = |error: stockade_policy::Error| text(StatusCode::BAD_REQUEST, &error.to_string());
    let method = http_method(head.method.as_str()).map_err(bad)?;
    let url = Url::new(site.clone(), head.uri.path()).map_err(bad)?;
    let stalled = || text(StatusCode::REQUEST_TIMEOUT, "the request's body did not arrive");
    let rules = &*shared.gate.dial_rules(&site.host, site.port);
    let (mut body, mut push) = (Buffered::new(body), None);

    let subject = Subject::Http { method: method.clone(), url: url.clone() };
    let is_listed = rules.lists_requests_to(&site.host, site.port);
    // A host that only has a secret gets each request as it was written.
    let judged = match rules.has_request_rules(&site.host, site.port) || is_listed {
        true => judge(rules, &method, &url, &mut head, &mut body, &mut push).await,
        false => Ok(rules.request(&method, &url, &Content::Unread)),
    };
    let decision = match judged {
        Ok(decision) => decision,
        Err(Unread::Refused(reason)) => Decision {
            verdict: Verdict::Deny,
            reason,
            fix: None,
            quiet: rules.expects(&subject),
            origin: None,
        },
        Err(Unread::Busy) => return Err(refusal::busy()),
        Err(Unread::Broken) => return Err(stalled()),
    };
    let (decision, is_probe) =
        (ask(rules, &subject, &head, decision), push.as_ref().is_some_and(Push::is_probe));
    if is_probe && decision.verdict == Verdict::Ask {
        // The push itself is what a person should see.
        return Err(push::result(full("")));
    }
    let (outgoing, mut body) = (Outgoing::new(shared, actor, subject), body.into_body());
    // A pack is not text, so it is shown in base64.
    let updates = push.iter().flat_map(|push| &push.updates);
    let remarks = || updates.map(|update| format!("(changes {})\n", printable(update.name()))).collect();
    let started = outgoing.start(site, &mut head, &mut body, decision, remarks).await;
    // git's probe asks whether its push will need a password. Not if it has one, or is sure to be refused.
    let is_moot = || {
        head.headers.contains_key(AUTHORIZATION)
            || rules.decide(&outgoing.subject, Found::InBox).verdict != Verdict::Allow
    };
    match (started, push) {
        (Ok(()), _) if is_probe && is_moot() => Err(push::result(full(""))),
        (Ok(()), _) => Ok((Request::from_parts(head, body), outgoing)),
        (Err(Stopped::Broken), _) => Err(stalled()),
        (Err(Stopped::Denied(denial)), Some(push)) if push.takes_report() => {
            // git reads no reply until it has sent its whole pack.
            Buffered::new(body).discard(u64::MAX).await;
            Err(push.rejection(&denial))
        }
        (Err(Stopped::Denied(denial)), _) => {
            Err(refusal::forbidden(&head.headers, Buffered::new(body), &outgoing.subject, &denial).await)
        }
    }
}

/// Applies `ask`, also to the method that a request wants to be taken as.
fn ask(rules: &Rules, subject: &Subject, head: &Parts, decision: Decision) -> Decision {
    let decision = rules.asked(subject, decision);
    match subject {
        Subject::Http { url, .. } if !rules.policy.ask.is_empty() => match overrides::method(head) {
            Ok(Some(method)) => rules.asked(&Subject::Http { method, url: url.clone() }, decision),
            Ok(None) => decision,
            Err(_) if decision.verdict != Verdict::Allow => decision,
            Err(_) => crate::asking::decision(Verdict::Ask, "it is unclear which method it means", None),
        },
        _ => decision,
    }
}

async fn judge(
    rules: &Rules,
    method: &str,
    url: &Url,
    head: &mut Parts,
    body: &mut Buffered,
    push: &mut Option<Push>,
) -> Result<Decision, Unread> {
    make_canonical(head, method, url)?;
    let content = match rules.needs(method, url) {
        Needs::Nothing => Content::Unread,
        Needs::Fields => Content::Fields(graphql::read(head, body).await?),
        Needs::Refs => Content::Refs(push.insert(push::read(&head.headers, body).await?).updates.clone()),
    };
    let decision = rules.request(method, url, &content);
    if decision.verdict == Verdict::Allow
        && let Some(other) = overrides::method(head)?
        && let also = rules.request(&other, url, &content)
        && also.verdict != Verdict::Allow
    {
        return Ok(Decision {
            reason: format!("it asks to be taken as {other}, and {}", also.reason).into(),
            ..also
        });
    }
    Ok(decision)
}

/// The server gets the method and the path that the rules saw.
fn make_canonical(head: &mut Parts, method: &str, url: &Url) -> Result<(), Unread> {
    if head.method != method {
        head.method = Method::from_bytes(method.as_bytes()).map_err(|_| "the method is not a name")?;
    }
    let written = head.uri.path();
    if written == url.path {
        return Ok(());
    }
    let is_for_aws =
        head.headers.get(AUTHORIZATION).is_some_and(|value| value.as_bytes().starts_with(b"AWS4-"));
    if is_for_aws && written.split('/').count() != url.path.split('/').count() {
        return Err("the path has `//`, `.` or `..`, and without them it would name another object".into());
    }
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    head.uri = format!("{}{query}", url.path).parse().map_err(|_| "the path is too long")?;
    Ok(())
}
