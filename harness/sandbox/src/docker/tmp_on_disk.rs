//! Keeps a container's `/tmp` on its disk under gVisor.
//!
//! gVisor puts an empty `/tmp` in memory. Files there would count towards the memory limit, and be
//! missing from a saved container. So `/tmp` holds a file while the container starts.

use anyhow::Result;
use bollard::query_parameters::UploadToContainerOptions;
use drydock_bridge::{Environment, Remove, rpc};
use drydock_core::OrLog;

use super::daemon::{Daemon, call};
use crate::engine::timeout::{engine_timeout, within};

const PLACEHOLDER: &str = ".drydock-placeholder";

/// Puts the file in a container that has not started yet.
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
