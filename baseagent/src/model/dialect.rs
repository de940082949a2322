//! What a particular model needs beyond its API format.
//!
//! The model's name is the first guide. A name can be an alias, so a refusal teaches the same.

use super::Settings;
use super::error::{ErrorKind, ModelError};

/// Fields that the agent can do without, and the words with which a server refuses each.
const OPTIONAL_FIELDS: [(&str, &str); 2] =
    [("stream_options", "stream_options"), ("include", "encrypted content is not supported")];

pub(super) struct Dialect {
    /// Claude caches a prompt only up to a marker, and refuses a thinking block if anything before
    /// that block has changed.
    pub is_claude: bool,
    /// Mistral's models refuse a user message straight after a tool result.
    pub is_mistral: bool,
    /// The optional fields that the server has refused.
    pub refused_fields: Vec<&'static str>,
    pub max_output_tokens: usize,
    pub cache_breakpoints: bool,
    pub stream: bool,
}

impl Dialect {
    pub fn new(model: &str, provider: &str, max_output_tokens: usize, settings: &Settings) -> Self {
        let model = model.to_lowercase();
        Self {
            is_claude: provider == "anthropic" || model.contains("claude"),
            // For example Mistral, Devstral, Codestral and Pixtral.
            is_mistral: provider == "mistral" || model.contains("stral") || model.contains("xtral"),
            refused_fields: Vec::new(),
            max_output_tokens,
            cache_breakpoints: settings.cache_breakpoints,
            stream: settings.stream,
        }
    }

    /// Learns from an error, and returns whether the same conversation is worth sending again.
    pub fn learn(&mut self, error: &ModelError) -> bool {
        // The history has to drop its thinking before this is sent again.
        self.is_claude |= error.kind == ErrorKind::StaleThinking;
        if !self.is_mistral && error.refuses_with("role 'user' after role 'tool'") {
            self.is_mistral = true;
            return true;
        }
        for (field, words) in OPTIONAL_FIELDS {
            if !self.refused_fields.contains(&field) && error.refuses_with(words) {
                self.refused_fields.push(field);
                return true;
            }
        }
        false
    }
}
