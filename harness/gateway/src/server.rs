//! The HTTP server that an agent talks to. It checks a request's token, path and size.

use std::convert::Infallible;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HeaderValue, UPGRADE};
use hyper::server::conn::http1;
use hyper::{HeaderMap, Method, StatusCode, service};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tracing::debug;

use crate::error::ApiError;
use crate::format::{self, FORMATS, Format};
use crate::request::Request;
use crate::session::GatewaySession;
use crate::sink::{Response, json_response};

const MAX_REQUEST_BYTES: usize = 16 << 20;
/// Limits the size of a request's headers, and the memory that each connection holds.
const MAX_BUFFER_BYTES: usize = 128 << 10;

type HttpRequest = hyper::Request<Incoming>;

impl GatewaySession {
    /// Serves HTTP/1 on one connection, until the agent closes it or the session is closed.
    pub async fn serve(self, connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let service = service::service_fn(|request| respond(&self, request));
        let mut server = http1::Builder::new();
        // The head and the body go out in one write, so a tunnel carries them as one message.
        server.writev(false).auto_date_header(false).max_buf_size(MAX_BUFFER_BYTES);
        let serving = server.serve_connection(TokioIo::new(connection), service);
        if let Some(Err(error)) = self.run_connection(serving).await {
            debug!("the agent's connection to the gateway broke: {error}");
        }
    }
}

async fn respond(session: &GatewaySession, request: HttpRequest) -> Result<Response, Infallible> {
    let format = format_at(&request).unwrap_or_else(|| format::guess(request.headers()));
    Ok(match route(session, request).await {
        Ok(response) => response,
        // Codex tries a WebSocket first, and only this status makes it fall back at once. That is
        // part of a healthy run, so it does not count as a refused call.
        Err(error @ ApiError::WebSocket) => {
            let (status, body) = error.render(format);
            json_response(status, body)
        }
        Err(error) => session.refuse(format, &error).await,
    })
}

async fn route(session: &GatewaySession, request: HttpRequest) -> Result<Response, ApiError> {
    if !tokens(request.headers()).any(|token| session.accepts(token)) {
        return Err(ApiError::Unauthorized);
    }
    match (request.method(), format_at(&request)) {
        (&Method::POST, Some(format)) => {
            let slot = session.wait_for_slot().await?;
            let (head, body) = request.into_parts();
            let request = Request::new(format, &head.headers, &read(body).await?, session.model())?;
            session.call(request, slot).await
        }
        (&Method::GET, _) if request.headers().contains_key(UPGRADE) => Err(ApiError::WebSocket),
        (&Method::GET, _) if path(&request) == "/models" => Ok(model_list(session.model())),
        _ => Err(ApiError::NotFound),
    }
}

/// The path without `/v1`, which clients may send once, twice or not at all.
fn path(request: &HttpRequest) -> &str {
    request.uri().path().trim_start_matches("/v1").trim_end_matches('/')
}

fn format_at(request: &HttpRequest) -> Option<&'static Format> {
    FORMATS.iter().copied().find(|format| format.path == path(request))
}

/// What the request offers as its key: a bearer token, or the value of any format's key header.
fn tokens(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let bearer = headers.get(AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then_some(token)
    });
    let others = FORMATS.iter().filter_map(|format| headers.get(format.key_header?));
    bearer.into_iter().chain(others.map(HeaderValue::as_bytes))
}

async fn read(body: Incoming) -> Result<Bytes, ApiError> {
    match Limited::new(body, MAX_REQUEST_BYTES).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(ApiError::TooLarge(MAX_REQUEST_BYTES)),
        Err(error) => Err(ApiError::Invalid(format!("the request broke off: {error}"))),
    }
}

/// A list of the one model, with the fields of both OpenAI's list and Anthropic's.
fn model_list(model: &str) -> Response {
    let entry = json!({
        "id": model, "object": "model", "created": 0, "owned_by": "drydock",
        "type": "model", "display_name": model, "created_at": "1970-01-01T00:00:00Z",
    });
    let list = json!({"object": "list", "data": [entry], "has_more": false});
    json_response(StatusCode::OK, list.to_string())
}
