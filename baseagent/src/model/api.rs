//! The interface to a provider's API, and the settings that shape a request.

use serde::Deserialize;
use serde_json::{Map, Value};
use smart_default::SmartDefault;

use super::error::ModelError;
use super::message::{CallIds, Reply, Turn};
use crate::tool::ToolSpec;

/// The `[model]` table.
#[derive(Clone, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    #[default(200_000)]
    context_window: usize,
    /// The part of the window that is kept for the reply.
    #[default(32_000)]
    pub max_output_tokens: usize,
    /// Whether the model takes pictures.
    #[default(true)]
    pub vision: bool,
    #[default(8)]
    pub retries: u32,
    #[default(900)]
    pub timeout_sec: u32,
    /// Anthropic's beta features.
    pub betas: Vec<String>,
    /// Mark where Anthropic should cache the prompt.
    #[default(true)]
    pub cache_breakpoints: bool,
    /// More fields for every request, such as `temperature`.
    pub extra: Map<String, Value>,
}

impl Settings {
    /// How many tokens a prompt may have.
    pub(crate) fn usable_tokens(&self) -> usize {
        self.context_window.saturating_sub(self.max_output_tokens)
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        for key in ["messages", "stream"] {
            if self.extra.contains_key(key) {
                return Err(format!("model.extra may not set `{key}`"));
            }
        }
        if self.usable_tokens() < 1000 || self.max_output_tokens == 0 {
            return Err(format!(
                "model.max_output_tokens ({}) must be at least 1 and leave 1000 tokens of \
                 model.context_window ({})",
                self.max_output_tokens, self.context_window
            ));
        }
        if self.timeout_sec == 0 {
            return Err("model.timeout_sec must be at least 1".into());
        }
        Ok(())
    }
}

/// A request's fields other than its messages, and the messages that come before any turn.
pub(super) type Preamble = (Value, Vec<Value>);

/// A provider's wire format: how to write a request and read a response.
pub(super) trait Api: Sync {
    /// The names of the variables that hold the base URL and the API key.
    fn variables(&self) -> [&'static str; 2];
    fn url(&self, base: Option<&str>) -> String;
    fn headers(&self, key: Option<&str>, settings: &Settings) -> Vec<(&'static str, String)>;
    fn preamble(&self, system: &str, tools: &[ToolSpec], settings: &Settings) -> Preamble;
    /// The messages of one turn. With `breakpoint`, the provider should cache the prompt up to
    /// here.
    fn messages(&self, turn: &Turn, breakpoint: bool) -> Vec<Value>;
    fn reply(&self, body: &Value, ids: CallIds) -> Result<Reply, ModelError>;
}
