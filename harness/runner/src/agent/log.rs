//! The agent's log: what its processes print, up to a limit.

use std::{io, io::Write, path::Path};

use drydock_core::text;

const MAX_BYTES: usize = 10 << 20;
const TAIL_BYTES: usize = 64 << 10;

pub struct Log {
    file: fs_err::File,
    total: usize,
    /// The end is kept too, since that is where a crash is told.
    tail: Vec<u8>,
}

impl Log {
    pub fn create(trial: &Path) -> io::Result<Self> {
        Ok(Self {
            file: fs_err::File::create(trial.join("agent/agent.log"))?,
            total: 0,
            tail: Vec::new(),
        })
    }

    pub fn is_full(&self) -> bool {
        self.total >= MAX_BYTES - 2 * TAIL_BYTES
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let room = (MAX_BYTES - 2 * TAIL_BYTES).saturating_sub(self.total);
        self.total += bytes.len();
        self.tail.extend_from_slice(bytes);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        self.file.write_all(&bytes[..bytes.len().min(room)])
    }

    /// Closes the log, and gives its last line.
    pub fn close(mut self) -> io::Result<Option<String>> {
        let unwritten = self.total.saturating_sub(MAX_BYTES - 2 * TAIL_BYTES);
        if unwritten > self.tail.len() {
            writeln!(self.file, "\n[... {} bytes omitted ...]", unwritten - self.tail.len())?;
        }
        self.file.write_all(&self.tail[self.tail.len().saturating_sub(unwritten)..])?;
        Ok(text::last_lines(&self.tail, 1))
    }
}
