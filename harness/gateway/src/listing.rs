//! The model's limits: how the provider lists them, and how the gateway lists them for an agent.

use std::time::Duration;

use drydock_core::{KnownProvider, OrLog};
use http_body_util::{BodyExt, Limited};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::format::{CHAT, Format, GEMINI, MESSAGES};
use crate::json::items;
use crate::provider::Provider;

/// An agent waits for the answer, and can do without it.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_LISTING_BYTES: usize = 16 << 20;

/// Where OpenRouter, vLLM, Anthropic, Google, Groq and llama.cpp put the size of the window.
/// llama.cpp's `n_ctx_train` is not among them, since the server may run with much less.
#[rustfmt::skip]
const WINDOW_KEYS: &[&str] = &[
    "/context_length", "/max_model_len", "/max_input_tokens", "/inputTokenLimit", "/context_window",
    "/meta/n_ctx", "/default_generation_settings/n_ctx",
];
#[rustfmt::skip]
const OUTPUT_KEYS: &[&str] = &[
    "/max_output_tokens", "/top_provider/max_completion_tokens", "/max_completion_tokens",
    "/max_tokens", "/outputTokenLimit",
];

/// How many tokens the model can take and write, as far as that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelLimits {
    /// The most that a conversation can hold.
    pub context_window: Option<u64>,
    /// The most that one answer can hold.
    pub max_output_tokens: Option<u64>,
}

impl ModelLimits {
    fn of(entry: &Value) -> Self {
        let first = |keys: &[&str]| {
            keys.iter().find_map(|key| entry.pointer(key)?.as_u64().filter(|tokens| *tokens > 0))
        };
        Self { context_window: first(WINDOW_KEYS), max_output_tokens: first(OUTPUT_KEYS) }
    }
}

impl Provider {
    /// The model's limits. The provider is asked once for a job, when they are first wanted.
    pub async fn model_limits(&self) -> ModelLimits {
        let find = async || {
            let listed = tokio::time::timeout(TIMEOUT, self.listed_limits()).await;
            let listed = listed.ok().flatten().unwrap_or_default();
            let in_table = self.billing.pricing.context_window();
            ModelLimits { context_window: in_table.or(listed.context_window), ..listed }
        };
        *self.limits.get_or_init(find).await
    }

    async fn listed_limits(&self) -> Option<ModelLimits> {
        let format = self.formats[0];
        let lists_each_model = matches!(
            self.config.known_provider(),
            Some(KnownProvider::Anthropic | KnownProvider::Gemini)
        );
        if format == GEMINI || format == MESSAGES && lists_each_model {
            return Some(ModelLimits::of(
                &self.get(format, self.url(format, "/models/{model}")).await?,
            ));
        }
        let format = if format == MESSAGES { MESSAGES } else { CHAT };
        let url = self.url(format, "/models");
        let list = self.get(format, url.clone()).await?;
        // A server with one model answers to any name.
        let entry = match items(&list["data"]) {
            [only] => only,
            entries => entries.iter().find(|entry| entry["id"] == *self.config.name)?,
        };
        let limits = ModelLimits::of(entry);
        if limits.context_window.is_none() && entry["owned_by"] == "llamacpp" {
            return Some(ModelLimits::of(&self.get(format, url.join("../props").ok()?).await?));
        }
        Some(limits)
    }

    async fn get(&self, format: &Format, url: Url) -> Option<Value> {
        let headers = format.fixed_headers.iter().copied();
        let sent = self
            .exchange(format, url, headers, None)
            .await
            .map_err(|error| anyhow::anyhow!(error.message));
        let response = sent.or_log("asking for the model's limits")?.error_for_status().ok()?;
        let body = Limited::new(reqwest::Body::from(response), MAX_LISTING_BYTES).collect().await;
        serde_json::from_slice(&body.ok()?.to_bytes()).ok()
    }
}

/// The one model that the gateway lists.
pub struct Listing<'a> {
    pub name: &'a str,
    pub limits: ModelLimits,
}

impl Listing<'_> {
    /// The model, with Google's keys or else with both OpenAI's and Anthropic's.
    pub fn entry(&self, is_for_google: bool) -> Value {
        let Self { name, limits } = self;
        let (mut entry, window_key, output_key) = if is_for_google {
            let methods = ["generateContent", "countTokens"];
            let entry = json!({
                "name": format!("models/{name}"), "displayName": name,
                "supportedGenerationMethods": methods,
            });
            (entry, "inputTokenLimit", "outputTokenLimit")
        } else {
            let entry = json!({
                "id": name, "object": "model", "created": 0, "owned_by": "drydock",
                "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z",
                "lifecycle": "active",
            });
            (entry, "max_input_tokens", "max_tokens")
        };
        for (keys, tokens) in [
            (["context_window", window_key], limits.context_window),
            (["max_output_tokens", output_key], limits.max_output_tokens),
        ] {
            if let Some(tokens) = tokens {
                keys.into_iter().for_each(|key| entry[key] = tokens.into());
            }
        }
        entry
    }

    /// A list of the one model.
    pub fn list(&self, is_for_google: bool) -> Value {
        let entries = [self.entry(is_for_google)];
        if is_for_google {
            return json!({"models": entries});
        }
        // Codex reads `models`, and keeps to its own catalog if that is empty.
        json!({"object": "list", "data": entries, "has_more": false, "models": []})
    }
}
