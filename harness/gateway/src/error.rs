//! The errors that the gateway itself sends to an agent.

use drydock_core::text;
use hyper::StatusCode;

use crate::format::{FORMATS, Format};
use crate::policy::Reason;

/// Why a call gets no answer from the model.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Invalid(String),
    #[error("the API key is not this trial's token, or the trial is over")]
    Unauthorized,
    #[error("{0}")]
    Budget(String),
    #[error("{request} is not forwarded: {reason}. The model answers POST {}", endpoints())]
    NotFound { request: String, reason: Reason },
    #[error("the gateway has no WebSocket; send the request with POST")]
    WebSocket,
    #[error("{0}")]
    ReplayMismatch(String),
    #[error("the request is larger than {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("{0}")]
    Provider(String),
}

impl ApiError {
    /// The status and the body with which a provider of `format` would report this error.
    pub fn render(&self, format: &Format) -> (StatusCode, String) {
        let (status, kind) = match self {
            Self::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid_request_error"),
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "authentication_error"),
            Self::Budget(_) => (StatusCode::PAYMENT_REQUIRED, "budget_exceeded"),
            Self::NotFound { .. } => (StatusCode::NOT_FOUND, "not_found_error"),
            Self::WebSocket => (StatusCode::UPGRADE_REQUIRED, "invalid_request_error"),
            Self::ReplayMismatch(_) => (StatusCode::CONFLICT, "replay_mismatch"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "request_too_large"),
            Self::Provider(_) => (StatusCode::BAD_GATEWAY, "api_error"),
        };
        let message = format!("drydock: {}", text::shorten(&self.to_string(), 1000));
        (status, format.codec.error_body(status.as_u16(), kind, &message).to_string())
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Invalid(format!("the request is not valid JSON: {error}"))
    }
}

/// The path of each format, as "A, B and C".
fn endpoints() -> String {
    let path = |format: &&Format| [format.added_version.unwrap_or("/v1"), format.path].concat();
    let mut paths: Vec<_> = FORMATS.iter().map(path).collect();
    let last = paths.pop().unwrap_or_default();
    format!("{} and {last}", paths.join(", "))
}
