//! One container of a task, with every default filled in.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use drydock_core::{Host, ImageSource, Limits, NetworkPolicy, StatedLimits, Variables};

use super::compose::Compose;
use super::config::{self, Healthcheck, NetworkMode};

const DEFAULT_LIMITS: Limits = Limits { cpus: 1.0, memory_mb: 2048, processes: 2048 };
const DEFAULT_BUILD_TIMEOUT: Duration = Duration::from_secs(600);

/// The container of a task, or of its separate verifier.
#[derive(Clone)]
pub struct Environment {
    /// Its image.
    pub image: ImageSource,
    /// The limits that the task states.
    pub stated: StatedLimits,
    /// Those limits, with fixed defaults for the rest.
    pub limits: Limits,
    /// How many GPUs it needs.
    pub gpus: u32,
    /// Its working directory, if that is not the image's.
    pub workdir: Option<String>,
    /// Its variables.
    pub env: Variables,
    /// What it may reach, unless a phase says otherwise.
    pub network: NetworkPolicy,
    /// What tests in it may reach, unless their phase says otherwise. It differs from `network` only
    /// if the task says nothing: tests then get their recorded downloads.
    pub verifier_network: NetworkPolicy,
    /// A command that must succeed before the container is used.
    pub healthcheck: Option<Healthcheck>,
    /// Its Compose file, if it comes with other services.
    pub compose: Option<Compose>,
    /// A folder to copy into the working directory of a prebuilt image.
    pub files: Option<PathBuf>,
}

impl Environment {
    /// Checks a table of `task.toml`, and fills in its defaults. `folder` holds the Dockerfile.
    /// `table` is the table's name, such as `environment`.
    pub(super) fn resolve(
        declared: &config::Environment,
        folder: &Path,
        table: &str,
    ) -> Result<Self> {
        let is_linux = declared.os.as_ref().is_none_or(|os| os.eq_ignore_ascii_case("linux"));
        ensure!(is_linux, "drydock does not support Windows containers (os)");
        ensure!(declared.tpu.is_none(), "drydock does not support TPUs (tpu)");
        let size = |key, new: Option<u64>, old: Option<config::Size>| {
            let old = old.and_then(|old| old.0);
            let agree = new.zip(old).is_none_or(|(new, old)| new == old);
            ensure!(agree, "[{table}] {key} and {key}_mb disagree; keep one");
            Ok(new.or(old))
        };
        let stated = StatedLimits {
            cpus: declared.cpus,
            memory_mb: size("memory", declared.memory_mb, declared.memory)?,
            storage_mb: size("storage", declared.storage_mb, declared.storage)?,
            processes: declared.processes,
            shm_mb: declared.shm_mb,
        };
        stated.validate().map_err(|error| anyhow!("[{table}] {error}"))?;
        // As in Harbor, an empty string is the same as no value.
        let workdir = declared.workdir.clone().filter(|path| !path.is_empty());
        let is_absolute = workdir.as_ref().is_none_or(|path| path.starts_with('/'));
        ensure!(is_absolute, "[{table}] workdir must start with /");

        let name = declared.docker_image.clone().filter(|name| !name.is_empty());
        let context = folder.join("Dockerfile").is_file().then(|| folder.to_owned());
        let compose = Compose::find(folder);
        let is_prebuilt = name.is_some() && context.is_none() && compose.is_none();
        let has_files = is_prebuilt && table == "environment" && folder.is_dir();
        let build_timeout = declared.build_timeout_sec.map_or(DEFAULT_BUILD_TIMEOUT, |it| it.0);
        // `allow_internet` is Harbor's older way to say `network_mode`.
        let older =
            |is_online| if is_online { NetworkPolicy::Public } else { NetworkPolicy::NoNetwork };
        let network = policy(declared.network_mode, &declared.allowed_hosts)?
            .or(declared.allow_internet.map(older));
        Ok(Self {
            image: ImageSource { name, context, build_timeout, ..ImageSource::default() },
            stated,
            limits: Limits {
                cpus: stated.cpus.unwrap_or(DEFAULT_LIMITS.cpus),
                memory_mb: stated.memory_mb.unwrap_or(DEFAULT_LIMITS.memory_mb),
                processes: stated.processes.unwrap_or(DEFAULT_LIMITS.processes),
            },
            gpus: declared.gpus,
            workdir,
            env: declared.env.clone(),
            network: network.clone().unwrap_or(NetworkPolicy::NoNetwork),
            verifier_network: network.unwrap_or(NetworkPolicy::Recorded),
            healthcheck: declared.healthcheck.clone().map(Healthcheck::checked).transpose()?,
            compose,
            files: has_files.then(|| folder.to_owned()),
        })
    }

    pub(super) fn has_image(&self) -> bool {
        self.image.name.is_some() || self.image.context.is_some() || self.compose.is_some()
    }
}

/// The network policy that a table's `network_mode` and `allowed_hosts` give, if any.
pub(super) fn policy(
    mode: Option<NetworkMode>,
    hosts: &Option<Vec<String>>,
) -> Result<Option<NetworkPolicy>> {
    let hosts = hosts.iter().flatten().map(|host| host.parse().map_err(anyhow::Error::msg));
    let hosts: Vec<Host> = hosts.collect::<Result<_>>()?;
    let is_allowlist = mode == Some(NetworkMode::Allowlist);
    ensure!(hosts.is_empty() || is_allowlist, "allowed_hosts needs network_mode = \"allowlist\"");
    Ok(mode.map(|mode| match mode {
        NetworkMode::NoNetwork => NetworkPolicy::NoNetwork,
        NetworkMode::Public => NetworkPolicy::Public,
        NetworkMode::Allowlist => NetworkPolicy::Allowlist(hosts),
    }))
}
