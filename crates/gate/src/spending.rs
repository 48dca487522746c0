//! Counts steps and model calls against every budget that a run spends.

use std::io;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use stockade_policy::{Limits, Money};
use stockade_record::{Cost, Hold, Taken, Usage};

use crate::ModelCall;
use crate::budget::{self, AMPLE_REPLY, Budget, Fit, LONGEST_REPLY, Rate, Wish};
use crate::pool::{Purse, Purses, plus};

/// Tokens that a provider may add to a request, such as its instructions on tools.
const HIDDEN_INPUT: u64 = 1024;

/// What the run has used.
pub(crate) struct Spending {
    pub(crate) purses: Purses,
    calls: u64,
    /// By how much the last input passed the guess. A conversation that the provider keeps shows here.
    surprise: u64,
    /// A budget has refused a step.
    pub(crate) ran_out: bool,
}

/// What a call in flight has set aside.
pub(crate) struct Held {
    pub(crate) usage: Usage,
    money: u64,
    lines: Vec<Hold>,
}

/// Why a call is not made.
pub(crate) enum Short {
    Busy,
    Spent {
        key: &'static str,
        reason: String,
        /// `None` for the run's own budget.
        whose: Option<String>,
    },
    Uncounted(String),
}

fn uncounted(cause: impl ToString) -> Short {
    Short::Uncounted(cause.to_string())
}

impl Spending {
    pub(crate) fn new(limits: &Limits, run: &str) -> Spending {
        Spending { purses: Purses::new(limits, run), calls: 0, surprise: 0, ran_out: false }
    }

    pub(crate) fn take_step(&mut self) -> Result<(), Short> {
        let take = |all: &mut [Purse], _: &str| {
            step_left(all).map(|()| all.iter_mut().for_each(|purse| purse.tally.steps += 1))
        };
        self.purses.with(take).map_err(uncounted)?
    }

    /// Gives the call's turn, the cap to put on it, and what it holds.
    pub(crate) fn admit(
        &mut self,
        call: &ModelCall,
        price: Option<Rate>,
    ) -> Result<(u64, Option<u64>, Held), Short> {
        let (turn, input_likely) = (self.calls + 1, call.input_likely.saturating_add(self.surprise));
        let wish = Wish {
            input_likely,
            input_most: call.input_most.max(input_likely).saturating_add(HIDDEN_INPUT),
            output: call.max_output.unwrap_or(LONGEST_REPLY),
            least_output: call.least_output,
            choices: call.choices,
        };
        let admit = |all: &mut [Purse], run: &str| {
            step_left(all)?;
            let (cap, held) = set_aside(all, turn, &wish, call.max_output.is_some(), price)?;
            for Purse { tally, .. } in all {
                tally.steps += 1;
                let ours = tally.held.entry(run.to_owned()).or_default();
                *ours = plus(*ours, [held.usage.total(), held.money]);
            }
            Ok((turn, cap, held))
        };
        self.purses.with(admit).map_err(uncounted)?.inspect(|_| self.calls = turn)
    }

    /// Charges what a call used, in place of what it held. After an error, a budget keeps the latter.
    pub(crate) fn settle(&mut self, held: Held, usage: &Usage, cost: Cost, guess: u64) -> io::Result<()> {
        if !usage.estimated && usage.all_input() > 0 {
            self.surprise = usage.all_input().saturating_sub(guess);
        }
        let counted = self.purses.with(|all, run| {
            for Purse { tally, .. } in all {
                let [tokens, money] = tally.held.remove(run).unwrap_or_default();
                let rest = [tokens.saturating_sub(held.usage.total()), money.saturating_sub(held.money)];
                tally.held.extend((rest != [0; 2]).then(|| (run.to_owned(), rest)));
                tally.spent = plus(tally.spent, [usage.total(), cost.0]);
            }
        });
        held.lines.into_iter().try_for_each(|line| line.settle(cost)).and(counted)
    }
}

fn step_left(all: &[Purse]) -> Result<(), Short> {
    for Purse { whose, limits, tally, .. } in all {
        if let Some(most) = limits.max_steps.filter(|most| tally.steps >= *most) {
            let who = whose.as_deref().unwrap_or("the run");
            let reason = format!("{who} has made its {most} model and tool calls");
            return Err(Short::Spent { key: "max_steps", reason, whose: whose.clone() });
        }
    }
    Ok(())
}

