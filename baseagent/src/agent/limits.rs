//! The run's time and budget.

use std::str::FromStr;

use crate::clock::Clock;
use crate::model::Model;
use crate::workspace::Variables;

/// The share of any limit after which the model is told to wrap up.
const WRAP_UP_AT: f64 = 0.85;

pub(super) struct Limits {
    pub clock: Clock,
    calls: u64,
    cost_usd: f64,
}

impl Limits {
    pub fn new(clock: Clock, max_steps: u64, variables: &Variables) -> Result<Self, String> {
        Ok(Self {
            clock,
            calls: parse_limit(variables, "LLM_CALL_LIMIT")?.unwrap_or(max_steps).min(max_steps),
            cost_usd: parse_limit(variables, "LLM_COST_LIMIT")?.unwrap_or(f64::INFINITY),
        })
    }

    pub fn is_out_of_budget(&self, model: &Model) -> bool {
        model.calls >= self.calls || model.usage.cost_usd.is_some_and(|usd| usd >= self.cost_usd)
    }

    /// Whether 85% of any limit is used, or half is used and the rest would not last three average
    /// steps.
    pub fn is_near(&self, model: &Model) -> bool {
        let time = self.clock.used_share();
        let cost = model.usage.cost_usd.unwrap_or(0.0) / self.cost_usd;
        let steps = model.calls as f64;
        let used = time.max(cost).max(steps / self.calls as f64);
        used >= WRAP_UP_AT || (used >= 0.5 && used + 3.0 * used / steps > 1.0)
    }
}

fn parse_limit<T: FromStr + PartialOrd + Default>(
    variables: &Variables,
    name: &str,
) -> Result<Option<T>, String> {
    let Some(text) = variables.get(name).filter(|text| !text.is_empty()) else { return Ok(None) };
    match text.trim().parse() {
        Ok(limit) if limit >= T::default() => Ok(Some(limit)),
        _ => Err(format!("{name} is `{text}`, which is not a limit")),
    }
}
