//! Answers an agent's calls from the record of an earlier trial.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use drydock_core::transcript::read_lines;
use drydock_core::{Cause, Failure, secret, text};
use hyper::StatusCode;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::format::Format;
use crate::listing::ModelLimits;
use crate::policy::{self, Part, Verdict};
use crate::record::{self, Call, Ending, Reply};
use crate::request::Request;
use crate::sink::ResponseSink;
use crate::{format, json};

/// The recorded calls that the agent has not made again yet.
pub struct Replay {
    recorded: usize,
    /// The record reached its size limit, so it may lack the trial's later calls.
    is_full: bool,
    /// What the agent was told of the model.
    pub model_limits: ModelLimits,
    /// The format of the first call.
    pub first_format: Option<&'static str>,
    /// It has calls, and none asked for a stream.
    pub never_streams: bool,
    unused: Mutex<Vec<(ParsedRequest, Reply)>>,
}

/// A request in parsed form, so that spacing and the order of keys do not matter when two are
/// compared. Calls share their common messages, to save memory.
#[derive(PartialEq)]
struct ParsedRequest {
    format_name: &'static str,
    path: String,
    settings: Arc<Value>,
    messages: Vec<Arc<Value>>,
}

impl Replay {
    pub fn load(path: &Path) -> Result<Self> {
        let mut calls: Vec<(ParsedRequest, Reply)> = Vec::new();
        let mut model_limits = ModelLimits::default();
        for call in read_lines::<Call>(path)? {
            model_limits = call.model_limits.unwrap_or(model_limits);
            let damaged = || format!("{}:{} is damaged", path.display(), calls.len() + 1);
            calls.push((ParsedRequest::recorded(&call, &calls).with_context(damaged)?, call.reply));
        }
        // The gateway refuses the same requests again, without the record's help.
        calls.retain(|(_, reply)| reply.ending != Ending::Refused);
        let is_full =
            path.metadata().is_ok_and(|file| file.len() > record::MAX_RECORD_BYTES as u64);
        let streams = |(request, reply): &(ParsedRequest, Reply)| {
            reply.streamed || request.settings["stream"] == true
        };
        Ok(Self {
            recorded: calls.len(),
            is_full,
            model_limits,
            first_format: calls.first().map(|(request, _)| request.format_name),
            never_streams: !calls.is_empty() && !calls.iter().any(streams),
            unused: Mutex::new(calls),
        })
    }

    /// Takes the reply of the first unused call with the same request. That need not be the next
    /// call, since concurrent calls may come in any order. An error says where the request differs
    /// from the next call.
    pub fn take(&self, request: &Request) -> Result<Reply, Failure> {
        let sent = ParsedRequest::sent(request);
        let sent = sent.ok_or_else(|| {
            Cause::ReplayMismatch.because("the request cannot be compared with the record")
        })?;
        let mut unused = self.unused.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(index) = unused.iter().position(|(recorded, _)| *recorded == sent) {
            let (_, reply) = unused.remove(index);
            return Ok(Reply { body: secret::unseal_reply(&reply.body).into(), ..reply });
        }
        let mismatch = match unused.first() {
            Some((recorded, _)) => sent.describe_mismatch(recorded, request.format),
            None if self.is_full => {
                let why = "the record being replayed reached its size limit before this call";
                return Err(Cause::Unclassified.because(why));
            }
            None => format!("it holds only {}", text::count(self.recorded, "call")),
        };
        let number = self.recorded - unused.len() + 1;
        let message = format!("model call {number} departs from the record: {mismatch}");
        Err(Cause::ReplayMismatch.because(text::printable(&message)))
    }
}

/// Sends a recorded reply. If the call was still running when its trial ended, it stays open until
/// this trial ends too.
pub async fn play(reply: &Reply, mut sink: ResponseSink, trial_ends: impl Future<Output = ()>) {
    let status = reply.status.and_then(|status| StatusCode::from_u16(status).ok());
    if reply.streamed {
        sink.send_events(&reply.body);
    } else if let Some(status) = status.filter(|_| reply.ending != Ending::Abandoned) {
        sink.send_json(status, &reply.body, None);
    }
    if reply.ending == Ending::Abandoned {
        trial_ends.await;
    }
}

