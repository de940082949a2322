//! Opens connections from inside a container, which reach whatever its own programs can.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use drydock_bridge::{Environment, Exec, ReadFile, rpc};
use drydock_core::Failure;
use drydock_guest::{Dial, GuestMethod};
use tokio::io::DuplexStream;
use tokio::time::timeout;

use super::running::Sandbox;
use super::tunnel;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// With no network, only the container and its services can answer, and they do so at once.
const OFFLINE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Dialer {
    client: rpc::Client,
    pub is_online: bool,
    pub has_services: bool,
}

pub(crate) enum Dialed {
    Connected(DuplexStream, IpAddr),
    Failed(String),
    /// The container does not know the name.
    Unknown,
}

impl Sandbox {
    /// Whether the kernel has counted a packet in it that had no route, or no name server to go to.
    pub async fn has_tried_the_network(&self) -> Result<bool, Failure> {
        let read = ReadFile {
            path: "/proc/net/snmp".into(),
            length: Some(16 << 10),
            ..ReadFile::default()
        };
        let table = self.try_call(read, Duration::ZERO).await?.unwrap_or_default().data;
        // Each line of names is followed by a line of counts.
        let table = table.text();
        let mut pairs = table
            .lines()
            .zip(table.lines().skip(1))
            .flat_map(|(names, counts)| names.split_whitespace().zip(counts.split_whitespace()));
        Ok(pairs.any(|(name, count)| matches!(name, "OutNoRoutes" | "NoPorts") && count != "0"))
    }

    pub(crate) fn dialer(&self) -> Dialer {
        let has_services = !self.services.is_empty();
        Dialer { client: self.client.clone(), is_online: self.is_online(), has_services }
    }
}

impl Dialer {
    pub async fn dial(&self, host: &str, port: u16) -> Dialed {
        let limit = if self.is_online { CONNECT_TIMEOUT } else { OFFLINE_TIMEOUT };
        let mut outcome = Dialed::Unknown;
        for address in self.look_up(host, limit).await.into_iter().take(4) {
            let dial = Dial { address: SocketAddr::new(address, port) };
            outcome = match timeout(limit, self.client.call(Dial::METHOD, dial)).await {
                Ok(Ok(first)) => {
                    return Dialed::Connected(tunnel::stream(self.client.clone(), first), address);
                }
                Ok(Err(error)) => Dialed::Failed(error.message),
                Err(_) => Dialed::Failed("it does not answer".to_owned()),
            };
        }
        outcome
    }

    /// A program of the container looks names up. The guest would have to load the image's libraries.
    async fn look_up(&self, host: &str, limit: Duration) -> Vec<IpAddr> {
        if let Ok(address) = host.parse() {
            return vec![address];
        }
        let exec = Exec {
            argv: ["getent", "ahosts", host].map(String::from).into(),
            cwd: Some("/".to_owned()),
            timeout_ms: Some(limit.as_millis() as u64),
            max_output_bytes: Some(16 << 10),
            ..Exec::default()
        };
        let output = Environment::new(self.client.clone()).call(exec).await.unwrap_or_default();
        let address = |line: &str| line.split_whitespace().next()?.parse().ok();
        let mut addresses = Vec::from_iter(output.stdout.text().lines().filter_map(address));
        addresses.dedup();
        addresses
    }
}
