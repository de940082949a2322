//! Programs of the machine that drydock runs on.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, bail};
use tokio::{io::AsyncReadExt, net::unix::pipe, process::Command};

use crate::text;

/// A program ran past its deadline.
#[derive(Debug, thiserror::Error)]
#[error("it timed out after {} s", .0.as_secs())]
pub struct TimedOut(Duration);

pub fn has(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

/// Runs a program quietly. If it fails, the error is the end of what it printed.
pub async fn run(command: &mut Command, timeout: Duration) -> Result<()> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    let (reader, writer) = std::io::pipe()?;
    // Its own process group keeps Ctrl-C from failing it before drydock has decided to stop.
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0);
    let mut child =
        command.kill_on_drop(true).spawn().with_context(|| format!("cannot start {program}"))?;
    command.stdout(Stdio::null()).stderr(Stdio::null());

    let mut reader = pipe::Receiver::from_owned_fd(reader.into())?;
    let mut tail = Vec::new();
    let finished = async {
        while reader.read_buf(&mut tail).await? > 0 {
            tail.drain(..tail.len().saturating_sub(16 << 10));
        }
        child.wait().await
    };
    let status = tokio::time::timeout(timeout, finished).await.map_err(|_| TimedOut(timeout))??;
    if !status.success() {
        bail!("{}", text::last_lines(&tail, 15).unwrap_or_else(|| format!("{program}: {status}")));
    }
    Ok(())
}
