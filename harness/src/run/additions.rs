//! The flags that add something to every task.

use std::path::PathBuf;

use anyhow::{Context, Result};
use drydock_core::{Host, PinnedPath, Settings, text};

#[derive(clap::Args)]
pub struct AdditionFlags {
    /// Append this file's text to each instruction (may be repeated)
    #[arg(long, value_name = "FILE")]
    extra_instruction_path: Vec<PathBuf>,
    /// Append this text to each instruction, after any files' (may be repeated)
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    extra_instruction: Vec<String>,
    /// Also keep this file or folder of the task's container (may be repeated)
    #[arg(long, value_name = "PATH")]
    artifact: Vec<String>,
    /// Lay this Compose file over each task's (may be repeated)
    #[arg(long, value_name = "FILE")]
    extra_docker_compose: Vec<PathBuf>,
    /// Mount folders of this machine: [{"type": "bind", "source": "data", "target": "/data"}]
    #[arg(long, alias = "mounts-json", value_name = "JSON")]
    mounts: Option<String>,
    /// Both --allow-agent-host and --allow-verifier-host (may be repeated)
    #[arg(long, value_name = "HOST")]
    allow_environment_host: Vec<Host>,
}

impl AdditionFlags {
    /// As in Harbor, Compose files and hosts are added to a job file's, and the rest replace them.
    pub fn apply(&self, settings: &mut Settings) -> Result<()> {
        let additions = &mut settings.additions;
        let of_files = self.extra_instruction_path.iter().map(|file| text::read(file));
        let instructions =
            [of_files.collect::<Result<_>>()?, self.extra_instruction.clone()].concat();
        if !instructions.is_empty() {
            additions.instructions = instructions;
        }
        if !self.artifact.is_empty() {
            additions.artifacts = self.artifact.iter().map(|path| path.as_str().into()).collect();
        }
        if let Some(mounts) = &self.mounts {
            additions.mounts =
                serde_json::from_str(mounts).context("--mounts takes a JSON list")?;
        }
        additions.compose_files.extend(self.extra_docker_compose.iter().map(PinnedPath::new));
        for network in [&mut settings.network, &mut settings.verifier_network] {
            network.hosts.extend(self.allow_environment_host.iter().cloned());
        }
        Ok(())
    }
}
