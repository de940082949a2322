//! Runs one of a task's own shell scripts, however its author's editor saved it.

use std::{path::Path, time::Duration};

use drydock_bridge::{Exec, Kind, Output, ReadFile, Walk, WriteFile};

use crate::sandbox::{ROOT, Sandbox, SandboxError};
use drydock_core::Variables;

const BOM: &[u8] = "\u{feff}".as_bytes();

/// A script that is in the container already.
pub struct Script<'a> {
    pub folder: &'a str,
    pub name: &'a str,
    pub user: Option<String>,
    pub env: Variables,
    pub timeout: Duration,
}

impl Script<'_> {
    /// Runs it, and saves what it printed as `log`.
    pub async fn run(self, sandbox: &Sandbox, log: &Path) -> Result<Output, SandboxError> {
        let path = format!("{}/{}", self.folder, self.name);
        // If this script came from Windows, so did those that it calls.
        if make_runnable(sandbox, &path).await? {
            let walk =
                Walk { path: self.folder.to_owned(), user: Some(ROOT.into()), ..Walk::default() };
            for entry in sandbox.call(walk).await?.entries {
                if entry.kind == Kind::File && entry.path.ends_with(".sh") {
                    make_runnable(sandbox, &format!("{}/{}", self.folder, entry.path)).await?;
                }
            }
        }
        let exec = Exec {
            user: self.user,
            env: self.env,
            timeout_ms: Some(self.timeout.as_millis() as u64),
            merge_stderr: true,
            ..Exec::new(path)
        };
        let output = sandbox
            .try_call(exec, self.timeout)
            .await?
            .map_err(|refusal| SandboxError::Broken(refusal.message))?;
        fs_err::write(log, &*output.stdout)?;
        Ok(output)
    }
}

/// Sets the run bit, drops a byte order mark and mends line ends. Says whether it had to mend.
async fn make_runnable(sandbox: &Sandbox, path: &str) -> Result<bool, SandboxError> {
    let (path, user) = (path.to_owned(), Some(ROOT.to_owned()));
    let content = sandbox
        .call(ReadFile { path: path.clone(), user: user.clone(), ..ReadFile::default() })
        .await?;
    let mended = mend(&content.data).filter(|_| content.eof);
    let changed = mended.is_some();
    let data = mended.unwrap_or_default().into();
    sandbox.call(WriteFile { path, data, append: !changed, mode: Some(0o755), user }).await?;
    Ok(changed)
}

/// Only the first line decides, since a Unix script may hold carriage returns on purpose.
fn mend(script: &[u8]) -> Option<Vec<u8>> {
    let body = script.strip_prefix(BOM).unwrap_or(script);
    let lines = || body.split(|byte| *byte == b'\n');
    if !lines().next()?.ends_with(b"\r") {
        return (body.len() < script.len()).then(|| body.to_vec());
    }
    Some(
        lines()
            .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
            .collect::<Vec<_>>()
            .join(&b'\n'),
    )
}
