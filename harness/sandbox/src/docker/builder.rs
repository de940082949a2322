//! Builds, pulls and pushes images through the engine's own command. Unlike the API client, the
//! command knows `.dockerignore`, BuildKit and credential helpers.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bollard::query_parameters::TagImageOptions;
use drydock_core::OrLog;
use drydock_core::host::{self, Command, Stderr};
use serde::Deserialize;

use super::daemon::{Daemon, call, call_if_present};
use super::models::parse_as;
use super::{build_log, layer};
use crate::engine::timeout::API_TIMEOUT;
use crate::engine::{Build, Builder, HealthCheck, Image, ImageDescription, Layer};
use crate::images::{DEFAULT_PLATFORM, runs_commands};
use crate::retry::retry;

const TRANSFER_TIMEOUT: Duration = Duration::from_secs(3600);
const LOST_LAYER_RETRIES: usize = 4;
const LOST_LAYER_PAUSE: Duration = Duration::from_millis(250);

#[async_trait::async_trait]
impl Builder for Daemon {
    async fn image(&self, name: &str) -> Result<Option<Image>> {
        let request = parse_as::<ImageDescription>(self.docker.inspect_image(name));
        let found = call_if_present("inspecting an image", request).await?;
        let Some(mut image) = found.map(|description| description.into_image(name)) else {
            return Ok(None);
        };
        if self.is_podman && host::has("podman") {
            image.health_check = health_check_in_podman(self, &image.id).await?;
        }
        Ok(Some(image))
    }

    async fn build(&self, build: &Build<'_>) -> Result<()> {
        tracing::debug!("building the image {}", build.tag);
        let is_race =
            |error: &anyhow::Error| self.is_podman && build_log::lost_a_layer(&error.to_string());
        let pauses = std::iter::repeat_n(LOST_LAYER_PAUSE, LOST_LAYER_RETRIES);
        retry(pauses, is_race, || build_once(self, build)).await
    }

    async fn load_layer(&self, layer: &Layer) -> Result<bool> {
        if !self.has_classic_store {
            return Ok(false);
        }
        let request = parse_as::<serde_json::Value>(self.docker.inspect_image(&layer.parent));
        let parent = call("inspecting an image", request).await?;
        let archive = tempfile::NamedTempFile::new()?;
        let (layer, file) = (layer.clone(), archive.path().to_owned());
        tokio::task::spawn_blocking(move || layer::write_archive(&layer, &parent, &file)).await??;
        let mut command = command(self)?;
        command.args(["load", "--quiet", "--input"]).arg(archive.path()).process_group(0);
        host::run(&mut command, TRANSFER_TIMEOUT).await.map(|()| true)
    }

    async fn pull(&self, name: &str, architecture: &str) -> Result<()> {
        tracing::debug!("pulling the image {name} for {architecture}");
        let name = if self.is_podman { with_registry(name) } else { name.to_owned() };
        let platform = format!("--platform=linux/{architecture}");
        let mut command = command(self)?;
        host::run(command.args(["pull", "--quiet", &platform, "--", &name]), TRANSFER_TIMEOUT).await
    }

    async fn tag(&self, id: &str, name: &str) -> Result<()> {
        let (repository, tag) = name.rsplit_once(':').unwrap_or((name, "latest"));
        // Podman's API would otherwise take the name for one of Docker Hub's.
        let registry = if self.is_podman { "localhost/" } else { "" };
        let repo = Some(format!("{registry}{repository}"));
        let options = TagImageOptions { repo, tag: Some(tag.to_owned()) };
        call("naming an image", self.docker.tag_image(id, Some(options))).await
    }

    async fn push(&self, id: &str, name: &str) -> Result<()> {
        tracing::debug!("pushing the image {name}");
        host::run(command(self)?.args(["tag", id, name]), API_TIMEOUT).await?;
        let pushed =
            host::run(command(self)?.args(["push", "--quiet", name]), TRANSFER_TIMEOUT).await;
        let untagged =
            host::run(command(self)?.args(["rmi", "--no-prune", name]), API_TIMEOUT).await;
        untagged.or_log("removing the name of a pushed image");
        pushed
    }

    async fn import(&self, archive: &Path, tag: &str, changes: &[&str]) -> Result<()> {
        let mut command = command(self)?;
        command.arg("import").args(changes.iter().flat_map(|change| ["--change", change]));
        host::run(command.arg(archive).arg(tag), TRANSFER_TIMEOUT).await
    }

