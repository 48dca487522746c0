//! The messages in a fleet's own record.

use stockade_policy::Observe;
use stockade_record::{Event, Verdict, digest};

use crate::gate::Gate;

impl Gate {
    /// Records a message that is about to be delivered. If this returns false, it must not be.
    pub fn message(&self, channel: &str, text: &str, reason: &str) -> bool {
        let event = Event {
            verdict: Some(Verdict::Allow),
            reason: Some(reason.into()),
            digest: Some(digest(text.as_bytes()).into()),
            bytes_sent: Some(text.len() as u64),
            ..Event::new("message", channel)
        };
        self.note(event).is_some()
    }

    pub fn message_refused(&self, channel: &str, reason: &str, fix: Option<&str>) {
        let (verdict, reason, fix) = (Some(Verdict::Deny), Some(reason.into()), fix.map(Into::into));
        self.record(Event { verdict, reason, fix, ..Event::new("message", channel) }, Observe::Off);
    }
}
