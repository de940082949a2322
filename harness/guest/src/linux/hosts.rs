//! Makes the container's own host name resolve, with a network or without one.
//!
//! Docker gives that name no address in an offline container. Kubernetes gives it the pod's
//! address, which an offline pod has lost.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, UdpSocket};

const FILE: &str = "/etc/hosts";
/// Debian's address for a host's own name, which leaves 127.0.0.1 to `localhost`.
const OWN_ADDRESS: &str = "127.0.1.1";
/// A larger file is the work of something in the container, and is left as it is.
const MAX_BYTES: u64 = 1 << 20;

/// Gives the host name an address in `/etc/hosts` that belongs to this container, unless it has one.
pub fn name_this_host() -> io::Result<()> {
    let metadata = fs::metadata(FILE)?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Ok(());
    }
    let mut table = String::new();
    fs::File::open(FILE)?.take(MAX_BYTES).read_to_string(&mut table)?;
    let name = fs::read_to_string("/proc/sys/kernel/hostname")?;
    let is_own = |address| {
        !UdpSocket::bind((address, 0)).is_err_and(|it| it.kind() == ErrorKind::AddrNotAvailable)
    };
    // The file is a mount, so it can only be written in place.
    with_host(&table, name.trim(), is_own).map_or(Ok(()), |table| fs::write(FILE, table))
}

/// The table in which `name` has only addresses of this container. `None` if that is so already.
fn with_host(table: &str, name: &str, is_own: impl Fn(IpAddr) -> bool) -> Option<String> {
    let mut lines = Vec::new();
    let mut has_address = false;
    let mut is_changed = false;
    for line in table.lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let address = words.next().and_then(|address| address.parse().ok());
        let names: Vec<_> = words.collect();
        let is_about_host = names.contains(&name);
        has_address |= is_about_host;
        if is_about_host && !address.is_some_and(&is_own) {
            is_changed = true;
            lines.push(format!("{OWN_ADDRESS}\t{}\n", names.join(" ")));
        } else {
            lines.push(format!("{line}\n"));
        }
    }
    if !has_address {
        lines.push(format!("{OWN_ADDRESS}\t{name}\n"));
    }
    (is_changed || !has_address).then(|| lines.concat())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_host_gets_an_address_only_if_it_has_none_of_its_own() {
        let mend = |table| super::with_host(table, "box", |address| address.is_loopback());
        let added = mend("127.0.0.1 localhost # box\n10.0.0.2 boxer").unwrap();
        assert_eq!(added, "127.0.0.1 localhost # box\n10.0.0.2 boxer\n127.0.1.1\tbox\n");
        assert_eq!(mend(&added), None);
        assert_eq!(mend("10.0.0.7\tbox.pods\tbox\n").unwrap(), "127.0.1.1\tbox.pods box\n");
    }
}
