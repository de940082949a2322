//! `changed-files.json`: the files that an agent changed in its task's container, for people to read.

use serde::{Deserialize, Serialize};

/// The file's name, in the folder of a trial or of one of its steps.
pub const CHANGED_FILES: &str = "changed-files.json";

/// What [`CHANGED_FILES`] holds. All of it is redacted.
#[derive(Default, Serialize, Deserialize)]
pub struct ChangedFiles {
    /// Those in the working directory come first, and caches and installed packages last.
    pub files: Vec<ChangedFile>,
    /// At least this many more files changed.
    pub left_out: usize,
}

/// One path that is not as it was before the agent's first turn.
#[derive(Serialize, Deserialize)]
pub struct ChangedFile {
    /// Its absolute path in the container.
    pub path: String,
    /// What happened to it.
    pub change: FileChange,
    /// Its length, if it is a regular file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// What it holds, if it is a symbolic link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// What it holds, if it is a small text file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// What happened to a path.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileChange {
    /// Nothing was there before.
    Added,
    /// Something was there before, or that is not known.
    Written,
    /// It is gone.
    Removed,
}
