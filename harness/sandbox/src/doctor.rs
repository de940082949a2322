//! Examines an engine for `drydock doctor`, and cleans it for `drydock clean`.

use std::time::Duration;

use anyhow::{Context, Result};
use drydock_bridge::Exec;
use drydock_core::text::count;
use drydock_core::{Placement, Settings};

use crate::docker::{self, Daemon};
use crate::engine::Health::{Broken, Good, Limited};
use crate::engine::{Diagnosis, Engine, Image, NoEngine};
use crate::images::{self, BASE, REPOSITORY};
use crate::sandbox::{Sandbox, SandboxSpec};

/// How long a container gets to start. A cluster may have no room for it.
const START_TIMEOUT: Duration = Duration::from_secs(180);

/// Checks an engine, its registry and the base image, by starting real containers.
pub async fn examine(engine: &dyn Engine) -> Result<Vec<Diagnosis>> {
    let mut findings = engine.describe().await;
    if let Some(registry) = engine.registry() {
        // The lines after the engine's own are shown only if the registry works.
        let rest = findings.split_off(1);
        match registry.guest().await {
            Err(error) => findings.push((Broken, "registry", format!("{error:#}"))),
            Ok(guest) => {
                findings.push((Good, "registry", format!("has the guest, {}", guest.id)));
                match start(engine, guest).await {
                    Ok(pod) => {
                        findings.push((Good, "pods", "start, and have only loopback".into()));
                        let memory = pod.container.check_memory_kills().err();
                        findings.extend(memory.map(|it| (Broken, "memory", it.to_string())));
                        drop(pod);
                        findings.extend(examine_base_image(engine).await?);
                    }
                    Err(error) => findings.push((Broken, "pods", format!("{error:#}"))),
                }
                findings.extend(rest);
            }
        }
    } else {
        findings.extend(examine_base_image(engine).await?);
    }
    if let Some(left) = engine.abandoned().await? {
        findings.push((Limited, "leftovers", format!("{left} of killed jobs: drydock clean")));
    }
    Ok(findings)
}

/// `None` if the image has not been made yet.
async fn examine_base_image(engine: &dyn Engine) -> Result<Option<Diagnosis>> {
    let Some(image) = images::find_own(engine, BASE).await? else { return Ok(None) };
    let (health, finding) = match try_out(engine, &image).await {
        Ok(()) => (Good, format!("{BASE} starts, runs Python and has only loopback")),
        Err(error) => {
            let advice = match engine.registry() {
                Some(registry) => format!("delete {}", registry.name_of(BASE)),
                None => format!("docker rmi {BASE}"),
            };
            (Broken, format!("{error:#}\nTo make it again: {advice}"))
        }
    };
    Ok(Some((health, "base image", finding)))
}

async fn start(engine: &dyn Engine, image: &Image) -> Result<Sandbox> {
    let spec =
        SandboxSpec { confined: true, ..SandboxSpec::offline(image, Settings::AGENT_LIMITS) };
    let started = tokio::time::timeout(START_TIMEOUT, Sandbox::start(engine, spec)).await;
    started.context("a container with 1 CPU and 2 GiB found no room, or did not start")?
}

async fn try_out(engine: &dyn Engine, image: &Image) -> Result<()> {
    let sandbox = start(engine, image).await?;
    let output = sandbox.call(Exec::new("python3 -c '' && ! test -e /sys/class/net/eth0")).await?;
    anyhow::ensure!(output.exit_code == Some(0), "a trial run failed: {}", output.stderr.text());
    Ok(())
}

/// Removes what killed jobs left, and with `images` also the images that drydock built on this
/// machine. Returns how much of each kind it removed, such as "2 containers".
pub async fn clean(placement: &Placement, images: bool) -> Result<Vec<String>> {
    let mut removed = crate::engine_kind(placement)?.clean(placement).await?;
    if images {
        let daemon = Daemon::connect(None).await.map_err(NoEngine)?;
        removed.push(count(docker::remove_images(&daemon, REPOSITORY).await?, "image"));
    }
    Ok(removed)
}
