//! Wraps every route: it limits each address, and protects and counts every answer.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::error::{Answer, Cause, Refusal};
use super::limits::Client;
use super::routes::page;
use super::state::Shared;
use crate::guard::with_safe_headers;

/// Routes can get the request's [`Client`] as an extension.
pub async fn guard(
    State(shared): State<Arc<Shared>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Response {
    let client = shared.limits.client_of(peer.ip(), request.headers());
    request.extensions_mut().insert(client);
    let is_navigation = request.headers().get("sec-fetch-dest").is_some_and(|it| it == "document");
    let mut response = match admit(&shared, client) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    // At an address that is not its own, the page offers to sign in.
    if is_navigation && response.status() == StatusCode::UNAUTHORIZED {
        response = (StatusCode::UNAUTHORIZED, page().await).into_response();
    }
    if let Some(Cause(cause)) = response.extensions().get() {
        shared.options.events.warn(format!("a request failed: {cause}"));
    }
    shared.counters.count_response(response.status().as_u16());
    with_safe_headers(response)
}

fn admit(shared: &Shared, client: Client) -> Answer<()> {
    if shared.limits.is_container(client) {
        let message = "the server answers no container on its own machine, since agents run in those; \
                       if this one is a proxy, name it with --proxy";
        return Err(Refusal::new(StatusCode::FORBIDDEN, "container", message));
    }
    client.map_or(Ok(()), |address| shared.limits.requests.check(&address))
}
