//! Answers an agent's calls from the record of an earlier trial.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use drydock_core::transcript::read_lines;
use drydock_core::{Cause, Failure, ReplayMatch, secret, text};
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

const TRY_ORDER: &str =
    "if only what commands print has changed, such as a date, pass --replay-match order";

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
    matching: ReplayMatch,
    unused: Mutex<Vec<(ParsedRequest, Reply)>>,
    drift: Mutex<Drift>,
}

/// Where requests have differed from the record, and were answered all the same.
#[derive(Default)]
struct Drift {
    /// A conversation repeats its earlier messages in every call, so each difference is told once.
    seen: BTreeSet<String>,
    reports: Vec<String>,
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
    pub fn load(path: &Path, matching: ReplayMatch) -> Result<Self> {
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
            matching,
            unused: Mutex::new(calls),
            drift: Mutex::default(),
        })
    }

    /// Takes the reply of the first unused call with the same request. That need not be the next
    /// call, since concurrent calls may come in any order. Failing that, a replay in order takes the
    /// next reply that has the right form. An error says where the request differs from the next call.
    pub fn take(&self, request: &Request) -> Result<Reply, Failure> {
        let sent = ParsedRequest::sent(request);
        let sent = sent.ok_or_else(|| {
            Cause::ReplayMismatch.because("the request cannot be compared with the record")
        })?;
        let mut unused = self.unused.lock().unwrap_or_else(PoisonError::into_inner);
        let number = self.recorded - unused.len() + 1;
        let same = unused.iter().position(|(recorded, _)| *recorded == sent);
        let alike = || unused.iter().position(|(recorded, _)| recorded.has_form_of(&sent));
        let chosen = match self.matching {
            ReplayMatch::Exact => same,
            ReplayMatch::Order => same.or_else(alike),
        };
        if let Some(index) = chosen {
            let (recorded, reply) = unused.remove(index);
            if same.is_none() {
                self.note_drift(number, sent.differences(&recorded, request.format));
            }
            return Ok(Reply { body: secret::unseal_reply(&reply.body).into(), ..reply });
        }
        let mismatch = match unused.first() {
            Some((recorded, _)) => {
                let first = sent.differences(recorded, request.format).into_iter().next();
                let advice = alike().map(|_| format!("; {TRY_ORDER}"));
                first.into_iter().chain(advice).collect()
            }
            None if self.is_full => {
                let why = "the record being replayed reached its size limit before this call";
                return Err(Cause::Unclassified.because(why));
            }
            None => format!("it holds only {}", text::count(self.recorded, "call")),
        };
        let message = format!("model call {number} departs from the record: {mismatch}");
        Err(Cause::ReplayMismatch.because(text::printable(&message)))
    }

    fn note_drift(&self, number: usize, mut differences: Vec<String>) {
        let mut drift = self.drift.lock().unwrap_or_else(PoisonError::into_inner);
        differences.retain(|difference| drift.seen.insert(difference.clone()));
        let Some(first) = differences.first() else { return };
        let more = differences.len() - 1;
        let more = (more > 0).then(|| format!(", and in {}", text::count(more, "more place")));
        let report = format!("model call {number} drifted: {first}{}", more.unwrap_or_default());
        drift.reports.push(text::printable(&report));
    }

    /// In a replay in order, where the agent's calls have differed from the record so far.
    pub fn drift(&self) -> Vec<String> {
        let mut reports = self.drift.lock().unwrap_or_else(PoisonError::into_inner).reports.clone();
        let left = self.unused.lock().unwrap_or_else(PoisonError::into_inner).len();
        if left > 0 && self.matching == ReplayMatch::Order {
            let recorded = text::count(self.recorded, "recorded call");
            reports
                .insert(0, format!("the agent made only {} of {recorded}", self.recorded - left));
        }
        reports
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

    /// Whether the reply to one of the two could be read as a reply to the other.
    fn has_form_of(&self, other: &Self) -> bool {
        (self.format_name, &self.path, &self.settings["stream"])
            == (other.format_name, &other.path, &other.settings["stream"])
    }

    /// Describes each setting and each message in which it differs from `recorded`.
    fn differences(&self, recorded: &Self, format: &Format) -> Vec<String> {
        if self.format_name != recorded.format_name {
            return vec![format!(
                "it uses {}, recorded {}",
                self.format_name, recorded.format_name
            )];
        }
        if self.path != recorded.path {
            return vec![format!("it goes to {}, recorded {}", self.path, recorded.path)];
        }
        let both = [self, recorded];
        let names =
            both.into_iter().filter_map(|it| it.settings.as_object()).flat_map(|it| it.keys());
        let settings = BTreeSet::from_iter(names)
            .into_iter()
            .map(|name| (text::shorten(name, 40), both.map(|request| request.settings.get(name))));
        let messages = (0..self.messages.len().max(recorded.messages.len())).map(|index| {
            let path = format!("{}[{index}]", format.conversation_field);
            (path, both.map(|request| request.messages.get(index).map(|it| &**it)))
        });
        let differing = messages.chain(settings).filter(|(_, [sent, recorded])| sent != recorded);
        differing.map(|(path, [sent, recorded])| difference(&path, sent, recorded)).collect()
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
    format!("at {path} the agent sent {sent}, recorded {recorded}")
}

/// The part of `value` around its character number `around`.
fn excerpt(value: &str, around: usize) -> String {
    match value.char_indices().nth(around.saturating_sub(30)) {
        Some((start @ 1.., _)) => format!("…{}", text::shorten(&value[start..], 100)),
        _ => text::shorten(value, 100),
    }
}
