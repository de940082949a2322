//! Takes a verifier's connections. It opens TLS for the hosts that the cache serves, and leaves all
//! other traffic as it is.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode, server};
use hyper_util::rt::TokioIo;
use reqwest::Url;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, DuplexStream};
use tokio::time::timeout;
use tokio_util::either::Either;
use tracing::Instrument;

use super::authority::Authority;
use super::log::{Exchange, Fault, Outcome};
use super::mirrors::index_behind_alias;
use super::package_hosts::{host_of, origin_of};
use super::proxy::{Proxy, UNLISTED};
use super::reply::{self, Response};
use crate::proxy::{self as plain, is_local, log_end};
use crate::sandbox::Dialed;

/// The first byte of a TLS connection.
const TLS_HANDSHAKE: u8 = 0x16;
/// A client that is silent for this long may be waiting for its server to speak first.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(2);

type Server = Either<DuplexStream, tokio::net::TcpStream>;

/// Serves one connection to the proxy.
pub async fn serve(proxy: Arc<Proxy>, stream: DuplexStream) {
    let service =
        service_fn(|request| async { Ok::<_, Infallible>(answer(&proxy, request).await) });
    log_end(http().serve_connection(TokioIo::new(stream), service).with_upgrades().await);
}

fn http() -> server::conn::http1::Builder {
    let mut builder = server::conn::http1::Builder::new();
    builder.preserve_header_case(true).title_case_headers(true).auto_date_header(false);
    builder.max_buf_size(128 << 10);
    builder
}

async fn answer(proxy: &Arc<Proxy>, request: Request<Incoming>) -> Response {
    let is_connect = request.method() == Method::CONNECT;
    let target = request.uri().to_string();
    let url = Url::parse(&if is_connect { format!("https://{target}") } else { target });
    let Some(url) = url.ok().filter(|url| matches!(url.scheme(), "http" | "https")) else {
        return reply::message(StatusCode::BAD_REQUEST, "this is a proxy");
    };
    let is_served =
        proxy.serves(&url).await || is_connect && proxy.serves(&without_tls(&url)).await;
    if is_served && !is_connect {
        return proxy.answer(url, request).await;
    }
    if is_served && !is_left_closed(proxy, &url) {
        let proxy = proxy.clone();
        let open = async move { log_end(open(proxy, url, request).await) };
        tokio::spawn(open.in_current_span());
        return Response::default();
    }

    let place = proxy.session.begin(Exchange::new(request.method(), &url));
    let (server, is_outside) = match connect(proxy, &url, place).await {
        Ok(connected) => connected,
        Err(fault) => return proxy.refuse(place, &url, &fault),
    };
    if is_connect {
        tokio::spawn(async { log_end(plain::tunnel(request, server).await) }.in_current_span());
        return Response::default();
    }
    match plain::forward(request, server).await {
        Ok(response) => {
            if is_outside && response.status().is_server_error() {
                proxy.note_forwarded(place, response.status());
            }
            response.map(|body| body.map_err(io::Error::other).boxed_unsync())
        }
        Err(error) => reply::message(StatusCode::BAD_GATEWAY, &format!("{error:#}")),
    }
}

/// Whether to tunnel TLS to a host that the cache serves. Opening it has a risk, since the client may
/// not trust the cache, and no gain if the record has nothing from that host.
fn is_left_closed(proxy: &Proxy, origin: &Url) -> bool {
    let session = &proxy.session;
    if !proxy.may_go_out(origin) || index_behind_alias(origin).is_some() {
        return false;
    }
    if session.tls().tunnelled.contains(&origin_of(origin)) {
        return true;
    }
    let is_recorded =
        [origin, &without_tls(origin)].iter().any(|it| session.has_origin(&origin_of(it)));
    let is_closed = !is_recorded && !session.is_recording() && !proxy.access.names(host_of(origin));
    if is_closed {
        session.note_miss();
    }
    is_closed
}

