//! Wraps every route: it limits each address, and protects and counts every answer.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::error::Cause;
use super::state::Shared;
use crate::guard::with_safe_headers;

/// Routes can get the request's [`Client`](super::limits::Client) as an extension.
pub async fn guard(
    State(shared): State<Arc<Shared>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Response {
    let client = shared.limits.client_of(peer.ip(), request.headers());
    request.extensions_mut().insert(client);
    let response = match client.map(|address| shared.limits.requests.check(&address)) {
        Some(Err(refusal)) => refusal.into_response(),
        _ => next.run(request).await,
    };
    if let Some(Cause(cause)) = response.extensions().get() {
        shared.options.events.warn(format!("a request failed: {cause}"));
    }
    shared.counters.count_response(response.status().as_u16());
    with_safe_headers(response)
}
