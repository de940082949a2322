//! Containers that Docker's networking never touches.
//!
//! Putting a container on `none` can be nearly half of all that Docker does for it. One with its
//! networking disabled still has a namespace of its own with only loopback, but an empty
//! `/etc/hosts` and perhaps IPv6, and it can never be connected.
//! A task's tests might notice, so only confined containers are made this way.

use anyhow::{Result, anyhow, ensure};
use drydock_bridge::{Environment, WriteFile, rpc};
use drydock_guest::{GuestMethod, Interfaces};

use super::Daemon;
use crate::engine::{
    ContainerSpec, Unavailable,
    timeout::{engine_timeout, within},
};

const HOSTS: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";

impl Daemon {
    pub(super) fn unplugs(&self, spec: &ContainerSpec) -> bool {
        spec.configure.drop_capabilities && !spec.online && !spec.online_later && !self.is_podman
    }
}

/// Names the loopback, and confirms that the engine has given the container nothing else.
pub(super) async fn set_up(client: &rpc::Client) -> Result<()> {
    let environment = Environment::new(client.clone());
    let hosts = environment.call(WriteFile {
        path: "/etc/hosts".into(),
        data: HOSTS.into(),
        mode: Some(0o644),
        user: Some("root".into()),
        ..WriteFile::default()
    });
    let interfaces = client.call::<Vec<String>>(Interfaces::METHOD, Interfaces {});
    let (interfaces, ()) =
        within(engine_timeout(), async { Ok(tokio::try_join!(interfaces, hosts)?) }).await?;
    ensure!(
        interfaces.is_empty(),
        Unavailable(anyhow!("the engine gave an offline container {}", interfaces.join(", ")))
    );
    Ok(())
}
