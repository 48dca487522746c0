//! One page of a run's timeline. Places are byte offsets in the record, so a page costs the same anywhere in it.

use std::time::Instant;

use memchr::memmem::Finder;
use serde_json::{Value, json};
use stockade_record::Run;

use super::Answer;
use super::api::Query;
use super::lines::{Record, SLICE};

const MAX_EVENTS: usize = 200;
/// A page ends once it holds so many bytes.
const MAX_BYTES: usize = 1 << 20;
/// The fields in which the filter's text is looked for.
const SEARCHED: [&str; 6] = ["target", "program", "detail", "reason", "fix", "error"];

/// With `after`, the events from that place on. Else those up to `before`, or to the end.
/// `from` and `to` in the answer give the stretch that was searched.
pub(super) fn page(run: &Run, query: &Query) -> Answer {
    let (record, filter, began) = (Record::of(run)?, Filter::new(query), Instant::now());
    let (after, before): (Option<u64>, Option<u64>) = (query.number("after")?, query.number("before")?);
    let forward = after.is_some();
    let mut origin = after.or(before).unwrap_or(u64::MAX).min(record.size);
    if after.or(before).is_none() {
        origin = record.before(origin)?.end();
    }
    let (mut reached, mut events, mut bytes) = (origin, Vec::new(), 0);
    let more = 'search: loop {
        let window = if forward { record.after(reached)? } else { record.before(reached)? };
        let far_side = if forward { window.end() } else { window.start };
        if far_side == reached {
            break false;
        }
        let mut lines = if filter.may_be_in(&window.bytes) { window.lines() } else { Vec::new() };
        if !forward {
            lines.reverse();
        }
        for (start, line) in lines {
            let Some(event) = filter.event(line) else { continue };
            if events.len() >= MAX_EVENTS || bytes >= MAX_BYTES {
                reached = if forward { start } else { start + line.len() as u64 };
                break 'search true;
            }
            events.push(event);
            bytes += line.len();
        }
        reached = far_side;
        if began.elapsed() > SLICE {
            break if forward { reached < record.size } else { reached > 0 };
        }
    };
    if !forward {
        events.reverse();
    }
    let (from, to) = (origin.min(reached), origin.max(reached));
    Ok(json!({ "events": events, "from": from, "to": to, "more": more, "size": record.size }))
}

/// Bytes are searched first, since to parse every line would take ten times as long.
struct Filter {
    /// A field and its value as the record spells them. In a text the quotes would be escaped.
    fields: Vec<Finder<'static>>,
    text: String,
    /// The longest stretch of `text` that JSON does not escape.
    plain: Finder<'static>,
}

impl Filter {
    fn new(query: &Query) -> Filter {
        let given = ["kind", "verdict"].into_iter().filter(|name| !query.text(name).is_empty());
        let field = |name| Finder::new(&format!("\"{name}\":{}", json!(query.text(name)))).into_owned();
        let text = query.text("text").to_ascii_lowercase();
        let stretches = text.split(|c: char| !(' '..='~').contains(&c) || c == '"' || c == '\\');
        let plain = Finder::new(stretches.max_by_key(|it| it.len()).unwrap_or_default()).into_owned();
        Filter { fields: given.map(field).collect(), text, plain }
    }

    fn may_be_in(&self, bytes: &[u8]) -> bool {
        self.fields.iter().all(|field| field.find(bytes).is_some())
            && (self.text.is_empty() || self.plain.find(&bytes.to_ascii_lowercase()).is_some())
    }

    fn event(&self, line: &[u8]) -> Option<Value> {
        let event: Value = self.may_be_in(line).then(|| serde_json::from_slice(line).ok())??;
        let mut texts = SEARCHED.iter().filter_map(|name| event.get(name)?.as_str());
        texts.any(|text| text.to_ascii_lowercase().contains(&self.text)).then_some(event)
    }
}
