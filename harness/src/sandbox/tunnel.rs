//! Connections to a container's loopback, as ordinary streams.

use drydock_bridge::{Data, Result, rpc};
use drydock_guest::{Accept, Control, Receive, Received, Transmit};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::Sandbox;

const BUFFER_BYTES: usize = 256 << 10;

/// A connection made from inside a container.
pub struct Connection {
    client: rpc::Client,
    first: Received,
}

impl Sandbox {
    /// Waits for a connection to the port that [`drydock_guest::Listen`] gave.
    pub async fn accept(&self) -> Result<Connection> {
        let first = self.client.call(Accept::METHOD, Accept {}).await?;
        Ok(Connection { client: self.client.clone(), first })
    }
}

impl Connection {
    /// Hands the connection to `serve`, and carries its bytes until that is done with it.
    pub async fn serve<F: Future<Output = ()>>(self, serve: impl FnOnce(DuplexStream) -> F) {
        let Self { client, first: Received { connection, mut data } } = self;
        let (near, far) = tokio::io::duplex(BUFFER_BYTES);
        let (mut from_server, mut to_server) = tokio::io::split(near);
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
            let mut open = true;
            loop {
                let mut bytes = Vec::with_capacity(32 << 10);
                let last = !matches!(from_server.read_buf(&mut bytes).await, Ok(1..));
                // Once the far end is gone the server is still drained, so that it can finish.
                if open || last {
                    let transmit = Transmit { connection, data: Data(bytes) };
                    open = client.call::<()>(Transmit::METHOD, transmit).await.is_ok();
                }
                if last {
                    break;
                }
            }
        };
        let carry = async {
            tokio::select! { () = inbound => {}, () = outbound => {} }
        };
        tokio::join!(serve(far), carry);
    }
}
