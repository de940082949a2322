//! Forwards connections made to the container's loopback interface over the guest's stream. This is
//! how an offline agent reaches the model gateway, and how an offline task reaches its allowed
//! hosts.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use drydock_bridge::{Error, ErrorKind, Result};
use drydock_guest::{Receive, Received, Transmit};
use rustix::net::{Shutdown, shutdown};
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

const READ_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Tunnel {
    listeners: Mutex<HashMap<u16, Arc<TcpListener>>>,
    connections: Mutex<HashMap<u64, Arc<TcpStream>>>,
    next_id: AtomicU64,
}

impl Tunnel {
    pub async fn listen(&self, port: u16) -> Result<u16> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(io_error)?;
        let port = listener.local_addr().map_err(io_error)?.port();
        self.listeners.lock().await.insert(port, Arc::new(listener));
        Ok(port)
    }

    pub async fn accept(&self, port: u16) -> Result<Received> {
        let listener = self.listeners.lock().await.get(&port).cloned().ok_or_else(closed)?;
        let (stream, _) = listener.accept().await.map_err(io_error)?;
        stream.set_nodelay(true).map_err(io_error)?;
        // If the first bytes arrive at once, returning them with the connection saves a round trip.
        let early = tokio::time::timeout(Duration::from_millis(2), read_some(&stream)).await;
        let data = early.ok().and_then(Result::ok).unwrap_or_default();
        Ok(self.add(stream, data).await)
    }

    pub async fn dial(&self, address: SocketAddr) -> Result<Received> {
        let stream = TcpStream::connect(address).await.map_err(|it| Error::io(address, &it))?;
        stream.set_nodelay(true).map_err(io_error)?;
        Ok(self.add(stream, Vec::new()).await)
    }

    async fn add(&self, stream: TcpStream, data: Vec<u8>) -> Received {
        let connection = self.next_id.fetch_add(1, Ordering::Relaxed);
        self.connections.lock().await.insert(connection, Arc::new(stream));
        Received { connection, data: data.into() }
    }

    pub async fn receive(&self, Receive { connection }: Receive) -> Result<Received> {
        let data = read_some(&*self.stream(connection).await?).await.map_err(io_error)?;
        Ok(Received { connection, data: data.into() })
    }

    pub async fn transmit(&self, Transmit { connection, data }: Transmit) -> Result<()> {
        let stream = self.stream(connection).await?;
        if data.is_empty() {
            self.connections.lock().await.remove(&connection);
            _ = shutdown(&stream, Shutdown::Both);
        }
        let mut rest = &data[..];
        while !rest.is_empty() {
            let write = || Ok(rustix::io::write(&stream, rest)?);
            let written = stream.async_io(Interest::WRITABLE, write).await.map_err(io_error)?;
            rest = &rest[written..];
        }
        Ok(())
    }

    /// Shuts every socket down, which also wakes the calls that still wait on it. Dropping a socket
    /// would not, since those calls share it.
    pub async fn close(&self) {
        self.listeners.lock().await.drain().for_each(|(_, it)| _ = shutdown(it, Shutdown::Both));
        self.connections.lock().await.drain().for_each(|(_, it)| _ = shutdown(it, Shutdown::Both));
    }

    async fn stream(&self, connection: u64) -> Result<Arc<TcpStream>> {
        self.connections.lock().await.get(&connection).cloned().ok_or_else(closed)
    }
}

async fn read_some(stream: &TcpStream) -> io::Result<Vec<u8>> {
    loop {
        stream.readable().await?;
        let mut data = Vec::with_capacity(READ_BYTES);
        match stream.try_read_buf(&mut data) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            read => return read.map(|_| data),
        }
    }
}

fn io_error(error: io::Error) -> Error {
    Error::io("loopback", &error)
}

fn closed() -> Error {
    Error::new(ErrorKind::NotFound, "the connection is closed")
}
