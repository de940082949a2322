//! Interprets the lines that stand in for a shell script. The parent module lists them.

use std::collections::VecDeque;
use std::time::Duration;

use drydock_bridge::{Backend, Error, ErrorKind, Output, ReadFile, Reply, Result, WriteFile};
use tokio_util::sync::CancellationToken;

use super::files::Files;

/// The lines of a script that have not run yet.
#[derive(Default)]
pub(super) struct Script(VecDeque<String>);

impl Script {
    pub(super) async fn load(files: &Files, path: String) -> Result<Self> {
        let read = files.request(ReadFile { path, ..ReadFile::default() }.into()).await?;
        let Reply::ReadFile(content) = read else { unreachable!("a reply matches its request") };
        Ok(Self::of(&content.data.text()))
    }

    pub(super) fn of(lines: &str) -> Self {
        Self(lines.lines().map(str::to_owned).collect())
    }

    /// Runs the next line. `freeze` cancels `frozen`.
    pub(super) async fn step(
        &mut self,
        files: &Files,
        frozen: &CancellationToken,
    ) -> Result<Output> {
        let line = self.0.pop_front().unwrap_or("exit 0".into());
        let invalid = || Error::new(ErrorKind::Invalid, format!("the fake cannot run {line:?}"));
        let (command, argument) = line.split_once(' ').unwrap_or((&line, ""));
        let mut output = Output::default();
        match (command, argument.split_once(" > ")) {
            ("echo", None) => output.stdout = format!("{argument}\n").into(),
            ("echo", Some((text, path))) => {
                let data = format!("{text}\n").into();
                let write = WriteFile { path: path.into(), data, ..WriteFile::default() };
                files.request(write.into()).await?;
            }
            ("sleep", None) => {
                let seconds = argument.parse().map_err(|_| invalid())?;
                tokio::time::sleep(Duration::from_secs(seconds)).await;
            }
            ("exit", None) => output.exit_code = Some(argument.parse().map_err(|_| invalid())?),
            ("freeze", None) => frozen.cancel(),
            _ => return Err(invalid()),
        }
        Ok(output)
    }
}
