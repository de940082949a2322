//! What a container may reach in each phase of a trial.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NetworkPolicy {
    NoNetwork,
    Public,
    /// The container stays offline, and reaches these hosts through a proxy on its loopback.
    Allowlist(Vec<Host>),
}

/// What whoever runs a job says about a phase's network.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NetworkOverride {
    pub mode: OverrideMode,
    /// Allowed on top of what the mode allows.
    pub hosts: Vec<Host>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumMessage,
    strum::VariantArray,
)]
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
    /// The policy in force where a task asks for `asked`.
    pub fn apply(&self, asked: &NetworkPolicy) -> NetworkPolicy {
        let listed = match (self.mode, asked) {
            (OverrideMode::Public, _) | (OverrideMode::Task, NetworkPolicy::Public) => {
                return NetworkPolicy::Public;
            }
            (OverrideMode::Task, NetworkPolicy::Allowlist(hosts)) => {
                [hosts.as_slice(), &self.hosts].concat()
            }
            (OverrideMode::NoNetwork, _) | (OverrideMode::Task, NetworkPolicy::NoNetwork) => {
                self.hosts.clone()
            }
        };
        if listed.is_empty() { NetworkPolicy::NoNetwork } else { NetworkPolicy::Allowlist(listed) }
    }
}

/// An entry of an allowlist.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Host {
    Name(String),
    /// `*.example.org`: every name below this one.
    Below(String),
    Addresses(IpNet),
}

impl Host {
    /// `host` is in lower case, without brackets.
    pub fn admits(&self, host: &str) -> bool {
        match (self, host.parse::<IpAddr>()) {
            (Self::Addresses(range), Ok(address)) => range.contains(&address),
            (Self::Name(name), Err(_)) => host == name,
            (Self::Below(domain), Err(_)) => {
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
                "{text:?} is not a host name, *.domain, address or CIDR range; leave out any scheme, port and path"
            ));
        }
        Ok(if name == host { Self::Name(host) } else { Self::Below(name.to_owned()) })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Below(domain) => write!(f, "*.{domain}"),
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
    fn an_entry_admits_what_it_names_and_no_lookalike() {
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