/// Fits a call to the budgets, and writes its hold into each agent's ledger. Gives the cap to put on it.
fn set_aside(
    all: &mut [Purse],
    turn: u64,
    wish: &Wish,
    has_cap: bool,
    price: Option<Rate>,
) -> Result<(Option<u64>, Held), Short> {
    let (today, rate) = (TimeZone::UTC.to_datetime(Timestamp::now()).date(), price.unwrap_or_default());
    let (mut budgets, mut ledgers, mut wider) = (Vec::new(), Vec::new(), [None::<Money>; 2]);
    for Purse { whose, limits, tally, ledger, .. } in all {
        // A child carries its parent's limits for a day and a month, which count in the parent's ledger alone.
        let own =
            |limit: Option<Money>, wider: Option<Money>| limit.filter(|it| wider.is_none_or(|w| *it < w));
        let [day, month] = wider;
        let (per_day, per_month) =
            (own(limits.max_cost_usd_per_day, day), own(limits.max_cost_usd_per_month, month));
        wider = [per_day.or(day), per_month.or(month)];
        let mut locked = None;
        if let Some((name, ledger)) = ledger.as_mut().filter(|_| price.is_some()) {
            if ledgers.iter().all(|(known, _)| *known != name.as_str()) {
                ledgers.push((name.as_str(), ledger.lock(today).map_err(uncounted)?.ok_or(Short::Busy)?));
            }
            locked = ledgers.iter_mut().find(|(known, _)| *known == name.as_str());
        }
        let [day, month] = match (per_day.or(per_month), locked) {
            (None, _) if price.is_some() || limits.max_cost_usd.is_none() => Default::default(),
            (_, Some((_, ledger))) => ledger.taken().map_err(uncounted)?,
            _ => return Err(uncounted("the agent has no name, or the route no price")),
        };
        let [tokens, run] = tally.taken();
        let money =
            |key, limit: Option<Money>, taken: Taken| Some(Budget { key, limit: limit?.0, taken, rate });
        let each = [
            limits.max_tokens.map(|limit| Budget {
                key: "max_tokens",
                limit,
                taken: tokens,
                rate: Rate::TOKENS,
            }),
            money("max_cost_usd", limits.max_cost_usd, run),
            money("max_cost_usd_per_day", per_day, day),
            money("max_cost_usd_per_month", per_month, month),
        ];
        let first = budgets.len();
        budgets.extend(each.into_iter().flatten());
        if let Fit::Spent(budget) = budget::fit(budgets.get(first..).unwrap_or_default(), wish) {
            let reason = shortfall(&budget, wish, whose.as_deref());
            return Err(Short::Spent { key: budget.key, reason, whose: whose.clone() });
        }
    }
    let Fit::Fits(output) = budget::fit(&budgets, wish) else { return Err(Short::Busy) };
    // Servers refuse a cap past the model's own longest reply, which only the caller knows.
    let cap = (output != wish.output).then(|| if has_cap { output } else { output.min(AMPLE_REPLY) });
    let output = cap.unwrap_or(output).saturating_mul(wish.choices.max(1));
    let usage = Usage { input: wish.input_most, output, estimated: true, ..Usage::default() };
    let money = rate.of(usage.input, usage.output);
    let lines = ledgers.into_iter().map(|(_, ledger)| ledger.hold(turn, Cost(money)).map_err(uncounted));
    Ok((cap, Held { usage, money, lines: lines.collect::<Result<_, _>>()? }))
}

fn shortfall(budget: &Budget, wish: &Wish, whose: Option<&str>) -> String {
    let (spent, limit, needs) = (budget.taken.spent, budget.limit, budget.rate.of(wish.input_likely, 0));
    let run = whose.unwrap_or("the run");
    let (who, when) = match budget.key {
        "max_tokens" => {
            return format!("{run} has used {spent} of {limit} tokens, and the next call needs over {needs}");
        }
        "max_cost_usd" => (run, ""),
        "max_cost_usd_per_day" => ("the agent", " today (UTC)"),
        _ => ("the agent", " this month (UTC)"),
    };
    let [spent, limit, needs] = [spent, limit, needs].map(Money);
    format!("{who} has spent {spent} of {limit}{when}, and the next call needs over {needs}")
}
