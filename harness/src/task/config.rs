//! `task.toml` as it is written, in Harbor's old and new spellings.

use std::{collections::BTreeMap, time::Duration};

use drydock_bridge::McpServer;
use serde::{
    Deserialize, Deserializer,
    de::{Error, IgnoredAny},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    #[serde(rename = "schema_version")]
    _schema_version: IgnoredAny,
    #[serde(rename = "version")]
    _version: IgnoredAny,
    #[serde(rename = "task")]
    _package: IgnoredAny,
    #[serde(rename = "source")]
    _source: IgnoredAny,
    pub metadata: toml::Table,
    pub agent: Agent,
    pub verifier: Verifier,
    pub environment: Environment,
    pub solution: Solution,
    pub artifacts: Vec<Artifact>,
    pub steps: Vec<IgnoredAny>,
    pub multi_step_reward_strategy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    pub timeout_sec: Option<Seconds>,
    pub user: Option<User>,
    pub network_mode: Option<NetworkMode>,
    pub allowed_hosts: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Verifier {
    pub timeout_sec: Option<Seconds>,
    pub user: Option<User>,
    pub env: BTreeMap<String, String>,
    pub network_mode: Option<NetworkMode>,
    pub allowed_hosts: Option<Vec<String>>,
    pub environment_mode: Option<VerifierMode>,
    pub environment: Option<Environment>,
    pub collect: Vec<IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Environment {
    pub docker_image: Option<String>,
    pub build_timeout_sec: Option<Seconds>,
    pub os: Option<String>,
    pub cpus: Option<f64>,
    pub memory_mb: Option<u64>,
    pub memory: Option<Size>,
    pub storage_mb: Option<u64>,
    pub storage: Option<Size>,
    pub gpus: u32,
    #[serde(rename = "gpu_types")]
    _gpu_types: IgnoredAny,
    pub tpu: Option<IgnoredAny>,
    pub workdir: Option<String>,
    pub env: BTreeMap<String, String>,
    pub allow_internet: Option<bool>,
    pub network_mode: Option<NetworkMode>,
    pub allowed_hosts: Option<Vec<String>>,
    pub healthcheck: Option<IgnoredAny>,
    pub mcp_servers: Vec<McpServer>,
    pub skills_dir: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Solution {
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NetworkMode {
    NoNetwork,
    Public,
    Allowlist,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum VerifierMode {
    /// The tests run in the agent's task container.
    Shared,
    /// The tests run in a fresh container that gets only the artifacts.
    Separate,
}

/// A path to keep from the task container: a string, or a table with these keys.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct Artifact {
    pub source: String,
    pub destination: Option<String>,
    #[serde(default)]
    pub exclude: Vec<String>,
    pub service: Option<String>,
}

impl<'de> Deserialize<'de> for Artifact {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(source) => Ok(Self { source, ..Self::default() }),
            table => Self::deserialize(table).map_err(|error| D::Error::custom(error.message())),
        }
    }
}

/// A positive number of seconds.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Seconds(pub Duration);

impl TryFrom<f64> for Seconds {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Self, String> {
        if seconds > 0.0 && seconds <= 1e8 {
            return Ok(Self(Duration::from_secs_f64(seconds)));
        }
        Err(format!("a timeout is a positive number of seconds, up to 100000000, not {seconds}"))
    }
}

/// Megabytes, spelled like "2G" or "512M".
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let spelled = text.trim().to_uppercase();
        let megabytes =
            [("G", 1024.0), ("M", 1.0), ("K", 1.0 / 1024.0)].iter().find_map(|(unit, factor)| {
                Some(spelled.strip_suffix(unit)?.trim().parse::<f64>().ok()? * factor)
            });
        let megabytes = megabytes.filter(|size| size.is_finite() && *size >= 0.0);
        megabytes
            .map(|size| Self(size as u64))
            .ok_or(format!("a size is spelled like \"2G\" or \"512M\", not {text:?}"))
    }
}

/// A user's name or number.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a user is a name or a number")]
pub enum User {
    Name(String),
    Id(u32),
}

impl From<User> for String {
    fn from(user: User) -> Self {
        match user {
            User::Name(name) => name,
            User::Id(id) => id.to_string(),
        }
    }
}
