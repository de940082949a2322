//! What a model answered and what that used, in a form that is the same for every wire format.

use std::collections::BTreeMap;

use drydock_core::Usage;
use drydock_core::transcript::ToolCall;
use serde_json::Value;

use crate::json::string;

/// Used to estimate tokens that the provider never reported.
const BYTES_PER_TOKEN: usize = 4;

/// How far an answer has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    /// The model may write more.
    #[default]
    Writing,
    /// The model has stopped, and its usage may still follow.
    Stopped,
    /// Nothing more will come.
    Done,
}

/// An answer as far as it has been read.
#[derive(Debug, Default, PartialEq)]
pub struct Answer {
    /// What the model wrote.
    pub text: String,
    /// What the provider showed of the model's reasoning.
    pub reasoning: String,
    /// The tools that the model asked for, by their index in the answer.
    pub tool_calls: BTreeMap<u64, ToolCall>,
    /// How far the answer has come.
    pub progress: Progress,
    /// The provider reported an error in the body.
    pub failed: bool,
    counts: Counts,
}

/// Token counts as reported. Each is a running total, which later events may raise.
#[derive(Debug, Default, PartialEq)]
struct Counts {
    input: Option<u64>,
    cached: Option<u64>,
    /// Anthropic's `input` leaves out the tokens read from the cache and those written to it.
    cache_read: Option<u64>,
    cache_written: Option<u64>,
    output: Option<u64>,
}

impl Answer {
    /// Whether there is any sign that the model ran.
    pub fn has_begun(&self) -> bool {
        self.counts != Counts::default() || self.written_bytes() > 0
    }

    /// Whether the model has written anything, or has stopped.
    pub fn has_content(&self) -> bool {
        self.written_bytes() > 0 || self.progress != Progress::Writing
    }

    /// Whether `usage` has to estimate.
    pub fn is_estimated(&self) -> bool {
        self.counts.input.is_none()
            || self.counts.output.is_none()
            || self.progress == Progress::Writing
    }

    /// What the call used: as reported, or else estimated from the bytes sent and received.
    pub fn usage(&self, request_bytes: usize) -> Usage {
        let estimate = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        let Counts { input, cached, cache_read, cache_written, output } = self.counts;
        let input = [input.or(Some(estimate(request_bytes))), cache_read, cache_written];
        let input_tokens = input.into_iter().flatten().fold(0, u64::saturating_add);
        let output_tokens = match output {
            Some(output) if self.progress != Progress::Writing => output,
            _ => output.unwrap_or(0).max(estimate(self.written_bytes())),
        };
        let cached_tokens = cached.max(cache_read).unwrap_or(0).min(input_tokens);
        Usage { calls: 1, input_tokens, cached_tokens, output_tokens, cost_usd: None }
    }

    fn written_bytes(&self) -> usize {
        let calls = self.tool_calls.values().map(|call| call.name.len() + call.arguments.len());
        self.text.len() + self.reasoning.len() + calls.sum::<usize>()
    }

    /// Takes the token counts from a `usage` object. Proxies mix the formats' names for the counts,
    /// so every name is accepted in every format.
    pub fn read_usage(&mut self, usage: &Value) {
        if !usage.is_object() {
            return;
        }
        let raise = |count: &mut Option<u64>, pointers: &[&str]| {
            let reported = pointers.iter().filter_map(|pointer| usage.pointer(pointer)?.as_f64());
            *count = reported.map(|tokens| tokens as u64).max().max(*count);
        };
        let counts = &mut self.counts;
        raise(&mut counts.input, &["/prompt_tokens", "/input_tokens"]);
        raise(&mut counts.output, &["/completion_tokens", "/output_tokens"]);
        raise(&mut counts.cached, &["/prompt_tokens_details/cached_tokens"]);
        raise(&mut counts.cached, &["/input_tokens_details/cached_tokens"]);
        raise(&mut counts.cached, &["/prompt_cache_hit_tokens"]);
        // Proxies copy these two into a chat's usage, where `prompt_tokens` includes them.
        if usage["prompt_tokens"].is_null() {
            raise(&mut counts.cache_read, &["/cache_read_input_tokens"]);
            raise(&mut counts.cache_written, &["/cache_creation_input_tokens"]);
        }
    }

    /// Adds a piece to the tool call at `index`. The first id and the first name are kept.
    pub fn add_to_tool_call(&mut self, index: u64, id: &Value, name: &Value, arguments: &str) {
        let call = self.tool_calls.entry(index).or_default();
        for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                field.push_str(string(value));
            }
        }
        call.arguments.push_str(arguments);
    }
}
