//! Carries connections to the container's loopback over the guest's stream, which is how an
//! offline agent reaches the model gateway, and an offline task its allowed hosts.

use std::{
    collections::HashMap,
    io,
    net::{Ipv4Addr, Shutdown},
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use drydock_bridge::{Error, ErrorKind, Result};
use drydock_guest::{Receive, Received, Transmit};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Mutex,
};

const READ_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Tunnel {
    listeners: Mutex<HashMap<u16, Arc<TcpListener>>>,
    connections: Mutex<HashMap<u64, Arc<TcpStream>>>,
    next: AtomicU64,
}

impl Tunnel {
    pub async fn listen(&self, port: u16) -> Result<u16> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(failed)?;
        let port = listener.local_addr().map_err(failed)?.port();
        self.listeners.lock().await.insert(port, Arc::new(listener));
        Ok(port)
    }

    pub async fn accept(&self, port: u16) -> Result<Received> {
        let listener = self.listeners.lock().await.get(&port).cloned().ok_or_else(closed)?;
        let (stream, _) = listener.accept().await.map_err(failed)?;
        stream.set_nodelay(true).map_err(failed)?;
        // Sending a prompt request along with its connection saves a round trip.
        let prompt = tokio::time::timeout(Duration::from_millis(2), receive(&stream)).await;
        let data = prompt.ok().and_then(Result::ok).unwrap_or_default();
        let connection = self.next.fetch_add(1, Ordering::Relaxed);
        self.connections.lock().await.insert(connection, Arc::new(stream));
        Ok(Received { connection, data: data.into() })
    }

    pub async fn receive(&self, Receive { connection }: Receive) -> Result<Received> {
        let data = receive(&*self.stream(connection).await?).await.map_err(failed)?;
        Ok(Received { connection, data: data.into() })
    }

    pub async fn transmit(&self, Transmit { connection, data }: Transmit) -> Result<()> {
        let stream = self.stream(connection).await?;
        if data.is_empty() {
            self.connections.lock().await.remove(&connection);
            _ = shut(&stream);
        }
        let mut rest = &data[..];
        while !rest.is_empty() {
            let write = || Ok(rustix::io::write(&stream, rest)?);
            rest = &rest
                [stream.async_io(tokio::io::Interest::WRITABLE, write).await.map_err(failed)?..];
        }
        Ok(())
    }

    pub async fn close(&self) {
        for (_, listener) in self.listeners.lock().await.drain() {
            _ = shut(&listener);
        }
        for (_, stream) in self.connections.lock().await.drain() {
            _ = shut(&stream);
        }
    }

    async fn stream(&self, connection: u64) -> Result<Arc<TcpStream>> {
        self.connections.lock().await.get(&connection).cloned().ok_or_else(closed)
    }
}

async fn receive(stream: &TcpStream) -> io::Result<Vec<u8>> {
    loop {
        stream.readable().await?;
        let mut data = Vec::with_capacity(READ_BYTES);
        match stream.try_read_buf(&mut data) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            read => return read.map(|_| data),
        }
    }
}

/// Ends a socket for those who are still waiting on it, too.
fn shut(socket: &impl AsFd) -> io::Result<()> {
    std::net::TcpStream::from(socket.as_fd().try_clone_to_owned()?).shutdown(Shutdown::Both)
}

fn failed(error: io::Error) -> Error {
    Error::io("loopback", &error)
}

fn closed() -> Error {
    Error::new(ErrorKind::NotFound, "the connection is closed")
}
