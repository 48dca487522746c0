//! Reads what a reply cost, in each API's own terms, and settles its reservation however the call ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use hyper::StatusCode;
use serde_json::Value;
use stockade_gate::{Reservation, Usage};
use stockade_policy::ModelRoute;

use super::json::{self, Lenient};
use super::prompt::Prompt;
use super::size::{self, Size};
use super::tool_calls::ToolCalls;
use super::{Endpoint, Gateway};

/// A model can think without sending anything. In a call that is cut short, it is taken to write this fast.
const TOKENS_PER_SECOND: f64 = 100.0;
/// An estimate errs on the high side of what a server's chat template adds.
const TEMPLATE_TOKENS: u64 = 100;
/// The keys under which replies hold what the model wrote.
const WRITTEN: [&str; 9] = [
    "arguments",
    "content",
    "delta",
    "partial_json",
    "reasoning",
    "reasoning_content",
    "refusal",
    "text",
    "thinking",
];

pub(super) struct Meter {
    pub(super) endpoint: Endpoint,
    pub(super) streamed: bool,
    /// `None` once settled.
    reservation: Option<Reservation>,
    size: Size,
    started: Instant,
    status: Option<StatusCode>,
    /// The provider's own count so far, and whether that is its last word.
    reported: Option<Usage>,
    is_final: bool,
    /// An estimate of the output that has passed.
    written: u64,
    tool_calls: ToolCalls,
    stored: Arc<AtomicU64>,
}

impl Meter {
    pub(super) fn new(gateway: &Gateway, reservation: Reservation, prompt: &Prompt) -> Meter {
        Meter {
            endpoint: prompt.endpoint,
            streamed: prompt.streamed,
            reservation: Some(reservation),
            size: prompt.size,
            started: Instant::now(),
            status: None,
            reported: None,
            is_final: false,
            written: 0,
            tool_calls: ToolCalls::default(),
            stored: Arc::clone(&gateway.stored),
        }
    }

    pub(super) fn cap(&self) -> Option<u64> {
        self.reservation.as_ref()?.cap()
    }

    pub(super) fn fall_back(&mut self, to: &ModelRoute, cause: &str) {
        self.started = Instant::now();
        if let Some(reservation) = &mut self.reservation {
            reservation.fall_back(to, cause);
        }
    }

    /// The reply is about to go to the box.
    pub(super) fn replying(&mut self, status: StatusCode) {
        self.status = Some(status);
        if let Some(reservation) = &mut self.reservation {
            reservation.replying();
        }
    }

    /// Reads a whole reply, as the box will see it.
    pub(super) fn whole(&mut self, reply: &Value) {
        self.written = written(reply, false);
        self.is_final = self.report(reply.at("usage"));
        if let Some(reservation) = &mut self.reservation {
            ToolCalls::whole(reply, reservation);
        }
    }

    /// What can be read of a reply or an event that is not parsed whole. If nothing, its bytes count as output.
    pub(super) fn outline(&mut self, text: &[u8]) -> Option<Value> {
        let bulk = if self.endpoint == Endpoint::Embeddings { "data" } else { "logprobs" };
        let outline = json::parse_without(text, bulk);
        if outline.is_none() {
            self.written = self.written.saturating_add(text.len() as u64 / 4);
        }
        outline
    }

