//! The environment variables that point an agent's SDK at the gateway, and describe the model.

use std::collections::BTreeMap;

use drydock_core::ModelConfig;

use crate::format::{self, RESPONSES};
use crate::pricing::Pricing;
use crate::replay::Replay;

/// The variables that hold the gateway's URL, and the path that it ends in. LiteLLM reads the
/// names that end in `API_BASE`.
const URLS: [(&str, &str); 10] = [
    ("OPENAI_BASE_URL", "/v1"),
    ("OPENAI_API_BASE", "/v1"),
    ("OPENROUTER_BASE_URL", "/v1"),
    ("OPENROUTER_API_BASE", "/v1"),
    ("DEEPSEEK_BASE_URL", "/v1"),
    ("DEEPSEEK_API_BASE", "/v1"),
    ("ANTHROPIC_BASE_URL", ""),
    ("ANTHROPIC_API_BASE", ""),
    ("GOOGLE_GEMINI_BASE_URL", ""),
    ("GEMINI_API_BASE", "/v1beta"),
];
const KEYS: [&str; 6] = [
    "OPENAI_API_KEY",
    "OPENROUTER_API_KEY",
    "DEEPSEEK_API_KEY",
    "ANTHROPIC_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
];
const MOVES_LITELLM: &str = "LITELLM_ROUTE_ALL_CHAT_OPENAI_TO_RESPONSES";

/// The variables that lead to the gateway at `port`, which takes `token` as the key.
pub fn of_gateway(port: u16, token: &str) -> impl Iterator<Item = (String, String)> {
    let urls = URLS.map(|(name, path)| (name.to_owned(), format!("http://127.0.0.1:{port}{path}")));
    urls.into_iter().chain(KEYS.map(|name| (name.to_owned(), token.to_owned())))
}

/// The variables that describe the model and the limits on its use.
pub fn of_model(
    config: &ModelConfig,
    pricing: &Pricing,
) -> anyhow::Result<BTreeMap<String, String>> {
    let formats = format::spoken(config)?;
    let names = Vec::from_iter(formats.iter().map(|format| format.name));
    let needs_responses =
        formats[0] == RESPONSES && (formats.len() == 1 || config.needs_responses());
    let variables = [
        ("LLM_MODEL", Some(config.name.clone())),
        ("LLM_PROVIDER", config.known_provider().map(|provider| provider.to_string())),
        ("LLM_API_FORMAT", Some(format::configured(config)?.name.to_owned())),
        ("LLM_API_FORMATS", Some(names.join(","))),
        ("LLM_EFFORT", config.effort.map(|effort| effort.to_string())),
        ("LLM_COST_LIMIT", config.cost_limit_usd.map(|limit| limit.to_string())),
        ("LLM_CALL_LIMIT", config.call_limit.map(|limit| limit.to_string())),
        ("LLM_PRICE", pricing.price().map(|price| price.to_string())),
        // LiteLLM moves there by itself only if it sees OpenAI's own host.
        (MOVES_LITELLM, needs_responses.then(|| "true".to_owned())),
    ];
    Ok(variables.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect())
}

/// Makes an agent that chooses its format, or whether to stream, choose as it did in the record.
pub fn follow_record(variables: &mut BTreeMap<String, String>, replay: &Replay) {
    if let Some(format) = replay.first_format
        && let Some(formats) = variables.get_mut("LLM_API_FORMATS")
        && formats.split(',').skip(1).any(|other| other == format)
    {
        *formats = format.to_owned();
        variables.remove(MOVES_LITELLM);
    }
    if replay.never_streams {
        variables.insert("LLM_STREAM".to_owned(), "false".to_owned());
    }
}
