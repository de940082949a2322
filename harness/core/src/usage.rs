//! Tokens and what they cost.

use std::fmt;
use std::ops::AddAssign;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What some model calls used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// The number of calls that the provider accepted.
    pub calls: u64,
    /// Input tokens, the cached ones included.
    pub input_tokens: u64,
    /// Input tokens read from the provider's cache.
    pub cached_tokens: u64,
    /// Output tokens, reasoning included.
    pub output_tokens: u64,
    /// `None` where the price is unknown.
    pub cost_usd: Option<f64>,
    /// Where the cost comes from. `None` if nothing was charged, or if the job did not store it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_source: Option<CostSource>,
}

/// Where a cost comes from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CostSource {
    /// The price that the user gave.
    GivenPrice,
    /// The provider's replies stated it.
    Provider,
    /// The table of providers' prices that is built into drydock.
    PriceTable,
    /// The agent's own word, in a job that has no gateway.
    Agent,
    /// The cost is a sum over several of the other sources.
    Mixed,
    /// Some of the calls have no known cost, and the sum leaves them out.
    Partial,
}

impl CostSource {
    /// The source in words, such as "the price table".
    pub fn phrase(self) -> &'static str {
        match self {
            Self::GivenPrice => "the given price",
            Self::Provider => "the provider's own figures",
            Self::PriceTable => "the price table",
            Self::Agent => "the agent's own figures",
            Self::Mixed => "more than one source",
            Self::Partial => "only some of the calls, so the true sum is higher",
        }
    }
}

impl Usage {
    /// The same usage, with its cost computed at `price`.
    pub fn priced(self, price: Price) -> Self {
        let fresh = self.input_tokens.saturating_sub(self.cached_tokens);
        let millionths = fresh as f64 * price.input
            + self.cached_tokens as f64 * price.cached
            + self.output_tokens as f64 * price.output;
        // JSON has no infinity: it would be stored as an unknown cost.
        let cost_usd = Some((millionths / 1e6).min(f64::MAX));
        Self { cost_usd, cost_source: (self.calls > 0).then_some(CostSource::GivenPrice), ..self }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        let lacks_a_cost = [*self, other].iter().any(|usage| {
            usage.calls > 0 && usage.cost_usd.is_none()
                || usage.cost_source == Some(CostSource::Partial)
        });
        self.calls = self.calls.saturating_add(other.calls);
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        let costs = self.cost_usd.into_iter().chain(other.cost_usd);
        self.cost_usd = costs.reduce(|a, b| (a + b).min(f64::MAX));
        let sources = self.cost_source.into_iter().chain(other.cost_source);
        self.cost_source = sources.reduce(|a, b| if a == b { a } else { CostSource::Mixed });
        if lacks_a_cost && self.cost_usd.is_some() {
            self.cost_source = Some(CostSource::Partial);
        }
    }
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    /// For input tokens that are not cached.
    pub input: f64,
    /// For input tokens from the provider's cache.
    pub cached: f64,
    /// For output tokens.
    pub output: f64,
}

impl FromStr for Price {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers: Result<Vec<f64>, _> = text.split(',').map(|it| it.trim().parse()).collect();
        match numbers.as_deref() {
            Ok(&[input, cached, output]) => Ok(Self { input, cached, output }),
            _ => Err("give the dollars for a million input, cached and output tokens: 0.5,0.05,2"),
        }
    }
}

impl fmt::Display for Price {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{},{},{}", self.input, self.cached, self.output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_that_leaves_out_a_call_says_so() {
        let unknown = Usage { calls: 1, input_tokens: 1_000_000, ..Usage::default() };
        let known = unknown.priced(Price { input: 2.0, cached: 0.0, output: 0.0 });
        for order in [[known, unknown, known], [unknown, known, known], [known, known, unknown]] {
            let mut sum = Usage::default();
            order.into_iter().for_each(|usage| sum += usage);
            assert_eq!((sum.cost_usd, sum.cost_source), (Some(4.0), Some(CostSource::Partial)));
        }
    }

    #[test]
    fn a_cost_saturates_as_the_counts_do() {
        let price = Price { input: 1e300, cached: 0.0, output: 0.0 };
        let mut usage = Usage { input_tokens: u64::MAX, ..Usage::default() }.priced(price);
        assert_eq!(usage.cost_usd, Some(f64::MAX));
        usage += usage;
        assert_eq!((usage.input_tokens, usage.cost_usd), (u64::MAX, Some(f64::MAX)));
    }
}
