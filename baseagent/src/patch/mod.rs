//! Applies a patch to the files of a [`Workspace`].
//!
//! A patch is a unified diff or the `*** Begin Patch` form. Parsing and matching work in memory,
//! and only `transaction` writes files.

mod envelope;
mod headers;
mod hunk;
mod transaction;
mod unified;

use self::{hunk::Hunk, transaction::Transaction};
use crate::{ToolError, Workspace};

/// What a patch does to one file.
struct Change {
    action: Action,
    hunks: Vec<Hunk>,
    /// What the file is afterwards, if the patch says.
    mode: Option<Mode>,
}

enum Action {
    Add(String),
    Delete(String),
    /// The first of these that exists: `diff -u old new` does not say which one it means.
    Update(Vec<String>),
    Rename {
        from: String,
        to: String,
    },
    Copy {
        from: String,
        to: String,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Plain,
    Executable,
    Link,
}

/// Applies all of `patch` or none of it. Returns one line for each change, such as `Updated a.c`.
pub async fn apply(patch: &str, workspace: &Workspace) -> Result<String, ToolError> {
    let untouched = |error: ToolError| match error.fatal {
        true => error,
        false => ToolError::new(format!("no file was changed: {error}")),
    };
    let changes = parse(patch).map_err(ToolError::new).map_err(untouched)?;
    let (mut transaction, mut report) = (Transaction::new(workspace), Vec::new());
    for change in &changes {
        report.push(transaction.stage(change).await.map_err(untouched)?);
    }
    transaction.commit().await?;
    Ok(report.join("\n"))
}

fn parse(patch: &str) -> Result<Vec<Change>, String> {
    let mut patch = patch.trim_start_matches('\u{FEFF}').to_owned();
    // A diff of CRLF files has LF after its headers. If they have CRLF too, it was converted.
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

fn bad_line(index: usize, line: &str, cause: &str) -> String {
    format!("line {} of the patch, `{line:.120}`, {cause}", index + 1)
}
