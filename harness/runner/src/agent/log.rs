//! The agent's log: what its processes print, up to a limit.

use std::io;
use std::io::Write;
use std::path::Path;

use drydock_core::secret::LogRedactor;
use drydock_core::text;

/// A log that is too long keeps its start and its end, in less than 10 MiB.
const HEAD_BYTES: usize = (10 << 20) - 2 * TAIL_BYTES;
const TAIL_BYTES: usize = 64 << 10;

pub struct AgentLog {
    file: fs_err::File,
    redactor: Option<LogRedactor>,
    total: usize,
    /// The latest bytes, which is where an agent that crashes says why.
    tail: Vec<u8>,
}

impl AgentLog {
    pub fn create(step_folder: &Path) -> io::Result<Self> {
        let file = fs_err::File::create(step_folder.join("agent/agent.log"))?;
        let redactor = LogRedactor::for_file(file.path());
        Ok(Self { file, redactor, total: 0, tail: Vec::new() })
    }

    pub fn is_full(&self) -> bool {
        self.total >= HEAD_BYTES
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.redactor {
            Some(redactor) => {
                let redacted = redactor.push(bytes, false);
                self.write_redacted(&redacted)
            }
            None => self.write_redacted(bytes),
        }
    }

    fn write_redacted(&mut self, bytes: &[u8]) -> io::Result<()> {
        let room = HEAD_BYTES.saturating_sub(self.total);
        self.total += bytes.len();
        self.tail.extend_from_slice(bytes);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        self.file.write_all(&bytes[..bytes.len().min(room)])
    }

    /// Closes the log, and returns its last line.
    pub fn close(mut self) -> io::Result<Option<String>> {
        if let Some(mut redactor) = self.redactor.take() {
            self.write_redacted(&redactor.push(&[], true))?;
        }
        let unwritten = self.total.saturating_sub(HEAD_BYTES);
        if unwritten > self.tail.len() {
            writeln!(self.file, "\n[... {} bytes omitted ...]", unwritten - self.tail.len())?;
        }
        self.file.write_all(&self.tail[self.tail.len().saturating_sub(unwritten)..])?;
        Ok(text::last_lines(&self.tail, 1))
    }
}
