//! The HTTP proxy through which an offline container reaches what its policy allows.

use std::net::{IpAddr, UdpSocket};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use drydock_bridge::ReadFile;
use drydock_core::{Failure, Host, NetworkPolicy, Variables};
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode, client, server};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tracing::Instrument;

use crate::sandbox::{ROOT, Sandbox};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A server's response, or one of the proxy's own.
type Response = hyper::Response<Either<Incoming, String>>;

/// Serves a proxy in `sandbox` until the phase ends, if `policy` needs one. Returns the variables
/// that lead programs to it.
pub async fn open_proxy(sandbox: &Sandbox, policy: &NetworkPolicy) -> Result<Variables, Failure> {
    open_watched_proxy(sandbox, policy, |_| {}).await
}

/// Like [`open_proxy`], and tells `reached` of each host that a program reaches.
pub async fn open_watched_proxy(
    sandbox: &Sandbox,
    policy: &NetworkPolicy,
    reached: impl Fn(&str) + Send + Sync + 'static,
) -> Result<Variables, Failure> {
    let allowlist = match policy {
        NetworkPolicy::Allowlist(hosts) => Some(hosts.clone()),
        NetworkPolicy::Public if !sandbox.is_online() => None,
        _ => return Ok(Variables::new()),
    };
    let proxy = Arc::new(Proxy { allowlist, reached: Box::new(reached) });
    let port = sandbox.listen(0, move |stream| serve(stream, proxy.clone())).await?;
    proxy_variables(sandbox, port).await
}

/// The variables that lead programs to a proxy on `port`, unless they ask for the container itself
/// or one of its services.
pub(crate) async fn proxy_variables(sandbox: &Sandbox, port: u16) -> Result<Variables, Failure> {
    let user = Some(ROOT.into());
    let read = ReadFile { path: "/etc/hosts".into(), offset: 0, length: Some(16 << 10), user };
    let hosts = sandbox.try_call(read, Duration::ZERO).await?.unwrap_or_default().data;
    let hosts = hosts.text();
    let entries =
        hosts.lines().flat_map(|line| line.split('#').next()).flat_map(str::split_whitespace);
    // Some clients cannot parse this list if it has other IPv6 addresses than `::1`.
    let is_plain =
        |entry: &&str| entry.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    let own = ["no_proxy", "NO_PROXY"].into_iter().flat_map(|name| sandbox.env.get(name));
    let mut direct = vec!["localhost", "127.0.0.1", "::1", "0.0.0.0"];
    let services = sandbox.services.iter().map(String::as_str);
    for host in services.chain(entries.filter(is_plain)).chain(own.flat_map(|it| it.split(','))) {
        if !host.is_empty() && !direct.contains(&host) {
            direct.push(host);
        }
    }
    let direct = direct.join(",");
    let url = format!("http://127.0.0.1:{port}");
    let mut variables = Variables::new();
    for (name, value) in [("http_proxy", &url), ("https_proxy", &url), ("no_proxy", &direct)] {
        variables.insert(name.to_owned(), value.clone());
        variables.insert(name.to_uppercase(), value.clone());
    }
    Ok(variables)
}

struct Proxy {
    /// With none, it allows any host that a container with a network could reach.
    allowlist: Option<Vec<Host>>,
    reached: Box<dyn Fn(&str) + Send + Sync>,
}

/// Serves one connection.
async fn serve(stream: DuplexStream, proxy: Arc<Proxy>) {
    let service = service_fn(|request| answer(request, &proxy));
    let mut server = server::conn::http1::Builder::new();
    server.preserve_header_case(true).title_case_headers(true);
    server.auto_date_header(false).half_close(true);
    log_end(server.serve_connection(TokioIo::new(stream), service).with_upgrades().await);
}

async fn answer(request: Request<Incoming>, proxy: &Proxy) -> Result<Response> {
    let Some(host) = request.uri().host() else {
        return refuse(StatusCode::BAD_REQUEST, "this is a proxy");
    };
    let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_lowercase();
    let allowlist = proxy.allowlist.as_ref();
    if allowlist.is_some_and(|hosts| !hosts.iter().any(|allowed| allowed.admits(&host))) {
        return refuse(StatusCode::FORBIDDEN, &format!("{host} is not on the allowlist"));
    }
    let port = request.uri().port_u16().unwrap_or(80);
    let server = match connect(&host, port, allowlist.is_some()).await {
        Ok(server) => server,
        Err((status, why)) => return refuse(status, &why),
    };
    (proxy.reached)(&host);
    if request.method() == Method::CONNECT {
        tokio::spawn(async { log_end(tunnel(request, server).await) }.in_current_span());
        return Ok(Response::new(Either::Right(String::new())));
    }
    Ok(forward(request, server).await?.map(Either::Left))
}

