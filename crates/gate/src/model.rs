//! A model call as a step: reserved before it is made, and settled after.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use stockade_policy::{Decision, Limits, ModelRoute, Money, Observe, Price, Subject, Verdict};
use stockade_record::{Actor, Cost, Event, Hold, Ledger, Taken, Usage};

use crate::Pending;
use crate::budget::{self, AMPLE_REPLY, Budget, Fit, LONGEST_REPLY, Rate, Wish};
use crate::gate::{Gate, about, decided, lock, refusal, unrecorded};

/// Tokens that a provider may add to a request, such as its instructions on tools.
const HIDDEN_INPUT: u64 = 1024;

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

/// What the run has used.
#[derive(Default)]
pub(crate) struct Spending {
    steps: u64,
    calls: u64,
    tokens: Taken,
    money: Taken,
    /// By how much the last input passed the guess. A conversation that the provider keeps shows here.
    surprise: u64,
    pub(crate) ledger: Option<Ledger>,
    /// A budget has refused a step.
    pub(crate) ran_out: bool,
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

struct Held {
    usage: Usage,
    money: u64,
    line: Option<Hold>,
}

/// Why a call is not made.
enum Short {
    Busy,
    Spent(&'static str, String),
    Ledger(String),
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
        let admitted = lock(&self.spending).admit(&policy.limits, call, rate);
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
            let mut spending = lock(&self.spending);
            let left = spending.step_left(&self.rules().policy.limits);
            spending.steps += u64::from(left.is_ok());
            drop(spending);
            if let Err(reason) = left {
                decision = self.spent("max_steps", &reason);
            }
        }
        self.hold(actor, subject, decision, detail)
    }

    /// Records the end of the tool call that the step `opened` allowed.
    pub fn tool_ended(&self, opened: u64, actor: &Actor, subject: &Subject, error: Option<&str>) {
        self.note(Event { closes: Some(opened), error: error.map(Cow::from), ..about(actor, subject) });
    }

    fn spent(&self, key: &str, reason: &str) -> Decision {
        lock(&self.spending).ran_out = true;
        self.limit(key, reason, false);
        refusal(format!("{key} is spent: {reason}"), Some(format!("raise {key} in [limits]")))
    }

    fn fall_short(&self, actor: &Actor, subject: &Subject, short: Short) -> Refusal {
        let deny = |decision| self.settle(actor, subject, decision, Observe::Off).decision;
        match short {
            Short::Busy => Refusal::Busy,
            Short::Ledger(cause) => {
                Refusal::Denied(deny(refusal(format!("its cost cannot be kept: {cause}"), None)))
            }
            Short::Spent(key, reason) => Refusal::Spent(deny(self.spent(key, &reason))),
        }
    }
}

impl Spending {
    fn step_left(&self, limits: &Limits) -> Result<(), String> {
        match limits.max_steps {
            Some(most) if self.steps >= most => {
                Err(format!("the run has made its {most} model and tool calls"))
            }
            _ => Ok(()),
        }
    }

    /// Gives the call's turn, the cap to put on it, and what it holds.
    fn admit(
        &mut self,
        limits: &Limits,
        call: &ModelCall,
        price: Option<Rate>,
    ) -> Result<(u64, Option<u64>, Held), Short> {
        self.step_left(limits).map_err(|reason| Short::Spent("max_steps", reason))?;
        let failed = |error: stockade_record::Error| Short::Ledger(error.to_string());
        let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
        let mut ledger = match self.ledger.as_mut().filter(|_| price.is_some()) {
            Some(ledger) => Some(ledger.lock(today).map_err(failed)?.ok_or(Short::Busy)?),
            None => None,
        };
        let [day, month] = match (limits.max_cost_usd_per_day.or(limits.max_cost_usd_per_month), &mut ledger)
        {
            (None, _) => Default::default(),
            (Some(_), Some(ledger)) => ledger.taken().map_err(failed)?,
            (Some(_), None) => {
                return Err(Short::Ledger("the agent has no name, or the route no price".into()));
            }
        };
        let rate = price.unwrap_or_default();
        let money = |key, limit: Option<Money>, taken| Some(Budget { key, limit: limit?.0, taken, rate });
        let budgets = [
            limits.max_tokens.map(|limit| Budget {
                key: "max_tokens",
                limit,
                taken: self.tokens,
                rate: Rate::TOKENS,
            }),
            money("max_cost_usd", limits.max_cost_usd, self.money),
            money("max_cost_usd_per_day", limits.max_cost_usd_per_day, day),
            money("max_cost_usd_per_month", limits.max_cost_usd_per_month, month),
        ];
        let budgets: Vec<_> = budgets.into_iter().flatten().collect();
        let input_likely = call.input_likely.saturating_add(self.surprise);
        let wish = Wish {
            input_likely,
            input_most: call.input_most.max(input_likely).saturating_add(HIDDEN_INPUT),
            output: call.max_output.unwrap_or(LONGEST_REPLY),
            least_output: call.least_output,
            choices: call.choices,
        };
        let output = match budget::fit(&budgets, &wish) {
            Fit::Fits(output) => output,
            Fit::Wait => return Err(Short::Busy),
            Fit::Spent(budget) => return Err(Short::Spent(budget.key, shortfall(&budget, &wish))),
        };
        let cap = match call.max_output {
            _ if output == wish.output => None,
            // Servers refuse a cap past the model's own longest reply, which only the caller knows.
            None => Some(output.min(AMPLE_REPLY)),
            Some(_) => Some(output),
        };
        let output = cap.unwrap_or(output).saturating_mul(call.choices.max(1));
        let usage = Usage { input: wish.input_most, output, estimated: true, ..Usage::default() };
        let money = rate.of(usage.input, usage.output);
        let line =
            ledger.map(|ledger| ledger.hold(self.calls + 1, Cost(money))).transpose().map_err(failed)?;
        self.steps += 1;
        self.calls += 1;
        self.tokens.held = self.tokens.held.saturating_add(usage.total());
        self.money.held = self.money.held.saturating_add(money);
        Ok((self.calls, cap, Held { usage, money, line }))
    }
}

fn shortfall(budget: &Budget, wish: &Wish) -> String {
    let (spent, limit, needs) = (budget.taken.spent, budget.limit, budget.rate.of(wish.input_likely, 0));
    let (who, when) = match budget.key {
        "max_tokens" => {
            return format!(
                "the run has used {spent} of {limit} tokens, and the next call needs over {needs}"
            );
        }
        "max_cost_usd" => ("run", ""),
        "max_cost_usd_per_day" => ("agent", " today (UTC)"),
        _ => ("agent", " this month (UTC)"),
    };
    let [spent, limit, needs] = [spent, limit, needs].map(Money);
    format!("the {who} has spent {spent} of {limit}{when}, and the next call needs over {needs}")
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
        let mut spending = lock(&self.gate.spending);
        let settle = |taken: &mut Taken, held, used| {
            *taken = Taken { held: taken.held.saturating_sub(held), spent: taken.spent.saturating_add(used) };
        };
        settle(&mut spending.tokens, held.usage.total(), usage.total());
        settle(&mut spending.money, held.money, cost.unwrap_or_default().0);
        if !usage.estimated && usage.all_input() > 0 {
            spending.surprise = usage.all_input().saturating_sub(self.input_likely);
        }
        let kept = held.line.map_or(Ok(()), |line| line.settle(cost.unwrap_or_default()));
        drop(spending);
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
