//! What an agent may ask of the provider.
//!
//! Providers keep adding ways to reach the web, another model or a dearer tier, so fields, tools
//! and betas are checked against lists of what is allowed.

use std::collections::BTreeMap;

use bytes::Bytes;
use hyper::HeaderMap;
use serde_json::{Value, json, value::RawValue, value::to_raw_value};

use super::{
    format::Format,
    json::{self, items},
    refusal::Refusal,
};
use drydock_core::usage::Usage;

/// Fields that hold what the model reads, and so may point at something for the provider to fetch.
const CONTENT_FIELDS: &[&str] = &["messages", "input", "system", "instructions", "prediction"];

/// Fields that limit the length of the output.
const LENGTH_FIELDS: &[&str] = &["max_tokens", "max_completion_tokens", "max_output_tokens"];

#[rustfmt::skip]
const OTHER_FIELDS: &[&str] = &[
    // Tools and the shape of the output.
    "tools", "tool_choice", "parallel_tool_calls", "max_tool_calls", "functions", "function_call",
    "response_format", "text", "output_config", "output_format", "verbosity", "include", "grammar",
    "json_schema", "stream", "stream_options", "usage", "logprobs", "top_logprobs",
    // Sampling.
    "n", "temperature", "top_p", "top_k", "top_a", "min_p", "typical_p", "seed", "stop",
    "stop_sequences", "logit_bias", "frequency_penalty", "presence_penalty", "repetition_penalty",
    "repeat_penalty",
    // Reasoning.
    "reasoning", "reasoning_effort", "include_reasoning", "thinking", "enable_thinking",
    "chat_template_kwargs",
    // Caching and bookkeeping.
    "cache_control", "cache_prompt", "prompt_cache_key", "prompt_cache_retention",
    "prompt_cache_options", "truncation", "transforms", "store", "metadata", "user",
    "safety_identifier", "session_id",
];

/// The organizer chooses who answers and at which tier. An agent's wishes are left out.
const IGNORED_FIELDS: &[&str] = &["model", "provider", "service_tier"];

/// Types of tool that the agent runs itself, less the date that Anthropic's end in.
#[rustfmt::skip]
const CLIENT_TOOLS: &[&str] = &[
    "function", "custom", "local_shell", "apply_patch", "computer_use_preview",
    "bash", "text_editor", "computer", "memory",
];

/// Values of `anthropic-beta`, less their dates, that change neither reach nor price.
#[rustfmt::skip]
const BETAS: &[&str] = &[
    "prompt-caching", "interleaved-thinking", "fine-grained-tool-streaming", "effort",
    "token-efficient-tools", "structured-outputs", "output-128k", "computer-use",
];

/// How long an answer is taken to get at most.
const LONGEST_OUTPUT: u64 = 128_000;
const MAX_CHOICES: u64 = 16;

/// A request that may go to the provider.
pub struct Request {
    pub format: Format,
    /// The JSON to send. Values are the agent's own bytes: the order of a schema's keys matters.
    pub body: Bytes,
    pub betas: Vec<String>,
    /// The gateway asked for a last chunk with the usage, which the agent does not expect.
    pub hides_usage: bool,
    longest_output: u64,
}

impl Request {
    /// Checks an agent's request and addresses it to `model`.
    pub fn vet(
        format: Format,
        headers: &HeaderMap,
        body: &[u8],
        model: &str,
    ) -> Result<Self, Refusal> {
        let malformed = |error| Refusal::Invalid(format!("the request is not valid JSON: {error}"));
        let request = json::parse(body).map_err(malformed)?;
        let allowed = allowed_fields(&request).map_err(Refusal::Invalid)?;
        let is_streamed_chat = format == Format::Chat && request["stream"] == true;

        let model = to_raw_value(model).map_err(malformed)?;
        let with_usage = to_raw_value(&json!({"include_usage": true})).map_err(malformed)?;
        let mut fields: BTreeMap<String, &RawValue> =
            serde_json::from_slice(body).map_err(malformed)?;
        fields.retain(|name, _| allowed.contains(&name.as_str()));
        fields.insert("model".into(), &model);
        if is_streamed_chat {
            fields.insert("stream_options".into(), &with_usage);
        }
        let mut body = Vec::with_capacity(body.len() + 256);
        serde_json::to_writer(&mut body, &fields).map_err(malformed)?;

        let length = LENGTH_FIELDS.iter().filter_map(|name| request[name].as_u64()).max();
        let length = length.filter(|length| (1..LONGEST_OUTPUT).contains(length));
        Ok(Self {
            format,
            body: body.into(),
            betas: allowed_betas(headers),
            hides_usage: is_streamed_chat && request["stream_options"]["include_usage"] != true,
            longest_output: length.unwrap_or(LONGEST_OUTPUT) * request["n"].as_u64().unwrap_or(1),
        })
    }

