//! Reads the commands at the start of a git push, and words a refusal as git's own report.
//!
//! Protocol versions 0 to 2 all push in the same way. The pack that follows the commands is never read.

use std::io::Write;

use flate2::write::GzDecoder;
use hyper::Response;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue};
use stockade_policy::{Decision, RefUpdate};

use super::Unread;
use super::buffer::Buffered;
use crate::body::{Body, full};
use crate::denial::explanation;

/// The most that may come before the pack, whether compressed or not: some 8,000 refs.
pub(super) const MAX_COMMAND_BYTES: usize = 1 << 20;
/// gzip is fed this much at a time, which cannot inflate to more than a thousand times as much.
const GZIP_STEP: usize = 64;
/// The most that a packet of the older side band carries.
const MAX_BAND_BYTES: usize = 995;
/// How much of the reason each ref's line in a report repeats.
const MAX_REASON_CHARS: usize = 200;

const MALFORMED: &str = "the push's commands cannot be parsed";

#[derive(Default)]
pub(super) struct Push {
    pub(super) updates: Vec<RefUpdate>,
    wants_report: bool,
    wants_bands: bool,
    place: Place,
    /// How much of the body has been parsed.
    parsed: usize,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Place {
    #[default]
    Commands,
    CertificateHead,
    CertificateCommands,
    Signature,
    Pack,
}

pub(super) async fn read(headers: &HeaderMap, body: &mut Buffered) -> Result<Push, Unread> {
    let codings: Vec<_> = headers.get_all(CONTENT_ENCODING).iter().map(HeaderValue::as_bytes).collect();
    let mut gzip = match codings.as_slice() {
        [] | [b"identity"] => None,
        [b"gzip" | b"x-gzip"] => Some(GzDecoder::new(Vec::new())),
        _ => return Err("a push may be compressed only with gzip".into()),
    };
    let (mut push, mut fed) = (Push::default(), 0);
    while push.place != Place::Pack {
        let inflated = gzip.as_ref().map_or(0, |gzip| gzip.get_ref().len());
        if fed.max(inflated) > MAX_COMMAND_BYTES {
            return Err("the push's commands are longer than 1 MiB; push fewer refs at a time".into());
        }
        if fed == body.bytes().len() && !body.read().await? {
            return Err(MALFORMED.into());
        }
        let fresh = body.bytes().get(fed..).unwrap_or_default();
        match &mut gzip {
            None => {
                fed += fresh.len();
                push.parse(body.bytes())?;
            }
            Some(gzip) => {
                let step = fresh.get(..GZIP_STEP).unwrap_or(fresh);
                fed += step.len();
                gzip.write_all(step).and_then(|()| gzip.flush()).map_err(|_| "the push is not valid gzip")?;
                push.parse(gzip.get_ref())?;
                tokio::task::consume_budget().await;
            }
        }
    }
    if push.is_probe() {
        while body.bytes() == b"0000" && body.read().await? {}
        if body.bytes() != b"0000" {
            return Err("the push has no commands, and is not git's probe".into());
        }
    }
    Ok(push)
}

impl Push {
    /// Parses the whole packets that have come since the last call.
    fn parse(&mut self, body: &[u8]) -> Result<(), &'static str> {
        while self.place != Place::Pack
            && let Some((digits, rest)) = body.get(self.parsed..).and_then(|rest| rest.split_at_checked(4))
        {
            let digits = str::from_utf8(digits).ok().filter(|digits| is_hex(digits));
            let length = digits.and_then(|digits| usize::from_str_radix(digits, 16).ok()).ok_or(MALFORMED)?;
            if length == 0 && self.place == Place::Commands {
                self.place = Place::Pack;
            } else if let Some(line) = rest.get(..length.checked_sub(4).ok_or(MALFORMED)?) {
                self.line(&String::from_utf8_lossy(line))?;
                self.parsed += length;
            } else {
                break;
            }
        }
        Ok(())
    }

    fn line(&mut self, packet: &str) -> Result<(), &'static str> {
        let line = packet.strip_suffix('\n').unwrap_or(packet);
        // A server joins a certificate's packets before it looks for lines, so each must be one whole line.
        let is_whole = packet.ends_with('\n') && !line.contains('\0');
        if line.contains('\n') || self.place != Place::Commands && !is_whole {
            return Err(MALFORMED);
        }
        let (line, capabilities) = line.split_once('\0').unwrap_or((line, ""));
        for capability in capabilities.split(' ') {
            self.wants_report |= capability.starts_with("report-status");
            self.wants_bands |= capability.starts_with("side-band");
        }
        let (first_word, rest) = line.split_once(' ').unwrap_or((line, ""));
        match (self.place, line) {
            // Wherever it stands: servers differ on where a certificate's commands end.
            _ if is_id(first_word) => self.updates.push(command(rest)?),
            (Place::Commands, _) if first_word == "shallow" && is_id(rest) => {}
            (Place::Commands, "push-cert") => self.place = Place::CertificateHead,
            (Place::Commands, _) => return Err(MALFORMED),
            (Place::Signature, "push-cert-end") => self.place = Place::Commands,
            (_, "push-cert-end") => return Err(MALFORMED),
            (Place::CertificateHead, "") => self.place = Place::CertificateCommands,
            (Place::CertificateCommands, _) if line.starts_with("-----BEGIN ") => {
                self.place = Place::Signature
            }
            (Place::CertificateCommands, _) => return Err(MALFORMED),
            _ => {}
        }
        Ok(())
    }

    /// Before a large push, git sends an empty one.
    pub(super) fn is_probe(&self) -> bool {
        self.updates.is_empty()
    }

    pub(super) fn takes_report(&self) -> bool {
        self.wants_report && !self.is_probe()
    }

    /// Rejects every ref: a push cannot be passed on in part.
    pub(super) fn rejection(&self, decision: &Decision) -> Response<Body> {
        let reason: String = explanation(&decision.reason, None).chars().take(MAX_REASON_CHARS).collect();
        let mut report = packet(b"unpack ok\n");
        for update in &self.updates {
            report.extend(packet(format!("ng {} stockade: {reason}\n", update.name()).as_bytes()));
        }
        report.extend(b"0000");
        if !self.wants_bands {
            return result(full(report));
        }
        let message = format!(
            "stockade: denied this push: {}\n",
            explanation(&decision.reason, decision.fix.as_deref())
        );
        let mut bands = Vec::new();
        for (band, bytes) in [(2, message.as_bytes()), (1, &report)] {
            bands.extend(bytes.chunks(MAX_BAND_BYTES).flat_map(|chunk| packet(&[&[band], chunk].concat())));
        }
        bands.extend(b"0000");
        result(full(bands))
    }
}

/// Reads what follows the old id: `NEW-ID REF`.
fn command(text: &str) -> Result<RefUpdate, &'static str> {
    let (new, name) = text.split_once(' ').filter(|(new, _)| is_id(new)).ok_or(MALFORMED)?;
    RefUpdate::new(name, new.bytes().all(|digit| digit == b'0'))
        .filter(|_| !name.contains(char::REPLACEMENT_CHARACTER))
        .ok_or("the push names something that is not a ref")
}

/// SHA-1 or SHA-256.
fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && is_hex(text)
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(super) fn packet(bytes: &[u8]) -> Vec<u8> {
    [format!("{:04x}", bytes.len() + 4).as_bytes(), bytes].concat()
}

pub(super) fn result(body: Body) -> Response<Body> {
    let mut reply = Response::new(body);
    reply
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/x-git-receive-pack-result"));
    reply
}
