//! The record of a trial's model calls. Each call adds a line of JSON when it ends.
//!
//! An agent sends its whole conversation with every call. To keep the record small, a line refers
//! to the longest prefix that it shares with an earlier call, and holds only the messages after it.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use drydock_core::Usage;
use drydock_core::transcript::CallError;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::format::Format;
use crate::request::Request;

/// Once the record has passed this size, further calls are metered but not recorded.
pub const MAX_RECORD_BYTES: usize = if cfg!(test) { 1 << 20 } else { 128 << 20 };
/// Limits the memory that an agent can use up by sending many different conversations.
const MAX_PREFIXES: usize = 100_000;

/// One line of the record.
#[derive(Serialize, Deserialize)]
pub struct Call {
    pub started_at: Timestamp,
    pub duration_ms: u64,
    /// The name of the wire format.
    pub format: String,
    /// The request apart from its model and conversation; absent if the line before has the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continues: Option<Prefix>,
    pub messages: Vec<Box<RawValue>>,
    pub reply: Reply,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<CallError>,
}

/// The first `messages` messages of the call on `line`, counting lines from 1.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Prefix {
    pub line: usize,
    pub messages: usize,
}

/// What the agent was sent, and what that used.
#[derive(Default, Serialize, Deserialize)]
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Complete,
    /// The provider refused, reported an error or broke off.
    Failed,
    /// The gateway refused the request, which is left out of the line.
    Refused,
    /// The trial ended first.
    #[default]
    Abandoned,
}

/// Splits a request into its settings and its messages.
pub fn split(request: &Request) -> serde_json::Result<(Box<RawValue>, Vec<&RawValue>)> {
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(&request.body)?;
    fields.remove("model");
    let messages = match fields.remove(request.format.conversation_field) {
        Some(list) if list.get().starts_with('[') => serde_json::from_str(list.get())?,
        one => one.into_iter().collect(),
    };
    Ok((to_raw_value(&fields)?, messages))
}

/// Appends to a record. It remembers hashes, not messages.
#[derive(Default)]
pub struct Recorder {
    path: PathBuf,
    lines: usize,
    bytes: usize,
    /// A call has been left out, because of the record's size.
    pub is_full: bool,
    hasher: RandomState,
    last_settings: Option<u64>,
    /// Every prefix of a conversation so far, by its hash.
    prefixes: HashMap<u64, Prefix>,
}

impl Recorder {
    pub fn new(path: PathBuf) -> Self {
        Self { path, ..Self::default() }
    }

    pub fn append(
        &mut self,
        started_at: Timestamp,
        duration_ms: u64,
        request: &Request,
        reply: Reply,
        errors: Vec<CallError>,
    ) -> Result<()> {
        if self.bytes > MAX_RECORD_BYTES {
            tracing::warn!("the record of model calls is full, so a call is left out");
            self.is_full = true;
            return Ok(());
        }
        self.lines += 1;
        let (settings, messages) = split(request)?;
        let hash = self.hasher.hash_one(settings.get());
        let settings = (self.last_settings.replace(hash) != Some(hash)).then_some(settings);
        let continues = self.remember(&messages);
        let known = continues.map_or(0, |prefix| prefix.messages);
        let messages = messages.into_iter().skip(known).map(ToOwned::to_owned).collect();
        let format = request.format.name.to_owned();
        self.write(&Call {
            started_at,
            duration_ms,
            format,
            settings,
            continues,
            messages,
            reply,
            errors,
        })
    }

    /// Adds a line for a request that the gateway itself refused.
    pub fn append_refusal(
        &mut self,
        format: &Format,
        reply: Reply,
        error: CallError,
    ) -> Result<()> {
        self.lines += 1;
        self.last_settings = None;
        self.write(&Call {
            started_at: error.at,
            duration_ms: 0,
            format: format.name.to_owned(),
            settings: Some(RawValue::from_string("{}".to_owned())?),
            continues: None,
            messages: Vec::new(),
            reply,
            errors: vec![error],
        })
    }

    fn write(&mut self, call: &Call) -> Result<()> {
        // The agent's own JSON may hold line breaks between its values.
        let line = serde_json::to_string(call)?.replace(['\n', '\r'], " ") + "\n";
        self.bytes += line.len();
        let mut file = fs_err::OpenOptions::new();
        file.create(true).write(true).truncate(self.lines == 1).append(self.lines > 1);
        Ok(file.open(&self.path)?.write_all(line.as_bytes())?)
    }

    /// Remembers every prefix of `messages`, and returns the longest that was known already.
    fn remember(&mut self, messages: &[&RawValue]) -> Option<Prefix> {
        let mut hash = 0;
        let mut longest = None;
        for (count, message) in (1..).zip(messages) {
            hash = self.hasher.hash_one((hash, message.get()));
            if let Some(known) = self.prefixes.get(&hash) {
                longest = Some(*known);
            } else if self.prefixes.len() < MAX_PREFIXES {
                self.prefixes.insert(hash, Prefix { line: self.lines, messages: count });
            }
        }
        longest
    }
}
