//! Runs a build, and finds out whose fault it is if that fails.
//!
//! A Dockerfile can print anything, so its output proves nothing. It is at fault only if drydock
//! can pull its parents, and can build a Dockerfile of its own on the same builder.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drydock_core::{Cause, OrLog, Settings};

use super::base::BASE;
use super::{Images, REPOSITORY, RETRY_PAUSES, is_worth_retrying, just_made, with_retries};
use crate::engine::{Build, Builder, Image, PARENTS_LABEL, guest};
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
            builder.build(&Build { flags: &flags, ..*build }).await
        };
        // With no network, only a restart of the engine could make another try end otherwise.
        let pauses = if build.offline { &[Duration::ZERO] } else { RETRY_PAUSES };
        let Err(error) = retry(pauses.iter().copied(), is_worth_retrying, attempt).await else {
            return Ok(());
        };
        let controls = async {
            pull_missing(builder, parents).await?;
            let checks_disk = format!("{error:#}").to_lowercase().contains("no space left");
            self.build_control(builder, build.flags, checks_disk).await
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
        Ok(local_ids(builder, parents).await?.iter().any(|id| !image.parent_ids.contains(id)))
    }

    /// Builds a small Dockerfile of drydock's own, under the limits among `flags`.
    async fn build_control(
        &self,
        builder: &dyn Builder,
        flags: &[String],
        checks_disk: bool,
    ) -> Result<()> {
        let context = tempfile::tempdir()?;
        let dockerfile = if builder.image(BASE).await?.is_some() {
            format!("FROM {BASE}\nCOPY Dockerfile /control\nRUN true\n")
        } else {
            // The guest needs no other file, so it can run in an empty image.
            let guest = guest::Program::for_architecture(&self.engine.capabilities().architecture)?;
            fs_err::write(context.path().join("guest.tar"), guest.archive()?)?;
            "FROM scratch\nADD guest.tar /\nRUN [\"/guest\", \"install\", \"/control\"]\n"
                .to_owned()
        };
        fs_err::write(context.path().join("Dockerfile"), dockerfile)?;
        let is_limit = |flag: &&String| flag.starts_with("--memory") || flag.starts_with("--cpu");
        let control = Build {
            context: context.path(),
            tag: &format!("{REPOSITORY}:control-{}", uuid::Uuid::new_v4().simple()),
            timeout: CONTROL_TIMEOUT,
            offline: true,
            fresh: true,
            flags: &Vec::from_iter(flags.iter().filter(is_limit).cloned()),
        };
        builder.build(&control).await.context("the builder fails drydock's own test build too")?;
        let mut checked = Ok(());
        if checks_disk && self.engine.registry().is_none() {
            checked = self.check_disk(builder, control.tag).await;
        }
        builder.remove(control.tag).await.or_log("removing the image of a test build");
        checked
    }

    async fn check_disk(&self, builder: &dyn Builder, image: &str) -> Result<()> {
        let image = just_made(builder, image).await?;
        let spec =
            SandboxSpec { confined: true, ..SandboxSpec::offline(&image, Settings::AGENT_LIMITS) };
        let sandbox = Sandbox::start(&*self.engine, spec).await?;
        sandbox.check_storage().await?;
        let free_bytes = sandbox.latest_reading().await.map_or(0, |reading| reading.free_bytes);
        drop(sandbox);
        self.engine.wait_for_background().await;
        let free_mb = free_bytes >> 20;
        ensure!(
            free_bytes >= LOW_DISK_BYTES,
            "the engine's disk has no space left: {free_mb} MB are free"
        );
        Ok(())
    }
}

async fn local_ids(builder: &dyn Builder, names: &[String]) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    for name in names {
        ids.extend(builder.image(name).await?.map(|image| image.id));
    }
    Ok(ids)
}

async fn pull_missing(builder: &dyn Builder, names: &[String]) -> Result<()> {
    for name in names {
        if builder.image(name).await?.is_none() {
            let pulled = with_retries(|| builder.pull(name)).await;
            pulled.with_context(|| format!("{name} could not be pulled"))?;
        }
    }
    Ok(())
}
