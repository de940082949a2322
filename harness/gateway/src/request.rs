//! Turns an agent's request into the one that goes to the provider.
//!
//! `policy` says what may be forwarded. The model, the effort and the fixed fields are the
//! organizer's, and replace the agent's.

use bytes::Bytes;
use drydock_core::{ModelConfig, Usage};
use hyper::HeaderMap;
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::fields::Fields;
use crate::format::{Endpoint, FORMATS, Format, Purpose};
use crate::json::{self, items};
use crate::policy::Policy;

/// The most tokens that an answer is assumed to have.
const MAX_OUTPUT_TOKENS: u64 = 128_000;
const MAX_CHOICES: u64 = 16;
/// The fields that ask for several answers.
const CHOICE_FIELDS: [&str; 3] = ["n", "candidateCount", "candidate_count"];
/// Gemini's `countTokens` may hold a whole request in this field.
const COUNTED_REQUEST: &str = "generateContentRequest";
const MAX_NOTES: usize = 20;

/// A request that has been checked, and may go to the provider.
#[derive(Clone)]
pub struct Request {
    pub format: &'static Format,
    /// The path, as [`Format::path`] writes it.
    pub path: &'static str,
    pub purpose: Purpose,
    /// The JSON to send. Values keep the agent's own bytes.
    pub body: Bytes,
    /// The headers to send, apart from the key and the organizer's.
    pub headers: Vec<(&'static str, String)>,
    /// What was taken out of the agent's request, and why.
    pub removed: Vec<String>,
    /// The gateway asked for an extra event with the usage, which the agent does not expect.
    pub hides_usage: bool,
    pub streamed: bool,
    pub has_tools: bool,
    /// The agent's limit on the answer's length, in tokens.
    pub length_limit: Option<u64>,
    max_output_tokens: u64,
}

impl Request {
    /// Checks an agent's request, and addresses it to the model of `config`.
    pub fn new(
        endpoint: Endpoint,
        headers: &HeaderMap,
        body: &[u8],
        config: &ModelConfig,
    ) -> Result<Self, ApiError> {
        let Endpoint { format, path, purpose } = endpoint;
        let policy = Policy { config, camel_case: format.camel_case };
        let mut removed = Vec::new();
        let (mut fields, mut request) = checked_fields(endpoint, body, policy, &mut removed)?;
        let headers = checked_headers(format, headers, policy, &mut removed);
        removed.truncate(MAX_NOTES);

        // Some servers take the strings "true" and "9", which the gateway would meter wrongly.
        if !request["stream"].is_boolean() && !request["stream"].is_null() {
            return Err(ApiError::Invalid("`stream` must be true or false".into()));
        }
        let streamed = purpose == Purpose::Stream || request["stream"] == true;
        let usage_option = format.usage_option.filter(|_| streamed);
        if let Some((field, flag)) = usage_option {
            fields.set(field, json!({flag: true}))?;
        }
        set_organizers_fields(&mut fields, endpoint, config)?;

        for (name, value) in &config.fields {
            request[name] = value.clone();
        }
        let settings = format.settings_field.map_or(&request, |field| &request[field]);
        let length_fields = FORMATS.iter().flat_map(|format| format.length_fields);
        let length_limit = length_fields.filter_map(|name| settings[name].as_u64()).max();
        let length = length_limit.filter(|length| (1..MAX_OUTPUT_TOKENS).contains(length));
        Ok(Self {
            format,
            path,
            purpose,
            body: serde_json::to_vec(&fields)?.into(),
            headers,
            removed,
            hides_usage: usage_option.is_some_and(|(field, flag)| request[field][flag] != true),
            streamed,
            has_tools: !items(&request["tools"]).is_empty(),
            length_limit,
            max_output_tokens: length.unwrap_or(MAX_OUTPUT_TOKENS) * choices(settings)?,
        })
    }

    /// Whether the request uses no tokens, and does not count as a call.
    pub fn is_free(&self) -> bool {
        self.purpose == Purpose::Count
    }

