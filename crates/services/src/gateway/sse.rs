//! Server-sent events: where each ends, and what it holds.

use serde_json::Value;

use super::json::Lenient;

/// Finds the blank lines in a stream, however it is cut into pieces.
#[derive(Default)]
pub(crate) struct Splitter {
    line_has_text: bool,
}

impl Splitter {
    /// How many of `bytes` finish the current event, if they do.
    pub(crate) fn end(&mut self, bytes: &[u8]) -> Option<usize> {
        let has_text = |part: &[u8]| part.iter().any(|byte| *byte != b'\r');
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes) {
            if !std::mem::take(&mut self.line_has_text) && !bytes.get(start..end).is_some_and(has_text) {
                return Some(end + 1);
            }
            start = end + 1;
        }
        self.line_has_text |= bytes.get(start..).is_some_and(has_text);
        None
    }
}

/// The `data` lines of an event, joined.
pub(crate) fn data(event: &[u8]) -> Vec<u8> {
    let lines = event.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"data:"));
    lines.map(<[u8]>::trim_ascii).collect::<Vec<_>>().join(&b'\n')
}

/// An event that holds `data`, named after its `type` if it has one.
pub(crate) fn event(data: &Value) -> String {
    match data.text("type") {
        name if name.is_empty() || name.contains(char::is_control) => format!("data: {data}\n\n"),
        name => format!("event: {name}\ndata: {data}\n\n"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_end_at_the_same_bytes_however_they_arrive() {
        let mut random = fastrand::Rng::with_seed(22);
        let events = ["data: 1\n\n", "event: a\r\ndata: [2,\r\ndata:3]\r\n\r\n", ": ping\n\n"];
        assert_eq!(events.map(|event| data(event.as_bytes())), [&b"1"[..], b"[2,\n3]", b""]);
        let mut splitter = Splitter::default();
        for _ in 0..2000 {
            let event = events[random.usize(..events.len())];
            let (bytes, mut at) = ([event, "data: next\n\n"].concat().into_bytes(), 0);
            let end = loop {
                let cut = random.usize(at..=bytes.len());
                match splitter.end(&bytes[at..cut]) {
                    Some(length) => break at + length,
                    None => at = cut,
                }
            };
            assert_eq!(end, event.len());
        }
    }
}
