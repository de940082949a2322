//! What a try is doing while it runs, for a viewer to read.
//!
//! `progress.jsonl` is in the try's working folder. It gets a line when a phase or a command begins,
//! and is removed when the try ends. So only a try that was killed keeps one.

use std::io::Write;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::event::Phase;
use crate::log::OrLog;

/// The file's name.
pub const PROGRESS_FILE: &str = "progress.jsonl";

/// One line of the [`PROGRESS_FILE`].
#[derive(Serialize, Deserialize)]
pub struct ProgressLine {
    /// When it began. For a command, this is the `started_at` of its line in `commands.jsonl`.
    pub at: Timestamp,
    /// The phase that began, or that the command is in.
    pub phase: Phase,
    /// The command that began, redacted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

impl ProgressLine {
    /// The line as it is stored, with its line break.
    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default() + "\n"
    }
}

/// A try's [`PROGRESS_FILE`], which lasts as long as this value. No result depends on it, so its
/// errors are only logged.
pub struct ProgressFile(PathBuf);

impl ProgressFile {
    /// The file in the working folder `trial_folder`. The first phase makes it.
    pub fn new(trial_folder: &Path) -> Self {
        Self(trial_folder.join(PROGRESS_FILE))
    }

    /// Notes that a phase begins now.
    pub fn enter(&self, phase: Phase) {
        let line = ProgressLine { at: Timestamp::now(), phase, command: None };
        let file = fs_err::OpenOptions::new().create(true).append(true).open(&self.0);
        file.and_then(|mut file| file.write_all(line.text().as_bytes())).or_log("noting a phase");
    }
}

impl Drop for ProgressFile {
    fn drop(&mut self) {
        fs_err::remove_file(&self.0).or_log("removing the notes of a try's progress");
    }
}