    /// The most that the call should use. It counts each byte of the request as a token.
    pub fn worst_case(&self) -> Usage {
        let input_tokens = self.body.len() as u64;
        Usage { calls: 1, input_tokens, output_tokens: self.max_output_tokens, ..Usage::default() }
    }
}

/// The fields of `body` that are forwarded, and the whole of it as a value.
fn checked_fields<'a>(
    endpoint: Endpoint,
    body: &'a [u8],
    policy: Policy<'_>,
    removed: &mut Vec<String>,
) -> Result<(Fields<'a>, Value), ApiError> {
    let Value::Object(mut request) = json::parse(body)? else {
        return Err(ApiError::Invalid("the request must be a JSON object".into()));
    };
    let mut fields = Fields::parse(body)?;
    if policy.camel_case {
        fields.use_camel_case()?;
        request = request.into_iter().map(|(name, it)| (json::camel_case(&name), it)).collect();
    }
    let mut forwarded = Vec::new();
    for (name, value) in &request {
        if name == COUNTED_REQUEST && endpoint.purpose == Purpose::Count {
            let inner = value.to_string();
            let (mut inner, _) =
                checked_fields(endpoint.format.endpoint(), inner.as_bytes(), policy, removed)?;
            let model = &policy.config.name;
            inner.set("model", format!("models/{}", model.trim_start_matches("models/")))?;
            fields.set(name, inner)?;
            forwarded.push(name.as_str());
        } else if policy.config.fields.contains_key(name) || name == "model" {
            // The organizer's value takes its place.
        } else if policy.field(name, value).map_err(ApiError::Invalid)? {
            forwarded.push(name);
        } else if value.is_string() || value.is_number() || value.is_object() {
            removed
                .push(format!("the field `{name}` is not forwarded: the organizer chooses that"));
        }
    }
    fields.retain(|name| forwarded.contains(&name));
    Ok((fields, request.into()))
}

fn set_organizers_fields(
    fields: &mut Fields<'_>,
    endpoint: Endpoint,
    config: &ModelConfig,
) -> serde_json::Result<()> {
    if !endpoint.path.contains("{model}") {
        fields.remove("model");
        fields.set("model", &config.name)?;
    }
    // The paths that count tokens refuse most settings.
    if endpoint.purpose == Purpose::Count {
        return Ok(());
    }
    for (name, value) in &config.fields {
        fields.remove(name);
        if !value.is_null() {
            fields.set(name, value)?;
        }
    }
    let Some(effort) = config.effort else { return Ok(()) };
    endpoint.format.codec.set_effort(fields, effort, config)?;
    // That has removed other settings for thinking, of which the organizer's own must stay.
    for (name, value) in &config.fields {
        if !value.is_null() && !fields.has(name) {
            fields.set(name, value)?;
        }
    }
    Ok(())
}

fn checked_headers(
    format: &Format,
    from_agent: &HeaderMap,
    policy: Policy<'_>,
    removed: &mut Vec<String>,
) -> Vec<(&'static str, String)> {
    let values = |name| from_agent.get_all(name).iter().flat_map(|value| value.to_str());
    let mut headers =
        Vec::from_iter(format.fixed_headers.iter().map(|&(name, it)| (name, it.to_owned())));
    for &name in format.passed_headers {
        headers.extend(values(name).take(1).map(|value| (name, value.to_owned())));
    }
    if let Some(name) = format.beta_header {
        let mut betas = Vec::new();
        for beta in values(name).flat_map(|list| list.split(',')).map(str::trim) {
            match policy.beta(beta) {
                Ok(()) => betas.push(beta),
                Err(note) if !beta.is_empty() => removed.push(note),
                Err(_) => {}
            }
        }
        if !betas.is_empty() {
            headers.push((name, betas.join(",")));
        }
    }
    headers
}

/// How many answers the request asks for.
fn choices(settings: &Value) -> Result<u64, ApiError> {
    let mut most = 1;
    for name in CHOICE_FIELDS.into_iter().filter(|name| !settings[name].is_null()) {
        let Some(choices @ 1..=MAX_CHOICES) = settings[name].as_u64() else {
            return Err(ApiError::Invalid(format!("`{name}` must be from 1 to {MAX_CHOICES}")));
        };
        most = most.max(choices);
    }
    Ok(most)
}
