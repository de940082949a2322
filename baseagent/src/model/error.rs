//! Classifies a provider's errors by what the agent can do about them.

use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde_json::Value;

/// How providers say that the prompt does not fit, in a message, a type or a code.
const TOO_LONG_PHRASES: &[&str] = &[
    "context_length_exceeded",
    "context length",
    "context window",
    "context size",
    "context limit",
    "exceed_context_size",
    "prompt is too long",
    "input is too long",
    "maximum prompt length",
    "exceeds the maximum number of tokens",
    "maximum allowed input length",
    "reduce the length of the messages",
    "exceeded model token limit",      // Kimi
    "context_window_exceeded",         // z.ai
    "prompt exceeds max length",       // z.ai
    "prompt too long",                 // z.ai
    "prompt 超长",                     // z.ai, in China
    "range of input length should be", // DashScope
];
/// How providers say that they take pictures, but not this many.
const TOO_MANY_PICTURES_PHRASES: &[&str] =
    &["too many images", "too much media", "many-image", "image(s) may be provided"];

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ModelError {
    pub kind: ErrorKind,
    pub message: String,
    /// The delay that the response asked for.
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ErrorKind {
    /// The same request may work later.
    Transient,
    /// The prompt does not fit the model's window.
    TooLong,
    /// The request has too many bytes or pictures, however few its tokens.
    TooLarge,
    /// A thinking block no longer matches the conversation before it.
    StaleThinking,
    /// The model or its server takes no pictures.
    Pictures,
    /// The gateway's limit on cost or calls is reached.
    Budget,
    Permanent,
}

impl ModelError {
    pub(super) fn transient(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Transient, message: message.into(), retry_after: None }
    }

    pub(super) fn from_status(status: u16, body: &str) -> Self {
        let lower = body.to_lowercase();
        let contains_any = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        let kind = match status {
            _ if contains_any(&["budget_exceeded"]) => ErrorKind::Budget,
            _ if contains_any(&["replay_mismatch", "insufficient_quota"]) => ErrorKind::Permanent,
            408 | 429 => ErrorKind::Transient,
            _ if contains_any(TOO_LONG_PHRASES) => ErrorKind::TooLong,
            413 => ErrorKind::TooLarge,
            _ if contains_any(TOO_MANY_PICTURES_PHRASES) => ErrorKind::TooLarge,
            _ if contains_any(&["bound to a different conversation"]) => ErrorKind::StaleThinking,
            400 | 404 | 415 | 422 if contains_any(&["image", "multimodal"]) => ErrorKind::Pictures,
            // These are llama.cpp's, for chat completions and for the Responses API.
            400 | 500 if contains_any(&["image input", "should be 'input text'"]) => {
                ErrorKind::Pictures
            }
            500.. => ErrorKind::Transient,
            _ => ErrorKind::Permanent,
        };
        Self { kind, message: format!("HTTP {status}: {:.600}", body.trim()), retry_after: None }
    }

    /// Applies what the response's headers say about retrying. drydock's gateway sends
    /// `x-should-retry: false` once its own retries have failed.
    pub(super) fn with_retry_advice(mut self, headers: &HeaderMap) -> Self {
        let is_final = headers.get("x-should-retry").is_some_and(|value| value == "false");
        if is_final && self.kind == ErrorKind::Transient {
            self.kind = ErrorKind::Permanent;
        }
        Self { retry_after: retry_after(headers), ..self }
    }

    /// Fails if a response with status 200, or an event of its stream, reports an error. A router
    /// that passes on another provider's error puts the real status in `error.code`.
    pub(super) fn check_inside(body: &Value) -> Result<(), Self> {
        let error = match &body["error"] {
            Value::Null if body["type"] == "error" => body,
            Value::Null => return Ok(()),
            error => error,
        };
        let status = match error["code"].as_u64() {
            Some(code @ 400..600) => code as u16,
            _ if error["type"] == "invalid_request_error" || error["code"] == "invalid_prompt" => {
                400
            }
            _ => 500,
        };
        let message = format!("an error inside HTTP 200: {:.600}", error.to_string());
        Err(Self { message, ..Self::from_status(status, &error.to_string()) })
    }

    /// Whether the request was refused for good, in these lowercase words.
    pub(super) fn refuses_with(&self, words: &str) -> bool {
        self.kind == ErrorKind::Permanent && self.message.to_lowercase().contains(words)
    }
}

impl From<reqwest::Error> for ModelError {
    fn from(error: reqwest::Error) -> Self {
        let first: &dyn std::error::Error = &error;
        let causes = std::iter::successors(Some(first), |error| error.source());
        Self::transient(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}

/// The delay that the provider asks for before a retry, which it gives in milliseconds, in seconds
/// or as a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let number = |name, unit: f64| {
        Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * unit).ok()
    };
    number("retry-after-ms", 0.001).or_else(|| number(RETRY_AFTER.as_str(), 1.0)).or_else(|| {
        let date = httpdate::parse_http_date(header(RETRY_AFTER.as_str())?).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}

#[cfg(test)]
mod tests {
    use super::ErrorKind::*;
    use super::*;

    #[test]
    fn errors_are_sorted_by_what_can_be_done() {
        for (status, body, kind) in [
            (400, r#"{"error":{"code":"context_length_exceeded"}}"#, TooLong),
            (400, "prompt is too long: 210000 tokens > 200000 maximum", TooLong),
            (400, r#"{"error":{"type":"exceed_context_size_error"}}"#, TooLong),
            (400, "Invalid request: Your request exceeded model token limit: 262144", TooLong),
            (400, r#"{"error":{"code":"1261","message":"Prompt exceeds max length"}}"#, TooLong),
            (400, "InvalidParameter: Range of input length should be [1, 129024]", TooLong),
            (413, "request_too_large", TooLarge),
            (400, "At most 4 image(s) may be provided in one request.", TooLarge),
            (429, "too many tokens for this context window per minute", Transient),
            (429, r#"{"error":{"code":"insufficient_quota"}}"#, Permanent),
            (529, "overloaded_error", Transient),
            (500, "image input is not supported", Pictures),
            (400, "Output of tool call should be 'Input text'", Pictures),
            (402, r#"{"error":{"type":"budget_exceeded"}}"#, Budget),
            (409, r#"{"error":{"type":"replay_mismatch","message":"context size"}}"#, Permanent),
            (401, "bad key", Permanent),
        ] {
            assert_eq!(ModelError::from_status(status, body).kind, kind, "{status} {body}");
        }
    }

    #[test]
    fn retry_after_takes_seconds_and_dates_and_ignores_nonsense() {
        let wait =
            |text: &str| retry_after(&HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]));
        assert_eq!(wait("1.5"), Some(Duration::from_millis(1500)));
        let later = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(100));
        assert!((90..=100).contains(&wait(&later).unwrap().as_secs()));
        assert_eq!([wait("-1"), wait("NaN"), wait("soon")], [None; 3]);
    }
}
