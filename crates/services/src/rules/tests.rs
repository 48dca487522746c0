//! The parsers, on what real clients do not send.

use std::collections::VecDeque;
use std::io::Write;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use fastrand::Rng;
use flate2::{Compression, write::GzEncoder};
use http_body_util::BodyExt;
use hyper::body::Frame;
use hyper::header::{CONTENT_ENCODING, HeaderMap};

use super::Unread;
use super::buffer::Buffered;
use super::document::Fields;
use super::push::{self, MAX_COMMAND_BYTES, packet};
use crate::body::{BoxError, boxed};

struct Pieces(VecDeque<Bytes>);

impl hyper::body::Body for Pieces {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Poll::Ready(self.0.pop_front().map(|bytes| Ok(Frame::data(bytes))))
    }
}

/// `ID` in a line stands for an object's id.
fn packets(lines: &[&str]) -> Vec<u8> {
    let lines = lines.iter().flat_map(|line| packet(line.replace("ID", &"a".repeat(40)).as_bytes()));
    lines.chain(*b"0000PACK").collect()
}

/// The refs that a push names, if it comes in pieces of `size`. What is passed on must be what came.
async fn refs(body: &[u8], size: usize, gzip: bool) -> Result<Vec<String>, Unread> {
    let (mut headers, mut body) = (HeaderMap::new(), body.to_vec());
    if gzip {
        headers.insert(CONTENT_ENCODING, "gzip".parse().unwrap());
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&body).unwrap();
        body = encoder.finish().unwrap();
    }
    let mut buffered = Buffered::new(boxed(Pieces(body.chunks(size).map(Bytes::copy_from_slice).collect())));
    let push = push::read(&headers, &mut buffered).await?;
    assert_eq!(buffered.into_body().collect().await.unwrap().to_bytes(), body);
    Ok(push.updates.iter().map(|update| update.name().to_owned()).collect())
}

#[tokio::test]
async fn a_push_reads_the_same_in_any_pieces() {
    let body = packets(&[
        "shallow ID\n",
        "ID ID refs/a\0report-status",
        "push-cert\0side-band-64k",
        "certificate version 0.1\n",
        "\n",
        "ID ID refs/b\n",
        "-----BEGIN PGP SIGNATURE-----\n",
        "ID ID refs/c\n",
        "push-cert-end\n",
        "ID ID refs/d\n",
    ]);
    for (size, gzip) in (1..60).flat_map(|size| [(size, false), (size, true)]) {
        assert_eq!(refs(&body, size, gzip).await.unwrap(), ["refs/a", "refs/b", "refs/c", "refs/d"]);
    }
}

#[tokio::test]
async fn a_push_that_could_hide_a_command_is_refused() {
    let signed = |lines: &[&str]| {
        packets(&[&["push-cert\0", "\n", "ID ID refs/a\n"], lines, &["push-cert-end\n"]].concat())
    };
    let begin = "-----BEGIN PGP SIGNATURE-----\n";
    assert_eq!(refs(&signed(&[begin]), 9, false).await.unwrap(), ["refs/a"]);
    assert!(refs(b"0000", 1, false).await.unwrap().is_empty());
    for body in [
        signed(&[begin, "aaaa", "ID ID refs/b\n"]),
        signed(&[begin, "x\nID ID refs/b\n"]),
        signed(&["junk\n", begin]),
        packets(&["ID ID refs/a\nID ID refs/b"]),
        packets(&["ID ID HEAD"]),
        [b"0000".to_vec(), packets(&["ID ID refs/b"])].concat(),
        [b"0001".to_vec(), packets(&["ID ID refs/b"])].concat(),
        b"+00a".to_vec(),
        b"0099short".to_vec(),
    ] {
        for size in [4, 1000] {
            assert!(
                matches!(refs(&body, size, false).await, Err(Unread::Refused(_))),
                "{}",
                body.escape_ascii()
            );
        }
    }
    let endless = packets(&vec!["shallow ID\n"; MAX_COMMAND_BYTES / 40]);
    for gzip in [false, true] {
        assert!(
            matches!(refs(&endless, 65536, gzip).await, Err(Unread::Refused(why)) if why.contains("1 MiB"))
        );
    }
}

/// apollo-parser mends what it can of a broken document, and has its own ways to panic.
#[test]
fn a_damaged_document_is_refused_or_still_shows_its_field() {
    let text = r#"query Q($a: [T!] = [{b: "\u0041"}]) @d { x: keep(a: $a, c: """z""") { ...F } ... on T { y } } fragment F on T { z }"#;
    let pieces = [
        "{", "}", "(", ")", "[", "$", ":", "...", "\\", "\\u{", "\\ud800", "é", "@", "!", "=", "-", ",",
        "\u{feff}",
    ];
    let (mut rng, mut accepted) = (Rng::with_seed(3), 0);
    for _ in 0..5000 {
        let mut words: Vec<&str> = text.split_inclusive([' ', '(', '"', '{']).collect();
        for _ in 0..rng.usize(1..3) {
            words.insert(rng.usize(..words.len()), pieces[rng.usize(..pieces.len())]);
        }
        let mut fields = Fields::default();
        if fields.add(&words.concat(), &Default::default()).is_ok() {
            accepted += 1;
            assert!(fields.found.iter().any(|field| field.name == "keep"), "{}", words.concat());
        }
    }
    assert!(accepted > 50, "{accepted}");
}