/// The ports at which this process serves a challenge. A proxy's connections come from the process itself, so
/// the server could not tell them from its organizer's.
pub struct ServerPorts(Mutex<Vec<u16>>);

/// No proxy of this process connects to these.
pub static SERVER_PORTS: ServerPorts = ServerPorts(Mutex::new(Vec::new()));

impl ServerPorts {
    /// Keeps containers from `port`, and from this machine's addresses unless the user names one.
    pub fn add(&self, port: u16) {
        self.lock().push(port);
    }

    fn contains(&self, port: u16) -> bool {
        self.lock().contains(&port)
    }

    fn has_any(&self) -> bool {
        !self.lock().is_empty()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<u16>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Connects from this machine. Only a host that `is_named` by the user or the task may be this
/// machine itself. The error is what to tell the client.
pub(crate) async fn connect(
    host: &str,
    port: u16,
    is_named: bool,
) -> Result<TcpStream, (StatusCode, String)> {
    let found = timeout(CONNECT_TIMEOUT, lookup_host((host, port))).await;
    let addresses: Vec<_> = found.into_iter().flatten().flatten().collect();
    let is_allowed = is_named && !SERVER_PORTS.contains(port);
    if !is_allowed && addresses.iter().any(|address| is_local(address.ip())) {
        return Err((StatusCode::FORBIDDEN, format!("{host} is drydock's own machine")));
    }
    match timeout(CONNECT_TIMEOUT, TcpStream::connect(&*addresses)).await {
        Ok(Ok(server)) => Ok(server),
        _ => Err((StatusCode::BAD_GATEWAY, format!("{host} does not answer"))),
    }
}

/// Copies bytes both ways, once the client has had the answer to its `CONNECT`.
pub(crate) async fn tunnel(
    request: Request<Incoming>,
    mut server: impl AsyncRead + AsyncWrite + Unpin,
) -> Result<()> {
    let mut client = TokioIo::new(hyper::upgrade::on(request).await?);
    Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)?)
}

