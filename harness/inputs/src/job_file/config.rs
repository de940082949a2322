//! A job file as it is written, once the keys that drydock does not support are taken out.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use drydock_core::Variables;
use serde::Deserialize;
use serde_json::Value;
use smart_default::SmartDefault;

#[derive(Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Job {
    #[default(1)]
    pub schema_version: u32,
    pub job_name: Option<Scalar>,
    pub jobs_dir: Option<PathBuf>,
    pub n_attempts: Option<NonZeroU32>,
    pub n_concurrent_trials: Option<NonZeroU32>,
    pub install_only: bool,
    pub quiet: bool,
    pub timeout_multiplier: Option<f64>,
    pub agent_timeout_multiplier: Option<f64>,
    pub verifier_timeout_multiplier: Option<f64>,
    pub agent_setup_timeout_multiplier: Option<f64>,
    pub environment_build_timeout_multiplier: Option<f64>,
    pub retry: Retry,
    pub environment: Environment,
    pub verifier: Verifier,
    pub metrics: Vec<Metric>,
    pub agents: Vec<Agent>,
    pub datasets: Vec<Dataset>,
    pub tasks: Vec<Task>,
    pub artifacts: Vec<Value>,
    pub extra_instruction_paths: Vec<PathBuf>,
    pub extra_instructions: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    pub max_retries: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Environment {
    pub r#type: Option<String>,
    pub force_build: bool,
    pub delete: Option<bool>,
    pub override_cpus: Option<f64>,
    pub override_memory_mb: Option<u64>,
    pub override_storage_mb: Option<u64>,
    pub override_gpus: Option<u32>,
    #[serde(alias = "mounts_json")]
    pub mounts: Vec<Value>,
    pub extra_docker_compose: Vec<PathBuf>,
    pub extra_allowed_hosts: Vec<String>,
    pub env: Env,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Verifier {
    pub override_timeout_sec: Option<f64>,
    pub max_timeout_sec: Option<f64>,
    pub extra_allowed_hosts: Vec<String>,
    pub env: Env,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    pub name: Option<String>,
    pub import_path: Option<String>,
    pub model_name: Option<String>,
    pub base_url: Option<String>,
    pub model_api_key_name: Option<String>,
    pub model_api_format: Option<String>,
    pub skip_model_parsing: bool,
    pub n_concurrent: Option<NonZeroU32>,
    pub concurrency_group: Option<String>,
    pub skills: Vec<PathBuf>,
    pub override_timeout_sec: Option<f64>,
    pub override_setup_timeout_sec: Option<f64>,
    pub max_timeout_sec: Option<f64>,
    pub extra_allowed_hosts: Vec<String>,
    pub kwargs: BTreeMap<String, Value>,
    pub env: Env,
    pub mcp_servers: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dataset {
    pub path: Option<PathBuf>,
    pub name: Option<String>,
    pub version: Option<Scalar>,
    pub r#ref: Option<Scalar>,
    pub registry_url: Option<String>,
    pub registry_path: Option<PathBuf>,
    pub repo: Option<String>,
    pub task_names: Vec<Scalar>,
    pub exclude_task_names: Vec<Scalar>,
    pub n_tasks: Option<NonZeroU32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Task {
    pub path: Option<PathBuf>,
    pub git_url: Option<String>,
    pub git_commit_id: Option<String>,
    pub name: Option<String>,
    pub r#ref: Option<Scalar>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metric {
    pub r#type: MetricKind,
    pub kwargs: MetricOptions,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MetricKind {
    #[default]
    Mean,
    Sum,
    Min,
    Max,
    UvScript,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MetricOptions {
    pub script_path: Option<PathBuf>,
}

/// A text that YAML may have read as a whole number. A fraction is refused, since `1.10` would
/// become `1.1`.
#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a text; put it in quotes")]
pub enum Scalar {
    Text(String),
    Whole(i64),
}

impl From<Scalar> for String {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Scalar::Text(text) => text,
            Scalar::Whole(number) => number.to_string(),
        }
    }
}

/// Variables by name.
#[derive(Clone, Default, Deserialize)]
pub struct Env(BTreeMap<String, Scalar>);

impl From<Env> for Variables {
    fn from(Env(variables): Env) -> Self {
        variables.into_iter().map(|(name, value)| (name, value.into())).collect()
    }
}
