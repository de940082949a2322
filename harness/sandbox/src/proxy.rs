//! The HTTP proxy through which an offline container reaches what its policy allows.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use hyper::Uri;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream},
    net::{TcpStream, lookup_host},
};

use crate::sandbox::{Sandbox, SandboxError};
use drydock_core::Variables;
use drydock_core::network::{Host, NetworkPolicy};

const MAX_HEAD_BYTES: u64 = 64 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Offers a proxy until the phase ends, if `policy` needs one, and gives the variables that lead
/// programs to it.
pub async fn open_proxy(
    sandbox: &Sandbox,
    policy: &NetworkPolicy,
) -> Result<Variables, SandboxError> {
    let hosts: Option<Arc<[Host]>> = match policy {
        NetworkPolicy::Allowlist(hosts) => Some(hosts.as_slice().into()),
        NetworkPolicy::Public if !sandbox.is_online() => None,
        NetworkPolicy::Public | NetworkPolicy::NoNetwork => return Ok(Variables::new()),
    };
    let serve = move |stream| {
        let hosts = hosts.clone();
        async move { drop(relay(stream, hosts.as_deref()).await) }
    };
    let url = format!("http://127.0.0.1:{}", sandbox.listen(0, serve).await?);
    let direct = ["localhost", "127.0.0.1", "::1"]
        .into_iter()
        .chain(sandbox.services.iter().map(String::as_str));
    let direct = direct.collect::<Vec<_>>().join(",");
    let variables = [("http_proxy", &url), ("https_proxy", &url), ("no_proxy", &direct)];
    Ok(variables
        .into_iter()
        .flat_map(|(name, value)| {
            [name.to_owned(), name.to_uppercase()].map(|name| (name, value.clone()))
        })
        .collect())
}

/// Connects to the host of the first request, and from then on only copies bytes. With no
/// list of `hosts`, any is allowed that a container with a network could reach.
async fn relay(stream: DuplexStream, hosts: Option<&[Host]>) -> io::Result<()> {
    let mut client = BufReader::new(stream);
    let mut head = Vec::new();
    let mut lines = (&mut client).take(MAX_HEAD_BYTES).lines();
    while let Some(line) = lines.next_line().await?.filter(|line| !line.is_empty()) {
        head.push(line);
    }
    let words: Vec<_> = head.first().map(|line| line.split(' ').collect()).unwrap_or_default();
    let uri = words.get(1).and_then(|target| target.parse::<Uri>().ok()).unwrap_or_default();
    let (&[method, _, version], Some(host)) = (words.as_slice(), uri.host()) else {
        return refuse(client, "400 Bad Request", "this is a proxy").await;
    };
    let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_lowercase();
    if hosts.is_some_and(|hosts| !hosts.iter().any(|allowed| allowed.admits(&host))) {
        return refuse(client, "403 Forbidden", &format!("{host} is not on the allowlist")).await;
    }
    let found = lookup_host((host.as_str(), uri.port_u16().unwrap_or(80)));
    let found = tokio::time::timeout(CONNECT_TIMEOUT, found).await;
    let addresses: Vec<_> = found.into_iter().flatten().flatten().collect();
    if hosts.is_none() && addresses.iter().any(|address| is_local(address.ip())) {
        return refuse(client, "403 Forbidden", &format!("{host} is drydock's own machine")).await;
    }
    let connect = TcpStream::connect(addresses.as_slice());
    let Ok(Ok(mut server)) = tokio::time::timeout(CONNECT_TIMEOUT, connect).await else {
        return refuse(client, "502 Bad Gateway", &format!("{host} does not answer")).await;
    };
    if method == "CONNECT" {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        // The connection is good for this host alone, so it is not to be kept.
        let kept = |line: &&String| {
            !["proxy-", "connection:"].iter().any(|name| line.to_lowercase().starts_with(name))
        };
        let headers: String =
            head[1..].iter().filter(kept).flat_map(|line| [line.as_str(), "\r\n"]).collect();
        let path = uri.path_and_query().map_or("/", |path| path.as_str());
        server
            .write_all(
                format!("{method} {path} {version}\r\n{headers}Connection: close\r\n\r\n")
                    .as_bytes(),
            )
            .await?;
    }
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// Whether an address means this machine, or the service from which a cloud hands out credentials.
fn is_local(address: IpAddr) -> bool {
    const ALIBABA: [u8; 4] = [100, 100, 100, 200];
    const AMAZON: [u16; 2] = [0xfd00, 0xec2];
    match address.to_canonical() {
        IpAddr::V4(v4) if v4.octets() == ALIBABA => true,
        IpAddr::V6(v6) if v6.segments().starts_with(&AMAZON) => true,
        IpAddr::V4(v4) => v4.is_loopback() || v4.octets()[0] == 0 || v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unspecified() || v6.is_unicast_link_local(),
    }
}

async fn refuse(mut client: BufReader<DuplexStream>, status: &str, why: &str) -> io::Result<()> {
    let body = format!("drydock: {why}\n");
    client
        .write_all(
            format!(
                "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
                body.len()
            )
            .as_bytes(),
        )
        .await
}
