//! Secrets on their way out, and on their way back.

#![allow(clippy::restriction, reason = "a panic is how a fuzz target fails")]

use std::io::Read;
use std::sync::{LazyLock, OnceLock};

use flate2::read::{MultiGzDecoder, ZlibDecoder};
use stockade_gate::Actor;
use stockade_policy::{Policy, Url};

use super::forms::Forms;
use super::scrubber::{Scrubber, Wait};
use super::websocket::scrub_frames;
use super::{Entry, Secrets, reveal};
use crate::Setup;
use crate::fuzz::{Open, block_on, drain, holds, pieces, policy, request, response, shared, sizes, split};

/// Each name, its made-up value, and the letter of its placeholder.
const SECRETS: [(&str, &str, &str); 3] = [
    ("AWS_ACCESS_KEY_ID", "0123456789", "X"),
    ("AWS_SECRET_ACCESS_KEY", "qrstqrstuv", "Y"),
    ("T", "bc/d+e=f&g", "Z"),
];

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let table = |(name, _, _)| format!("secrets.{name} = {{ from = 'env:{name}', hosts = ['a.test'] }}\n");
    policy(&format!("capabilities.network = ['a.test', 'b.test']\n{}", SECRETS.map(table).concat()))
});

/// The first line is a secret. The rest never holds it once it is scrubbed, as a stream or as WebSocket frames.
pub fn scrubber(data: &[u8]) {
    let (secret, data) = split(data, "\n");
    // The masks are made of these, and could spell such a secret by chance.
    let is_apart = |text: &&str| !text.contains(|c: char| c.is_control() || "Z*%5AWlpa".contains(c));
    let Some(secret) = str::from_utf8(secret).ok().filter(is_apart).filter(|text| !text.is_empty()) else {
        return;
    };
    let forms = Forms::of(secret, &"Z".repeat(secret.len()));
    for (size, wait) in sizes(data).into_iter().flat_map(|size| [(size, Wait::Always), (size, Wait::IfAlike)])
    {
        let (mut scrubber, mut clean) = (Scrubber::new(forms.clone(), wait), Vec::new());
        for (number, piece) in data.chunks(size).enumerate() {
            clean.extend(scrubber.push(piece));
            if scrubber.waits_by_chance() && number % 3 == 0 {
                clean.extend(scrubber.release());
            }
        }
        clean.extend(scrubber.finish());
        assert!(clean.len() == data.len() && !holds(&clean, secret));
        assert!(clean == data || forms.occur_in(data));
    }
    let mut clean = Vec::new();
    let ended = block_on(scrub_frames(forms.clone(), data, &mut clean));
    assert!(clean.len() <= data.len() && (ended.is_ok() || !data.is_empty()));
    assert!(messages(&clean).iter().all(|message| !holds(message, secret)));
}

/// The payloads of frames that may be cut short: each control frame's, and each message's, joined.
fn messages(mut frames: &[u8]) -> Vec<Vec<u8>> {
    let (mut messages, mut open) = (Vec::new(), Vec::new());
    while let [first, second, rest @ ..] = frames {
        let (more, rest) = rest.split_at([0, 2, 8][usize::from(second.saturating_sub(125))]);
        let length = more.iter().fold(0, |length, byte| length << 8 | usize::from(*byte));
        let length = if more.is_empty() { usize::from(*second) } else { length };
        let payload;
        (payload, frames) = rest.split_at(length.min(rest.len()));
        if first & 8 != 0 {
            messages.push(payload.to_vec());
            continue;
        }
        open.extend(payload);
        messages.extend((first & 0x80 != 0).then(|| std::mem::take(&mut open)));
    }
    messages.push(open);
    messages
}

/// A request, a NUL and a response. A value goes only to its own host, a signing key to none, and none comes back.
pub fn exchange(open: Open, data: &[u8]) {
    static FORMS: LazyLock<[Forms; 3]> =
        LazyLock::new(|| SECRETS.map(|(_, value, letter)| Forms::of(value, &letter.repeat(value.len()))));
    let (asked, answered) = split(data, "\0");
    let (Some(request), Some(response)) = (request(asked), response(answered)) else { return };
    let entry = |((name, value, letter), forms): ((&str, &str, &str), &Forms)| Entry {
        secret: POLICY.secrets.iter().find(|secret| secret.name == name).unwrap().clone(),
        value: value.into(),
        placeholder: letter.repeat(value.len()),
        forms: OnceLock::from(forms.clone()),
    };
    let secrets = Secrets(SECRETS.into_iter().zip(&*FORMS).map(entry).collect());
    let shared = shared(open(POLICY.clone()), Setup { secrets, ..Setup::default() });
    let send = async |url: &str| {
        let (site, request) =
            (url.parse::<Url>().unwrap().site, request.clone().map(|body| pieces(body, 64)));
        reveal(&shared, &Actor::default(), &site, request).await.ok()
    };
    block_on(async {
        for elsewhere in ["https://b.test", "http://a.test"] {
            let Some((sent, _)) = send(elsewhere).await else { continue };
            assert_eq!(sent.uri(), request.uri());
            assert!(sent.headers().get_all("authorization") == request.headers().get_all("authorization"));
        }
        let Some((sent, scrub)) = send("https://a.test").await else { return };
        let has_key =
            |bytes: &[u8]| holds(bytes, SECRETS[1].1) && !holds(asked, "qrst") && !holds(asked, "%7");
        assert!(!has_key(sent.uri().to_string().as_bytes()));
        assert!(!sent.headers().values().any(|value| has_key(value.as_bytes())));

        let (head, body) =
            scrub.response(response.map(|body| pieces(body, sizes(body)[2]))).await.into_parts();
        if head.status == 101 {
            return;
        }
        let (packed, _) = drain(body).await;
        let (mut gzip, mut zlib) = (Vec::new(), Vec::new());
        let _ = match head.headers.get("content-encoding").map(|name| name.as_bytes()) {
            Some(b"gzip") => MultiGzDecoder::new(&*packed).read_to_end(&mut gzip),
            Some(b"deflate") => ZlibDecoder::new(&*packed).read_to_end(&mut zlib),
            _ => Ok(0),
        };
        let headers = head.headers.iter().filter(|(name, _)| *name != "content-length");
        for bytes in headers.map(|(_, value)| value.as_bytes()).chain([&*packed, &gzip, &zlib]) {
            assert!(SECRETS.iter().all(|(_, value, _)| !holds(bytes, value)), "{}", bytes.escape_ascii());
        }
    });
}
