//! The HTTP that an agent sees: paths, the token and the size of a request.

use std::convert::Infallible;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{
    HeaderMap, Method, StatusCode,
    body::Incoming,
    header::{AUTHORIZATION, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{
    format::Format,
    refusal::Refusal,
    request::Request,
    session::GatewaySession,
    sink::{self, Response},
};

const MAX_REQUEST_BYTES: usize = 16 << 20;
/// Bounds a request's headers, and what each connection holds.
const MAX_BUFFER_BYTES: usize = 128 << 10;

/// Answers requests until the connection ends. A broken one is the agent's own loss.
pub async fn serve(
    tap: &GatewaySession,
    connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) {
    let service = service_fn(|request| async { Ok::<_, Infallible>(respond(tap, request).await) });
    let mut server = http1::Builder::new();
    // Head and body go out in one write, which in a tunnel is one message.
    server.writev(false).auto_date_header(false).max_buf_size(MAX_BUFFER_BYTES);
    server.serve_connection(TokioIo::new(connection), service).await.ok();
}

async fn respond(tap: &GatewaySession, request: hyper::Request<Incoming>) -> Response {
    let is_anthropic = request.headers().contains_key("anthropic-version");
    let likely = if is_anthropic { Format::Messages } else { Format::Chat };
    let format = Format::at(path(&request)).unwrap_or(likely);
    route(tap, request).await.unwrap_or_else(|refusal| {
        let mut response = sink::whole(refusal.status(), refusal.body(format));
        // The official SDKs would send a request again after a 409.
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        response
    })
}

async fn route(
    tap: &GatewaySession,
    request: hyper::Request<Incoming>,
) -> Result<Response, Refusal> {
    if !tokens(request.headers()).any(|token| tap.accepts(token)) {
        return Err(Refusal::Unauthorized);
    }
    let model = &tap.config().name;
    match (request.method(), Format::at(path(&request))) {
        (&Method::POST, Some(format)) => {
            let turn = tap.turn().await?;
            let (head, body) = request.into_parts();
            let request = Request::vet(format, &head.headers, &read(body).await?, model)?;
            tap.call(request, turn).await
        }
        (&Method::GET, _) if path(&request) == "/models" => Ok(list_of(model)),
        _ => Err(Refusal::NotFound),
    }
}

/// The path without `/v1`, which clients add, leave out or double.
fn path(request: &hyper::Request<Incoming>) -> &str {
    request.uri().path().trim_start_matches("/v1").trim_end_matches('/')
}

/// What the request offers as its key, in OpenAI's way or in Anthropic's.
fn tokens(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let bearer = headers.get(AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then_some(token)
    });
    bearer.into_iter().chain(headers.get("x-api-key").map(HeaderValue::as_bytes))
}

async fn read(body: Incoming) -> Result<Bytes, Refusal> {
    match Limited::new(body, MAX_REQUEST_BYTES).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(Refusal::TooLarge(MAX_REQUEST_BYTES)),
        Err(error) => Err(Refusal::Invalid(format!("the request broke off: {error}"))),
    }
}

/// A list of the one model, with the fields of both OpenAI's list and Anthropic's.
fn list_of(model: &str) -> Response {
    let entry = json!({
        "id": model, "object": "model", "created": 0, "owned_by": "drydock",
        "type": "model", "display_name": model, "created_at": "1970-01-01T00:00:00Z",
    });
    let list = json!({"object": "list", "data": [entry], "has_more": false});
    sink::whole(StatusCode::OK, list.to_string())
}
