//! Makes a container in gVisor behave as one on the host's kernel does.

use anyhow::Result;
use bollard::models::{ContainerCreateBody, ResourcesUlimits};
use bollard::query_parameters::UploadToContainerOptions;
use drydock_bridge::{Environment, Remove, rpc};
use drydock_core::{Limits, OrLog};

use super::daemon::{Daemon, call};
use crate::engine::timeout::{engine_timeout, within};

const PLACEHOLDER: &str = ".drydock-placeholder";
/// The least memory beyond a container's limit: for gVisor itself, and for what a command takes before
/// the guest can kill it.
const SPARE_BYTES: u64 = 512 << 20;
/// gVisor's own threads.
const OWN_THREADS: i64 = 256;
/// The host's threads behind each process in gVisor.
const THREADS_A_PROCESS: i64 = 8;

/// Moves the `limits` of a container inside gVisor. To the host, the whole container is one program,
/// which would die if one command reached a limit. The host's limits stay, with room to spare.
pub fn limit_inside(request: &mut ContainerCreateBody, limits: Limits) {
    let memory = limits.memory_mb.saturating_mul(1 << 20);
    request.cmd = Some(vec!["gvisor".to_owned(), memory.to_string()]);
    let host = request.host_config.get_or_insert_default();
    let with_room = memory.saturating_add(SPARE_BYTES.max(memory / 4));
    host.memory = Some(with_room.try_into().unwrap_or(i64::MAX));
    host.memory_swap = host.memory;

    let processes = Some(i64::from(limits.processes));
    let name = Some("nproc".to_owned());
    host.ulimits = Some(vec![ResourcesUlimits { name, soft: processes, hard: processes }]);
    host.pids_limit = processes.map(|processes| processes * THREADS_A_PROCESS + OWN_THREADS);
    // This counts only inside gVisor. The guest hides its stream with it, and then gives it up.
    host.cap_add.get_or_insert_default().push("SYS_ADMIN".to_owned());
}

/// Puts a file in `/tmp` of a container that has not started yet. gVisor would put an empty `/tmp` in
/// memory, where its files would count towards the limit, and be missing from a saved container.
pub async fn add_placeholder(daemon: &Daemon, container: &str) -> Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(0);
    header.set_mode(0o600);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, PLACEHOLDER, std::io::empty())?;
    let options = UploadToContainerOptions { path: "/tmp".to_owned(), ..Default::default() };
    let body = bollard::body_full(archive.into_inner()?.into());
    let upload = daemon.docker.upload_to_container(container, Some(options), body);
    // An image need not have a `/tmp`.
    call("writing in /tmp", upload).await.or_log("keeping /tmp on the disk");
    Ok(())
}

/// Removes the file, once the guest has been configured.
pub async fn remove_placeholder(client: &rpc::Client) {
    let path = format!("/tmp/{PLACEHOLDER}");
    let remove = Remove { path, recursive: false, user: Some("root".into()) };
    let environment = Environment::new(client.clone());
    let removed = within(engine_timeout(), async { Ok(environment.call(remove).await?) });
    removed.await.or_log("emptying /tmp");
}
