//! Keeps other web pages away from the jobs, and the jobs' files from acting as pages.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{self, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::error::ApiError;

const HEADERS: [(&str, &str); 6] = [
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];
/// For every answer but the page, which states its own policy. Nothing in it can run or load.
const INERT: &str = "sandbox; default-src 'none'";

/// Wraps every route.
pub async fn guard(request: Request, next: Next) -> Response {
    with_safe_headers(match check(&request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    })
}

/// Keeps an answer out of caches, frames and other sites' pages.
pub fn with_safe_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    for (name, value) in HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers.entry(header::CONTENT_SECURITY_POLICY).or_insert(HeaderValue::from_static(INERT));
    response
}

fn check(request: &Request) -> Result<(), ApiError> {
    let header = |name| request.headers().get(name).map(|it| it.to_str().unwrap_or_default());
    let host = header("host").unwrap_or_default();
    // A page can point a name of its own at 127.0.0.1, and would then count as the viewer's origin.
    let named = request.uri().authority().map(Authority::as_str);
    if !is_loopback(host) || !named.is_none_or(is_loopback) {
        let message = "The viewer answers only to localhost and to loopback addresses.";
        return Err(ApiError::new(StatusCode::FORBIDDEN, message));
    }
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "The viewer only reads."));
    }
    let is_foreign = header("origin").is_some_and(|it| it.strip_prefix("http://") != Some(host))
        || header("sec-fetch-site").is_some_and(|it| !["same-origin", "none"].contains(&it));
    // Another site may link to the page, which holds no data.
    let is_link =
        header("sec-fetch-dest") == Some("document") && !request.uri().path().starts_with("/api/");
    if is_foreign && !is_link {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "The viewer answers no other site."));
    }
    Ok(())
}

/// The port is not checked, since it may have been forwarded from another.
fn is_loopback(authority: &str) -> bool {
    let Ok(parsed) = authority.parse::<Authority>() else { return false };
    let host = parsed.host();
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    let is_local =
        host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|it| it.is_loopback());
    is_local && !authority.contains('@')
}
