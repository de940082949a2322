//! Writes `commands.jsonl`: one JSON line for each command that the agent sent over the bridge.
//! That line waits for the command's end, so its start is noted in the try's `progress.jsonl`.

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use drydock_bridge::{Exec, Output};
use drydock_core::transcript::{COMMANDS_FILE, Command};
use drydock_core::{OrLog, PROGRESS_FILE, Phase, ProgressLine, secret, text};
use jiff::Timestamp;

const MAX_BYTES: usize = 16 << 20;
/// The most kept of one command, and of each stream of its output.
const MAX_EXCERPT: usize = 10_000;

pub struct CommandLog {
    file: std::fs::File,
    bytes: AtomicUsize,
    /// An agent's installation is no try, and has none.
    progress: Option<std::fs::File>,
}

/// A command's line. It is written when this is dropped, so that a command that the agent's timeout
/// cuts off still gets one.
pub struct PendingLine<'a> {
    log: &'a CommandLog,
    command: Command,
}

impl CommandLog {
    /// All the steps of a trial append to one file.
    pub fn open(trial_folder: &Path) -> io::Result<Self> {
        let path = trial_folder.join(COMMANDS_FILE);
        let file = fs_err::OpenOptions::new().create(true).append(true).open(path)?.into_file();
        let progress =
            std::fs::OpenOptions::new().append(true).open(trial_folder.join(PROGRESS_FILE)).ok();
        Ok(Self { bytes: AtomicUsize::new(file.metadata()?.len() as usize), file, progress })
    }

    pub fn begin(&self, exec: &Exec) -> PendingLine<'_> {
        let command = excerpt(exec.command.as_bytes()) + &excerpt(exec.argv.join(" ").as_bytes());
        let command = Command { started_at: Timestamp::now(), command, ..Command::default() };
        self.note_start(&command);
        PendingLine { log: self, command }
    }

    /// Once the log is full, a command would never be seen to end. So its start is left out too.
    fn note_start(&self, Command { started_at, command, .. }: &Command) {
        let has_room = self.bytes.load(Ordering::Relaxed) < MAX_BYTES;
        if let Some(mut file) = self.progress.as_ref().filter(|_| has_room) {
            let line = ProgressLine {
                at: *started_at,
                phase: Phase::Agent,
                command: Some(command.clone()),
            };
            file.write_all(line.text().as_bytes()).or_log("noting the start of a command");
        }
    }
}

impl PendingLine<'_> {
    pub fn ended(&mut self, output: &Output) {
        self.command.exit_code = output.exit_code;
        self.command.timed_out = output.timed_out;
        for stream in [&output.stdout, &output.stderr] {
            self.command.output += &excerpt(stream);
        }
    }
}

/// The start of `bytes`. They are redacted before they are cut.
fn excerpt(bytes: &[u8]) -> String {
    let redacted = secret::redact_output(bytes);
    let start = &redacted[..redacted.len().min(4 * MAX_EXCERPT)];
    text::shorten(&String::from_utf8_lossy(start), MAX_EXCERPT)
}

impl Drop for PendingLine<'_> {
    fn drop(&mut self) {
        let elapsed = Timestamp::now().duration_since(self.command.started_at);
        self.command.duration_ms = elapsed.as_millis().max(0) as u64;
        let line = serde_json::to_string(&self.command).unwrap_or_default() + "\n";
        if self.log.bytes.fetch_add(line.len(), Ordering::Relaxed) < MAX_BYTES {
            (&self.log.file).write_all(line.as_bytes()).or_log("recording a command");
        }
    }
}
