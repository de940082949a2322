//! Looks a model up in the table of providers' prices that the crate `genai-prices` maintains.

use std::time::SystemTime;

use drydock_core::Price;
use genai_prices::{Calculator, PriceCalculation, PriceRequest, ProviderInfo, Usage, UsageKey};
use reqwest::Url;

use crate::counts::Tokens;

/// OpenAI charges this many times the input price for a cache write that lasts twelve hours. The
/// table has no entry for those.
const LONG_WRITE_FACTOR: f64 = 2.0;

/// A model that the table has.
pub struct TableEntry {
    provider: ProviderInfo<'static>,
    model: String,
    pub context_window: Option<u64>,
}

/// The provider whose own host `url` is at. The table is read only if there may be one, since that
/// takes longer than the rest of a job's start.
pub fn provider_at(url: &Url) -> Option<ProviderInfo<'static>> {
    let host = url.domain().filter(|_| url.scheme() == "https" && url.port().is_none())?;
    let find = |host: &str| {
        let url = format!("https://{host}{}", url.path());
        Calculator::bundled().find_provider(None, Some(&url)).ok().flatten()
    };
    let provider = find(host)?;
    // The table's patterns are open at the end, so `api.openai.com.example.org` matches too. The
    // host is the provider's only if the pattern needs all of it. Moonshot's has no last label.
    let is_whole_host = find(&host[..host.len() - 1]).is_none()
        || matches!(host, "api.moonshot.ai" | "api.moonshot.cn");
    // What runs at Modal is mostly its users' own servers.
    (is_whole_host && provider.id() != "modal").then_some(provider)
}

impl TableEntry {
    pub fn find(provider: ProviderInfo<'static>, model: &str) -> Option<Self> {
        let model = model.trim_start_matches("models/").to_owned();
        let mut entry = Self { provider, model, context_window: None };
        let sample = Tokens { input: 1000, output: 1000, ..Tokens::default() };
        let found = entry.calculate(sample, None, SystemTime::now())?;
        // An entry with no price for tokens would make every call look free.
        if found.total_price == 0.0 && !entry.model.ends_with(":free") {
            return None;
        }
        let listed = provider.models().find(|model| model.id() == found.model_id);
        entry.context_window = listed.and_then(|model| model.context_window());
        Some(entry)
    }

    /// The dollars for one run of the model. Some prices depend on the date or the hour.
    pub fn cost(&self, tokens: Tokens, service_tier: Option<&str>, at: SystemTime) -> Option<f64> {
        let cost = |tokens| Some(self.calculate(tokens, service_tier, at)?.total_price);
        if tokens.written_12h == 0 {
            return cost(tokens);
        }
        let per_token =
            cost(Tokens { input: tokens.input, ..Tokens::default() })? / tokens.input as f64;
        let as_input = cost(Tokens { written: tokens.written - tokens.written_12h, ..tokens })?;
        Some(as_input + (LONG_WRITE_FACTOR - 1.0) * per_token * tokens.written_12h as f64)
    }

    /// The price of a short request, now.
    pub fn price(&self) -> Option<Price> {
        const SOME: u64 = 1000;
        let per_million = |tokens| {
            let usd = self.cost(tokens, None, SystemTime::now())? * 1e6 / SOME as f64;
            Some((usd * 1e9).round() / 1e9)
        };
        let input = Tokens { input: SOME, ..Tokens::default() };
        Some(Price {
            input: per_million(input)?,
            cached: per_million(Tokens { cached: SOME, ..input })?,
            output: per_million(Tokens { output: SOME, ..Tokens::default() })?,
        })
    }

    fn calculate(
        &self,
        tokens: Tokens,
        service_tier: Option<&str>,
        at: SystemTime,
    ) -> Option<PriceCalculation> {
        // The table refuses parts that add up to more than their whole, as rounding could make them.
        let count = |tokens: u64| tokens.min(1 << 48) as f64;
        let cached = count(tokens.cached);
        let written = count(tokens.written).min(count(tokens.input) - cached);
        let usage = Usage::from([
            (UsageKey::INPUT_TOKENS, count(tokens.input)),
            (UsageKey::CACHE_READ_TOKENS, cached),
            (UsageKey::CACHE_WRITE_TOKENS, written),
            (UsageKey::CACHE_WRITE_1H_TOKENS, count(tokens.written_1h).min(written)),
            (UsageKey::OUTPUT_TOKENS, count(tokens.output)),
        ]);
        let mut request = PriceRequest::new(&self.model, &usage)
            .with_provider_id(self.provider.id())
            .with_timestamp(at);
        if let Some(tier) = service_tier {
            request = request.with_price_context("service_tier", tier);
        }
        Calculator::bundled().calculate(&request).ok()
    }
}
