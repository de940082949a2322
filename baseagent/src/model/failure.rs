//! Sorts a provider's errors by what the agent can do about them.

use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde_json::Value;

/// How providers say that the prompt does not fit, in a message, a type or a code.
const TOO_LONG: &[&str] = &[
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
];

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    pub kind: FailureKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FailureKind {
    /// The same request may work later.
    Transient,
    TooLong,
    /// The model or its server takes no pictures.
    Pictures,
    Budget,
    Permanent,
}

impl Failure {
    pub(super) fn transient(message: impl Into<String>) -> Self {
        Self { kind: FailureKind::Transient, message: message.into() }
    }

    pub(super) fn from_status(status: u16, body: &str) -> Self {
        let lower = body.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        let kind = match status {
            _ if says(&["budget_exceeded"]) => FailureKind::Budget,
            _ if says(&["replay_mismatch", "insufficient_quota"]) => FailureKind::Permanent,
            408 | 429 => FailureKind::Transient,
            413 => FailureKind::TooLong,
            _ if says(TOO_LONG) => FailureKind::TooLong,
            400 | 404 | 415 | 422 if says(&["image", "multimodal"]) => FailureKind::Pictures,
            500 if says(&["image input"]) => FailureKind::Pictures,
            500.. => FailureKind::Transient,
            _ => FailureKind::Permanent,
        };
        Self { kind, message: format!("HTTP {status}: {:.600}", body.trim()) }
    }

    /// The `error` in a response that came as HTTP 200. Routers put the real status in its code.
    pub(super) fn inside_success(holder: &Value) -> Self {
        let error = &holder["error"];
        let code = error["code"].as_u64().filter(|code| (400..600).contains(code));
        let kind = Self::from_status(code.unwrap_or(500) as u16, &error.to_string()).kind;
        Self { kind, message: format!("an error inside HTTP 200: {:.600}", error.to_string()) }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let first: &dyn std::error::Error = &error;
        let causes = std::iter::successors(Some(first), |error| error.source());
        Self::transient(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}

/// How long the provider asks to be left alone, in seconds, in milliseconds or as a date.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let number = |name, unit: f64| {
        Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * unit).ok()
    };
    number("retry-after-ms", 0.001).or_else(|| number(RETRY_AFTER.as_str(), 1.0)).or_else(|| {
        let date = httpdate::parse_http_date(header(RETRY_AFTER.as_str())?).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}

/// Half a second, doubling up to half a minute, less up to half so that agents spread out.
pub(super) fn backoff(attempt: u32) -> Duration {
    let full = Duration::from_millis(500 << attempt.min(6)).min(Duration::from_secs(30));
    full.mul_f64(1.0 - fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::{FailureKind::*, *};

    #[test]
    fn errors_are_sorted_by_what_can_be_done() {
        for (status, body, kind) in [
            (400, r#"{"error":{"code":"context_length_exceeded"}}"#, TooLong),
            (400, "prompt is too long: 210000 tokens > 200000 maximum", TooLong),
            (400, r#"{"error":{"type":"exceed_context_size_error"}}"#, TooLong),
            (413, "request_too_large", TooLong),
            (429, "too many tokens for this context window per minute", Transient),
            (429, r#"{"error":{"code":"insufficient_quota"}}"#, Permanent),
            (529, "overloaded_error", Transient),
            (500, "image input is not supported", Pictures),
            (402, r#"{"error":{"type":"budget_exceeded"}}"#, Budget),
            (409, r#"{"error":{"type":"replay_mismatch","message":"context size"}}"#, Permanent),
            (401, "bad key", Permanent),
        ] {
            assert_eq!(Failure::from_status(status, body).kind, kind, "{status} {body}");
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