impl ParsedRequest {
    fn sent(request: &Request) -> Option<Self> {
        let (settings, messages) = record::split(request).ok()?;
        let messages = messages.into_iter().map(parse_message).collect::<Option<_>>()?;
        Some(Self {
            format_name: request.format.name,
            path: request.path.to_owned(),
            settings: parse_settings(&settings)?,
            messages,
        })
    }

    /// Returns `None` if the line is damaged, for example if it refers to a missing message.
    fn recorded(call: &Call, earlier: &[(Self, Reply)]) -> Option<Self> {
        let settings = match &call.settings {
            Some(settings) => parse_settings(settings)?,
            None => earlier.last()?.0.settings.clone(),
        };
        let mut messages = Vec::new();
        if let Some(prefix) = call.continues {
            let (source, _) = earlier.get(prefix.line.checked_sub(1)?)?;
            messages.extend_from_slice(source.messages.get(..prefix.messages)?);
        }
        for message in &call.messages {
            messages.push(parse_message(message)?);
        }
        let format = format::named(&call.format).ok()?;
        let path = call.path.as_deref().unwrap_or(format.path).to_owned();
        Some(Self { format_name: format.name, path, settings, messages })
    }

    fn describe_mismatch(&self, recorded: &Self, format: &Format) -> String {
        if self.format_name != recorded.format_name {
            return format!("it uses {}, recorded {}", self.format_name, recorded.format_name);
        }
        if self.path != recorded.path {
            return format!("it goes to {}, recorded {}", self.path, recorded.path);
        }
        let [sent, recorded] = [self, recorded].map(|request| {
            let mut fields = request.settings.as_object().cloned().unwrap_or_default();
            let messages = request.messages.iter().map(|message| Value::clone(message)).collect();
            fields.insert(format.conversation_field.into(), messages);
            Value::Object(fields)
        });
        difference("", Some(&sent), Some(&recorded))
    }
}

/// A request's settings, without those that only label it. Nor does a field count that is turned
/// off, since whether that is recorded depends on the gateway's tables at the time.
fn parse_settings(raw: &RawValue) -> Option<Arc<Value>> {
    parse_without(raw, |name, value| {
        let is_off =
            value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty);
        is_off || policy::verdict(Part::Field, name) == Some(Verdict::Label)
    })
}

/// A message, without the id and the times that Codex gives each one anew in every run.
fn parse_message(raw: &RawValue) -> Option<Arc<Value>> {
    parse_without(raw, |key, _| matches!(key, "id" | "internal_chat_message_metadata_passthrough"))
}

fn parse_without(raw: &RawValue, is_ignored: impl Fn(&str, &Value) -> bool) -> Option<Arc<Value>> {
    let mut value = json::parse(secret::comparable_json(raw.get()).as_bytes()).ok()?;
    if let Value::Object(fields) = &mut value {
        fields.retain(|key, value| !is_ignored(key, value));
    }
    Some(Arc::new(value))
}

/// Describes the first place under `path` at which two unequal values differ.
fn difference(path: &str, sent: Option<&Value>, recorded: Option<&Value>) -> String {
    let inner = match (sent, recorded) {
        (Some(Value::Object(a)), Some(Value::Object(b))) => {
            let key = a.keys().chain(b.keys()).find(|key| a.get(*key) != b.get(*key));
            key.map(|key| (format!("{path}.{}", text::shorten(key, 40)), a.get(key), b.get(key)))
        }
        (Some(Value::Array(a)), Some(Value::Array(b))) => {
            let index = (0..a.len().max(b.len())).find(|index| a.get(*index) != b.get(*index));
            index.map(|index| (format!("{path}[{index}]"), a.get(index), b.get(index)))
        }
        _ => None,
    };
    if let Some((path, sent, recorded)) = inner {
        return difference(&path, sent, recorded);
    }
    let sent = sent.map_or("nothing".into(), Value::to_string);
    let recorded = recorded.map_or("nothing".into(), Value::to_string);
    let shared = sent.chars().zip(recorded.chars()).take_while(|(a, b)| a == b).count();
    let [sent, recorded] = [sent, recorded].map(|value| excerpt(&value, shared));
    format!("at {} the agent sent {sent}, recorded {recorded}", path.trim_start_matches('.'))
}

/// The part of `value` around its character number `around`.
fn excerpt(value: &str, around: usize) -> String {
    match value.char_indices().nth(around.saturating_sub(30)) {
        Some((start @ 1.., _)) => format!("…{}", text::shorten(&value[start..], 100)),
        _ => text::shorten(value, 100),
    }
}
