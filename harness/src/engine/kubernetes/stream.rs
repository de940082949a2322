//! The WebSocket of an `exec`, as a plain stream of bytes. It is never opened twice.

use std::{
    sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use drydock_bridge::rpc;
use futures_util::{SinkExt, StreamExt};
use kube::client::Connection;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    task::JoinHandle,
    time::{Instant, MissedTickBehavior, interval_at},
};
use tokio_tungstenite::tungstenite::Message;

/// Each message starts with the number of its channel.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const BUFFER_BYTES: usize = 64 << 10;
const MAX_COMPLAINT_BYTES: usize = 1 << 10;
/// Pings keep load balancers from closing a quiet stream, and show when one is dead.
const PING_PERIOD: Duration = Duration::from_secs(15);
const MAX_UNANSWERED_PINGS: u32 = 3;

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
        // What has been sent since the other end was last heard.
        let (pings, bytes) = (AtomicU32::new(0), AtomicUsize::new(0));
        let mut complaint = Vec::new();
        let inbound = async {
            while let Some(Ok(message)) = source.next().await {
                pings.store(0, Relaxed);
                bytes.store(0, Relaxed);
                let Message::Binary(frame) = message else { continue };
                match frame.split_first() {
                    Some((&STDOUT, data)) if to_client.write_all(data).await.is_err() => break,
                    Some((&STDERR, data)) => {
                        complaint.extend(data);
                        complaint.truncate(MAX_COMPLAINT_BYTES);
                    }
                    _ => {}
                }
            }
        };
        let outbound = async {
            let mut clock = interval_at(Instant::now() + PING_PERIOD, PING_PERIOD);
            clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
            let mut buffer = Vec::with_capacity(BUFFER_BYTES);
            loop {
                let message = tokio::select! {
                    read = from_client.read_buf(&mut buffer) => {
                        let Ok(count @ 1..) = read else { break };
                        bytes.fetch_add(count, Relaxed);
                        let frame = [&[STDIN], buffer.as_slice()].concat();
                        buffer.clear();
                        Message::binary(frame)
                    }
                    _ = clock.tick() => {
                        // Behind a backlog, silence may be a wedged guest, which earns no retry.
                        let unanswered = pings.fetch_add(1, Relaxed);
                        if unanswered >= MAX_UNANSWERED_PINGS && bytes.load(Relaxed) < BUFFER_BYTES {
                            break;
                        }
                        Message::Ping(Default::default())
                    }
                };
                if sink.send(message).await.is_err() {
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
