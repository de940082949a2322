//! Copies a local image to a registry, with the login that the engine's own command has.

use std::time::Duration;

use anyhow::Result;

use super::Daemon;
use crate::{engine::PATIENCE, host};

const TIMEOUT: Duration = Duration::from_secs(3600);

impl Daemon {
    /// Pushes the image `id` as `name`, which it is not left with here.
    pub async fn push(&self, id: &str, name: &str) -> Result<()> {
        host::run(self.command()?.args(["tag", id, name]), PATIENCE).await?;
        let pushed = host::run(self.command()?.args(["push", "--quiet", name]), TIMEOUT).await;
        drop(host::run(self.command()?.args(["rmi", "--no-prune", name]), PATIENCE).await);
        pushed
    }
}
