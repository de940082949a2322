//! Copies logs out of a container, without the credentials in them.

use std::path::Path;

use drydock_bridge::{Allowance, Rewrite};
use drydock_core::Failure;
use drydock_core::secret::{self, LogRedactor};

use super::running::Sandbox;

impl Sandbox {
    /// Saves a folder of logs, up to 100 MiB and 2,000 entries. A file that has a credential in its
    /// name is left out.
    pub async fn download_logs(&self, remote: &str, local: &Path) -> Result<(), Failure> {
        let mut allowance = Allowance { bytes: 100 << 20, entries: 2_000 };
        let wanted = |path: &str| secret::redact(path) == path;
        self.download(remote, local, &mut allowance, &wanted, &redact_log).await.map(drop)
    }
}

/// Redacts the log that is being written at `path`, if there is anything to redact.
pub fn redact_log(path: &Path) -> Option<Rewrite> {
    let mut redactor = LogRedactor::for_file(path)?;
    Some(Box::new(move |chunk, is_last| redactor.push(chunk, is_last)))
}
