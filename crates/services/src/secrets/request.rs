//! Puts real values into a request: its headers, its Basic credentials and its query.

use std::borrow::Cow;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, Uri};
use memchr::memmem;
use percent_encoding::percent_decode_str;
use stockade_gate::{Actor, Gate};
use stockade_policy::{Site, Subject, Url};

use super::forms::{Forms, percent};
use super::response::Scrub;
use super::{Entry, aws, coding, range};
use crate::body::Body;
use crate::{Shared, denial};

/// Why a request is not sent, and what would help.
pub(super) struct Refusal {
    pub(super) reason: String,
    pub(super) fix: &'static str,
}

/// A placeholder that went out as it was, because its value may not go there.
pub(super) struct Misplaced {
    gate: Arc<Gate>,
    actor: Actor,
    subject: Subject,
    reason: String,
    fix: String,
}

/// Gives the request to send, and what its response needs; or else the response for the box.
pub(crate) async fn reveal(
    shared: &Arc<Shared>,
    actor: &Actor,
    site: &Site,
    request: Request<Body>,
) -> Result<(Request<Body>, Scrub), Response<Body>> {
    if shared.secrets.0.is_empty() {
        return Ok((request, Scrub::default()));
    }
    let (mut head, body) = request.into_parts();
    let subject_of = |head: &Parts| {
        let url = Url { site: site.clone(), path: head.uri.path().to_owned() };
        Subject::Http { method: head.method.to_string(), url }
    };
    let mut scrub = Scrub { forms: shared.secrets.forms(site), ..Scrub::default() };
    let mut own = Vec::new();
    let texts = texts(&head);
    for entry in &shared.secrets.0 {
        if !texts.iter().any(|text| memmem::find(text, entry.placeholder.as_bytes()).is_some()) {
            continue;
        }
        match objection(entry, site) {
            Some((reason, fix)) => {
                let subject = subject_of(&head);
                // Nothing is lost, so this alone does not fail the run.
                shared.gate.refuse(actor, &subject, &reason, Some(&fix), true);
                let (gate, actor) = (Arc::clone(&shared.gate), actor.clone());
                scrub.misplaced.push(Misplaced { gate, actor, subject, reason, fix });
            }
            None => own.push(entry),
        }
    }
    if scrub.forms.longest() == 0 {
        return Ok((Request::from_parts(head, body), scrub));
    }
    let signers = if site.tls { shared.secrets.of(site) } else { Vec::new() };
    match rewrite(&mut head, body, &own, &signers, &mut scrub).await {
        Ok(body) => Ok((Request::from_parts(head, body), scrub)),
        Err(Refusal { reason, fix }) => {
            let subject = subject_of(&head);
            shared.gate.refuse(actor, &subject, &reason, Some(fix), false);
            Err(denial::reply(subject.target(), &reason, Some(fix)))
        }
    }
}

impl Misplaced {
    /// The server did want credentials, so the user has to hear why it got none.
    pub(super) fn record_failure(&self) {
        let reason = format!("the server answered 401: {}", self.reason);
        self.gate.refuse(&self.actor, &self.subject, &reason, Some(&self.fix), false);
    }
}

/// Why this value may not go to `site`, and the fix.
fn objection(entry: &Entry, site: &Site) -> Option<(String, String)> {
    let name = &entry.secret.name;
    let (why, fix) = if !site.tls {
        ("a secret goes only over TLS".to_owned(), "use an https:// URL".to_owned())
    } else if !entry.secret.is_for(&site.host, site.port) {
        let host = site.authority();
        (format!("{host} is not among its hosts"), format!("add \"{host}\" to hosts, under [secrets.{name}]"))
    } else if aws::only_signs(name) {
        ("that key only signs requests".to_owned(), "sign the request with Signature Version 4".to_owned())
    } else {
        return None;
    };
    Some((format!("the placeholder of {name} went out in place of its value, as {why}"), fix))
}