/// Sends a plain HTTP request on to its server. Both connections are closed afterwards.
pub(crate) async fn forward(
    mut request: Request<Incoming>,
    server: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<hyper::Response<Incoming>> {
    *request.uri_mut() = request.uri().path_and_query().map_or("/", |it| it.as_str()).parse()?;
    let headers = request.headers_mut();
    let for_proxy = headers.keys().filter(|name| name.as_str().starts_with("proxy-")).cloned();
    for name in Vec::from_iter(for_proxy) {
        headers.remove(name);
    }
    headers.insert(CONNECTION, HeaderValue::from_static("close"));
    let mut client = client::conn::http1::Builder::new();
    client.preserve_header_case(true).title_case_headers(true);
    let (mut sender, connection) = client.handshake(TokioIo::new(server)).await?;
    tokio::spawn(async { log_end(connection.await) }.in_current_span());
    let mut response = sender.send_request(request).await?;
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    Ok(response)
}

fn refuse(status: StatusCode, why: &str) -> Result<Response> {
    tracing::debug!("the proxy answered {status}: {why}");
    let response = hyper::Response::builder().status(status).header(CONNECTION, "close");
    Ok(response.body(Either::Right(format!("drydock: {why}\n")))?)
}

/// Programs break connections off all the time, so that is no warning.
pub(crate) fn log_end(outcome: Result<(), impl std::fmt::Display>) {
    if let Err(error) = outcome {
        tracing::debug!("a connection of the proxy broke: {error}");
    }
}

/// Whether an address means this machine, or the service from which a cloud hands out credentials.
pub(crate) fn is_local(address: IpAddr) -> bool {
    const ALIBABA: [u8; 4] = [100, 100, 100, 200];
    const AMAZON: [u16; 2] = [0xfd00, 0xec2];
    match address.to_canonical() {
        // A challenge's server, or the proxy in front of it, may listen on any address of this machine.
        own if SERVER_PORTS.has_any() && UdpSocket::bind((own, 0)).is_ok() => true,
        IpAddr::V4(v4) if v4.octets() == ALIBABA => true,
        IpAddr::V6(v6) if v6.segments().starts_with(&AMAZON) => true,
        IpAddr::V4(v4) => v4.is_loopback() || v4.octets()[0] == 0 || v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unspecified() || v6.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    /// Sends `request` through the proxy, with `HOST` replaced by the address of a server. That
    /// server reads up to `last_words`, and then sends `reply`. Returns what each side received.
    async fn exchange(
        allowed: Option<&str>,
        request: &str,
        last_words: &'static str,
        reply: &'static str,
    ) -> (String, String) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let request = request.replace("HOST", &listener.local_addr().unwrap().to_string());
        let (sender, mut server_received) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            let mut received = Vec::new();
            while !received.ends_with(last_words.as_bytes()) {
                received.push(stream.read_u8().await.unwrap());
            }
            sender.send(String::from_utf8(received).unwrap()).unwrap();
            stream.write_all(reply.as_bytes()).await.unwrap();
        });
        let (mut client, stream) = tokio::io::duplex(1 << 16);
        let allowlist = allowed.map(|host| vec![host.parse().unwrap()]);
        tokio::spawn(serve(stream, Arc::new(Proxy { allowlist, reached: Box::new(|_| {}) })));
        client.write_all(request.as_bytes()).await.unwrap();
        client.shutdown().await.unwrap();
        let mut client_received = String::new();
        client.read_to_string(&mut client_received).await.unwrap();
        (server_received.try_recv().unwrap_or_default(), client_received)
    }

    #[tokio::test]
    async fn a_plain_request_loses_only_the_headers_for_the_proxy() {
        let request = "POST http://HOST/a?b HTTP/1.1\r\nx-Odd: 1\r\nContent-Length: 4\r\n\
                       Connection: keep-alive\r\nProxy-Authorization: secret\r\n\r\nbody";
        let reply = "HTTP/1.1 201 Made\r\nETag: 2\r\nContent-Length: 2\r\n\r\nok";
        let (server, client) = exchange(Some("127.0.0.1"), request, "body", reply).await;
        assert_eq!(
            server,
            "POST /a?b HTTP/1.1\r\nx-Odd: 1\r\nContent-Length: 4\r\nConnection: close\r\n\r\nbody"
        );
        assert_eq!(
            client,
            "HTTP/1.1 201 Made\r\nETag: 2\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok"
        );
    }

    #[tokio::test]
    async fn a_tunnel_carries_any_bytes_both_ways() {
        for version in ["HTTP/1.0", "HTTP/1.1"] {
            let request = format!("CONNECT HOST {version}\r\n\r\nping");
            let (server, client) = exchange(Some("127.0.0.1"), &request, "ping", "pong").await;
            assert_eq!(server, "ping");
            assert_eq!(client, format!("{version} 200 OK\r\n\r\npong"));
        }
    }

    #[tokio::test]
    async fn a_challenge_s_server_is_out_of_reach_even_by_name() {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = server.local_addr().unwrap().port();
        assert!(connect("127.0.0.1", port, true).await.is_ok());
        SERVER_PORTS.add(port);
        assert_eq!(connect("localhost", port, true).await.unwrap_err().0, StatusCode::FORBIDDEN);
    }

    #[tokio::test]
    async fn a_refused_request_reaches_no_server() {
        for (allowed, first_words, status, why) in [
            (Some("127.0.0.1"), "GET /", "400", "this is a proxy"),
            (Some("other.invalid"), "GET http://HOST/", "403", "127.0.0.1 is not on the allowlist"),
            (Some("other.invalid"), "CONNECT HOST", "403", "127.0.0.1 is not on the allowlist"),
            (None, "CONNECT HOST", "403", "127.0.0.1 is drydock's own machine"),
        ] {
            let request = format!("{first_words} HTTP/1.1\r\n\r\n");
            let (server, client) = exchange(allowed, &request, "\n", "").await;
            assert_eq!(server, "");
            assert!(client.starts_with(&format!("HTTP/1.1 {status} ")), "{client}");
            assert!(client.ends_with(&format!("\r\n\r\ndrydock: {why}\n")), "{client}");
        }
    }
}
