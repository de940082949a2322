//! The WebSocket of an `exec`, as a plain stream of bytes. It is never opened twice.

use std::time::Duration;

use drydock_bridge::rpc;
use futures_util::{SinkExt, StreamExt, TryStreamExt};
use kube::client::Connection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};
use tokio_tungstenite::tungstenite::Message;
use tracing::Instrument;

/// Each message starts with the number of its channel.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const BUFFER_BYTES: usize = 64 << 10;
const MAX_STDERR_BYTES: usize = 1 << 10;
/// The link sends a heartbeat every 10 s, whatever happens in the other container. So a longer
/// silence is the cluster's fault.
const IDLE_TIMEOUT: Duration = Duration::from_secs(45);

/// Carries a client's calls until either end closes or `cancel` completes. The task then returns
/// what the link wrote to its standard error.
pub fn open(
    connection: Connection,
    cancel: impl Future<Output = ()> + Send + 'static,
) -> (rpc::Client, JoinHandle<String>) {
    let (client_end, pod_end) = tokio::io::duplex(BUFFER_BYTES);
    let carry = async move {
        let (mut sink, mut source) = connection.into_stream().split();
        let (mut from_client, mut to_client) = tokio::io::split(pod_end);
        let mut stderr = Vec::new();
        let inbound = async {
            let mut last_heard = Instant::now();
            while let Some(message) =
                timeout_at(last_heard + IDLE_TIMEOUT, source.try_next()).await??
            {
                let Message::Binary(frame) = message else { continue };
                match frame.split_first() {
                    Some((&STDOUT, data)) => to_client.write_all(data).await?,
                    Some((&STDERR, data)) => {
                        stderr.extend(data);
                        stderr.truncate(MAX_STDERR_BYTES);
                    }
                    _ => {}
                }
                last_heard = Instant::now();
            }
            anyhow::Ok(())
        };
        let outbound = async {
            let mut buffer = Vec::with_capacity(BUFFER_BYTES);
            while from_client.read_buf(&mut buffer).await? > 0 {
                let frame = [&[STDIN], buffer.as_slice()].concat();
                buffer.clear();
                sink.send(Message::binary(frame)).await?;
            }
            Ok(())
        };
        let end =
            tokio::select! { end = inbound => end, end = outbound => end, () = cancel => Ok(()) };
        if let Err(error) = end {
            tracing::debug!("a pod's stream broke: {error}");
        }
        String::from_utf8_lossy(&stderr).trim().to_owned()
    };
    let (reader, writer) = tokio::io::split(client_end);
    (rpc::Client::new(reader, writer), tokio::spawn(carry.in_current_span()))
}
