//! Runs a build, and finds out whose fault it is if that fails.
//!
//! A Dockerfile can print anything, so its output proves nothing. It is at fault only if drydock
//! can pull its parents, and can build a Dockerfile of its own on the same builder.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drydock_core::{Cause, OrLog, Settings};

use super::base::BASE;
use super::{Images, REPOSITORY, RETRY_PAUSES, is_worth_retrying, just_made, unique_tag};
use crate::engine::{Build, Builder, Engine, Image, PARENTS_LABEL, guest};
use crate::retry::retry;
use crate::sandbox::{Sandbox, SandboxSpec};

const CONTROL_TIMEOUT: Duration = Duration::from_secs(120);
/// A build that says it ran out of space is believed if the disk has less than this left.
const LOW_DISK_BYTES: u64 = 2 << 30;

impl Images {
    /// Builds an image on `parents`. Only an error with [`Cause::Build`] is the Dockerfile's fault.
    pub async fn run_build(
        &self,
        builder: &dyn Builder,
        build: &Build<'_>,
        parents: &[String],
    ) -> Result<()> {
        let attempt = || async {
            let ids = local_ids(builder, parents).await?.join(",");
            let label = (!ids.is_empty()).then(|| format!("--label={PARENTS_LABEL}={ids}"));
            let flags = Vec::from_iter(build.flags.iter().cloned().chain(label));
            let of_parent = self.architecture_of_parent(builder, build.dockerfile).await?;
            let architecture = of_parent.as_deref().unwrap_or(build.architecture);
            builder.build(&Build { flags: &flags, architecture, ..*build }).await
        };
        // With no network, only a restart of the engine could make another try end otherwise.
        let pauses = if build.offline { &[Duration::ZERO] } else { RETRY_PAUSES };
        let Err(error) = retry(pauses.iter().copied(), is_worth_retrying, attempt).await else {
            return Ok(());
        };
        let controls = async {
            for name in parents {
                if builder.image(name).await?.is_none() {
                    self.pull(builder, name).await?;
                }
            }
            let checks_disk = format!("{error:#}").to_lowercase().contains("no space left");
            let has_same_disk = self.engine.registry().is_none();
            self.check_builder(builder, (checks_disk && has_same_disk).then_some(&*self.engine))
                .await
        };
        controls.await.map_err(|error| Cause::Engine.because(error))?;
        // Whatever was wrong with the builder or a registry may have passed in the meantime.
        let last = if is_worth_retrying(&error) { attempt().await } else { Err(error) };
        last.map_err(|error| Cause::Build.because(error).into())
    }

    /// Whether one of `parents` has been replaced since `image` was built on it. A parent that the
    /// builder does not have cannot be compared, and counts as unchanged.
    pub(super) async fn is_stale(&self, image: &Image, parents: &[String]) -> Result<bool> {
        if parents.is_empty() {
            return Ok(false);
        }
        let Ok(builder) = self.engine.builder().await else { return Ok(false) };
        Ok(local_ids(builder, parents).await?.iter().any(|id| !image.was_built_on(id)))
    }

    /// Checks that the engine starts a container of `image`, and that its disk has room.
    pub async fn check_room(&self, image: &Image) -> Result<()> {
        check_disk(&*self.engine, image).await.map_err(|error| Cause::Engine.because(error).into())
    }

    /// Builds a small Dockerfile of drydock's own. Given an `engine`, it also starts the result there,
    /// and checks that the disk has room.
    pub(super) async fn check_builder(
        &self,
        builder: &dyn Builder,
        engine: Option<&dyn Engine>,
    ) -> Result<()> {
        let context = tempfile::tempdir()?;
        let mut architecture = self.engine.capabilities().architecture.clone();
        let text = if let Some(base) = builder.image(BASE).await? {
            architecture = base.architecture;
            format!("FROM {BASE}\nCOPY Dockerfile /control\nRUN true\n")
        } else {
            // The guest needs no other file, so it can run in an empty image.
            let guest = guest::Program::for_architecture(&architecture)?;
            fs_err::write(context.path().join("guest.tar"), guest.archive()?)?;
            "FROM scratch\nADD guest.tar /\nRUN [\"/guest\", \"install\", \"/control\"]\n"
                .to_owned()
        };
        let dockerfile = context.path().join("Dockerfile");
        fs_err::write(&dockerfile, text)?;
        let control = Build {
            context: context.path(),
            dockerfile: &dockerfile,
            architecture: &architecture,
            tag: &unique_tag(&format!("{REPOSITORY}:control")),
            timeout: CONTROL_TIMEOUT,
            offline: true,
            fresh: true,
            flags: &[],
        };
        builder.build(&control).await.context("the builder fails drydock's own test build too")?;
        let mut checked = Ok(());
        if let Some(engine) = engine {
            checked = check_disk(engine, &just_made(builder, control.tag).await?).await;
        }
        builder.remove(control.tag).await.or_log("removing the image of a test build");
        checked
    }
}

async fn check_disk(engine: &dyn Engine, image: &Image) -> Result<()> {
    let spec =
        SandboxSpec { confined: true, ..SandboxSpec::offline(image, Settings::AGENT_LIMITS) };
    let sandbox = Sandbox::start(engine, spec).await?;
    sandbox.check_storage().await?;
    let free_bytes = sandbox.latest_reading().await.map_or(0, |reading| reading.free_bytes);
    drop(sandbox);
    engine.wait_for_background().await;
    let free_mb = free_bytes >> 20;
    ensure!(
        free_bytes >= LOW_DISK_BYTES,
        "the engine's disk has no space left: {free_mb} MB are free"
    );
    Ok(())
}

async fn local_ids(builder: &dyn Builder, names: &[String]) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    for name in names {
        ids.extend(builder.image(name).await?.map(|image| image.id));
    }
    Ok(ids)
}
