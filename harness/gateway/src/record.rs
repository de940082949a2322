//! The record of a trial's model calls. Each call adds a line of JSON when it ends.
//!
//! An agent sends its whole conversation with every call. To keep the record small, a line refers
//! to the longest prefix that it shares with an earlier call, and holds only the messages after it.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use drydock_core::transcript::CallError;
use drydock_core::{Usage, secret};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::format::Format;
use crate::listing::ModelLimits;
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
    /// The path, unless it is the format's usual one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// What the agent was told of the model since the line before, if it asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_limits: Option<ModelLimits>,
    /// What the gateway took out of the request, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<String>,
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

fn redacted(json: &RawValue) -> Result<Box<RawValue>> {
    Ok(RawValue::from_string(secret::redact_json(json.get()).into())?)
}

/// Appends to a record. It remembers hashes, not messages.
#[derive(Default)]
pub struct Recorder {
    path: PathBuf,
    lines: usize,
    bytes: usize,
    /// A call has been left out, because of the record's size.
    pub is_full: bool,
    /// What to write on the next line, so that a replay tells the agent the same.
    pub model_limits: Option<ModelLimits>,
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
        // A transcript skips the requests that only count tokens, so no later line may rest on one.
        if request.is_free() {
            self.last_settings = None;
        }
        let continues = self.find_prefix(&messages, !request.is_free());
        let known = continues.map_or(0, |prefix| prefix.messages);
        let messages = messages.into_iter().skip(known).map(redacted).collect::<Result<_>>()?;
        let settings = settings.as_deref().map(redacted).transpose()?;
        let reply = Reply { body: secret::seal_reply(&reply.body, reply.streamed).into(), ..reply };
        let format = request.format.name.to_owned();
        let model_limits = self.model_limits.take();
        self.write(&Call {
            started_at,
            duration_ms,
            format,
            path: (request.path != request.format.path).then(|| request.path.to_owned()),
            model_limits,
            removed: request.removed.iter().map(|note| secret::redact(note).into()).collect(),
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
        let reply = Reply { body: secret::redact(&reply.body).into(), ..reply };
        self.write(&Call {
            started_at: error.at,
            duration_ms: 0,
            format: format.name.to_owned(),
            path: None,
            model_limits: None,
            removed: Vec::new(),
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

    /// Returns the longest prefix of `messages` that is known, and `remembers` the longer ones.
    fn find_prefix(&mut self, messages: &[&RawValue], remembers: bool) -> Option<Prefix> {
        let mut hash = 0;
        let mut longest = None;
        for (count, message) in (1..).zip(messages) {
            hash = self.hasher.hash_one((hash, message.get()));
            if let Some(known) = self.prefixes.get(&hash) {
                longest = Some(*known);
            } else if remembers && self.prefixes.len() < MAX_PREFIXES {
                self.prefixes.insert(hash, Prefix { line: self.lines, messages: count });
            }
        }
        longest
    }
}
