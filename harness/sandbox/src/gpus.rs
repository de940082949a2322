//! Finds out whether an engine has GPUs. Neither Docker nor a cluster says so to a client with
//! drydock's rights, so this starts a container that asks for them.

use anyhow::{Context, Result, bail};
use drydock_core::text::count;
use drydock_core::{Limits, awake};

use crate::engine::{Engine, Image, engine_timeout, guest};
use crate::images::REPOSITORY;
use crate::sandbox::{Sandbox, SandboxSpec};

const LIMITS: Limits = Limits { cpus: 0.1, memory_mb: 256, processes: 256 };

/// Why no container gets so many `gpus`, or `None` if one does. An error means that the engine
/// cannot start a container without GPUs either.
pub async fn why_unavailable(engine: &dyn Engine, gpus: u32) -> Result<Option<String>> {
    let image = guest_image(engine).await?;
    let start = async |gpus| {
        let spec = SandboxSpec { gpus, ..SandboxSpec::offline(&image, LIMITS) };
        let limit = engine_timeout();
        let started = awake::timeout(limit, Sandbox::start(engine, spec)).await;
        engine.wait_for_background().await;
        match started {
            Some(started) => started.map(drop),
            None => bail!("none was free within {} s", limit.as_secs()),
        }
    };
    let mut reason = None;
    if let Err(error) = start(gpus).await {
        start(0).await?;
        let wanted = count(gpus as usize, "GPU");
        reason = Some(format!("it needs {wanted}, which the engine lacks: {}", error.root_cause()));
    }
    engine.wait_for_background().await;
    Ok(reason)
}

/// An image that holds only the guest, and so needs neither a build nor a download.
async fn guest_image(engine: &dyn Engine) -> Result<Image> {
    if let Some(registry) = engine.registry() {
        return registry.guest().await.cloned();
    }
    let builder = engine.builder().await?;
    let program = guest::Program::for_architecture(&engine.capabilities().architecture)?;
    let tag = format!("{REPOSITORY}:guest-{}", program.version);
    if builder.image(&tag).await?.is_none() {
        let archive = tempfile::NamedTempFile::new()?;
        fs_err::write(archive.path(), program.archive()?)?;
        builder.import(archive.path(), &tag, &[]).await?;
    }
    builder.image(&tag).await?.context("the engine does not have the guest's image")
}
