//! Builds, pulls and pushes, through the engine's own command: it knows `.dockerignore`, BuildKit
//! and credential helpers, and the API client does not.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use tokio::process::Command;

use super::Daemon;
use crate::engine::{Build, Builder, Image, PATIENCE};
use drydock_core::host;

const TRANSFER_TIMEOUT: Duration = Duration::from_secs(3600);

#[async_trait::async_trait]
impl Builder for Daemon {
    async fn image(&self, name: &str) -> Result<Option<Image>> {
        self.inspect_image(name).await
    }

    async fn build(&self, build: &Build<'_>) -> Result<()> {
        let mut command = self.command()?;
        command.args(["build", "--force-rm", "--tag", build.tag]);
        if self.program()? == "podman" {
            // In its default format it drops `SHELL`, and runs later steps with `sh`.
            command.arg("--format=docker");
        }
        command.args(build.offline.then_some("--network=none"));
        command.args(build.fresh.then_some("--no-cache")).args(build.flags);
        host::run(command.arg(std::path::absolute(build.context)?), build.timeout).await
    }

    async fn pull(&self, name: &str) -> Result<()> {
        let name = if self.is_podman { with_registry(name) } else { name.to_owned() };
        host::run(self.command()?.args(["pull", "--quiet", "--", &name]), TRANSFER_TIMEOUT).await
    }

    async fn push(&self, id: &str, name: &str) -> Result<()> {
        host::run(self.command()?.args(["tag", id, name]), PATIENCE).await?;
        let pushed =
            host::run(self.command()?.args(["push", "--quiet", name]), TRANSFER_TIMEOUT).await;
        drop(host::run(self.command()?.args(["rmi", "--no-prune", name]), PATIENCE).await);
        pushed
    }

    async fn import(&self, archive: &Path, tag: &str, changes: &[&str]) -> Result<()> {
        let mut command = self.command()?;
        command.arg("import").args(changes.iter().flat_map(|change| ["--change", change]));
        host::run(command.arg(archive).arg(tag), TRANSFER_TIMEOUT).await
    }

    fn program(&self) -> Result<&'static str> {
        let order = if self.is_podman { ["podman", "docker"] } else { ["docker"; 2] };
        let found = order.into_iter().find(|program| host::has(program));
        found.with_context(|| {
            format!("the `{}` command is not on PATH, and builds need it", order[0])
        })
    }
}

impl Daemon {
    pub(super) fn command(&self) -> Result<Command> {
        let (program, endpoint) = (self.program()?, &self.endpoint);
        let mut command = Command::new(program);
        if program == "podman" {
            command.args(["--url", &endpoint.host]);
        } else if !endpoint.is_dockers_choice {
            command.env("DOCKER_HOST", &endpoint.host);
        }
        Ok(command)
    }
}

/// An image's name as Docker understands it. Podman has no default registry.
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
