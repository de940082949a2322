//! `task.toml` as it is written, in Harbor's old and new spellings.
//!
//! The tables deny unknown keys, which is how the loader finds those keys and their lines.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::{bail, ensure};
use drydock_bridge::McpServer;
use drydock_core::{Variables, VerifierMode};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use smart_default::SmartDefault;

use super::lax::{self, Number};

/// A longer time limit, such as `inf`, is cut to this. It is over three years.
const MAX_SECONDS: f64 = 1e8;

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

impl File {
    /// The keys `memory` and `storage` whose value is not a size in quotes.
    pub fn sizes_without_unit(&self) -> impl Iterator<Item = &'static str> {
        let verifiers = self.steps.iter().map(|step| &step.verifier).chain([&self.verifier]);
        let tables = verifiers.flat_map(|it| &it.environment).chain([&self.environment]);
        let sizes = tables.flat_map(|table| [("memory", table.memory), ("storage", table.storage)]);
        sizes.filter(|(_, size)| matches!(size, Some(Size(None)))).map(|(key, _)| key)
    }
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
    #[serde(deserialize_with = "lax::some_number")]
    pub cpus: Option<f64>,
    #[serde(deserialize_with = "lax::some_whole")]
    pub memory_mb: Option<u64>,
    pub memory: Option<Size>,
    #[serde(deserialize_with = "lax::some_whole")]
    pub storage_mb: Option<u64>,
    pub storage: Option<Size>,
    #[serde(deserialize_with = "lax::some_whole")]
    pub processes: Option<u32>,
    #[serde(deserialize_with = "lax::some_whole")]
    pub shm_mb: Option<u64>,
    #[serde(deserialize_with = "lax::whole")]
    pub gpus: u32,
    #[serde(rename = "gpu_types")]
    pub _gpu_types: IgnoredAny,
    pub tpu: Option<IgnoredAny>,
    pub workdir: Option<String>,
    pub env: Variables,
    #[serde(deserialize_with = "lax::some_flag")]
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
    One(Number),
    Named(BTreeMap<String, Number>),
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
    #[serde(deserialize_with = "lax::number")]
    pub interval_sec: f64,
    /// The time limit of one try.
    #[default(30.0)]
    #[serde(deserialize_with = "lax::number")]
    pub timeout_sec: f64,
    /// For this long after the start, a failure does not count against `retries`.
    #[serde(deserialize_with = "lax::number")]
    pub start_period_sec: f64,
    /// The wait between tries during the start period.
    #[default(5.0)]
    #[serde(deserialize_with = "lax::number")]
    pub start_interval_sec: f64,
    /// How many failures make the check fail.
    #[default(3)]
    #[serde(deserialize_with = "lax::whole")]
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
    /// The Compose service to run it in. The default is `main`.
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
        let transport = mcp_transport(&name, transport.as_deref(), &command, &url)?;
        Ok(Self { name, transport, url, command, args, headers })
    }
}

/// The usual name of an MCP server's transport, if the server has what that needs.
pub fn mcp_transport(
    name: &str,
    transport: Option<&str>,
    command: &Option<String>,
    url: &Option<String>,
) -> anyhow::Result<String> {
    let (transport, needed, given) = match transport.unwrap_or("sse") {
        "stdio" => ("stdio", "command", command.is_some()),
        "sse" => ("sse", "url", url.is_some()),
        "http" | "streamable-http" => ("streamable-http", "url", url.is_some()),
        other => bail!("the transport {other:?} is not stdio, sse or streamable-http"),
    };
    ensure!(given, "the MCP server {name:?} needs a {needed}");
    Ok(transport.to_owned())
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
    /// The Compose service that has it. The default is `main`.
    pub service: Option<String>,
}

impl<'de> Deserialize<'de> for Artifact {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ArtifactVisitor)
    }
}

struct ArtifactVisitor;

impl<'de> Visitor<'de> for ArtifactVisitor {
    type Value = Artifact;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a path, or a table with a `source`")
    }

    fn visit_str<E: Error>(self, source: &str) -> Result<Artifact, E> {
        Ok(Artifact { source: source.to_owned(), ..Artifact::default() })
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Artifact, A::Error> {
        Artifact::deserialize(MapAccessDeserializer::new(table))
    }
}

/// A positive number of seconds.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Number")]
pub struct Seconds(pub Duration);

impl TryFrom<Number> for Seconds {
    type Error = String;

    fn try_from(Number(seconds): Number) -> Result<Self, String> {
        if seconds > 0.0 {
            return Ok(Self(Duration::from_secs_f64(seconds.min(MAX_SECONDS))));
        }
        Err(format!("a timeout is a positive number of seconds, not {seconds}"))
    }
}

/// Megabytes, spelled like "2G" or "512M". A value that is not in quotes gives `None`, since Harbor
/// ignores it.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Size(pub Option<u64>);

impl TryFrom<toml::Value> for Size {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let Some(text) = value.as_str() else { return Ok(Self(None)) };
        for (unit, megabytes) in [("G", 1024.0), ("M", 1.0), ("K", 1.0 / 1024.0)] {
            if let Some(number) = text.trim().to_uppercase().strip_suffix(unit)
                && let Ok(number) = number.trim().replace('_', "").parse::<f64>()
                && (0.0..f64::INFINITY).contains(&(number * megabytes))
            {
                return Ok(Self(Some((number * megabytes) as u64)));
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
    Id(#[serde(deserialize_with = "lax::whole")] u32),
}
