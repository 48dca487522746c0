//! Scrubs the messages that a WebSocket server sends. Every frame keeps its header and its length.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use stockade_policy::Site;
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy, copy_bidirectional,
    split,
};

use super::forms::Forms;
use super::scrubber::{Scrubber, Wait};
use crate::Shared;

const FINAL: u8 = 0x80;
const EXTENSIONS: u8 = 0x70;
const CONTROL: u8 = 0x08;
const MASKED: u8 = 0x80;
const MAX_CONTROL_BYTES: u64 = 125;
/// Frames that may queue up behind bytes that could be the start of a value.
const MAX_WAITING_FRAMES: usize = 64 * 1024;

/// After a 101: copies both ways until both have ended.
pub(crate) async fn join_upgraded(
    shared: &Arc<Shared>,
    site: &Site,
    mut inside: impl AsyncRead + AsyncWrite + Unpin,
    mut outside: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let forms = shared.secrets.forms(site);
    if forms.longest() == 0 {
        return copy_bidirectional(&mut inside, &mut outside).await.map(drop);
    }
    let ((mut from_box, to_box), (from_server, mut to_server)) = (split(inside), split(outside));
    let outward = async {
        copy(&mut from_box, &mut to_server).await?;
        to_server.shutdown().await
    };
    tokio::try_join!(outward, scrub_frames(forms, from_server, to_box)).map(drop)
}

pub(super) async fn scrub_frames(
    forms: Forms,
    source: impl AsyncRead + Unpin,
    mut sink: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let (mut source, mut scrubber) = (BufReader::new(source), Scrubber::new(forms, Wait::Always));
    let mut frames = Frames::default();
    while !source.fill_buf().await?.is_empty() {
        let (first, mut head, mut length) = read_head(&mut source).await?;
        let is_control = first & CONTROL != 0;
        if frames.0.len() >= MAX_WAITING_FRAMES || is_control && length > MAX_CONTROL_BYTES {
            return Err(io::Error::other("the server's WebSocket frames are out of bounds"));
        }
        if is_control {
            // It may come between the fragments of a message, and is no part of that.
            let mut payload = vec![0; std::mem::take(&mut length) as usize];
            source.read_exact(&mut payload).await?;
            head.extend(scrubber.forms().masked(&payload).unwrap_or(payload));
        }
        frames.0.push_back((head, length));
        loop {
            let mut clean = Vec::new();
            if length > 0 {
                let piece = source.fill_buf().await?;
                let piece = piece.get(..length as usize).unwrap_or(piece);
                let count = piece.len();
                if count == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                clean.extend(scrubber.push(piece));
                source.consume(count);
                length -= count as u64;
            }
            if length == 0 && !is_control && first & FINAL != 0 {
                clean.extend(scrubber.finish());
            }
            sink.write_all(&frames.fill(&clean)).await?;
            sink.flush().await?;
            if length == 0 {
                break;
            }
        }
    }
    sink.shutdown().await
}

/// A frame's first byte, its whole header, and the length of its payload.
async fn read_head(source: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Vec<u8>, u64)> {
    let (first, second) = (source.read_u8().await?, source.read_u8().await?);
    if first & EXTENSIONS != 0 || second & MASKED != 0 {
        return Err(io::Error::other("the server sent a WebSocket frame that cannot be checked for secrets"));
    }
    let mut more = match second {
        126 => vec![0; 2],
        127 => vec![0; 8],
        _ => return Ok((first, vec![first, second], second.into())),
    };
    source.read_exact(&mut more).await?;
    let length = more.iter().fold(0, |length, byte| length << 8 | u64::from(*byte));
    Ok((first, [vec![first, second], more].concat(), length))
}

/// Frames that have not gone out whole: what is unsent of the header, and how much payload is owed.
#[derive(Default)]
struct Frames(VecDeque<(Vec<u8>, u64)>);

impl Frames {
    /// Deals `payload` out to the frames, and gives the bytes to send.
    fn fill(&mut self, mut payload: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        while let Some((head, owed)) = self.0.front_mut() {
            let (share, rest) = payload.split_at_checked(*owed as usize).unwrap_or((payload, &[]));
            bytes.append(head);
            bytes.extend(share);
            (payload, *owed) = (rest, *owed - share.len() as u64);
            if *owed > 0 {
                break;
            }
            self.0.pop_front();
        }
        bytes
    }
}
