//! The record of a trial's model calls: a line of JSON for each, written when it ends.
//!
//! An agent sends its whole conversation with every call, so a line holds only the messages that
//! follow the longest beginning that it shares with an earlier call.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    io::Write,
    path::PathBuf,
};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::{format::Format, request::Request};
use drydock_core::usage::Usage;

/// Calls after the one that takes the record past this size are metered but not recorded.
const MAX_RECORD_BYTES: usize = 128 << 20;

/// One line of the record.
#[derive(Serialize, Deserialize)]
pub struct Call {
    pub started_at: Timestamp,
    pub duration_ms: u64,
    pub format: Format,
    /// The request apart from its model and conversation; absent if as on the line before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continues: Option<Beginning>,
    pub messages: Vec<Box<RawValue>>,
    pub reply: Reply,
}

/// The first `messages` messages of the call on `line`, counting lines from 1.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Beginning {
    pub line: usize,
    pub messages: usize,
}

/// What the agent was sent, and what that used.
#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub ending: Ending,
    /// `None` if the call was abandoned before the provider answered.
    pub status: Option<u16>,
    pub streamed: bool,
    pub usage: Usage,
    /// The provider did not report all of `usage`.
    pub estimated: bool,
    pub body: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Complete,
    /// The provider refused, reported an error or broke off.
    Failed,
    /// The trial ended first.
    Abandoned,
}

/// A request's settings and its messages.
pub fn split(request: &Request) -> serde_json::Result<(Box<RawValue>, Vec<&RawValue>)> {
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(&request.body)?;
    fields.remove("model");
    let messages = match fields.remove(request.format.conversation_field()) {
        Some(list) if list.get().starts_with('[') => serde_json::from_str(list.get())?,
        one => one.into_iter().collect(),
    };
    Ok((to_raw_value(&fields)?, messages))
}

/// Appends to a record. It remembers hashes, not messages.
pub struct Recorder {
    path: PathBuf,
    lines: usize,
    bytes: usize,
    hasher: RandomState,
    last_settings: Option<u64>,
    /// Every beginning of a conversation so far, by its hash.
    beginnings: HashMap<u64, Beginning>,
}

impl Recorder {
    /// How many beginnings are remembered, whatever an agent sends.
    const MAX_BEGINNINGS: usize = 100_000;

    pub fn new(path: PathBuf) -> Self {
        let (hasher, beginnings) = Default::default();
        Self { path, lines: 0, bytes: 0, hasher, last_settings: None, beginnings }
    }

    pub fn append(
        &mut self,
        (started_at, duration_ms): (Timestamp, u64),
        request: &Request,
        reply: Reply,
    ) -> Result<()> {
        if self.bytes > MAX_RECORD_BYTES {
            return Ok(());
        }
        self.lines += 1;
        let (settings, messages) = split(request)?;
        let hash = self.hasher.hash_one(settings.get());
        let settings = (self.last_settings.replace(hash) != Some(hash)).then_some(settings);
        let continues = self.remember(&messages);
        let known = continues.map_or(0, |beginning| beginning.messages);
        let messages = messages.into_iter().skip(known).map(ToOwned::to_owned).collect();
        let format = request.format;
        let call = Call { started_at, duration_ms, format, settings, continues, messages, reply };
        // The agent's own JSON may be spread over lines.
        let line = serde_json::to_string(&call)?.replace(['\n', '\r'], " ") + "\n";
        self.bytes += line.len();
        let mut file = fs_err::OpenOptions::new();
        file.create(true).write(true).truncate(self.lines == 1).append(self.lines > 1);
        Ok(file.open(&self.path)?.write_all(line.as_bytes())?)
    }

    /// Notes the beginnings of `messages`, and returns the longest that was known already.
    fn remember(&mut self, messages: &[&RawValue]) -> Option<Beginning> {
        let (mut hash, mut longest) = (0, None);
        for (count, message) in (1..).zip(messages) {
            hash = self.hasher.hash_one((hash, message.get()));
            if let Some(known) = self.beginnings.get(&hash) {
                longest = Some(*known);
            } else if self.beginnings.len() < Self::MAX_BEGINNINGS {
                self.beginnings.insert(hash, Beginning { line: self.lines, messages: count });
            }
        }
        longest
    }
}
