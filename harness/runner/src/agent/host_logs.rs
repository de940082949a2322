//! The folder in which an agent on this machine writes its own logs.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use drydock_core::{OrLog, secret};
use drydock_sandbox::redact_log;
use tempfile::TempDir;

use crate::copy::copy_files;

/// If there is nothing to redact, the agent writes straight into its trial's folder. Otherwise it
/// writes in a private one, which is copied there, redacted, when this is dropped.
pub struct HostLogs {
    saved: PathBuf,
    private: Option<TempDir>,
}

impl HostLogs {
    pub fn new(step_folder: &Path) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("drydock-logs-").permissions(Permissions::from_mode(0o700));
        let private = secret::any_known().then(|| builder.tempdir()).transpose()?;
        Ok(Self { saved: std::path::absolute(step_folder.join("agent"))?, private })
    }

    /// Where the agent is told to write.
    pub fn path(&self) -> &Path {
        self.private.as_ref().map_or(&self.saved, TempDir::path)
    }
}

impl Drop for HostLogs {
    fn drop(&mut self) {
        if let Some(private) = &self.private {
            copy_files(private.path(), &self.saved, redact_log).or_log("saving the agent's logs");
        }
    }
}
