//! The network interfaces that lead out of the container.

use std::{fs, io};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType};

const IFF_UP: u32 = 1;
const RTM_DELLINK: u16 = 17;
const REQUEST_AND_ACK: u16 = 1 | 4;
const IFLA_IFNAME: u16 = 3;

/// Lists every interface except loopback and those known to be down. Some kernels put tunnel
/// devices in every network namespace. They cannot be removed, but they are down and no container
/// may bring one up.
pub fn list() -> io::Result<Vec<String>> {
    let is_down = |name: &str| {
        let flags = fs::read_to_string(format!("/sys/class/net/{name}/flags")).ok()?;
        Some(u32::from_str_radix(flags.trim().strip_prefix("0x")?, 16).ok()? & IFF_UP == 0)
    };
    let table = fs::read_to_string("/proc/net/dev")?;
    let names = table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()));
    Ok(names.filter(|name| *name != "lo" && is_down(name) != Some(true)).map(Into::into).collect())
}

/// Removes an interface with a netlink request. It needs `CAP_NET_ADMIN`.
pub fn remove(name: &str) -> io::Result<()> {
    let padded = (name.len() + 1).next_multiple_of(4);
    let mut request = Vec::new();
    // The length: `nlmsghdr` (16 bytes), `ifinfomsg` (16), an attribute header (4) and the name.
    request.extend((36 + padded as u32).to_ne_bytes());
    request.extend([RTM_DELLINK, REQUEST_AND_ACK].map(u16::to_ne_bytes).concat());
    // The sequence number, the port and the whole `ifinfomsg` are zero.
    request.extend([0; 24]);
    request.extend([5 + name.len() as u16, IFLA_IFNAME].map(u16::to_ne_bytes).concat());
    request.extend(name.as_bytes());
    request.resize(36 + padded, 0);

    let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    rustix::net::send(&socket, &request, SendFlags::empty())?;
    let mut answer = [0; 20];
    rustix::net::recv(&socket, &mut answer, RecvFlags::empty())?;
    // After its 16-byte header, the answer holds 0 or a negated errno.
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(-code)),
    }
}
