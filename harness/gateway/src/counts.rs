//! Reads the token counts and the cost that a provider reports.
//!
//! Proxies mix the formats' names for the counts, so every name is accepted in every format.

use serde_json::Value;

use crate::json::items;

/// xAI states a cost in these units.
const TICKS_PER_USD: f64 = 1e10;

/// Tokens, in the kinds that have prices of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tokens {
    /// All of the input, which includes the next two.
    pub input: u64,
    /// Read from the cache.
    pub cached: u64,
    /// Written to the cache, which includes the next two.
    pub written: u64,
    /// Written for an hour, at Anthropic.
    pub written_1h: u64,
    /// Written for twelve hours, at OpenAI.
    pub written_12h: u64,
    /// All of the output, with the reasoning.
    pub output: u64,
}

/// What has been reported. Each count is a running total, which later events may raise.
#[derive(Debug, Default, PartialEq)]
pub struct Counts {
    pub input: Option<u64>,
    pub output: Option<u64>,
    cached: Option<u64>,
    written: Option<u64>,
    written_1h: Option<u64>,
    written_12h: Option<u64>,
    /// Anthropic's `input` leaves out the tokens read from the cache and those written to it.
    cached_apart: Option<u64>,
    written_apart: Option<u64>,
    /// Anthropic's counts leave out the work of compacting the conversation.
    pub compactions: Vec<Tokens>,
    /// The cost, if the provider states it.
    pub usd: Option<f64>,
}

impl Counts {
    /// Reads the usage in a body, in an event, or in the response within an event.
    pub fn read(&mut self, parent: &Value) {
        if let usage @ Value::Object(_) = &parent["usage"] {
            self.read_usage(usage);
            self.usd = stated_cost(usage).or(self.usd);
            let compactions =
                items(&usage["iterations"]).iter().filter(|it| it["type"] == "compaction");
            let compactions = Vec::from_iter(compactions.map(|usage| {
                let mut counts = Self::default();
                counts.read_usage(usage);
                counts.tokens(0, 0)
            }));
            if !compactions.is_empty() {
                self.compactions = compactions;
            }
        }
        // Google leaves out a count of zero, and may send the object with no counts in it.
        let usage = &parent["usageMetadata"];
        if usage["promptTokenCount"].is_number() {
            let sum = |keys: [&str; 2]| Some(total(keys.map(|key| most(usage, &[key]))));
            self.input = self.input.max(sum(["/promptTokenCount", "/toolUsePromptTokenCount"]));
            self.output = self.output.max(sum(["/candidatesTokenCount", "/thoughtsTokenCount"]));
            self.cached = self.cached.max(most(usage, &["/cachedContentTokenCount"]));
        }
    }

    fn read_usage(&mut self, usage: &Value) {
        let raise = |count: &mut Option<u64>, keys: &[&str]| *count = most(usage, keys).max(*count);
        raise(&mut self.input, &["/prompt_tokens", "/input_tokens"]);
        for details in [&usage["prompt_tokens_details"], &usage["input_tokens_details"]] {
            self.cached = self.cached.max(most(details, &["/cached_tokens"]));
            self.written = self.written.max(most(details, &["/cache_write_tokens"]));
            let long = most(details, &["/cache_write_tokens_details/ttl_12h_tokens"]);
            self.written_12h = self.written_12h.max(long);
        }
        raise(&mut self.cached, &["/prompt_cache_hit_tokens"]);
        raise(&mut self.written_1h, &["/cache_creation/ephemeral_1h_input_tokens"]);
        // Proxies copy these two into a chat's usage, where `prompt_tokens` includes them.
        let (cached, written) = if usage["prompt_tokens"].is_null() {
            (&mut self.cached_apart, &mut self.written_apart)
        } else {
            (&mut self.cached, &mut self.written)
        };
        raise(cached, &["/cache_read_input_tokens"]);
        raise(written, &["/cache_creation_input_tokens"]);

        // xAI and Gemini leave the reasoning out of the output, and it shows only in the total.
        if let Some(output) = most(usage, &["/completion_tokens", "/output_tokens"]) {
            let input =
                self.input.map(|_| total([self.input, self.cached_apart, self.written_apart]));
            let rest = most(usage, &["/total_tokens"])
                .zip(input)
                .map(|(all, input)| all.saturating_sub(input));
            self.output = self.output.max(rest).max(Some(output));
        }
    }

    /// The counts, made to agree with each other. `input` stands in if none was reported, and the
    /// output is at least `least_output`.
    pub fn tokens(&self, input: u64, least_output: u64) -> Tokens {
        let input = total([self.input.or(Some(input)), self.cached_apart, self.written_apart]);
        let cached = self.cached.max(self.cached_apart).unwrap_or(0).min(input);
        let written = self.written.max(self.written_apart).unwrap_or(0).min(input - cached);
        let written_1h = self.written_1h.unwrap_or(0).min(written);
        let written_12h = self.written_12h.unwrap_or(0).min(written - written_1h);
        let output = self.output.unwrap_or(0).max(least_output);
        Tokens { input, cached, written, written_1h, written_12h, output }
    }
}

/// The highest count at any of the JSON pointers `keys`.
fn most(usage: &Value, keys: &[&str]) -> Option<u64> {
    keys.iter().filter_map(|key| usage.pointer(key)?.as_f64()).map(|tokens| tokens as u64).max()
}

fn total(counts: impl IntoIterator<Item = Option<u64>>) -> u64 {
    counts.into_iter().flatten().fold(0, u64::saturating_add)
}

fn stated_cost(usage: &Value) -> Option<f64> {
    let amount = |value: &Value| value.as_f64().filter(|amount| *amount >= 0.0);
    if let Some(ticks) = amount(&usage["cost_in_usd_ticks"]) {
        return Some(ticks / TICKS_PER_USD);
    }
    // With the user's own key at OpenRouter, `cost` is only OpenRouter's fee.
    let is_own_key = usage["is_byok"] == true;
    let upstream = amount(&usage["cost_details"]["upstream_inference_cost"]).filter(|_| is_own_key);
    Some((amount(&usage["cost"])? + upstream.unwrap_or(0.0)).min(f64::MAX))
}
