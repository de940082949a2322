//! Sets up containers that are made with Docker's networking disabled, which is faster.
//!
//! Putting a container on the network `none` can be nearly half of all that Docker does for it.
//! With networking disabled, a container still has a namespace of its own with only loopback. But
//! its `/etc/hosts` is empty, it may have IPv6, and it can never be connected. A task's tests might
//! notice those differences, so only confined containers are made this way.

use anyhow::{Result, ensure};
use drydock_bridge::{Environment, WriteFile, rpc};
use drydock_core::Cause;
use drydock_guest::{GuestMethod, Interfaces, NameHost};

use crate::engine::timeout::{engine_timeout, within};

const HOSTS: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";

/// Writes `/etc/hosts`, and checks that the container has no interface but loopback.
pub async fn set_up(client: &rpc::Client) -> Result<()> {
    let environment = Environment::new(client.clone());
    let write_hosts = environment.call(WriteFile {
        path: "/etc/hosts".into(),
        data: HOSTS.into(),
        mode: Some(0o644),
        user: Some("root".into()),
        ..WriteFile::default()
    });
    let hosts = async {
        write_hosts.await?;
        client.call::<()>(NameHost::METHOD, NameHost {}).await
    };
    let interfaces = client.call::<Vec<String>>(Interfaces::METHOD, Interfaces {});
    let (interfaces, ()) =
        within(engine_timeout(), async { Ok(tokio::try_join!(interfaces, hosts)?) }).await?;
    ensure!(
        interfaces.is_empty(),
        Cause::Engine
            .because(format!("the engine gave an offline container {}", interfaces.join(", ")))
    );
    Ok(())
}
