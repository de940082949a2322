//! Whether drydock may pull images.

use anyhow::{Result, bail, ensure};
use drydock_core::text;

use super::Images;

impl Images {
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
