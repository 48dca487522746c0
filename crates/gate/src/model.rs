//! A model call as a step: reserved before it is made, and settled after.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use stockade_policy::{Decision, ModelRoute, Observe, Price, Subject, Verdict};
use stockade_record::{Actor, Event, Usage};

use crate::Pending;
use crate::budget::{self, Rate};
use crate::gate::{Gate, about, decided, lock, refusal, unrecorded};
use crate::spending::{Held, Short};

/// A call that the box wants to make.
pub struct ModelCall<'a> {
    pub route: &'a ModelRoute,
    pub model: &'a str,
    pub endpoint: &'static str,
    /// A fair guess at its input, in tokens.
    pub input_likely: u64,
    /// A bound on its input.
    pub input_most: u64,
    /// Its own cap, for each choice.
    pub max_output: Option<u64>,
    /// The smallest cap that the provider takes.
    pub least_output: u64,
    pub choices: u64,
    /// How much personal data of each kind was masked in it.
    pub masked: BTreeMap<String, u64>,
    /// The step in which a person approved this very call.
    pub approved: Option<u64>,
}

#[derive(Debug)]
pub enum Refusal {
    Denied(Decision),
    /// Nothing is recorded. Hold the step, and if it is approved, ask again.
    Ask(Decision),
    /// A budget is used up, so asking again is of no use.
    Spent(Decision),
    /// Calls in flight hold what this one needs. Nothing is recorded; ask again in a moment.
    Busy,
}

/// Leave for one call. Unless it is settled, the call is charged all that it reserved.
pub struct Reservation {
    gate: Arc<Gate>,
    actor: Actor,
    subject: Subject,
    route: String,
    price: Option<Price>,
    opened: u64,
    turn: u64,
    cap: Option<u64>,
    input_likely: u64,
    /// `None` once it is settled.
    held: Option<Held>,
}

impl Gate {
    /// Decides on a model call, and sets aside the most that it can use. It is one step, and one turn.
    pub fn reserve(self: &Arc<Self>, actor: &Actor, call: &ModelCall) -> Result<Reservation, Refusal> {
        let subject = Subject::Model(call.model.to_owned());
        let routed = Decision {
            verdict: Verdict::Allow,
            ..refusal(format!("the route `{}` takes it", call.route.name), None)
        };
        let decision = match self.rules().breaker_for_route(&self.labels(), call.route, call.model) {
            Some(closed) => closed,
            None if !call.route.allows(call.model) => self.decide(&subject),
            None if call.approved.is_some() => routed,
            None => self.rules().asked(&subject, routed),
        };
        match decision.verdict {
            Verdict::Allow => {}
            Verdict::Ask => return Err(Refusal::Ask(decision)),
            _ => return Err(Refusal::Denied(self.settle(actor, &subject, decision, Observe::Off).decision)),
        }
        let policy = &self.rules().policy;
        let chain = std::iter::successors(Some(call.route), |route| policy.fallback_of(route));
        let prices: Vec<_> = chain.take(policy.models.len().max(1)).filter_map(|route| route.price).collect();
        let rate = (!prices.is_empty()).then(|| Rate::dearest(prices.into_iter()));
        let admitted = lock(&self.spending).admit(call, rate);
        let (turn, cap, held) = admitted.map_err(|short| self.fall_short(actor, &subject, short))?;
        let event = Event {
            turn,
            route: Some(call.route.name.as_str().into()),
            endpoint: Some(call.endpoint.into()),
            step: call.approved,
            output_cap: cap,
            masked: call.masked.clone(),
            ..decided(actor, &subject, &decision)
        };
        let opened = self.record(event, Observe::Off);
        let reservation = Reservation {
            gate: Arc::clone(self),
            actor: actor.clone(),
            subject,
            route: call.route.name.clone(),
            price: call.route.price,
            opened: opened.unwrap_or(0),
            turn,
            cap,
            input_likely: call.input_likely,
            held: Some(held),
        };
        if opened.is_none() {
            reservation.settle(Usage::default(), None, None);
            return Err(Refusal::Denied(unrecorded()));
        }
        Ok(reservation)
    }