/// Connects to a server for traffic that the cache leaves alone.
///
/// The container itself tries first, so that it reaches all that it would with no proxy. Also says
/// whether the server is outside the trial, where the agent cannot have broken it.
async fn connect(proxy: &Proxy, url: &Url, place: usize) -> Result<(Server, bool), Fault> {
    let host = host_of(url);
    let port = url.port_or_known_default().unwrap_or(80);
    let is_named = proxy.access.names(host);
    let from_this_machine = || async {
        plain::connect(host, port, is_named).await.map_err(|(status, why)| {
            let is_down =
                status == StatusCode::BAD_GATEWAY && (is_named || !may_be_inside(proxy, host));
            Fault::new(if is_down { Outcome::Failed } else { Outcome::Refused }, why)
        })
    };
    let dialed = if is_named { Dialed::Unknown } else { proxy.container.dial(host, port).await };
    let connected = match dialed {
        Dialed::Connected(stream, address) => {
            // The agent can point any name at a server of its own.
            let is_renamed = host.parse::<IpAddr>().is_err() && !is_public(address);
            (Either::Left(stream), !is_renamed && !may_be_inside(proxy, host))
        }
        _ if !proxy.may_go_out(url) => return Err(proxy.kept_in(url, Outcome::Refused, UNLISTED)),
        Dialed::Failed(why) if proxy.container.is_online => {
            if !may_be_inside(proxy, host) {
                from_this_machine().await?;
            }
            return Err(Fault::new(Outcome::Refused, why));
        }
        _ => (Either::Right(from_this_machine().await?), true),
    };
    proxy.session.update(place, |exchange| exchange.outcome = Outcome::Forwarded);
    Ok(connected)
}

/// Whether `host` may be the container or one of its services.
fn may_be_inside(proxy: &Proxy, host: &str) -> bool {
    match host.parse::<IpAddr>() {
        Ok(address) => is_local(address) || proxy.container.has_services && !is_public(address),
        Err(_) => !host.contains('.') || host.ends_with(".localhost") || host.ends_with(".local"),
    }
}

fn is_public(address: IpAddr) -> bool {
    let is_private = match address.to_canonical() {
        IpAddr::V4(v4) => v4.is_private(),
        IpAddr::V6(v6) => v6.is_unique_local(),
    };
    !is_private && !is_local(address)
}

/// Answers the requests inside a `CONNECT`, as if the cache were the server at `origin`.
async fn open(proxy: Arc<Proxy>, origin: Url, request: Request<Incoming>) -> Result<()> {
    let mut client = BufReader::new(TokioIo::new(hyper::upgrade::on(request).await?));
    let begin = || proxy.session.begin(Exchange::new(&Method::CONNECT, &origin));
    let may_be_other = origin.port().is_some() && proxy.may_go_out(&origin);
    let patience = if may_be_other { FIRST_BYTE_TIMEOUT } else { Duration::MAX };
    match timeout(patience, client.fill_buf()).await {
        Ok(Ok([TLS_HANDSHAKE, ..])) => {}
        Ok(Ok([]) | Err(_)) => return Ok(()),
        // npm sends plain HTTP through a tunnel too.
        Ok(Ok(start)) if is_download(start) => {
            return serve_inside(&proxy, &without_tls(&origin), client).await;
        }
        _ => {
            let place = begin();
            let connected = connect(&proxy, &origin, place).await;
            let connected = connected.inspect_err(|fault| _ = proxy.refuse(place, &origin, fault));
            if let Ok((mut server, _)) = connected {
                tokio::io::copy_bidirectional(&mut client, &mut server).await?;
            }
            return Ok(());
        }
    }
    match Authority::get()?.acceptor(host_of(&origin))?.accept(client).await {
        Ok(client) => serve_inside(&proxy, &origin, client).await,
        Err(error) => {
            let is_alert = error.kind() == io::ErrorKind::InvalidData;
            let outcome = if is_alert { Outcome::Untrusted } else { Outcome::HungUp };
            let fault = Fault::new(outcome, "its client does not trust the download cache");
            proxy.session.update(begin(), |exchange| exchange.fail(&fault));
            Err(error.into())
        }
    }
}

/// The same host and port, for plain HTTP.
fn without_tls(origin: &Url) -> Url {
    let mut plain = origin.clone();
    // Neither can fail for a URL that has a host.
    _ = plain.set_scheme("http");
    _ = plain.set_port(origin.port_or_known_default());
    plain
}

/// Whether a connection that begins with these bytes is HTTP, and stays that.
fn is_download(start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(start).to_lowercase();
    let is_http = start.lines().next().is_some_and(|line| line.contains(" http/1."));
    is_http
        && (start.starts_with("get ") || start.starts_with("head "))
        && !start.contains("\nupgrade:")
}

async fn serve_inside(
    proxy: &Arc<Proxy>,
    origin: &Url,
    client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<()> {
    let service = service_fn(|request: Request<Incoming>| async {
        let mut url = origin.clone();
        url.set_path(request.uri().path());
        url.set_query(request.uri().query());
        Ok::<_, Infallible>(proxy.answer(url, request).await)
    });
    Ok(http().serve_connection(TokioIo::new(client), service).await?)
}
