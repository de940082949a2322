//! What a container may reach in each phase of a trial.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;
use strum::{Display, EnumMessage, VariantArray};

/// What a container may reach.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NetworkPolicy {
    /// Nothing.
    NoNetwork,
    /// The whole internet.
    Public,
    /// The container stays offline, and reaches these hosts through a proxy on its loopback.
    Allowlist(Vec<Host>),
}

/// How the user or the organizer changes the network policy that a task asks for.
#[derive(Clone, PartialEq, Serialize, Deserialize, SmartDefault)]
pub struct NetworkOverride {
    /// Whether to follow the task or to replace its policy.
    #[default(OverrideMode::Task)]
    pub mode: OverrideMode,
    /// Hosts that are allowed in addition to what the mode allows.
    pub hosts: Vec<Host>,
}

/// The values of `--network`. The variants' comments are their text in `--help`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, Display, EnumMessage, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum OverrideMode {
    /// What the task opts in to
    Task,
    /// None
    NoNetwork,
    /// All of it
    Public,
}

impl NetworkOverride {
    /// The policy that applies to a task that asks for the policy `asked`.
    pub fn apply(&self, asked: &NetworkPolicy) -> NetworkPolicy {
        let from_task = match (self.mode, asked) {
            (OverrideMode::Public, _) => return NetworkPolicy::Public,
            (OverrideMode::Task, NetworkPolicy::Public) => return NetworkPolicy::Public,
            (OverrideMode::Task, NetworkPolicy::Allowlist(hosts)) => hosts.as_slice(),
            (OverrideMode::NoNetwork, _) | (OverrideMode::Task, NetworkPolicy::NoNetwork) => &[],
        };
        let listed = [from_task, &self.hosts].concat();
        if listed.is_empty() { NetworkPolicy::NoNetwork } else { NetworkPolicy::Allowlist(listed) }
    }
}

/// An entry of an allowlist.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Host {
    /// `example.org`: exactly this name.
    Name(String),
    /// `*.example.org`: every name below this one, but not the name itself.
    Subdomains(String),
    /// `10.0.0.0/8` or `10.0.0.1`: a range of IP addresses, or one address.
    Addresses(IpNet),
}

impl Host {
    /// Whether this entry allows `host`, which must be in lower case and without IPv6 brackets.
    pub fn admits(&self, host: &str) -> bool {
        match (self, host.parse::<IpAddr>()) {
            (Self::Addresses(range), Ok(address)) => range.contains(&address),
            (Self::Name(name), Err(_)) => host == name,
            (Self::Subdomains(domain), Err(_)) => {
                host.strip_suffix(domain).is_some_and(|rest| rest.len() > 1 && rest.ends_with('.'))
            }
            _ => false,
        }
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let host = text.trim().trim_end_matches('.').to_lowercase();
        if let Ok(range) = host.parse().or_else(|_| host.parse::<IpAddr>().map(IpNet::from)) {
            return Ok(Self::Addresses(range));
        }
        let name = host.strip_prefix("*.").unwrap_or(&host);
        let is_label = |label: &str| {
            !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        if !name.split('.').all(is_label) {
            return Err(format!(
                "{text:?} is not a host name, *.domain, address or CIDR range; \
                 leave out any scheme, port and path"
            ));
        }
        Ok(if name == host { Self::Name(host) } else { Self::Subdomains(name.to_owned()) })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Subdomains(domain) => write!(f, "*.{domain}"),
            Self::Addresses(range) if range.prefix_len() == range.max_prefix_len() => {
                range.addr().fmt(f)
            }
            Self::Addresses(range) => range.fmt(f),
        }
    }
}

impl TryFrom<String> for Host {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Host> for String {
    fn from(host: Host) -> Self {
        host.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_admits_its_hosts_and_no_similar_ones() {
        for (entry, admitted, refused) in [
            ("A.example.", "a.example", "b.a.example"),
            ("*.a.example", "x.y.a.example", "evila.example"),
            ("*.a.example", "x.a.example", "a.example"),
            ("127.0.1.0/24", "127.0.1.9", "127.0.2.9"),
            ("::1", "::1", "localhost"),
        ] {
            let host: Host = entry.parse().unwrap();
            assert!(host.admits(admitted) && !host.admits(refused), "{entry}");
        }
        assert!(
            ["https://a.example", "a.example:80", "a.*", ""]
                .iter()
                .all(|entry| entry.parse::<Host>().is_err())
        );
    }
}
