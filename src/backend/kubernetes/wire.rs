//! What passes between a client and its pod. Both run one binary, but for a later `collect`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stockade_held::Luggage;

/// Raise it with any change to [`Up`] or [`Down`], or to the streams inside them.
pub const VERSION: u32 = 1;
/// The most bytes of a stream in one frame.
pub const CHUNK: usize = 64 * 1024;
pub const MAX_FRAME: usize = 32 << 20;
/// How often a client says that it is there.
pub const BEAT: Duration = Duration::from_secs(5);
/// After so long without a word, each side gives the other up.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// How long a detached run that has ended waits for `collect`.
pub const KEPT: Duration = Duration::from_secs(24 * 60 * 60);

/// All that the keeper starts with. It lies in memory, and is gone before the program starts.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub order: Vec<u8>,
    /// For the supervisor. The keys join them in the pod.
    pub env: Vec<(OsString, OsString)>,
    pub luggage: Luggage,
    pub git_settings: Vec<u8>,
    pub detached: bool,
    /// The input is a fleet's link, and not the program's.
    pub linked: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
    Link,
    /// The changes, once the program has ended.
    Files,
}

/// From the client, through the pod's inbox.
#[derive(Serialize, Deserialize)]
pub enum Up {
    /// So many bytes of the journal are dealt with.
    Seen(u64),
    /// An empty one ends the input. The next waits for [`Down::Fed`].
    Input(Vec<u8>),
    /// Nobody reads this any more.
    Closed(Stream),
    Signal(i32),
    /// For a run's desk, as JSON.
    Ask {
        run: String,
        request: String,
    },
}

/// To the client, through the pod's journal.
#[derive(Serialize, Deserialize)]
pub enum Down {
    /// So many bytes of the inbox are dealt with.
    Took(u64),
    Bytes(Stream, Vec<u8>),
    /// The supervisor's own.
    Words(String),
    /// One line of a run's record.
    Line {
        run: String,
        line: Vec<u8>,
    },
    Fed,
    /// To the request that ends at this place in the inbox, as JSON.
    Answer {
        asked: u64,
        reply: String,
    },
    /// The cluster is ending the pod.
    Evicted,
    /// The last word. The changes have been sent, unless there is a fault.
    Ended {
        status: u8,
        fault: Option<String>,
    },
}

pub fn encode(frame: &impl Serialize) -> Vec<u8> {
    // Nothing in a frame can fail to be written.
    let body = postcard::to_stdvec(frame).unwrap_or_default();
    [&(body.len() as u32).to_le_bytes()[..], &body].concat()
}

/// Gives a frame and its size. `InvalidData` is for what is no frame.
pub fn decode<T: DeserializeOwned>(from: &mut impl Read, max: usize) -> io::Result<(T, u64)> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "the stream is damaged");
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let length =
        Some(u32::from_le_bytes(length) as usize).filter(|length| *length <= max).ok_or_else(damaged)?;
    let mut body = vec![0; length];
    from.read_exact(&mut body)?;
    Ok((postcard::from_bytes(&body).map_err(|_| damaged())?, 4 + length as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A detached pod may be collected by a later release.
    #[test]
    fn the_frames_of_version_1_keep_their_bytes() {
        let text = || "a".to_owned();
        let down = [
            Down::Took(300),
            Down::Bytes(Stream::Files, vec![7]),
            Down::Words(text()),
            Down::Line { run: text(), line: vec![7] },
            Down::Fed,
            Down::Answer { asked: 1, reply: text() },
            Down::Evicted,
            Down::Ended { status: 9, fault: Some(text()) },
        ];
        let up = [
            Up::Seen(1),
            Up::Input(vec![7]),
            Up::Closed(Stream::Stderr),
            Up::Signal(15),
            Up::Ask { run: text(), request: text() },
        ];
        let frames: Vec<_> = down.iter().map(encode).chain(up.iter().map(encode)).collect();
        #[rustfmt::skip]
        let bodies: [&[u8]; 13] = [
            &[0, 172, 2], &[1, 3, 1, 7], &[2, 1, 97], &[3, 1, 97, 1, 7], &[4], &[5, 1, 1, 97], &[6], &[7, 9, 1, 1, 97],
            &[0, 1], &[1, 1, 7], &[2, 1], &[3, 30], &[4, 1, 97, 1, 97],
        ];
        assert_eq!(frames, bodies.map(|body| [&[body.len() as u8, 0, 0, 0], body].concat()));
    }
}
