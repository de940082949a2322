//! The conversation, in no provider's shape.

use std::{collections::HashSet, ops::AddAssign, sync::OnceLock};

use serde_json::Value;

use crate::Output;

/// What the model said.
pub(crate) struct Reply {
    /// The provider's own message. It goes back as it came, with any fields unknown here.
    pub raw: Value,
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    pub end: End,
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
pub(crate) enum End {
    Complete,
    Cut,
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

/// A reply and all that answers it. Turns are kept or dropped whole, so a call is never parted
/// from its result.
#[derive(Default)]
pub(crate) struct Turn {
    pub reply: Option<Reply>,
    /// One for each of the reply's calls.
    pub results: Vec<Output>,
    /// What the agent then says, as the user.
    pub note: Option<String>,
    /// The turn's messages as JSON, so that each step encodes only what is new.
    pub(super) encoded: OnceLock<String>,
}

impl Turn {
    pub(crate) fn new(reply: Option<Reply>, results: Vec<Output>, note: Option<String>) -> Self {
        Self { reply, results, note, encoded: OnceLock::new() }
    }

    pub(crate) fn user(text: String) -> Self {
        Self { note: Some(text), ..Self::default() }
    }

    pub(crate) fn exchanges(&self) -> impl Iterator<Item = (&ToolCall, &Output)> {
        self.reply.iter().flat_map(|reply| &reply.calls).zip(&self.results)
    }

    /// The only way to change a turn that may have been sent.
    pub(crate) fn replace_result(&mut self, index: usize, result: Output) {
        self.results[index] = result;
        self.encoded.take();
    }

    /// The assistant's message, unless it is empty: providers refuse those.
    pub(super) fn assistant(&self) -> Option<Value> {
        self.reply.as_ref().filter(|reply| !reply.is_empty()).map(|reply| reply.raw.clone())
    }
}

/// Hands out the ids of one reply's calls. Some servers leave them out or repeat them.
pub(super) struct CallIds {
    request: u64,
    taken: HashSet<String>,
}

impl CallIds {
    pub(super) fn new(request: u64) -> Self {
        Self { request, taken: HashSet::new() }
    }

    /// The id of `call`, which is given one if it has none of its own.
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
