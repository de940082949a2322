//! Why a request gets no answer but a status and a [`Problem`].

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use drydock_runner::inputs::challenge::Denial;
use jiff::Timestamp;

use super::api::Problem;

pub type Answer<T = Response> = Result<T, Refusal>;

#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    problem: Problem,
    retry_after: Option<Duration>,
    cause: Option<Cause>,
}

/// What went wrong on this machine. It may name paths, so it goes to the organizer and not to the client.
#[derive(Clone, Debug)]
pub struct Cause(pub Arc<str>);

impl Refusal {
    pub fn new(status: StatusCode, code: &str, message: impl Into<String>) -> Self {
        let problem = Problem { error: code.to_owned(), message: message.into() };
        Self { status, problem, retry_after: None, cause: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", message)
    }

    pub fn missing(what: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", format!("there is no such {what}"))
    }

    pub fn too_many(what: &str, wait: Duration) -> Self {
        let message = format!("too many {what}; try again in {} s", whole_seconds(wait));
        Self::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", message).retry_after(wait)
    }

    pub fn too_slow() -> Self {
        Self::new(StatusCode::REQUEST_TIMEOUT, "too_slow", "the request's body came too slowly")
    }

    pub fn too_large(limit: u64) -> Self {
        let message = format!("the request's body may have at most {limit} bytes");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    }

    pub fn code(&self) -> &str {
        &self.problem.error
    }

    fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    fn failed(cause: anyhow::Error) -> Self {
        let message = "the server could not do that, and its organizer has been told; try again";
        let refusal = Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message);
        Self { cause: Some(Cause(format!("{cause:#}").into())), ..refusal }
    }
}

fn whole_seconds(wait: Duration) -> u64 {
    wait.as_secs_f64().ceil() as u64
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        let message = denial.to_string();
        match denial {
            Denial::Rejected(rule) => {
                Self::new(StatusCode::UNPROCESSABLE_ENTITY, &rule.code.to_string(), rule.message)
            }
            Denial::Late(_) => Self::new(StatusCode::CONFLICT, "late", message),
            Denial::OverQuota(quota) => {
                let wait = quota.resets_at.duration_since(Timestamp::now()).unsigned_abs();
                Self::new(StatusCode::TOO_MANY_REQUESTS, "over_quota", message).retry_after(wait)
            }
            Denial::NoRoom(_) => Self::new(StatusCode::CONFLICT, "no_room", message),
            Denial::Invalid(_) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid", message),
            Denial::Conflict(_) => Self::new(StatusCode::CONFLICT, "conflict", message),
            Denial::Missing(what) => Self::missing(what),
            Denial::Failed(cause) => Self::failed(cause),
        }
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(cause: anyhow::Error) -> Self {
        Self::failed(cause)
    }
}

impl From<std::io::Error> for Refusal {
    fn from(cause: std::io::Error) -> Self {
        Self::failed(cause.into())
    }
}

impl From<tokio::task::JoinError> for Refusal {
    fn from(cause: tokio::task::JoinError) -> Self {
        Self::failed(cause.into())
    }
}

impl From<QueryRejection> for Refusal {
    fn from(rejection: QueryRejection) -> Self {
        Self::invalid(rejection.body_text())
    }
}

impl From<PathRejection> for Refusal {
    fn from(_: PathRejection) -> Self {
        Self::missing("id")
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.problem)).into_response();
        if let Some(wait) = self.retry_after {
            response.headers_mut().insert(header::RETRY_AFTER, whole_seconds(wait).into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            let scheme = HeaderValue::from_static("Bearer");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, scheme);
        }
        if let Some(cause) = self.cause {
            response.extensions_mut().insert(cause);
        }
        response
    }
}