    /// As [`Gate::hold`], for a tool call, which takes one of the run's steps unless the rules deny it.
    pub fn hold_tool(
        self: &Arc<Self>,
        actor: &Actor,
        subject: &Subject,
        mut decision: Decision,
        detail: impl FnOnce() -> String,
    ) -> Pending {
        if decision.verdict != Verdict::Deny {
            let taken = lock(&self.spending).take_step();
            decision = taken.map_or_else(|short| self.denial_for(short), |()| decision);
        }
        self.hold(actor, subject, decision, detail)
    }

    /// Records the end of the tool call that the step `opened` allowed.
    pub fn tool_ended(&self, opened: u64, actor: &Actor, subject: &Subject, error: Option<&str>) {
        self.note(Event { closes: Some(opened), error: error.map(Cow::from), ..about(actor, subject) });
    }

    fn denial_for(&self, short: Short) -> Decision {
        match short {
            Short::Busy => refusal("other calls hold the budget", None),
            Short::Uncounted(cause) => refusal(format!("its cost cannot be kept: {cause}"), None),
            Short::Spent { key, reason, whose } => {
                lock(&self.spending).ran_out = true;
                self.limit(key, &reason, false);
                let of = whose.map(|whose| format!(" of {whose}")).unwrap_or_default();
                refusal(format!("{key} is spent: {reason}"), Some(format!("raise {key} in [limits]{of}")))
            }
        }
    }

    fn fall_short(&self, actor: &Actor, subject: &Subject, short: Short) -> Refusal {
        let refused = match short {
            Short::Busy => return Refusal::Busy,
            Short::Uncounted(_) => Refusal::Denied,
            Short::Spent { .. } => Refusal::Spent,
        };
        refused(self.settle(actor, subject, self.denial_for(short), Observe::Off).decision)
    }
}

impl Reservation {
    /// The cap on output to write into the request, if the budgets leave less than it asked for.
    pub fn cap(&self) -> Option<u64> {
        self.cap
    }

    /// The call goes to another route, since this one failed.
    pub fn fall_back(&mut self, to: &ModelRoute, cause: &str) {
        self.gate.note(Event {
            turn: self.turn,
            route: Some(self.route.as_str().into()),
            error: Some(cause.into()),
            ..Event::new("fallback", to.name.as_str())
        });
        (self.route, self.price) = (to.name.clone(), to.price);
    }

    /// The reply is about to reach the box, so what the box does next follows from it.
    pub fn replying(&mut self) {
        self.gate.log().turns.replying(self.turn, self.opened);
    }

    /// The reply asks for a tool. The box must not have all of that request yet.
    pub fn tool_call(&mut self, id: &str, name: &str, arguments: &str) {
        self.gate.tool_call(self.turn, id, name, arguments);
    }

    /// Charges what the call used, and records its end.
    pub fn settle(mut self, usage: Usage, status: Option<u16>, error: Option<&str>) {
        self.charge(Some(usage), status, error);
    }

    fn charge(&mut self, usage: Option<Usage>, http_status: Option<u16>, error: Option<&str>) {
        let Some(held) = self.held.take() else { return };
        let usage = usage.unwrap_or(held.usage);
        let cost = self.price.map(|price| budget::cost(&usage, &price));
        let kept =
            lock(&self.gate.spending).settle(held, &usage, cost.unwrap_or_default(), self.input_likely);
        let unkept = kept.err().map(|cause| format!("the agent's spend keeps what was reserved: {cause}"));
        self.gate.note(Event {
            turn: self.turn,
            closes: Some(self.opened),
            route: Some(self.route.as_str().into()),
            http_status,
            usage: Some(usage),
            cost_usd: cost,
            error: unkept.as_deref().or(error).map(Cow::from),
            ..about(&self.actor, &self.subject)
        });
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.charge(None, None, Some("the call was cut off"));
    }
}
