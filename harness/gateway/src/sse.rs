//! Splits a stream of bytes into server-sent events.

use bytes::BytesMut;

use crate::json;

/// The data of a chat stream's last event.
pub const DONE: &str = "[DONE]";

/// Gathers chunks of bytes, which may be cut anywhere, into whole events.
#[derive(Default)]
pub struct EventBuffer {
    pending: BytesMut,
    /// How many bytes of `pending` have been searched for the end of an event.
    searched: usize,
}

impl EventBuffer {
    /// Adds the next chunk.
    pub fn push(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    /// The next whole event as it was written, its blank line included.
    pub fn pop(&mut self) -> Option<String> {
        let ends_event = |end: &usize| has_blank_last_line(&self.pending[..*end]);
        let Some(end) = (self.searched..=self.pending.len()).find(ends_event) else {
            self.searched = self.pending.len();
            return None;
        };
        self.searched = 0;
        Some(String::from_utf8_lossy(&self.pending.split_to(end)).into_owned())
    }

    /// Ends the last event, for a server that leaves out the final blank line. An event that was
    /// cut short is never returned.
    pub fn finish(&mut self) {
        let data = data(&String::from_utf8_lossy(&self.pending));
        if data == DONE || json::parse_lenient(&data).is_some() {
            self.push(b"\n\n");
        }
    }
}

fn has_blank_last_line(text: &[u8]) -> bool {
    matches!(text, [.., b'\n', b'\n'] | [.., b'\r', b'\r'] | [.., b'\n', b'\r', b'\n'])
}

/// What an event's `data` lines hold.
pub fn data(event: &str) -> String {
    let lines = event.trim_start_matches('\u{feff}').split(['\r', '\n']);
    let data = lines.filter_map(|line| line.strip_prefix("data:")).map(str::trim);
    data.collect::<Vec<_>>().join("\n")
}
