//! Examines an engine for `drydock doctor`, and cleans it for `drydock clean`.

use std::time::Duration;

use anyhow::{Context, Result};
use drydock_bridge::Exec;
use drydock_core::{placement::Placement, results::Settings, text::count};

use crate::{
    docker::Daemon,
    engine::{
        Diagnosis, Engine,
        Health::{Broken, Good, Limited},
        Image, NoEngine,
    },
    images::{self, BASE, REPOSITORY},
    sandbox::{Sandbox, SandboxSpec},
};

/// For a container to start, in a cluster that may have no room.
const START_TIMEOUT: Duration = Duration::from_secs(180);

/// Checks an engine, its registry and the base image, by starting real containers.
pub async fn examine(engine: &dyn Engine) -> Result<Vec<Diagnosis>> {
    let mut findings = engine.describe().await;
    if let Some(registry) = engine.registry() {
        // The other lines matter only once the registry works.
        let rest = findings.split_off(1);
        match registry.guest().await {
            Err(error) => findings.push((Broken, "registry", format!("{error:#}"))),
            Ok(guest) => {
                findings.push((Good, "registry", format!("has the guest, {}", guest.id)));
                match start(engine, guest).await {
                    Ok(_) => findings.extend([
                        (Good, "pods", "start, and have only loopback".into()),
                        of_base_image(engine).await?,
                    ]),
                    Err(error) => findings.push((Broken, "pods", format!("{error:#}"))),
                }
                findings.extend(rest);
            }
        }
    } else {
        findings.push(of_base_image(engine).await?);
    }
    if let Some(left) = engine.leftovers().await? {
        findings.push((Limited, "leftovers", format!("{left} of killed jobs: drydock clean")));
    }
    Ok(findings)
}

async fn of_base_image(engine: &dyn Engine) -> Result<Diagnosis> {
    Ok(match images::find_own(engine, BASE).await? {
        Some(image) => match rehearse(engine, &image).await {
            Ok(()) => {
                (Good, "base image", format!("{BASE} starts, runs Python and has only loopback"))
            }
            Err(error) => {
                let mend = engine.registry().map_or(format!("docker rmi {BASE}"), |registry| {
                    format!("delete {}", registry.name_of(BASE))
                });
                (Broken, "base image", format!("{error:#}\nTo make it again: {mend}"))
            }
        },
        None if images::can_bootstrap() => {
            (Limited, "base image", "not made yet; the first job that needs it makes it".into())
        }
        None => (
            Limited,
            "base image",
            "not made yet; with no registry that needs: sudo apt-get install mmdebstrap".into(),
        ),
    })
}

async fn start(engine: &dyn Engine, image: &Image) -> Result<Sandbox> {
    let setup =
        SandboxSpec { confined: true, ..SandboxSpec::offline(image, Settings::AGENT_LIMITS) };
    let started = tokio::time::timeout(START_TIMEOUT, Sandbox::start(engine, setup)).await;
    started.context("a container with 1 CPU and 2 GiB found no room, or did not start")?
}

async fn rehearse(engine: &dyn Engine, image: &Image) -> Result<()> {
    let output = start(engine, image)
        .await?
        .call(Exec::new("python3 -c '' && ! test -e /sys/class/net/eth0"))
        .await?;
    anyhow::ensure!(output.exit_code == Some(0), "a trial run failed: {}", output.stderr.text());
    Ok(())
}

/// Removes what killed jobs left, and with `images` also the images that drydock built on this
/// machine. Returns how much of each kind it removed, such as "2 containers".
pub async fn clean(placement: &Placement, images: bool) -> Result<Vec<String>> {
    let mut removed = crate::engine_kind(placement)?.clean(placement).await?;
    if images {
        let is_built =
            |tag: &str| tag.trim_start_matches("localhost/").starts_with(&format!("{REPOSITORY}:"));
        let daemon = Daemon::connect().await.map_err(NoEngine)?;
        removed.push(count(daemon.remove_images(is_built).await?, "image"));
    }
    Ok(removed)
}
