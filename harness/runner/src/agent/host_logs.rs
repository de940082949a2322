//! The folder in which an agent on this machine writes its own logs.

use std::io;
use std::path::{Path, PathBuf};

use drydock_core::{OrLog, secret};
use drydock_inputs::submission::Scratch;
use drydock_sandbox::redact_log;

use crate::copy::copy_files;

/// If there is nothing to redact, the agent writes straight into its trial's folder. Otherwise it
/// writes in a private one, which is copied there, redacted, when this is dropped.
pub struct HostLogs {
    saved: PathBuf,
    private: Option<Scratch>,
}

impl HostLogs {
    pub fn new(step_folder: &Path) -> io::Result<Self> {
        let private = secret::any_known().then(Scratch::new).transpose()?;
        Ok(Self { saved: std::path::absolute(step_folder.join("agent"))?, private })
    }

    /// Where the agent is told to write.
    pub fn path(&self) -> &Path {
        self.private.as_ref().map_or(&self.saved, Scratch::path)
    }
}

impl Drop for HostLogs {
    fn drop(&mut self) {
        if let Some(private) = &self.private {
            copy_files(private.path(), &self.saved, redact_log).or_log("saving the agent's logs");
        }
    }
}
