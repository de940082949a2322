//! The conversation, independent of any provider's format.

use std::collections::HashSet;
use std::ops::AddAssign;
use std::sync::OnceLock;

use serde_json::Value;

use super::stream::take;
use crate::Output;

/// What the model said.
pub(crate) struct Reply {
    /// The provider's own message, or its items in the Responses API. They are sent back in later
    /// requests with all their fields, including those that this crate does not know.
    pub(super) raw: Vec<Value>,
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

impl ToolCall {
    /// Reads the `name` and `arguments` of a call in either of OpenAI's formats. The call goes back
    /// in the next request, so arguments that a server would refuse are replaced in `function`.
    pub(super) fn from_function(id: String, function: &mut Value) -> Self {
        let arguments = match &function["arguments"] {
            Value::String(text) => text.clone(),
            Value::Null => String::new(),
            other => other.to_string(),
        };
        let is_object =
            serde_json::from_str(&arguments).is_ok_and(|value: Value| value.is_object());
        function["arguments"] = if is_object { arguments.as_str() } else { "{}" }.into();
        Self { id, name: function["name"].as_str().unwrap_or_default().into(), arguments }
    }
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

impl Usage {
    /// Reads the `usage` of either of OpenAI's formats, which differ in the names of two fields.
    pub(super) fn from_openai(usage: &Value, input_field: &str, output_field: &str) -> Self {
        let count = |field: &str| usage[field].as_u64().unwrap_or(0);
        let input = count(input_field);
        let cached = usage[format!("{input_field}_details")]["cached_tokens"].as_u64();
        Self {
            input,
            cached: cached.unwrap_or(count("prompt_cache_hit_tokens")),
            // Gemini and xAI count reasoning only in the total.
            output: count(output_field).max(count("total_tokens").saturating_sub(input)),
            cost_usd: usage["cost"].as_f64(),
        }
    }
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

    /// Removes the reasoning from the reply, in whichever form it came, and drops the cached JSON.
    pub(crate) fn drop_thinking(&mut self) {
        self.encoded.take();
        let Some(reply) = &mut self.reply else { return };
        reply.raw.retain(|item| !is_thinking(item));
        for message in &mut reply.raw {
            // In the Responses API, an item's id ties it to the reasoning before it.
            take(message, "id");
            for field in ["reasoning", "reasoning_content", "reasoning_details", "thinking_blocks"]
            {
                take(message, field);
            }
            if let Some(Value::Array(blocks)) = message.get_mut("content") {
                blocks.retain(|block| !is_thinking(block));
            }
        }
    }

    /// The reply as it is sent back. An empty one is not, because providers refuse those.
    pub(super) fn reply_messages(&self) -> Vec<Value> {
        self.reply.iter().filter(|reply| !reply.is_empty()).flat_map(|r| r.raw.clone()).collect()
    }
}

pub(super) fn is_thinking(block: &Value) -> bool {
    matches!(block["type"].as_str(), Some("thinking" | "redacted_thinking" | "reasoning"))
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

    /// Returns the id in `field`. If it is missing or taken, a new one such as `call_3_0` is
    /// written there.
    pub(super) fn ensure(&mut self, field: &mut Value) -> String {
        let id = match field.as_str() {
            Some(id) if !id.is_empty() && !self.taken.contains(id) => id.to_owned(),
            _ => format!("call_{}_{}", self.request, self.taken.len()),
        };
        self.taken.insert(id.clone());
        *field = id.as_str().into();
        id
    }
}
