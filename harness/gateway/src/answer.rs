//! What a model answered and what that used, in a form that is the same for every wire format.

use std::collections::BTreeMap;

use drydock_core::Usage;
use drydock_core::transcript::ToolCall;
use serde_json::Value;

use crate::counts::{Counts, Tokens};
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
    /// The tier that the provider says it used, such as `flex`.
    service_tier: Option<String>,
}

/// What a call is charged for.
#[derive(Debug, Default)]
pub struct Bill {
    /// The tokens of each run of the model. A price's tier depends on the input of one run.
    pub(crate) runs: Vec<Tokens>,
    /// The cost, if the provider states it.
    pub(crate) stated_usd: Option<f64>,
    pub(crate) service_tier: Option<String>,
    /// The model finished its answer.
    pub(crate) is_whole: bool,
}

impl Bill {
    /// The bill for the tokens of `usage`.
    pub(crate) fn of(usage: Usage) -> Self {
        let Usage { input_tokens: input, cached_tokens: cached, output_tokens: output, .. } = usage;
        Self {
            runs: vec![Tokens { input, cached, output, ..Tokens::default() }],
            ..Self::default()
        }
    }

    /// The tokens, as one call with no cost.
    pub(crate) fn usage(&self) -> Usage {
        let mut usage = Usage { calls: 1, ..Usage::default() };
        for &Tokens { input: input_tokens, cached: cached_tokens, output: output_tokens, .. } in
            &self.runs
        {
            usage += Usage { input_tokens, cached_tokens, output_tokens, ..Usage::default() };
        }
        usage
    }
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
        self.bill(request_bytes).usage()
    }

    /// The same as [`Self::usage`], with all that its cost depends on.
    pub fn bill(&self, request_bytes: usize) -> Bill {
        let estimate = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        let is_whole = self.progress != Progress::Writing;
        let is_final = self.counts.output.is_some() && is_whole;
        let least_output = if is_final { 0 } else { estimate(self.written_bytes()) };
        let mut runs = vec![self.counts.tokens(estimate(request_bytes), least_output)];
        runs.extend(&self.counts.compactions);
        let stated_usd = self.counts.usd.filter(|_| is_whole);
        Bill { runs, stated_usd, service_tier: self.service_tier.clone(), is_whole }
    }

    fn written_bytes(&self) -> usize {
        let calls = self.tool_calls.values().map(|call| call.name.len() + call.arguments.len());
        self.text.len() + self.reasoning.len() + calls.sum::<usize>()
    }

    /// Takes the usage from a body, from an event, or from the response within an event.
    pub fn read_usage(&mut self, parent: &Value) {
        self.counts.read(parent);
        if let Some(tier) = parent["service_tier"].as_str() {
            self.service_tier = Some(tier.to_owned());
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
