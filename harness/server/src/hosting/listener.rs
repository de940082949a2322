//! Accepts connections, and closes those that are too many or too slow.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::ConnectInfo;
use axum::{Extension, Router};
use drydock_core::OrLog;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;
use tower_layer::Layer;

use super::state::Shared;

/// After a restart, every follower comes back at once.
const BACKLOG: u32 = 4096;
/// The time for a request's head. It is also how long a connection may be idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// The time for a client to take any more of an answer.
const WRITE_TIMEOUT: Duration = Duration::from_secs(20);
/// The most that a request's head may have, and that is read of a body at a time.
const BUFFER_BYTES: usize = 32 << 10;
/// How long a client that was refused may go on sending.
const LINGER: Duration = Duration::from_secs(2);
/// How many connections may be in the middle of being refused. Any more are just closed.
const MAX_REFUSING: usize = 64;
const BUSY: &str = "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 2\r\n\
    content-type: application/json\r\n\r\n\
    {\"error\":\"busy\",\"message\":\"too many connections; try again in 2 s\"}";

pub fn bind(address: SocketAddr) -> std::io::Result<std::net::TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)?.into_std()
}

pub async fn accept(
    listener: std::net::TcpListener,
    router: Router,
    shared: Arc<Shared>,
) -> Result<()> {
    let listener = TcpListener::from_std(listener)?;
    let refusing = Arc::new(Semaphore::new(MAX_REFUSING));
    loop {
        let Some((stream, peer)) = listener.accept().await.or_log("accepting a connection") else {
            // The process may be out of files, and another try at once would only spin.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        if let Ok(slot) = shared.limits.connections.take(shared.limits.client_at(peer.ip()), "") {
            let router = router.clone();
            tokio::spawn(async move { drop((answer(stream, peer, router).await, slot)) });
        } else if let Ok(permit) = refusing.clone().try_acquire_owned() {
            shared.counters.count_response(503);
            tokio::spawn(async move { drop((refuse(stream).await, permit)) });
        }
    }
}

async fn answer(stream: TcpStream, peer: SocketAddr, router: Router) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(WRITE_TIMEOUT));
    let mut stream = pin!(stream);
    let service = TowerToHyperService::new(Extension(ConnectInfo(peer)).layer(router));
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(BUFFER_BYTES)
        // A leaderboard that many are sent is then never copied for any of them.
        .writev(true)
        .serve_connection(TokioIo::new(&mut stream), service)
        .await?;
    linger(stream).await
}

async fn refuse(mut stream: TcpStream) -> Result<()> {
    stream.write_all(BUSY.as_bytes()).await?;
    linger(stream).await
}

/// Closing a socket that has unread bytes resets it, and a client that is still sending its upload would
/// lose the answer that says why it was refused.
async fn linger(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<()> {
    drop(stream.shutdown().await);
    timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await??;
    Ok(())
}
