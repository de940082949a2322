//! Whether drydock may pull images, and for which architecture it pulls and builds them.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use drydock_core::text;

use super::{BASE, Images, base, dockerfile, with_retries};
use crate::engine::Builder;

/// The variable in which Docker's users name the platform that they want, such as `linux/amd64`.
pub const DEFAULT_PLATFORM: &str = "DOCKER_DEFAULT_PLATFORM";
/// How Docker's two image stores and Podman say that an image exists, but for other platforms.
const NOT_FOR_PLATFORM: [&str; 4] = [
    "no matching manifest",
    "does not match the specified platform",
    "does not provide the specified platform",
    "no image found in",
];

impl Images {
    /// The architecture that images are pulled and built for. A cluster's nodes decide it. One machine
    /// may be asked to emulate another.
    pub fn architecture(&self) -> String {
        let platform = std::env::var(DEFAULT_PLATFORM).unwrap_or_default();
        let asked = platform.split('/').nth(1).filter(|_| self.engine.registry().is_none());
        asked.unwrap_or(&self.engine.capabilities().architecture).to_owned()
    }

    /// Pulls an image. Many exist for amd64 alone, which another machine can emulate.
    pub(super) async fn pull(&self, builder: &dyn Builder, name: &str) -> Result<()> {
        let architecture = self.architecture();
        let mut pulled = with_retries(|| builder.pull(name, &architecture)).await;
        if let Err(error) = &pulled
            && NOT_FOR_PLATFORM.iter().any(|words| error.to_string().contains(words))
            && self.engine.registry().is_none()
        {
            let other = if architecture == "amd64" { "arm64" } else { "amd64" };
            pulled = with_retries(|| builder.pull(name, other)).await.or(pulled);
        }
        pulled.with_context(|| format!("{name} could not be pulled"))
    }

    /// The architecture of a Dockerfile's last parent, if the build has to follow it. The builder
    /// would otherwise look for that parent in a registry, for an architecture that it may lack.
    pub(super) async fn architecture_of_parent(
        &self,
        builder: &dyn Builder,
        file: &Path,
    ) -> Result<Option<String>> {
        let parent = dockerfile::parents(&dockerfile::read(file)?).pop();
        let Some(parent) = parent.filter(|_| self.engine.registry().is_none()) else {
            return Ok(None);
        };
        let is_only_here =
            base::full_name(&parent) == BASE || parent.starts_with(super::REPOSITORY);
        let architecture = builder.image(&parent).await?.map(|image| image.architecture);
        Ok(architecture.filter(|it| is_only_here || *it != self.engine.capabilities().architecture))
    }

    /// Fails if the job may not pull the image `name`.
    pub(super) fn check_may_pull(&self, name: &str) -> Result<()> {
        self.check_online(&format!("the image {}", text::printable(name)))?;
        check_may_pull(name)
    }

    /// Fails if the job is offline. `missing` is what it would have to fetch.
    pub(super) fn check_online(&self, missing: &str) -> Result<()> {
        ensure!(
            !self.offline,
            "{missing} is not here, and drydock is offline; run `drydock fetch` while online"
        );
        Ok(())
    }
}

/// Fails if `DRYDOCK_NO_PULL` is set. `name` is the image that would have to be pulled.
pub fn check_may_pull(name: &str) -> Result<()> {
    if std::env::var_os("DRYDOCK_NO_PULL").is_some_and(|value| !value.is_empty() && value != "0") {
        bail!("the image {} is not here, and DRYDOCK_NO_PULL is set", text::printable(name));
    }
    Ok(())
}
