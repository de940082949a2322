//! An error from the provider, and what its status and wording suggest.
//!
//! None of this decides whose fault the error is, since an agent's request can cause any status.
//! It only decides what the gateway tries next.

use std::time::Duration;

use drydock_core::{secret, text};
use serde_json::Value;

use crate::json::string;

/// What providers write when the key, the account or the model is no good, whatever the status.
/// "Quota" alone is not among them, since some call a rate limit that.
#[rustfmt::skip]
const ACCOUNT_WORDS: &[(Suspect, &[&str])] = &[
    (Suspect::Credit, &["insufficient quota", "insufficient balance", "insufficient credit", "credit balance"]),
    (Suspect::Key, &["invalid api key", "incorrect api key", "api key not valid", "api key invalid"]),
    (Suspect::Model, &["model not found", "model not exist", "unknown model", "no such model", "not a valid model"]),
];

/// What an error's status or wording points at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Suspect {
    Key,
    Credit,
    Model,
    /// The server has nothing at that path, or has moved it.
    Address,
}

#[derive(Clone, Debug)]
pub struct ProviderError {
    pub kind: Kind,
    /// The HTTP status, or the one that an error inside a successful reply gives.
    pub status: Option<u16>,
    /// One short line, without the key.
    pub message: String,
    /// How long the provider asks its clients to wait.
    pub retry_after: Option<Duration>,
    /// Its status or wording may point at the key, the account, the model or the address.
    pub suspect: Option<Suspect>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    RateLimit,
    /// No connection could be made.
    Unreachable,
    /// Another try may well succeed.
    Transient,
    /// The same request would be refused again.
    Refusal,
}

impl ProviderError {
    /// The provider sent nothing for this long.
    pub fn silence(length: Duration) -> Self {
        Self::new(Kind::Transient, format!("no answer in {} s", length.as_secs()))
    }

    /// An error that came without a reply.
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, status: None, message, retry_after: None, suspect: None }
    }

    /// The error in `body`, which is a whole reply or the data of one event.
    pub fn of_reply(http_status: u16, body: &str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        // Google wraps its error in a list. Others put theirs in the response or in its choice.
        let places = [
            &json["error"],
            &json[0]["error"],
            &json["response"]["error"],
            &json["choices"][0]["error"],
            &json["choices"][0]["finish_reason"],
        ];
        let error = places.into_iter().find(|error| !error.is_null()).unwrap_or(&json);
        let status = if http_status < 300 { status_within(error) } else { Some(http_status) };
        let words = text::shorten(body, 4000).to_lowercase().replace('_', " ");
        let summary = error["message"].as_str().or(error.as_str()).unwrap_or(body);
        let summary = text::printable(&text::shorten(&secret::redact(summary.trim()), 300))
            .replace('\n', " ");
        Self {
            kind: match status {
                Some(429) => Kind::RateLimit,
                None | Some(408 | 409 | 425 | 500..) => Kind::Transient,
                Some(_) => Kind::Refusal,
            },
            status,
            message: format!("HTTP {}: {summary}", status.unwrap_or(http_status)),
            retry_after: None,
            suspect: suspect(status, &words),
        }
    }
}

fn suspect(status: Option<u16>, words: &str) -> Option<Suspect> {
    let is_said = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    if let Some((suspect, _)) = ACCOUNT_WORDS.iter().find(|(_, phrases)| is_said(phrases)) {
        return Some(*suspect);
    }
    match status? {
        401 | 403 => Some(Suspect::Key),
        402 => Some(Suspect::Credit),
        // Gemini's paths have the word in them, and some servers quote the path that they lack.
        404 if words.replace("/models/", "").contains("model") => Some(Suspect::Model),
        300..=399 | 404 => Some(Suspect::Address),
        _ => None,
    }
}

/// The status that an error stands for, when it arrives in a reply whose own status was 200.
fn status_within(error: &Value) -> Option<u16> {
    if let Some(code @ 400..600) = error["code"].as_u64() {
        return Some(code as u16);
    }
    let names = [string(&error["type"]), string(&error["code"])].concat();
    if names.contains("rate_limit") {
        Some(429)
    } else if names.contains("invalid_") || names.contains("context_length") {
        Some(400)
    } else {
        None
    }
}
