//! Runs one of a task's own shell scripts, however its author's editor saved it.

use std::path::Path;
use std::time::Duration;

use drydock_bridge::{Exec, Kind, Output, ReadFile, Walk, WriteFile};
use drydock_core::{Cause, Failure, Variables, secret};

use super::running::Sandbox;
use super::spec::ROOT;

const BOM: &[u8] = "\u{feff}".as_bytes();

/// A script that is in the container already.
pub struct Script<'a> {
    /// The folder in the container that holds it.
    pub folder: &'a str,
    /// Its file name.
    pub name: &'a str,
    /// The user that it runs as, if not the image's.
    pub user: Option<String>,
    /// Variables to set on top of the container's.
    pub env: Variables,
    /// It is stopped after this long.
    pub timeout: Duration,
}

impl Script<'_> {
    /// Runs it, and saves what it printed as `log`.
    pub async fn run(self, sandbox: &Sandbox, log: &Path) -> Result<Output, Failure> {
        self.run_into(sandbox, None, log).await
    }

    /// Like [`Self::run`], but it prints into `output_file` in the container, where it and later
    /// commands can read its output.
    pub async fn run_into(
        self,
        sandbox: &Sandbox,
        output_file: Option<String>,
        log: &Path,
    ) -> Result<Output, Failure> {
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
            output_file,
            ..Exec::new(path)
        };
        let answer = sandbox.try_call(exec, self.timeout).await?;
        let output = answer.map_err(|refusal| Cause::ContainerBroken.because(refusal.message))?;
        fs_err::write(log, secret::redact_output(&output.stdout))?;
        Ok(output)
    }
}

/// Makes a script executable, and converts it with [`to_unix`]. Says whether its content changed.
async fn make_runnable(sandbox: &Sandbox, path: &str) -> Result<bool, Failure> {
    let user = Some(ROOT.to_owned());
    let read = ReadFile { path: path.into(), user: user.clone(), ..ReadFile::default() };
    let content = sandbox.call(read).await?;
    let converted = to_unix(&content.data).filter(|_| content.eof);
    let changed = converted.is_some();
    let data = converted.unwrap_or_default().into();
    // Appending nothing only sets the mode.
    let write = WriteFile { path: path.into(), data, append: !changed, mode: Some(0o755), user };
    sandbox.call(write).await?;
    Ok(changed)
}

/// Removes a byte order mark and Windows line ends. Returns `None` if the script has neither.
/// Only the first line's end decides, since a Unix script may hold carriage returns on purpose.
fn to_unix(script: &[u8]) -> Option<Vec<u8>> {
    let body = script.strip_prefix(BOM).unwrap_or(script);
    let lines = || body.split(|byte| *byte == b'\n');
    if !lines().next()?.ends_with(b"\r") {
        return (body.len() < script.len()).then(|| body.to_vec());
    }
    let lines: Vec<_> = lines().map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect();
    Some(lines.join(&b'\n'))
}
