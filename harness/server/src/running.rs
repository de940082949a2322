//! What each of a job's running trials is doing, from the two ends of its `progress.jsonl`.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use drydock_core::transcript::unwrap_command;
use drydock_core::{PROGRESS_FILE, Phase, ProgressLine, text};
use jiff::Timestamp;
use serde::Serialize;

use crate::folder::{Job, open_within};

/// No line of the file is longer.
const MAX_LINE_BYTES: u64 = 128 << 10;
const MAX_COMMAND_CHARS: usize = 300;

/// A try that has a working folder. Only its name is known while it is regraded or put away.
#[derive(Default, Serialize)]
pub struct Working {
    name: String,
    phase: Option<Phase>,
    /// How long it has run. For one that was killed, that is up to its last sign of life.
    seconds: Option<f64>,
    /// The last command that began, while the agent works.
    command: Option<String>,
}

/// The job's tries that have not ended.
pub fn list(job: &Job, is_running: bool) -> Vec<Working> {
    let describe = |(name, folder): (String, std::path::PathBuf)| {
        let Some((first, last)) = first_and_last(&folder) else {
            return Working { name, ..Working::default() };
        };
        let end = if is_running { Timestamp::now() } else { last.at };
        let command = last.command.map(|it| unwrap_command(&it).unwrap_or(it));
        Working {
            name,
            phase: Some(last.phase),
            seconds: Some(end.duration_since(first.at).as_secs_f64().max(0.0)),
            command: command.map(|it| text::shorten(&it, MAX_COMMAND_CHARS)),
        }
    };
    job.working_folders().into_iter().map(describe).collect()
}

fn first_and_last(folder: &Path) -> Option<(ProgressLine, ProgressLine)> {
    let file = open_within(folder, PROGRESS_FILE).ok()?;
    let size = file.metadata().ok()?.len();
    let mut end = vec![0; size.min(MAX_LINE_BYTES) as usize];
    file.read_exact_at(&mut end, size.saturating_sub(MAX_LINE_BYTES)).ok()?;
    // The very last line may be half written.
    let last = end.rsplit(|byte| *byte == b'\n').find_map(|it| serde_json::from_slice(it).ok())?;
    let first = BufReader::new(file.take(MAX_LINE_BYTES)).lines().next()?.ok()?;
    Some((serde_json::from_str(&first).ok()?, last))
}
