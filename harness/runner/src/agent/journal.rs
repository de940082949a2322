//! The commands that an agent ran, one JSON line each, as drydock saw them pass.

use std::{
    io::{self, Write},
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
};

use drydock_bridge::{Exec, Output};
use jiff::Timestamp;

use drydock_core::{text, transcript::{COMMANDS_FILE, Command}};

const MAX_BYTES: usize = 16 << 20;
/// The most kept of one command, and of each stream of its output.
const MAX_EXCERPT: usize = 10_000;

pub struct Journal {
    file: std::fs::File,
    bytes: AtomicUsize,
}

/// A line that is written when it is dropped, so that a command cut off by the deadline has one.
pub struct Entry<'a> {
    journal: &'a Journal,
    command: Command,
}

impl Journal {
    /// Each step of a trial adds to the one journal.
    pub fn open(trial: &Path) -> io::Result<Self> {
        let file =
            fs_err::OpenOptions::new().create(true).append(true).open(trial.join(COMMANDS_FILE))?;
        Ok(Self {
            bytes: AtomicUsize::new(file.metadata()?.len() as usize),
            file: file.into_parts().0,
        })
    }

    pub fn begin(&self, exec: &Exec) -> Entry<'_> {
        let command = Command {
            started_at: Timestamp::now(),
            duration_ms: 0,
            command: text::shorten(&exec.command, MAX_EXCERPT)
                + &text::shorten(&exec.argv.join(" "), MAX_EXCERPT),
            exit_code: None,
            timed_out: false,
            output: String::new(),
        };
        Entry { journal: self, command }
    }
}

impl Entry<'_> {
    pub fn ended(&mut self, output: &Output) {
        self.command.exit_code = output.exit_code;
        self.command.timed_out = output.timed_out;
        for stream in [&output.stdout, &output.stderr] {
            let start = String::from_utf8_lossy(&stream[..stream.len().min(4 * MAX_EXCERPT)]);
            self.command.output += &text::shorten(&start, MAX_EXCERPT);
        }
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let elapsed = Timestamp::now().duration_since(self.command.started_at);
        self.command.duration_ms = elapsed.as_millis().max(0) as u64;
        let line = serde_json::to_string(&self.command).unwrap_or_default() + "\n";
        if self.journal.bytes.fetch_add(line.len(), Ordering::Relaxed) < MAX_BYTES {
            // A full disk is reported when the trial's result cannot be written either.
            drop((&self.journal.file).write_all(line.as_bytes()));
        }
    }
}
