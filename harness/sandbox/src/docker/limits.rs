//! Which limits the engine can enforce.

use anyhow::{Context, Result};
use bollard::models::{SystemInfo, SystemInfoCgroupVersionEnum};
use drydock_core::OrLog;
use serde::Deserialize;

use crate::engine::timeout::CONNECT_TIMEOUT;

/// The limits that the engine at `host` cannot enforce: "memory", "CPU" or "process".
pub async fn unenforced(info: &SystemInfo, is_podman: bool, host: &str) -> Vec<&'static str> {
    let mut limits = [
        ("memory", "memory", info.memory_limit),
        ("CPU", "cpu", info.cpu_cfs_quota),
        ("process", "pids", info.pids_limit),
    ];
    // On cgroup v2, the answers in the API that Podman shares with Docker are wrong. If its own API
    // does not answer, each limit is asked for, and Podman then refuses one that it cannot set.
    if is_podman && info.cgroup_version == Some(SystemInfoCgroupVersionEnum::_2) {
        let controllers = podman_controllers(host).await.or_log("asking for Podman's controllers");
        for (_, controller, is_enforced) in &mut limits {
            *is_enforced = controllers.as_ref().map(|all| all.iter().any(|it| it == controller));
        }
    }
    let unenforced = limits.into_iter().filter(|(.., is_enforced)| *is_enforced == Some(false));
    unenforced.map(|(name, ..)| name).collect()
}

/// The cgroup controllers that Podman may use. Without root, those are the ones delegated to it.
async fn podman_controllers(host: &str) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Info {
        host: Host,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Host {
        cgroup_controllers: Option<Vec<String>>,
    }
    let socket = host.strip_prefix("unix://").context("Podman is not at a Unix socket")?;
    crate::tls::install_provider();
    let client = reqwest::Client::builder().unix_socket(socket).tls_certs_only([]).build()?;
    let request = client.get("http://podman/v4.0.0/libpod/info").timeout(CONNECT_TIMEOUT);
    let answer = request.send().await?.error_for_status()?.bytes().await?;
    Ok(serde_json::from_slice::<Info>(&answer)?.host.cgroup_controllers.unwrap_or_default())
}