    /// The most that the call should use, taking every byte for a token.
    pub fn worst_case(&self) -> Usage {
        let input_tokens = self.body.len() as u64;
        Usage { calls: 1, input_tokens, output_tokens: self.longest_output, ..Usage::default() }
    }
}

/// The names of the fields to send on, or why the request is refused.
fn allowed_fields(request: &Value) -> Result<Vec<&str>, String> {
    let mut allowed = Vec::new();
    for (name, value) in request.as_object().ok_or("the request must be a JSON object")? {
        let name = name.as_str();
        match name {
            "tools" => check_tools(value)?,
            // Lenient servers take "true" and "9", which the meter would misread.
            "stream" if !value.is_boolean() && !value.is_null() => {
                return Err("`stream` must be true or false".into());
            }
            "n" if !value.is_null() && !matches!(value.as_u64(), Some(1..=MAX_CHOICES)) => {
                return Err(format!("`n` must be from 1 to {MAX_CHOICES}"));
            }
            _ if CONTENT_FIELDS.contains(&name) => check_content(value)?,
            _ if LENGTH_FIELDS.contains(&name) || OTHER_FIELDS.contains(&name) => {}
            _ if IGNORED_FIELDS.contains(&name) || asks_nothing(value) => continue,
            _ => {
                return Err(format!(
                    "`{name}` is not forwarded: a call may use only the chosen model, and only on \
                     what the request itself holds"
                ));
            }
        }
        allowed.push(name);
    }
    Ok(allowed)
}

fn asks_nothing(value: &Value) -> bool {
    value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty)
}

/// Refuses tools that the provider would run. Some servers ignore the case of keys.
fn check_tools(tools: &Value) -> Result<(), String> {
    if !tools.is_array() && !tools.is_null() {
        return Err("`tools` must be an array".into());
    }
    for tool in items(tools) {
        let tool = tool.as_object().ok_or("a tool must be an object")?;
        let mut kinds = tool.iter().filter(|(key, _)| key.eq_ignore_ascii_case("type"));
        let is_local =
            |kind: &Value| kind.is_null() || is_dated_one_of(CLIENT_TOOLS, json::string(kind));
        if let Some((_, kind)) = kinds.find(|(_, kind)| !is_local(kind)) {
            return Err(format!(
                "the tool type {kind} is not forwarded: only tools that the agent runs itself are"
            ));
        }
        // Google's built-in tools are objects with neither, such as `{"google_search": {}}`.
        if !tool.contains_key("type") && !tool.contains_key("name") {
            return Err("a tool must have a `type` or a `name`".into());
        }
    }
    Ok(())
}

/// Refuses content that the provider would fetch from the web or from its own storage.
fn check_content(content: &Value) -> Result<(), String> {
    let Value::Object(fields) = content else {
        return items(content).iter().try_for_each(check_content);
    };
    for (key, value) in fields {
        match key.to_ascii_lowercase().as_str() {
            // A past tool call's arguments and a plain document are only text to the provider.
            "arguments" => {}
            "input" if content["type"] == "tool_use" => {}
            "data" if content["type"] == "text" => {}
            "tools" => check_tools(value)?,
            // An object with nothing but an id stands for a stored item.
            key if points_outside(key, value) || key == "id" && fields.len() == 1 => {
                return Err(format!(
                    "`{key}` points outside the request, which is not forwarded; send the content \
                     itself, an image or a file as a data: URL"
                ));
            }
            _ => check_content(value)?,
        }
    }
    Ok(())
}

fn points_outside(key: &str, value: &Value) -> bool {
    let Value::String(text) = value else {
        return items(value).iter().any(|item| points_outside(key, item));
    };
    let is_inline = text.starts_with("data:");
    match key {
        "type" => text == "item_reference",
        "file_id" => true,
        // These hold bare base64 for some servers, and an address for others.
        "data" | "file_data" | "image" | "images" | "video" | "audio" => {
            !is_inline && text.contains(':')
        }
        _ => !is_inline && (key.ends_with("url") || key.ends_with("uri")),
    }
}

fn allowed_betas(headers: &HeaderMap) -> Vec<String> {
    let lists = headers.get_all("anthropic-beta").iter().filter_map(|list| list.to_str().ok());
    let betas = lists.flat_map(|list| list.split(',')).map(str::trim);
    betas.filter(|beta| is_dated_one_of(BETAS, beta)).map(str::to_owned).collect()
}

/// Whether `name` is one of `stems`, with or without a date after it.
fn is_dated_one_of(stems: &[&str], name: &str) -> bool {
    stems.contains(&name.trim_end_matches(|it: char| it.is_ascii_digit() || "-_".contains(it)))
}
