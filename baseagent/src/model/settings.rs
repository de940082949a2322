//! The `[model]` table of the settings file.

use serde::Deserialize;
use serde_json::{Map, Value};
use smart_default::SmartDefault;

pub(super) const MIN_CONTEXT_WINDOW: usize = 1_250;
const MIN_PROMPT_TOKENS: usize = 1_000;

#[derive(Clone, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// If this is not set, the server is asked.
    pub context_window: Option<usize>,
    /// The part of the window that is kept for the reply. If this is not set, the server is asked.
    pub max_output_tokens: Option<usize>,
    /// Whether the model takes pictures.
    #[default(true)]
    pub vision: bool,
    #[default(true)]
    pub stream: bool,
    #[default(8)]
    pub retries: u32,
    /// How long the server may be silent.
    #[default(900)]
    pub timeout_sec: u32,
    /// Anthropic's beta features.
    pub betas: Vec<String>,
    /// Mark where Claude's prompt should be cached.
    #[default(true)]
    pub cache_breakpoints: bool,
    /// More fields for every request, such as `temperature`.
    pub extra: Map<String, Value>,
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), String> {
        for key in ["messages", "input", "stream"] {
            if self.extra.contains_key(key) {
                return Err(format!("model.extra may not set `{key}`"));
            }
        }
        match (self.context_window, self.max_output_tokens) {
            (_, Some(0)) => Err("model.max_output_tokens must be at least 1".into()),
            (Some(window), Some(output)) if window.saturating_sub(output) < MIN_PROMPT_TOKENS => {
                Err(format!(
                    "model.max_output_tokens ({output}) must leave {MIN_PROMPT_TOKENS} tokens of \
                     model.context_window ({window})"
                ))
            }
            (Some(..MIN_CONTEXT_WINDOW), None) => {
                Err(format!("model.context_window must be at least {MIN_CONTEXT_WINDOW}"))
            }
            _ if self.timeout_sec == 0 => Err("model.timeout_sec must be at least 1".into()),
            _ => Ok(()),
        }
    }
}
