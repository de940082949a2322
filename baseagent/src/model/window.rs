//! How many tokens a prompt and a reply may have.

use serde_json::Value;

use super::api::items;
use super::endpoint::Endpoint;
use super::settings::{MIN_CONTEXT_WINDOW, Settings};

const DEFAULT_CONTEXT_WINDOW: usize = 200_000;
const DEFAULT_OUTPUT_TOKENS: usize = 32_000;
/// Where a model's description gives its window.
const WINDOW_FIELDS: &[&str] = &[
    "/context_window",     // drydock's gateway
    "/max_input_tokens",   // Anthropic
    "/context_length",     // OpenRouter
    "/max_model_len",      // vLLM
    "/max_context_length", // Mistral
    "/meta/n_ctx",         // llama.cpp
];
/// Where it gives the most tokens of a reply.
const OUTPUT_FIELDS: &[&str] = &[
    "/max_output_tokens",                  // drydock's gateway
    "/max_tokens",                         // Anthropic
    "/top_provider/max_completion_tokens", // OpenRouter
];

/// The context window, divided between the prompt and the reply.
pub(super) struct Window {
    pub prompt_tokens: usize,
    pub output_tokens: usize,
}

impl Window {
    /// Takes each limit from the settings, or else from the server, or else from the defaults.
    pub async fn find(model: &str, endpoint: &Endpoint, settings: &Settings) -> Self {
        if let (Some(window), Some(output)) = (settings.context_window, settings.max_output_tokens)
        {
            return Self { prompt_tokens: window - output, output_tokens: output };
        }
        let description = describe(model, endpoint).await;
        let window = settings.context_window.or(context_window(&description));
        let window = window.unwrap_or(DEFAULT_CONTEXT_WINDOW);
        let model_output = limit(&description, OUTPUT_FIELDS).unwrap_or(DEFAULT_OUTPUT_TOKENS);
        // Some models may fill their whole window with one reply. A fifth leaves 160,000 of 200,000
        // tokens, which is the least at which the history protects 40,000 tokens of output.
        let output_tokens = settings.max_output_tokens.unwrap_or(model_output.min(window / 5));
        Self { prompt_tokens: window - output_tokens.min(window / 2), output_tokens }
    }
}

/// What the server says about the model, or null. Only Anthropic's single entry knows aliases, and
/// many other servers have only the list.
async fn describe(model: &str, endpoint: &Endpoint) -> Value {
    let single = endpoint.get(&format!("/models/{model}")).await.unwrap_or_default();
    if context_window(&single).is_some() {
        return single;
    }
    let list = endpoint.get("/models").await.unwrap_or_default();
    match items(&list["data"]) {
        // A server of one model, such as llama.cpp, answers to any name.
        [only] => only.clone(),
        entries => entries.iter().find(|entry| entry["id"] == model).cloned().unwrap_or(single),
    }
}

fn context_window(description: &Value) -> Option<usize> {
    limit(description, WINDOW_FIELDS).filter(|window| *window >= MIN_CONTEXT_WINDOW)
}

/// The first of `fields` that holds a number above zero.
fn limit(description: &Value, fields: &[&str]) -> Option<usize> {
    let mut numbers = fields.iter().filter_map(|field| description.pointer(field)?.as_u64());
    numbers.find(|number| *number > 0).and_then(|number| u32::try_from(number).ok()).map(|n| n as _)
}
