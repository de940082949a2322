//! The conversation, independent of any provider's format.

use std::collections::HashSet;
use std::ops::AddAssign;
use std::sync::OnceLock;

use serde_json::Value;

use crate::Output;

/// What the model said.
pub(crate) struct Reply {
    /// The provider's own message. It is sent back in later requests with all its fields, including
    /// those that this crate does not know.
    pub raw: Value,
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    pub end: EndReason,
    pub usage: Usage,
}

impl Reply {
    pub(crate) fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.text.trim().is_empty()
    }
}

pub(crate) struct ToolCall {
    pub id: String,
    pub name: String,
    /// JSON text as the model wrote it, so possibly broken.
    pub arguments: String,
}

/// Why the model stopped writing.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EndReason {
    Complete,
    /// The reply reached the limit on output tokens.
    Truncated,
    Refused,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// All of the prompt, cached or not.
    pub input: u64,
    pub cached: u64,
    pub output: u64,
    pub cost_usd: Option<f64>,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.cached = self.cached.saturating_add(other.cached);
        self.output = self.output.saturating_add(other.output);
        self.cost_usd = self.cost_usd.into_iter().chain(other.cost_usd).reduce(|a, b| a + b);
    }
}

/// One reply of the model, and everything that is sent in answer to it. The history keeps or drops
/// whole turns, so a tool call is never separated from its result.
pub(crate) struct Turn {
    pub reply: Option<Reply>,
    /// One for each of the reply's calls.
    pub results: Vec<Output>,
    /// A user message that follows the results, such as the task or a warning.
    pub note: Option<String>,
    /// The turn's messages as JSON, cached so that each step encodes only the new turns.
    pub(super) encoded: OnceLock<String>,
}

impl Turn {
    pub(crate) fn new(reply: Option<Reply>, results: Vec<Output>, note: Option<String>) -> Self {
        Self { reply, results, note, encoded: OnceLock::new() }
    }

    pub(crate) fn user(text: String) -> Self {
        Self::new(None, Vec::new(), Some(text))
    }

    /// Each tool call with its result.
    pub(crate) fn calls_and_results(&self) -> impl Iterator<Item = (&ToolCall, &Output)> {
        self.reply.iter().flat_map(|reply| &reply.calls).zip(&self.results)
    }

    /// Replaces a result and drops the cached JSON. Always change a result through this method.
    pub(crate) fn replace_result(&mut self, index: usize, result: Output) {
        self.results[index] = result;
        self.encoded.take();
    }

    /// The assistant's message, unless it is empty: providers refuse those.
    pub(super) fn assistant_message(&self) -> Option<Value> {
        self.reply.as_ref().filter(|reply| !reply.is_empty()).map(|reply| reply.raw.clone())
    }
}

/// Gives each call of one reply a unique id. Some servers leave ids out or repeat them.
pub(super) struct CallIds {
    request: u64,
    taken: HashSet<String>,
}

impl CallIds {
    pub(super) fn new(request: u64) -> Self {
        Self { request, taken: HashSet::new() }
    }

    /// Returns the id of `call`. If the id is missing or taken, a new one such as `call_3_0` is
    /// written into `call`.
    pub(super) fn ensure(&mut self, call: &mut Value) -> String {
        let id = match call["id"].as_str() {
            Some(id) if !id.is_empty() && !self.taken.contains(id) => id.to_owned(),
            _ => format!("call_{}_{}", self.request, self.taken.len()),
        };
        self.taken.insert(id.clone());
        call["id"] = id.as_str().into();
        id
    }
}
