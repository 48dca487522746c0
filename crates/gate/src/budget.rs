//! Whether a model call fits the budgets, and how much output it may have. Pure arithmetic.

use stockade_policy::Price;
use stockade_record::{Cost, Taken, Usage};

/// Prices are for this many tokens.
const PRICE_TOKENS: u128 = 1_000_000;
/// What a call with no cap of its own is taken to write at most.
pub(crate) const LONGEST_REPLY: u64 = 128_000;
/// A cap that cuts few replies short. Rather than get less than this, a call waits for those in flight.
pub(crate) const AMPLE_REPLY: u64 = 16_384;

/// One limit, in tokens or in money, as it stands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub(crate) key: &'static str,
    pub(crate) limit: u64,
    pub(crate) taken: Taken,
    pub(crate) rate: Rate,
}

/// What a million tokens take from a budget.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rate {
    input: u64,
    output: u64,
}

/// What a call asks for, in tokens.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wish {
    pub(crate) input_likely: u64,
    pub(crate) input_most: u64,
    /// For each choice.
    pub(crate) output: u64,
    pub(crate) least_output: u64,
    pub(crate) choices: u64,
}

#[derive(Debug)]
pub(crate) enum Fit {
    /// With at most this much output for each choice.
    Fits(u64),
    /// Calls in flight hold what it needs, and may give some back.
    Wait,
    Spent(Budget),
}

impl Rate {
    pub(crate) const TOKENS: Rate = Rate { input: PRICE_TOKENS as u64, output: PRICE_TOKENS as u64 };

    /// The most that tokens can cost at any of these prices.
    pub(crate) fn dearest(prices: impl Iterator<Item = Price>) -> Rate {
        prices.fold(Rate::default(), |rate, price| Rate {
            input: rate.input.max(price.input.0).max(price.cache_read.0).max(price.cache_write.0),
            output: rate.output.max(price.output.0),
        })
    }

    pub(crate) fn of(self, input: u64, output: u64) -> u64 {
        weigh([(input, self.input), (output, self.output)])
    }

    /// The most output that `amount` pays for, after `input`. `None` if it does not pay for that.
    fn output_for(self, amount: u64, input: u64) -> Option<u64> {
        let left =
            (u128::from(amount) * PRICE_TOKENS).checked_sub(u128::from(input) * u128::from(self.input))?;
        Some(left.checked_div(self.output.into()).and_then(|most| most.try_into().ok()).unwrap_or(u64::MAX))
    }
}

pub(crate) fn cost(usage: &Usage, price: &Price) -> Cost {
    Cost(weigh([
        (usage.input, price.input.0),
        (usage.output, price.output.0),
        (usage.cache_read, price.cache_read.0),
        (usage.cache_write, price.cache_write.0),
    ]))
}

fn weigh<const N: usize>(parts: [(u64, u64); N]) -> u64 {
    let weights = parts.map(|(tokens, price)| u128::from(tokens) * u128::from(price));
    weights.into_iter().fold(0, u128::saturating_add).div_ceil(PRICE_TOKENS).try_into().unwrap_or(u64::MAX)
}

pub(crate) fn fit(budgets: &[Budget], wish: &Wish) -> Fit {
    let least = wish.least_output.max(1).min(wish.output);
    let (mut output, mut waits) = (wish.output, false);
    for budget in budgets {
        let left = budget.limit.saturating_sub(budget.taken.spent);
        let room =
            |amount, input| budget.rate.output_for(amount, input).map(|output| output / wish.choices.max(1));
        let Some(alone) = room(left, wish.input_likely).filter(|room| *room >= least && left > 0) else {
            return Fit::Spent(*budget);
        };
        // The upper bound on the input is several times the truth. Held to that alone, a budget could not
        // be used up, so the one call that is in flight near its end goes by the guess.
        let ample = wish.output.min(AMPLE_REPLY.max(least));
        match room(left.saturating_sub(budget.taken.held), wish.input_most) {
            Some(safe) if safe >= ample => output = output.min(safe),
            _ if budget.taken.held > 0 => waits = true,
            safe => output = output.min(safe.filter(|safe| *safe >= least.max(alone / 2)).unwrap_or(alone)),
        }
    }
    if waits { Fit::Wait } else { Fit::Fits(output) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens(limit: u64, spent: u64, held: u64) -> [Budget; 1] {
        [Budget { key: "max_tokens", limit, taken: Taken { spent, held }, rate: Rate::TOKENS }]
    }

    const WISH: Wish =
        Wish { input_likely: 100, input_most: 400, output: 128_000, least_output: 1, choices: 1 };

    #[test]
    fn output_is_capped_to_what_is_left() {
        assert!(matches!(fit(&tokens(1_000_000, 0, 0), &WISH), Fit::Fits(128_000)));
        assert!(matches!(fit(&tokens(5000, 1000, 0), &WISH), Fit::Fits(3600)));
        assert!(matches!(fit(&tokens(5000, 1000, 0), &Wish { choices: 4, ..WISH }), Fit::Fits(900)));
        assert!(matches!(fit(&tokens(5000, 4800, 0), &WISH), Fit::Fits(100)));
        assert!(matches!(fit(&tokens(5000, 4900, 0), &WISH), Fit::Spent(_)));
        assert!(matches!(fit(&tokens(5000, 4900, 0), &Wish { output: 0, ..WISH }), Fit::Fits(0)));
        assert!(matches!(fit(&tokens(5000, 1000, 4000), &WISH), Fit::Wait));
    }

    #[test]
    fn calls_in_any_order_overrun_by_no_more_than_one_wrong_guess() {
        let mut random = fastrand::Rng::with_seed(23);
        for round in 0..2000 {
            let rate = Rate { input: random.u64(..9_000_000_000), output: random.u64(1..90_000_000_000) };
            let limit = random.u64(1..3_000_000_000);
            let mut budget = Budget { key: "max_cost_usd", limit, taken: Taken::default(), rate };
            let (guesses_well, mut flying) = (round % 2 == 0, Vec::new());
            for _ in 0..100 {
                let (likely, choices) = (random.u64(1..5000), random.u64(1..4));
                let output = random.u64(..60_000);
                let wish =
                    Wish { input_likely: likely, input_most: 4 * likely, output, least_output: 16, choices };
                if let Fit::Fits(cap) = fit(&[budget], &wish) {
                    let input = random.u64(..=if guesses_well { likely } else { wish.input_most });
                    let held = rate.of(wish.input_most, cap * choices);
                    budget.taken.held += held;
                    flying.push((held, rate.of(input, random.u64(cap / 2..=cap) * choices)));
                }
                while !flying.is_empty() && random.bool() {
                    let (held, cost) = flying.swap_remove(random.usize(..flying.len()));
                    budget.taken = Taken { held: budget.taken.held - held, spent: budget.taken.spent + cost };
                }
                let slack = if guesses_well { 0 } else { rate.of(3 * 5000, 0) };
                assert!(budget.taken.spent <= limit + slack, "round {round}: {budget:?}");
            }
        }
    }
}