/// `carried` are the secrets to put in, and `signers` those that may sign.
async fn rewrite(
    head: &mut Parts,
    body: Body,
    carried: &[&Entry],
    signers: &[&Entry],
    scrub: &mut Scrub,
) -> Result<Body, Refusal> {
    let (body, signer) = aws::examine(head, body, signers).await?;
    let mirrors = ["TRACE", "TRACK"].iter().any(|method| head.method.as_str().eq_ignore_ascii_case(method));
    if mirrors && (signer.is_some() || !carried.is_empty()) {
        let reason = "this method has the server send the request back, with the secret in it".into();
        return Err(Refusal { reason, fix: "use another method, or send no secret" });
    }
    if !carried.is_empty() && head.headers.get_all(header::AUTHORIZATION).iter().count() > 1 {
        return Err(Refusal { reason: "it has several Authorization headers".into(), fix: "send one" });
    }
    if !carried.is_empty() {
        swap_head(head, carried, &mut scrub.forms).ok_or_else(|| Refusal {
            reason: "the request's head is too long with its secrets in it".into(),
            fix: "send each placeholder once",
        })?;
    }
    let has_reply = head.method != Method::HEAD;
    if has_reply {
        scrub.range = range::widen(&mut head.headers, scrub.forms.longest() as u64);
    }
    let mut fields = head.uri.query().unwrap_or_default().split('&');
    scrub.is_upload_part = signer.is_some() && fields.any(|field| field.starts_with("partNumber="));
    // `HEAD` gives a compressed length, which is less when an echoed guess starts as the value does.
    coding::limit_offer(&mut head.headers, has_reply && scrub.range.is_none());
    // Compressed frames could not be scrubbed.
    head.headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
    if let Some(signer) = signer {
        signer.sign(head, &mut scrub.forms)?;
    }
    Ok(body)
}

/// Every text in which a placeholder counts.
fn texts(head: &Parts) -> Vec<Cow<'_, [u8]>> {
    let headers = head.headers.iter().filter(|(name, _)| *name != header::HOST);
    let pairs = head.headers.iter().filter_map(|(name, value)| Some(basic(name, value)?.1.into()));
    let query = head.uri.query().map(|query| percent_decode_str(query).into());
    headers.map(|(_, value)| value.as_bytes().into()).chain(pairs).chain(query).collect()
}

/// The encoded and the decoded form of Basic credentials.
fn basic<'a>(name: &HeaderName, value: &'a HeaderValue) -> Option<(&'a str, Vec<u8>)> {
    let (scheme, encoded) = value.to_str().ok()?.split_once(' ')?;
    let is_basic = name == header::AUTHORIZATION && scheme.eq_ignore_ascii_case("basic");
    let encoded = is_basic.then_some(encoded.trim())?;
    Some((encoded, STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok()?))
}

/// Adds to `forms` each new spelling that it makes.
fn swap_head(head: &mut Parts, carried: &[&Entry], forms: &mut Forms) -> Option<()> {
    for (name, value) in head.headers.iter_mut().filter(|(name, _)| *name != header::HOST) {
        let in_pair = basic(name, value).and_then(|(encoded, pair)| {
            let real = STANDARD.encode(swap(&pair, carried)?);
            forms.add(real.trim_end_matches('='), encoded);
            Some(format!("Basic {real}").into_bytes())
        });
        let swapped = in_pair.or_else(|| swap(value.as_bytes(), carried));
        if let Some(swapped) = swapped {
            *value = HeaderValue::from_bytes(&swapped).ok()?;
            value.set_sensitive(true);
        }
    }
    let is_carried = |query: &&str| swap(&Cow::from(percent_decode_str(query)), carried).is_some();
    if let Some(query) = head.uri.query().filter(is_carried) {
        let field = |text: &str| {
            let swapped = swap(&percent_decode_str(&text.replace('+', " ")).collect::<Vec<_>>(), carried);
            swapped.map_or_else(|| text.to_owned(), |bytes| percent(bytes, "-._~", true))
        };
        let pair = |text: &str| text.splitn(2, '=').map(field).collect::<Vec<_>>().join("=");
        let query = query.split('&').map(pair).collect::<Vec<_>>().join("&");
        head.uri = Uri::try_from(format!("{}?{query}", head.uri.path())).ok()?;
    }
    Some(())
}

/// `None` if `text` holds no placeholder.
fn swap(text: &[u8], carried: &[&Entry]) -> Option<Vec<u8>> {
    let (mut swapped, mut rest) = (Vec::new(), text);
    let first = |rest: &[u8]| {
        let found = carried.iter().filter_map(|e| Some((memmem::find(rest, e.placeholder.as_bytes())?, *e)));
        found.min_by_key(|(at, _)| *at)
    };
    while let Some((at, entry)) = first(rest) {
        swapped.extend([rest.get(..at)?, entry.value.as_bytes()].concat());
        rest = rest.get(at + entry.placeholder.len()..)?;
    }
    (rest.len() < text.len()).then(|| [&swapped, rest].concat())
}
