//! A shell in a running container, through the engine's own command: it knows terminals.

use std::{
    io::{IsTerminal, Write},
    process::ExitStatus,
};

use anyhow::Result;

use super::Container;
use crate::engine::Shell;

const BEST_SHELL: &str = "command -v bash >/dev/null && exec bash; exec sh";

impl Container {
    /// Runs a shell on this process's standard streams, for as long as its user likes.
    pub async fn shell(&self, Shell { user, workdir, env }: Shell<'_>) -> Result<ExitStatus> {
        let mut command = self.engine.command()?;
        command.args(["exec", "--interactive", "--user", user, "--workdir", workdir]);
        if std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
            command.arg("--tty");
        }
        // Values stay out of the arguments. A line of the file that is only a name takes its value
        // from the command's environment, which is for those that no line can hold.
        let mut file = tempfile::NamedTempFile::new()?;
        for (name, value) in env {
            if value.contains(['\n', '\r']) || value.len() > 32 << 10 {
                writeln!(file, "{name}")?;
                command.env(name, value);
            } else {
                writeln!(file, "{name}={value}")?;
            }
        }
        command.arg("--env-file").arg(file.path()).args([&self.name, "sh", "-c", BEST_SHELL]);
        Ok(command.kill_on_drop(true).status().await?)
    }
}
