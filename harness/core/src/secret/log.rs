//! Redacts a log file while it is written.

use std::path::Path;
use std::sync::Arc;

use super::json::{self, Strings};
use super::redactor::FRAGMENT;
use super::registry;
use super::replacer::{Replacer, Stream};

/// A JSON file is redacted as a whole, so that it stays valid. A larger one is taken as plain text.
const MAX_JSON_BYTES: usize = 32 << 20;
/// A log that ends in this much of a credential was cut off in the middle of it.
const MIN_FRAGMENT_BYTES: usize = 8;

/// Redacts one log, chunk by chunk. No credential gets through by being split between chunks.
pub struct LogRedactor {
    stream: Stream,
    /// All of a JSON file so far.
    json: Option<Vec<u8>>,
}

impl LogRedactor {
    /// A redactor for the file at `path`, or `None` if there is nothing to redact.
    pub fn for_file(path: &Path) -> Option<Self> {
        let is_json = path.extension().is_some_and(|it| it == "json" || it == "jsonl");
        Some(Self::new(registry::redactor()?.hide.clone(), is_json))
    }

    pub(super) fn new(replacer: Arc<Replacer>, is_json: bool) -> Self {
        Self { stream: Stream::new(replacer, Default::default()), json: is_json.then(Vec::new) }
    }

    /// Takes the next chunk, and returns what is ready to be written.
    pub fn push(&mut self, chunk: &[u8], is_last: bool) -> Vec<u8> {
        let Some(mut whole) = self.json.take() else { return self.push_text(chunk, is_last) };
        whole.extend_from_slice(chunk);
        if !is_last && whole.len() <= MAX_JSON_BYTES {
            self.json = Some(whole);
            return Vec::new();
        }
        match str::from_utf8(&whole) {
            Ok(text) if is_last => {
                json::replace(&self.stream.replacer, text, Strings::Separate).into_bytes()
            }
            _ => self.push_text(&whole, is_last),
        }
    }

    fn push_text(&mut self, chunk: &[u8], is_last: bool) -> Vec<u8> {
        let mut ready = self.stream.push(chunk, false);
        if is_last {
            let mut rest = self.stream.push(&[], true);
            let cut_off = self.stream.replacer.unfinished_end(&rest);
            if cut_off >= MIN_FRAGMENT_BYTES {
                rest.splice(rest.len() - cut_off.., FRAGMENT.iter().copied());
            }
            ready.extend(rest);
        }
        ready
    }
}
