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
    /// The container stays offline, and gets the downloads that were recorded for its task. Only a
    /// verifier has this policy.
    Recorded,
}

/// What a verifier gets through the download cache.
#[derive(Clone, Debug, PartialEq)]
pub struct VerifierAccess {
    /// Downloads from the well-known package hosts are recorded.
    pub package_hosts: bool,
    /// So are those from these hosts, which the task or the user has named.
    pub named_hosts: Vec<Host>,
    /// Where a request may go that the record does not answer.
    pub reach: Reach,
}

/// Where a verifier's request may go, if the record does not answer it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// Nowhere.
    Record,
    /// To the named hosts.
    NamedHosts,
    /// To any host.
    Anywhere,
}

impl VerifierAccess {
    /// Whether the task or the user has named `host`.
    pub fn names(&self, host: &str) -> bool {
        self.named_hosts.iter().any(|named| named.admits(host))
    }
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
    /// Only the downloads that were recorded for the task
    Recorded,
}

impl NetworkOverride {
    /// The policy that applies to a task that asks for the policy `asked`.
    pub fn apply(&self, asked: &NetworkPolicy) -> NetworkPolicy {
        let named = self.named_hosts(asked);
        match (self.mode, asked) {
            (OverrideMode::Public, _) | (OverrideMode::Task, NetworkPolicy::Public) => {
                NetworkPolicy::Public
            }
            (OverrideMode::NoNetwork, _) | (_, NetworkPolicy::NoNetwork) if named.is_empty() => {
                NetworkPolicy::NoNetwork
            }
            (OverrideMode::Recorded, _) => NetworkPolicy::Recorded,
            (OverrideMode::Task, NetworkPolicy::Recorded) if named.is_empty() => {
                NetworkPolicy::Recorded
            }
            _ if named.is_empty() => NetworkPolicy::NoNetwork,
            _ => NetworkPolicy::Allowlist(named),
        }
    }

    /// What a verifier that asks for the policy `asked` gets through the download cache.
    pub fn verifier_access(&self, asked: &NetworkPolicy) -> Option<VerifierAccess> {
        let reach = match self.apply(asked) {
            NetworkPolicy::NoNetwork => return None,
            NetworkPolicy::Recorded => Reach::Record,
            NetworkPolicy::Allowlist(_) => Reach::NamedHosts,
            NetworkPolicy::Public => Reach::Anywhere,
        };
        let task_allows_packages = matches!(asked, NetworkPolicy::Recorded | NetworkPolicy::Public);
        let package_hosts = reach == Reach::Anywhere
            || task_allows_packages && self.mode != OverrideMode::NoNetwork;
        Some(VerifierAccess { package_hosts, named_hosts: self.named_hosts(asked), reach })
    }

    fn named_hosts(&self, asked: &NetworkPolicy) -> Vec<Host> {
        let from_task = match asked {
            NetworkPolicy::Allowlist(hosts) if self.mode != OverrideMode::NoNetwork => &hosts[..],
            _ => &[],
        };
        [from_task, &self.hosts].concat()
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
    fn a_verifier_gets_what_the_task_and_the_user_allow() {
        use NetworkPolicy::{Allowlist, NoNetwork, Public, Recorded};
        use OverrideMode as Mode;
        let host = || vec!["a.example".parse::<Host>().unwrap()];
        for (asked, mode, hosts, expected) in [
            (NoNetwork, Mode::Task, vec![], None),
            (NoNetwork, Mode::Recorded, vec![], None),
            (NoNetwork, Mode::Task, host(), Some((false, 1, Reach::NamedHosts))),
            (Recorded, Mode::Task, vec![], Some((true, 0, Reach::Record))),
            (Recorded, Mode::Task, host(), Some((true, 1, Reach::NamedHosts))),
            (Recorded, Mode::Recorded, host(), Some((true, 1, Reach::Record))),
            (Recorded, Mode::NoNetwork, vec![], None),
            (Allowlist(vec![]), Mode::Task, vec![], None),
            (Allowlist(host()), Mode::Task, vec![], Some((false, 1, Reach::NamedHosts))),
            (Allowlist(host()), Mode::Recorded, vec![], Some((false, 1, Reach::Record))),
            (Public, Mode::Task, vec![], Some((true, 0, Reach::Anywhere))),
            (Public, Mode::Recorded, vec![], Some((true, 0, Reach::Record))),
            (Public, Mode::NoNetwork, host(), Some((false, 1, Reach::NamedHosts))),
        ] {
            let access = NetworkOverride { mode, hosts }.verifier_access(&asked);
            let access = access.map(|it| (it.package_hosts, it.named_hosts.len(), it.reach));
            assert_eq!(access, expected, "{asked:?} with {mode}");
        }
    }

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