    /// Reads the usage in an event as the provider sent it. Returns whether the event ends the reply.
    pub(super) fn event(&mut self, event: &Value) -> bool {
        let kind = event.text("type");
        // Responses repeats what it wrote in events of other types.
        if !kind.starts_with("response.") || kind.ends_with(".delta") {
            self.written = self.written.saturating_add(written(event, false));
        }
        match kind {
            "message_start" => drop(self.report(event.at("message").at("usage"))),
            "message_delta" => self.is_final |= self.report(event.at("usage")),
            "message_stop" => return true,
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.is_final = self.report(event.at("response").at("usage"));
                return true;
            }
            // Some Chat servers put a running count in every chunk.
            _ if self.report(event.at("usage")) => {
                self.is_final = event.items("choices").iter().all(|one| !one.at("finish_reason").is_null())
                    && (self.size.choices == 1 || event.items("choices").is_empty());
            }
            _ => {}
        }
        false
    }

    /// Reads the tool calls in an event as the box will see it.
    pub(super) fn shown(&mut self, event: &Value) {
        if let Some(reservation) = &mut self.reservation {
            self.tool_calls.event(event, reservation);
        }
    }

    /// A Chat stream has said `[DONE]`, so its last count stands.
    pub(super) fn done(&mut self) {
        self.is_final |= matches!(self.endpoint, Endpoint::Chat) && self.reported.is_some();
    }

    fn report(&mut self, usage: &Value) -> bool {
        let read = match self.endpoint {
            Endpoint::Messages => anthropic_usage(usage, self.reported.as_ref()),
            _ => openai_usage(usage),
        };
        read.map(|usage| self.reported = Some(usage)).is_some()
    }

    pub(super) fn is_settled(&self) -> bool {
        self.reservation.is_none()
    }

    /// Charges what the provider reported, or else an estimate.
    pub(super) fn settle(&mut self, error: Option<&str>) {
        let cap = self.cap().or(self.size.max_output);
        let Some(mut reservation) = self.reservation.take() else { return };
        self.tool_calls.finish(&mut reservation);
        let mut usage = self.reported.take().unwrap_or_default();
        if !self.is_final {
            if usage.all_input() == 0 {
                usage.input = self.size.input.likely.saturating_add(TEMPLATE_TOKENS);
            }
            let unseen = if error.is_some() { self.started.elapsed().as_secs_f64() } else { 0.0 };
            let by_time = (unseen * TOKENS_PER_SECOND).ceil() as u64;
            let output = self.written.max(by_time.saturating_mul(self.size.choices));
            let most = cap.map_or(u64::MAX, |cap| cap.saturating_mul(self.size.choices));
            usage.output = usage.output.max(output.min(most));
            usage.estimated = true;
        }
        if self.endpoint == Endpoint::Responses {
            self.stored.fetch_max(usage.total(), Relaxed);
        }
        reservation.settle(usage, self.status.map(|status| status.as_u16()), error);
    }

    /// The provider did no work.
    pub(super) fn unused(&mut self, status: Option<StatusCode>, error: Option<&str>) {
        if let Some(reservation) = self.reservation.take() {
            reservation.settle(Usage::default(), status.map(|status| status.as_u16()), error);
        }
    }
}

impl Drop for Meter {
    /// A provider stops a stream that nobody reads. Any other reply it may finish and bill, so
    /// there the reservation is left to charge all that it holds.
    fn drop(&mut self) {
        if self.streamed {
            self.settle(Some("the program hung up"));
        }
    }
}

/// Chat, Responses and Embeddings count cached tokens as part of the input.
fn openai_usage(usage: &Value) -> Option<Usage> {
    let either = |chat, responses| usage.number(chat).or_else(|| usage.number(responses));
    let input = either("prompt_tokens", "input_tokens").or_else(|| usage.number("total_tokens"))?;
    let details = [usage.at("prompt_tokens_details"), usage.at("input_tokens_details")];
    let detail = |key| details.iter().find_map(|details| details.number(key)).unwrap_or(0);
    let cache_read = detail("cached_tokens").min(input);
    let cache_write = detail("cache_write_tokens").min(input - cache_read);
    // Some servers leave reasoning out of the output, but not out of the total.
    let rest = usage.number("total_tokens").unwrap_or(0).saturating_sub(input);
    let output = either("completion_tokens", "output_tokens").unwrap_or(0).max(rest);
    Some(Usage { input: input - cache_read - cache_write, output, cache_read, cache_write, estimated: false })
}

/// Messages counts cached tokens apart. A later event repeats only the counts that have changed.
fn anthropic_usage(usage: &Value, before: Option<&Usage>) -> Option<Usage> {
    usage.number("input_tokens").or_else(|| usage.number("output_tokens"))?;
    let count = |key, earlier: fn(&Usage) -> u64| {
        // The passes that compact a conversation are billed, but are listed only here.
        let passes = usage.items("iterations").iter().filter_map(|pass| pass.number(key));
        match passes.fold(0, u64::saturating_add).max(usage.number(key).unwrap_or(0)) {
            0 => before.map_or(0, earlier),
            count => count,
        }
    };
    Some(Usage {
        input: count("input_tokens", |usage| usage.input),
        output: count("output_tokens", |usage| usage.output),
        cache_read: count("cache_read_input_tokens", |usage| usage.cache_read),
        cache_write: count("cache_creation_input_tokens", |usage| usage.cache_write),
        estimated: false,
    })
}

/// The likely tokens of what the model wrote in `value`.
fn written(value: &Value, is_written: bool) -> u64 {
    match value {
        Value::String(text) if is_written => size::text_tokens(text).likely,
        Value::Array(items) => items.iter().map(|item| written(item, is_written)).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(key, inner)| written(inner, WRITTEN.contains(&key.as_str()))).sum()
        }
        _ => 0,
    }
}
