//! The errors that the gateway itself answers with.

use hyper::StatusCode;
use serde_json::json;

use super::format::Format;
use drydock_core::text;

/// Why a call gets no answer from the model.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("the API key is not this trial's token, or the trial is over")]
    Unauthorized,
    #[error("{0}")]
    Budget(String),
    #[error("only POST /v1/chat/completions, /v1/responses and /v1/messages are forwarded")]
    NotFound,
    #[error("{0}")]
    ReplayMismatch(String),
    #[error("the request is larger than {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("{0}")]
    Provider(String),
}

impl Refusal {
    pub fn status(&self) -> StatusCode {
        self.class().0
    }

    fn class(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid_request_error"),
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "authentication_error"),
            Self::Budget(_) => (StatusCode::PAYMENT_REQUIRED, "budget_exceeded"),
            Self::NotFound => (StatusCode::NOT_FOUND, "not_found_error"),
            Self::ReplayMismatch(_) => (StatusCode::CONFLICT, "replay_mismatch"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "request_too_large"),
            Self::Provider(_) => (StatusCode::BAD_GATEWAY, "api_error"),
        }
    }

    /// The error as a provider of `format` would write it.
    pub fn body(&self, format: Format) -> String {
        let kind = self.class().1;
        let message = format!("drydock: {}", text::shorten(&self.to_string(), 1000));
        let envelope = match format {
            Format::Chat | Format::Responses => {
                json!({"error": {"type": kind, "code": kind, "message": message, "param": null}})
            }
            Format::Messages => {
                json!({"type": "error", "error": {"type": kind, "message": message}})
            }
        };
        envelope.to_string()
    }
}
