//! Tells which addresses are those of containers on this machine. A task or its tests may have been given a
//! network, and an agent's code could then reach the server, directly or through the proxy.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use ipnet::Ipv4Net;

const ROUTES: &str = "/proc/net/route";
/// A network is made well before a container in it runs an agent's command.
const MAX_AGE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct ContainerNetworks(Mutex<(Option<Instant>, Vec<Ipv4Net>)>);

impl ContainerNetworks {
    pub fn contain(&self, address: IpAddr) -> bool {
        let IpAddr::V4(address) = address else { return false };
        let (read_at, networks) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if read_at.is_none_or(|time| time.elapsed() > MAX_AGE) {
            // Where there is no such file, containers are in a virtual machine, and have no address here.
            *networks = bridges_in(&std::fs::read_to_string(ROUTES).unwrap_or_default());
            *read_at = Some(Instant::now());
        }
        // This machine has an address in each of those networks too.
        networks.iter().any(|it| it.contains(&address)) && UdpSocket::bind((address, 0)).is_err()
    }
}

/// The networks of Docker's and Podman's bridges, in the kernel's table of routes.
fn bridges_in(routes: &str) -> Vec<Ipv4Net> {
    let network = |line: &str| {
        let fields = Vec::from_iter(line.split_whitespace());
        let name = fields.first()?;
        // A network of Compose's is named after its id. An administrator's own `br-lan` is not.
        let is_of_compose = name
            .strip_prefix("br-")
            .is_some_and(|id| id.len() == 12 && id.chars().all(|digit| digit.is_ascii_hexdigit()));
        let is_bridge = is_of_compose
            || ["docker", "podman", "cni-podman"].iter().any(|it| name.starts_with(it));
        let address = |at: usize| {
            Some(Ipv4Addr::from(u32::from_str_radix(fields.get(at)?, 16).ok()?.to_ne_bytes()))
        };
        Ipv4Net::with_netmask(address(1)?, address(7)?)
            .ok()
            .filter(|it| is_bridge && it.prefix_len() > 0)
    };
    routes.lines().filter_map(network).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_engines_bridges_count() {
        let routes = "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\n\
                      eth0\t000200C0\t00000000\t0001\t0\t0\t0\t00FFFFFF\n\
                      br-lan\t0001A8C0\t00000000\t0001\t0\t0\t0\t00FFFFFF\n\
                      docker0\t000011AC\t00000000\t0001\t0\t0\t0\t0000FFFF\n\
                      docker0\tcut short\n\
                      br-0123456789ab\t000012AC\t00000000\t0001\t0\t0\t0\t0000FFFF\n";
        let found = Vec::from_iter(bridges_in(routes).iter().map(Ipv4Net::to_string));
        assert_eq!(found, ["172.17.0.0/16", "172.18.0.0/16"]);
    }
}
