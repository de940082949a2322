//! The HTTP server that an agent talks to. It checks a request's token, path and size.

use std::convert::Infallible;

use bytes::Bytes;
use drydock_core::text;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HeaderValue, UPGRADE};
use hyper::server::conn::http1;
use hyper::{HeaderMap, Method, StatusCode, service};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tracing::debug;

use crate::error::ApiError;
use crate::format::{self, Endpoint, FORMATS, GEMINI, Purpose};
use crate::listing::Listing;
use crate::policy;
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
    let endpoint = format::endpoint_at(path(&request));
    let format = endpoint.map_or_else(|| format::guess(request.headers()), |it| it.format);
    Ok(match route(session, endpoint, request).await {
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

async fn route(
    session: &GatewaySession,
    endpoint: Option<Endpoint>,
    request: HttpRequest,
) -> Result<Response, ApiError> {
    let in_query = query(&request, "key").map(str::as_bytes);
    if !tokens(request.headers()).chain(in_query).any(|token| session.accepts(token)) {
        return Err(ApiError::Unauthorized);
    }
    let path = path(&request);
    match (request.method(), endpoint) {
        (&Method::POST, Some(endpoint)) => {
            if endpoint.purpose == Purpose::Stream && query(&request, "alt") != Some("sse") {
                return Err(ApiError::Invalid(
                    "add ?alt=sse, since only events are streamed".into(),
                ));
            }
            let slot = session.wait_for_slot().await?;
            let (head, body) = request.into_parts();
            let request =
                Request::new(endpoint, &head.headers, &read(body).await?, session.config())?;
            session.call(request, slot).await
        }
        (&Method::GET, Some(_)) if request.headers().contains_key(UPGRADE) => {
            Err(ApiError::WebSocket)
        }
        (&Method::GET, None) if path == "/models" || path.starts_with("/models/") => {
            let is_for_google = format::guess(request.headers()) == GEMINI || in_query.is_some();
            let model =
                Listing { name: &session.config().name, limits: session.model_limits().await };
            let body = if path == "/models" {
                model.list(is_for_google)
            } else {
                model.entry(is_for_google)
            };
            Ok(json_response(StatusCode::OK, body.to_string()))
        }
        (method, _) => Err(ApiError::NotFound {
            request: text::shorten(&format!("{method} {}", request.uri().path()), 100),
            reason: policy::reason_against_path(path),
        }),
    }
}

/// The path without its version, which clients may send once, twice or not at all.
fn path(request: &HttpRequest) -> &str {
    let mut path = request.uri().path().trim_end_matches('/');
    // `/openai` is where Google keeps its chat completions.
    let prefixes = ["/v1", "/v1beta", "/v1alpha", "/openai"];
    while let Some(rest) =
        prefixes.iter().find_map(|it| path.strip_prefix(it).filter(|rest| rest.starts_with('/')))
    {
        path = rest;
    }
    path
}

fn query<'a>(request: &'a HttpRequest, name: &str) -> Option<&'a str> {
    request.uri().query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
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
