//! Decides what a call cost: the user's price, else the provider's own figure, else the price
//! table's, else it is unknown.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use drydock_core::{CostSource, KnownProvider, ModelConfig, Price, Usage};

use crate::answer::Bill;
use crate::price_table::{TableEntry, provider_at};

/// How to ask for a price, in a flag and in a challenge.
pub const GIVE_A_PRICE: &str =
    "give --price IN,CACHED,OUT (`input_usd_per_mtok` and `output_usd_per_mtok` in a challenge)";

/// The ways to know what one model's calls cost.
pub struct Pricing {
    given: Option<Price>,
    table: Option<TableEntry>,
    /// The provider is known to state the cost in each reply.
    states_cost: bool,
}

impl Pricing {
    /// Finds the model's prices. A server that is not at a provider's own host has none in the table.
    pub fn of(config: &ModelConfig) -> Self {
        let host = config.url().ok().and_then(|url| provider_at(&url));
        Self {
            given: config.price(),
            table: host.and_then(|provider| TableEntry::find(provider, &config.name)),
            states_cost: config.provider == Some(KnownProvider::OpenRouter)
                || host.is_some_and(|provider| matches!(provider.id(), "openrouter" | "x-ai")),
        }
    }

    /// Fails if `config` has a cost limit that could not hold.
    pub(crate) fn check_limits(&self, config: &ModelConfig) -> Result<()> {
        ensure!(
            !config.has_cost_limit() || self.expects_costs(),
            "a cost limit needs a price, and drydock knows none for this model at this address; \
             {GIVE_A_PRICE}"
        );
        Ok(())
    }

    /// Whether it is known in advance that calls will have a cost.
    pub(crate) fn expects_costs(&self) -> bool {
        self.given.is_some() || self.table.is_some() || self.states_cost
    }

    /// The price to tell agents.
    pub(crate) fn price(&self) -> Option<Price> {
        self.given.or_else(|| self.table.as_ref()?.price())
    }

    pub(crate) fn context_window(&self) -> Option<u64> {
        self.table.as_ref()?.context_window
    }

    /// What the call of `bill`, made `at` that time, used and cost.
    pub fn charge(&self, bill: &Bill, at: SystemTime) -> Usage {
        let usage = bill.usage();
        if let Some(price) = self.given {
            return usage.priced(price);
        }
        let stated = bill.stated_usd.map(|usd| (usd, CostSource::Provider));
        let (cost_usd, cost_source) = stated.or_else(|| self.look_up(bill, at)).unzip();
        Usage { cost_usd, cost_source, ..usage }
    }

    fn look_up(&self, bill: &Bill, at: SystemTime) -> Option<(f64, CostSource)> {
        let table = self.table.as_ref()?;
        let costs = bill.runs.iter().map(|run| table.cost(*run, bill.service_tier.as_deref(), at));
        Some((costs.sum::<Option<f64>>()?, CostSource::PriceTable))
    }

    /// `usage` at the user's price, if there is one. Otherwise it keeps the cost that it has.
    pub(crate) fn at_given_price(&self, usage: Usage) -> Usage {
        self.given.map_or(usage, |price| usage.priced(price))
    }

    /// A trial's total, given the sum of its calls. No calls cost nothing, if calls have a cost.
    pub(crate) fn total(&self, sum: Usage) -> Usage {
        let is_free = sum.calls == 0 && self.expects_costs();
        self.at_given_price(Usage { cost_usd: sum.cost_usd.or(is_free.then_some(0.0)), ..sum })
    }
}
