//! Connections to a container's loopback, as ordinary streams.

use std::sync::Arc;

use drydock_bridge::{Data, rpc};
use drydock_guest::{Accept, GuestMethod, Listen, Receive, Received, Transmit};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    sync::Semaphore,
};

use super::{Sandbox, SandboxError};

const BUFFER_BYTES: usize = 256 << 10;

const CONNECTIONS_AT_ONCE: usize = 64;

/// A connection made from inside a container.
struct Connection {
    client: rpc::Client,
    first: Received,
}

impl Sandbox {
    /// Listens on the container's loopback until [`drydock_guest::StopCommands`], and hands each connection
    /// to `serve`. Gives the port, which is `port` unless that is 0.
    pub async fn listen<F>(
        &self,
        port: u16,
        serve: impl Fn(DuplexStream) -> F + Clone + Send + 'static,
    ) -> Result<u16, SandboxError>
    where
        F: Future<Output = ()> + Send,
    {
        let port = self.call_guest(Listen { port }).await?;
        let (client, room) = (self.client.clone(), Arc::new(Semaphore::new(CONNECTIONS_AT_ONCE)));
        tokio::spawn(async move {
            while let Ok(seat) = room.clone().acquire_owned().await
                && let Ok(first) = client.call(Accept::METHOD, Accept { port }).await
            {
                let (connection, serve) =
                    (Connection { client: client.clone(), first }, serve.clone());
                tokio::spawn(async move {
                    connection.serve(serve).await;
                    drop(seat);
                });
            }
        });
        Ok(port)
    }
}

impl Connection {
    /// Hands the connection to `serve`, and carries its bytes until that is done with it.
    async fn serve<F: Future<Output = ()>>(self, serve: impl FnOnce(DuplexStream) -> F) {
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
