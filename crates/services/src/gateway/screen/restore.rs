//! Puts the masked values back in a reply, whole or streamed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use stockade_gate::personal::Masks;

use super::pieces::{self, Piece};
use super::shape::{Object, Place, rename, sealed, word};
use super::{Endpoint, lock};

/// The most texts of one reply that may wait for the rest of a mask. Beyond it, the oldest is let go.
const MAX_HELD: usize = 256;

/// The most bytes that are put back in one reply. Beyond it, masks stay: each may stand for 4 KiB.
const MAX_RESTORED: usize = 32 << 20;

/// Restores one reply.
pub struct Restorer {
    masks: Arc<Mutex<Masks>>,
    endpoint: Endpoint,
    held: Vec<Held>,
    /// What is left of `MAX_RESTORED`.
    room: usize,
    /// How many events we have added. Responses numbers its events, so later ones move up.
    added: u64,
    next_number: u64,
}

/// The end of a streamed text that may be the start of a mask.
struct Held {
    piece: Piece,
    tail: String,
    /// An event that can carry the tail, and where in it the tail goes.
    carrier: (Value, String),
}

impl Restorer {
    pub(super) fn new(masks: Arc<Mutex<Masks>>, endpoint: Endpoint) -> Restorer {
        Restorer { masks, endpoint, held: Vec::new(), room: MAX_RESTORED, added: 0, next_number: 0 }
    }

    pub fn whole(&mut self, reply: &mut Value) {
        Pass { masks: &lock(&self.masks), room: &mut self.room }.value(reply, Place::Protocol);
    }

    /// For text that could not be parsed; `None` if it holds no mask. Nothing tells how often a value would
    /// have to be escaped there, so one that needs it cannot be put back.
    pub fn unparsed(&mut self, text: &[u8]) -> Result<Option<String>, &'static str> {
        let mut is_whole = true;
        let restored = lock(&self.masks).restore(&String::from_utf8_lossy(text), |value| {
            is_whole &= !value.contains(|c: char| c.is_control() || c == '"' || c == '\\');
            self.room = self.room.checked_sub(value.len())?;
            Some(Cow::Borrowed(value))
        });
        is_whole.then_some(restored).ok_or("it is no JSON or has too many values, so a mask would stay in it")
    }

    /// The events to send in this one's place. It comes last, after any that carry what was held back.
    pub fn event(&mut self, mut data: Value) -> Vec<Value> {
        let pieces = pieces::of(self.endpoint, &data);
        let take = |piece: &Piece| data.pointer_mut(&piece.pointer).map(Value::take);
        let texts: Vec<_> = pieces.iter().map(take).collect();
        self.whole(&mut data);
        for (piece, text) in pieces.into_iter().zip(texts) {
            self.go_on(&mut data, piece, text.as_ref().and_then(Value::as_str).unwrap_or_default());
        }
        let endpoint = self.endpoint;
        let mut ended: Vec<_> =
            self.held.extract_if(.., |held| pieces::ends(endpoint, &data, &held.piece)).collect();
        ended.extend(self.held.drain(..self.held.len().saturating_sub(MAX_HELD)));
        let number = data.get("sequence_number").and_then(Value::as_u64);
        self.next_number = number.map_or(self.next_number, |number| number.saturating_add(self.added));
        let mut events = self.release(ended);
        self.number(&mut data);
        events.push(data);
        events
    }

    /// The events that carry what is still held back.
    pub fn finish(&mut self) -> Vec<Value> {
        let held = std::mem::take(&mut self.held);
        self.release(held)
    }

    /// Writes into `data` what can be said of the text that `piece` goes on with.
    fn go_on(&mut self, data: &mut Value, piece: Piece, more: &str) {
        let earlier = self.held.iter().position(|held| held.piece.is_same_text(&piece));
        let mut text = earlier.map(|at| self.held.remove(at).tail).unwrap_or_default() + more;
        let masks = lock(&self.masks);
        let is_last = pieces::ends(self.endpoint, data, &piece);
        let tail = if is_last { String::new() } else { text.split_off(masks.unfinished(&text)) };
        if let Some(slot) = data.pointer_mut(&piece.pointer) {
            let mut pass = Pass { masks: &masks, room: &mut self.room };
            *slot = pass.text(&text, piece.is_json).unwrap_or(text).into();
        }
        if !tail.is_empty() {
            self.held.push(Held { carrier: pieces::carrier(self.endpoint, data, &piece), piece, tail });
        }
    }

    fn release(&mut self, held: Vec<Held>) -> Vec<Value> {
        let carry = |Held { tail, carrier: (mut event, pointer), .. }| {
            if let Some(slot) = event.pointer_mut(&pointer) {
                *slot = tail.into();
            }
            self.added += 1;
            self.number(&mut event);
            event
        };
        held.into_iter().map(carry).collect()
    }

    fn number(&mut self, event: &mut Value) {
        if let Some(number) = event.get_mut("sequence_number") {
            *number = self.next_number.into();
            self.next_number = self.next_number.saturating_add(1);
        }
    }
}

/// One walk over a reply or an event.
struct Pass<'a> {
    masks: &'a Masks,
    room: &'a mut usize,
}

impl Pass<'_> {
    fn value(&mut self, value: &mut Value, place: Place) {
        match value {
            Value::String(text) => self.in_place(text, false),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item, place)),
            Value::Object(object) => self.object(object, place),
            _ => {}
        }
    }

    fn object(&mut self, object: &mut Object, place: Place) {
        let is_protocol = place != Place::Data;
        let kind = if is_protocol { word(object, "type") } else { "" };
        // Streamed, the signature comes after the thoughts, so they cannot wait for it.
        let sealed = match kind {
            "thinking_delta" => &["thinking"],
            "reasoning.text" => &["text"],
            _ => sealed(object, kind),
        };
        let place = place.of(kind);
        let mut renamed = BTreeMap::new();
        for (name, field) in object.iter_mut().filter(|(name, _)| !sealed.contains(&name.as_str())) {
            renamed.extend(self.text(name, false).map(|restored| (name.clone(), restored)));
            match field {
                Value::String(text) => self.in_place(text, is_protocol && name == "arguments"),
                _ => self.value(field, place.field(name)),
            }
        }
        rename(object, renamed);
    }

    fn in_place(&mut self, text: &mut String, is_json: bool) {
        if let Some(restored) = self.text(text, is_json) {
            *text = restored;
        }
    }

    /// In JSON, a mask stands inside a string, so its value is escaped.
    fn text(&mut self, text: &str, is_json: bool) -> Option<String> {
        self.masks.restore(text, |value| {
            *self.room = self.room.checked_sub(value.len())?;
            if !is_json {
                return Some(Cow::Borrowed(value));
            }
            let quoted = Value::from(value).to_string();
            Some(quoted.get(1..quoted.len() - 1)?.to_owned().into())
        })
    }
}