    async fn remove(&self, name: &str) -> Result<()> {
        // By its id, an image with several tags is removed only with force.
        let force = name.starts_with("sha256:").then_some("--force");
        host::run(command(self)?.arg("rmi").args(force).arg(name), API_TIMEOUT).await
    }

    fn program(&self) -> Result<&'static str> {
        let order = if self.is_podman { ["podman", "docker"] } else { ["docker"; 2] };
        let found = order.into_iter().find(|program| host::has(program));
        found.with_context(|| {
            format!("the `{}` command is not on PATH, and builds need it", order[0])
        })
    }
}

async fn build_once(daemon: &Daemon, build: &Build<'_>) -> Result<()> {
    let mut command = command(daemon)?;
    command.args(["build", "--force-rm", "--tag", build.tag]);
    if daemon.program()? == "podman" {
        // In its default format Podman drops `SHELL`, and runs later steps with `sh`.
        command.arg("--format=docker");
    }
    // Another builder would not see the engine's images. An attestation has the time in it, and
    // would give the same build a new id each time.
    command.env_remove("BUILDX_BUILDER").env("BUILDX_NO_DEFAULT_ATTESTATIONS", "1");
    command.env("BUILDKIT_PROGRESS", "plain").env_remove(DEFAULT_PLATFORM);
    if daemon.needs_buildkit && runs_commands(build.dockerfile)? {
        ensure!(
            !daemon.is_podman,
            "Podman's runtime would lose what RUN writes; use --overlay2=none"
        );
        command.env("DOCKER_BUILDKIT", "1");
    }
    let has_platform = build.flags.iter().any(|flag| flag.starts_with("--platform"));
    if !has_platform && build.architecture != daemon.capabilities.architecture {
        command.arg(format!("--platform=linux/{}", build.architecture));
    }
    command.args(build.offline.then_some("--network=none"));
    command.args(build.fresh.then_some("--no-cache")).args(build.flags);
    command.arg("--file").arg(std::path::absolute(build.dockerfile)?);
    // In a process group of its own, it is not killed by Ctrl-C before drydock decides to stop.
    command.arg(std::path::absolute(build.context)?).process_group(0);

    let output = host::output(&mut command, Stderr::Merge, build.timeout).await?;
    if output.status.success() {
        return Ok(());
    }
    for line in output.stderr.lines() {
        tracing::debug!("the failed build printed: {line}");
    }
    bail!(build_log::cause(&output.stderr).unwrap_or_else(|| output.status.to_string()))
}

/// The `docker` or `podman` command, pointed at this daemon.
pub fn command(daemon: &Daemon) -> Result<Command> {
    let program = daemon.program()?;
    let mut command = Command::new(program);
    if program == "podman" {
        command.args(["--url", &daemon.endpoint.host]);
    } else {
        command.envs(daemon.endpoint.docker_host());
    }
    Ok(command)
}

/// Podman leaves an image's health check out of the API that it shares with Docker.
async fn health_check_in_podman(daemon: &Daemon, id: &str) -> Result<HealthCheck> {
    #[derive(Deserialize)]
    struct Described {
        #[serde(rename = "Healthcheck")]
        health_check: Option<HealthCheck>,
    }
    let mut command = command(daemon)?;
    command.args(["image", "inspect", id.trim_start_matches("sha256:")]);
    let output = host::output(&mut command, Stderr::Capture, API_TIMEOUT).await?;
    ensure!(output.status.success(), "podman cannot inspect an image: {}", output.stderr.trim());
    let [image]: [Described; 1] = serde_json::from_str(&output.stdout)?;
    Ok(image.health_check.unwrap_or_default())
}

/// Adds Docker's default registry to a name that has none, since Podman has no default.
fn with_registry(name: &str) -> String {
    let is_host = |first: &str| first == "localhost" || first.contains(['.', ':']);
    match name.split_once('/') {
        Some((first, _)) if is_host(first) => name.to_owned(),
        _ => format!("docker.io/{name}"),
    }
}

#[cfg(test)]
mod tests {
    use super::with_registry;

    #[test]
    fn only_a_short_name_gets_a_registry() {
        for short in ["python:3.13", "someone/task:1.0", "debian@sha256:00"] {
            assert_eq!(with_registry(short), format!("docker.io/{short}"));
        }
        for full in ["localhost/a", "host:5000/a", "registry.example/a/b:1"] {
            assert_eq!(with_registry(full), full);
        }
    }
}
