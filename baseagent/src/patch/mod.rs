//! Applies a patch to the files of a [`Workspace`].
//!
//! A patch is a unified diff or the `*** Begin Patch` form. Parsing and matching work in memory,
//! on a blocking thread, and only `transaction` writes files.

mod anchors;
mod change;
mod envelope;
mod headers;
mod index;
mod matching;
mod search;
mod transaction;
mod unified;

use self::change::Change;
use self::transaction::Transaction;
use crate::blocking::blocking;
use crate::error::bail;
use crate::{ToolError, Workspace};

/// Applies all of `patch` or none of it. Returns one line for each change, such as `Updated a.c`.
pub async fn apply(patch: &str, workspace: &Workspace) -> Result<String, ToolError> {
    let patch = patch.to_owned();
    let mut transaction = Transaction::new(workspace);
    let staging = async { transaction.stage_all(blocking(move || parse(&patch)).await?).await };
    let report = match staging.await {
        Err(error) if !error.fatal => bail!("no file was changed: {error}"),
        staged => staged?,
    };
    transaction.commit().await?;
    Ok(report.join("\n"))
}

fn parse(patch: &str) -> Result<Vec<Change>, String> {
    let mut patch = patch.trim_start_matches('\u{FEFF}').to_owned();
    // A diff of CRLF files still ends its header lines with LF. If the first line ends with CRLF,
    // the whole patch was converted, so convert it back.
    if patch.split_inclusive('\n').next().is_some_and(|line| line.ends_with("\r\n")) {
        patch = patch.replace("\r\n", "\n");
    }
    let lines: Vec<&str> = patch.split_terminator('\n').collect();
    let changes = match lines.iter().position(|line| envelope::is_marker(line)) {
        Some(start) => envelope::parse(&lines, start)?,
        None => unified::parse(&lines)?,
    };
    if changes.is_empty() {
        return Err("the patch names no file. Start with `--- a/path` and `+++ b/path` lines, or \
                    with `*** Begin Patch`"
            .into());
    }
    Ok(changes)
}
