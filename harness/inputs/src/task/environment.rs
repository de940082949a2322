//! One container of a task, with every default filled in.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail, ensure};

use super::{
    Compose, Healthcheck, Variables,
    config::{self, NetworkMode},
};
use drydock_core::{
    image::ImageSource,
    limits::Limits,
    network::{Host, NetworkPolicy},
};

const DEFAULT_LIMITS: Limits = Limits { cpus: 1.0, memory_mb: 2048, processes: 2048 };
const DEFAULT_BUILD_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Environment {
    pub image: ImageSource,
    pub limits: Limits,
    pub storage_mb: Option<u64>,
    pub workdir: Option<String>,
    pub env: Variables,
    pub network: NetworkPolicy,
    pub healthcheck: Option<Healthcheck>,
    pub compose: Option<Compose>,
    /// A folder to copy into the working directory of a prebuilt image.
    pub files: Option<PathBuf>,
}

impl Environment {
    /// `folder` holds its Dockerfile, and `table` is its place in task.toml.
    pub(super) fn resolve(
        declared: &config::Environment,
        folder: &Path,
        table: &str,
    ) -> Result<Self> {
        let unsupported = [
            (
                declared.os.as_ref().is_some_and(|os| !os.eq_ignore_ascii_case("linux")),
                "Windows containers (os)",
            ),
            (declared.gpus > 0, "GPUs (gpus)"),
            (declared.tpu.is_some(), "TPUs (tpu)"),
        ];
        for (used, feature) in unsupported {
            ensure!(!used, "drydock does not support {feature}");
        }
        let size = |key, new: Option<u64>, old: Option<config::Size>| match (new, old) {
            (Some(new), Some(old)) if new != old.0 => {
                bail!("[{table}] {key} and {key}_mb disagree; keep one")
            }
            _ => Ok(new.or(old.map(|old| old.0))),
        };
        let limits = Limits {
            cpus: declared.cpus.unwrap_or(DEFAULT_LIMITS.cpus),
            memory_mb: size("memory", declared.memory_mb, declared.memory)?
                .unwrap_or(DEFAULT_LIMITS.memory_mb),
            ..DEFAULT_LIMITS
        };
        ensure!(
            limits.cpus >= 0.01 && limits.cpus.is_finite(),
            "[{table}] cpus must be at least 0.01"
        );
        ensure!(
            (16..1 << 32).contains(&limits.memory_mb),
            "[{table}] memory must be at least 16 MB, and in MB"
        );
        ensure!(
            declared.workdir.as_ref().is_none_or(|path| path.starts_with('/')),
            "[{table}] workdir must start with /"
        );

        let (context, compose) =
            (folder.join("Dockerfile").is_file().then(|| folder.to_owned()), Compose::find(folder));
        let prebuilt = declared.docker_image.is_some() && context.is_none() && compose.is_none();
        let legacy = if declared.allow_internet == Some(true) {
            NetworkPolicy::Public
        } else {
            NetworkPolicy::NoNetwork
        };
        Ok(Self {
            image: ImageSource {
                name: declared.docker_image.clone(),
                context,
                build_timeout: declared
                    .build_timeout_sec
                    .map_or(DEFAULT_BUILD_TIMEOUT, |seconds| seconds.0),
                ..ImageSource::default()
            },
            limits,
            storage_mb: size("storage", declared.storage_mb, declared.storage)?,
            workdir: declared.workdir.clone(),
            env: declared.env.clone(),
            network: policy(declared.network_mode, &declared.allowed_hosts)?.unwrap_or(legacy),
            healthcheck: checked(declared.healthcheck.clone())?,
            compose,
            files: (prebuilt && table == "environment" && folder.is_dir())
                .then(|| folder.to_owned()),
        })
    }

    pub(super) fn has_image(&self) -> bool {
        self.image.name.is_some() || self.image.context.is_some() || self.compose.is_some()
    }
}

/// What a table says about the network, if anything.
pub(super) fn policy(
    mode: Option<NetworkMode>,
    hosts: &Option<Vec<String>>,
) -> Result<Option<NetworkPolicy>> {
    let hosts = hosts
        .iter()
        .flatten()
        .map(|host| host.parse())
        .collect::<Result<Vec<Host>, _>>()
        .map_err(anyhow::Error::msg)?;
    ensure!(
        hosts.is_empty() || mode == Some(NetworkMode::Allowlist),
        "allowed_hosts needs network_mode = \"allowlist\""
    );
    Ok(mode.map(|mode| match mode {
        NetworkMode::NoNetwork => NetworkPolicy::NoNetwork,
        NetworkMode::Public => NetworkPolicy::Public,
        NetworkMode::Allowlist => NetworkPolicy::Allowlist(hosts),
    }))
}

pub(super) fn checked(healthcheck: Option<Healthcheck>) -> Result<Option<Healthcheck>> {
    if let Some(check) = &healthcheck {
        let times = [
            check.interval_sec,
            check.timeout_sec,
            check.start_period_sec,
            check.start_interval_sec,
        ];
        ensure!(!check.command.trim().is_empty(), "a healthcheck needs a command");
        ensure!(
            times.iter().all(|seconds| (0.0..=1e6).contains(seconds)),
            "a healthcheck's times are from 0 to 1000000 seconds"
        );
    }
    Ok(healthcheck)
}
