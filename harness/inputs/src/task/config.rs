//! `task.toml` as it is written, in Harbor's old and new spellings.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{bail, ensure};
use drydock_bridge::McpServer;
use drydock_core::{Variables, VerifierMode};
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};
use smart_default::SmartDefault;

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
    pub steps: Vec<Step>,
    pub multi_step_reward_strategy: RewardStrategy,
}

#[derive(Clone, Default, Deserialize)]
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
    pub env: Variables,
    pub network_mode: Option<NetworkMode>,
    pub allowed_hosts: Option<Vec<String>>,
    pub environment_mode: Option<VerifierMode>,
    pub environment: Option<Environment>,
    pub collect: Vec<Hook>,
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
    pub processes: Option<u32>,
    pub shm_mb: Option<u64>,
    pub gpus: u32,
    #[serde(rename = "gpu_types")]
    pub _gpu_types: IgnoredAny,
    pub tpu: Option<IgnoredAny>,
    pub workdir: Option<String>,
    pub env: Variables,
    pub allow_internet: Option<bool>,
    pub network_mode: Option<NetworkMode>,
    pub allowed_hosts: Option<Vec<String>>,
    pub healthcheck: Option<Healthcheck>,
    pub mcp_servers: Vec<Server>,
    pub skills_dir: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Solution {
    pub env: Variables,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NetworkMode {
    NoNetwork,
    Public,
    Allowlist,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub name: String,
    #[serde(default)]
    pub agent: Agent,
    #[serde(default)]
    pub verifier: Verifier,
    pub min_reward: Option<Thresholds>,
    pub healthcheck: Option<Healthcheck>,
    #[serde(default)]
    pub artifacts: Vec<Artifact>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "min_reward is a number, or a table of numbers")]
pub enum Thresholds {
    One(f64),
    Named(BTreeMap<String, f64>),
}

/// How the rewards of a task's steps combine into the trial's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RewardStrategy {
    /// The mean over the steps.
    #[default]
    Mean,
    /// The rewards of the last step that ran.
    Final,
}

/// A command that must succeed before the agent starts. Times are in seconds.
#[derive(Clone, Debug, serde::Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Healthcheck {
    /// The shell command.
    pub command: String,
    /// The wait between tries.
    #[default(5.0)]
    pub interval_sec: f64,
    /// The time limit of one try.
    #[default(30.0)]
    pub timeout_sec: f64,
    /// For this long after the start, a failure does not count against `retries`.
    pub start_period_sec: f64,
    /// The wait between tries during the start period.
    #[default(5.0)]
    pub start_interval_sec: f64,
    /// How many failures make the check fail.
    #[default(3)]
    pub retries: u32,
}

impl Healthcheck {
    pub(super) fn checked(self) -> anyhow::Result<Self> {
        ensure!(!self.command.trim().is_empty(), "a healthcheck needs a command");
        let times =
            [self.interval_sec, self.timeout_sec, self.start_period_sec, self.start_interval_sec];
        let in_range = times.iter().all(|seconds| (0.0..=1e6).contains(seconds));
        ensure!(in_range, "a healthcheck's times are from 0 to 1000000 seconds");
        Ok(self)
    }
}

/// A command that runs after the agent and before its artifacts are collected.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    /// The shell command.
    pub command: String,
    /// The Compose service to run it in. Only `main` is supported.
    pub service: Option<String>,
    /// Its time limit.
    pub timeout_sec: Option<Seconds>,
    /// The user to run it as.
    pub user: Option<User>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    name: String,
    transport: Option<String>,
    url: Option<String>,
    command: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

impl TryFrom<Server> for McpServer {
    type Error = anyhow::Error;

    fn try_from(server: Server) -> anyhow::Result<Self> {
        let Server { name, transport, url, command, args, headers } = server;
        let (transport, needed, given) = match transport.as_deref().unwrap_or("sse") {
            "stdio" => ("stdio", "command", command.is_some()),
            "sse" => ("sse", "url", url.is_some()),
            "http" | "streamable-http" => ("streamable-http", "url", url.is_some()),
            other => bail!("the transport {other:?} is not stdio, sse or streamable-http"),
        };
        ensure!(given, "the MCP server {name:?} needs a {needed}");
        ensure!(
            headers.values().all(|value| !value.contains("${")),
            "drydock does not support variables in the headers of an MCP server"
        );
        Ok(Self { name, transport: transport.to_owned(), url, command, args, headers })
    }
}

/// A path to keep from the task container: a string, or a table with these keys.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct Artifact {
    /// The file or folder in the container.
    pub source: String,
    /// Where to put it below the trial's `artifacts` folder.
    pub destination: Option<String>,
    /// Globs for files to leave out.
    #[serde(default)]
    pub exclude: Vec<String>,
    /// The Compose service that has it. Only `main` is supported.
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
        for (unit, megabytes) in [("G", 1024.0), ("M", 1.0), ("K", 1.0 / 1024.0)] {
            if let Some(number) = text.trim().to_uppercase().strip_suffix(unit)
                && let Ok(number) = number.trim().parse::<f64>()
                && (0.0..f64::INFINITY).contains(&(number * megabytes))
            {
                return Ok(Self((number * megabytes) as u64));
            }
        }
        Err(format!("a size is spelled like \"2G\" or \"512M\", not {text:?}"))
    }
}

/// A user's name or number.
#[derive(Clone, Deserialize, strum::Display)]
#[serde(untagged, expecting = "a user is a name or a number")]
pub enum User {
    #[strum(transparent)]
    Name(String),
    #[strum(to_string = "{0}")]
    Id(u32),
}
