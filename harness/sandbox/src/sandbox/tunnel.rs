//! Turns connections to a container's loopback into ordinary streams in this process.

use std::sync::Arc;

use drydock_bridge::{Data, rpc};
use drydock_guest::{Accept, GuestMethod, Receive, Received, Transmit};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::Semaphore;
use tracing::Instrument;

const BUFFER_BYTES: usize = 256 << 10;
/// uv has 50 connections busy, and keeps 20 more open to each host.
const CONNECTIONS_AT_ONCE: usize = 128;

/// Hands each connection to `serve`, until the guest stops listening on `port`.
pub async fn accept_all<F>(client: rpc::Client, port: u16, serve: impl Fn(DuplexStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let permits = Arc::new(Semaphore::new(CONNECTIONS_AT_ONCE));
    while let Ok(permit) = permits.clone().acquire_owned().await
        && let Ok(first) = client.call(Accept::METHOD, Accept { port }).await
    {
        let (guest_end, server_end) = tokio::io::duplex(BUFFER_BYTES);
        let relay = relay(client.clone(), first, guest_end);
        let serve = serve(server_end);
        let connection = async move {
            tokio::join!(serve, relay);
            drop(permit);
        };
        tokio::spawn(connection.in_current_span());
    }
}

/// The stream of a connection that the guest has opened.
pub fn stream(client: rpc::Client, first: Received) -> DuplexStream {
    let (guest_end, our_end) = tokio::io::duplex(BUFFER_BYTES);
    tokio::spawn(relay(client, first, guest_end).in_current_span());
    our_end
}

/// Carries one connection's bytes between the guest and `stream`, until the server closes its end.
/// An error on either side only means that this side has closed.
async fn relay(client: rpc::Client, first: Received, stream: DuplexStream) {
    let Received { connection, mut data } = first;
    let (mut from_server, mut to_server) = tokio::io::split(stream);
    let inbound = async {
        while to_server.write_all(&data).await.is_ok() {
            match client.call::<Received>(Receive::METHOD, Receive { connection }).await {
                Ok(received) if !received.data.is_empty() => data = received.data,
                _ => break,
            }
        }
        drop(to_server.shutdown().await);
        std::future::pending().await
    };
    let outbound = async {
        let mut is_open = true;
        let mut is_last = false;
        while !is_last {
            let mut bytes = Vec::with_capacity(BUFFER_BYTES / 2);
            is_last = !matches!(from_server.read_buf(&mut bytes).await, Ok(1..));
            // Once the container's end is gone the server is still drained, so that it can finish.
            if is_open || is_last {
                let transmit = Transmit { connection, data: Data(bytes) };
                is_open = client.call::<()>(Transmit::METHOD, transmit).await.is_ok();
            }
        }
    };
    tokio::select! { () = inbound => {}, () = outbound => {} }
}
