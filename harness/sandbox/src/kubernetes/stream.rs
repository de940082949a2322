//! The WebSocket of an `exec`, as a plain stream of bytes. It is never opened twice.

use std::time::Duration;

use drydock_bridge::rpc;
use futures_util::{SinkExt, StreamExt};
use kube::client::Connection;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    task::JoinHandle,
    time::{Instant, timeout_at},
};
use tokio_tungstenite::tungstenite::Message;

/// Each message starts with the number of its channel.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const BUFFER_BYTES: usize = 64 << 10;
const MAX_COMPLAINT_BYTES: usize = 1 << 10;
/// The link beats every 10 s, whatever happens in the other container. So silence is the cluster's.
const SILENCE: Duration = Duration::from_secs(45);

/// Carries a client's calls until either end closes or `cut` completes. The task then gives what
/// the link complained of.
pub(super) fn open(
    connection: Connection,
    cut: impl Future<Output = ()> + Send + 'static,
) -> (rpc::Client, JoinHandle<String>) {
    let (near, far) = tokio::io::duplex(BUFFER_BYTES);
    let carry = async move {
        let (mut sink, mut source) = connection.into_stream().split();
        let (mut from_client, mut to_client) = tokio::io::split(far);
        let mut complaint = Vec::new();
        let inbound = async {
            let mut heard = Instant::now();
            while let Ok(Some(Ok(message))) = timeout_at(heard + SILENCE, source.next()).await {
                let Message::Binary(frame) = message else { continue };
                match frame.split_first() {
                    Some((&STDOUT, data)) if to_client.write_all(data).await.is_err() => break,
                    Some((&STDERR, data)) => {
                        complaint.extend(data);
                        complaint.truncate(MAX_COMPLAINT_BYTES);
                    }
                    _ => {}
                }
                heard = Instant::now();
            }
        };
        let outbound = async {
            let mut buffer = Vec::with_capacity(BUFFER_BYTES);
            while let Ok(1..) = from_client.read_buf(&mut buffer).await {
                let frame = [&[STDIN], buffer.as_slice()].concat();
                buffer.clear();
                if sink.send(Message::binary(frame)).await.is_err() {
                    break;
                }
            }
        };
        tokio::select! { () = inbound => {}, () = outbound => {}, () = cut => {} }
        String::from_utf8_lossy(&complaint).trim().to_owned()
    };
    let (reader, writer) = tokio::io::split(near);
    (rpc::Client::new(reader, writer), tokio::spawn(carry))
}
