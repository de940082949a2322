//! One trial's facts, timeline and logs.
//!
//! The timeline comes from drydock's own records of model calls and commands. It does not use the
//! trajectory in `agent/`, because an agent can write anything there.

use std::path::Path;

use anyhow::Result;
use drydock_core::text::count;
use drydock_core::transcript::{
    self, Command, Exchange, Handling, Prompt, ReadExchanges, read_lines,
};
use drydock_core::{TamperingCheck, TimeSpan, TrialRecord};
use jiff::Timestamp;
use serde::Serialize;

use super::excerpt;
use crate::text::duration;

const AGENT_LOG: (&str, &str, &str) = ("Agent's log", "agent", "agent.log");
const LOGS: [(&str, &str, &str); 3] = [
    ("Verifier's log", "verifier", "test-stdout.txt"),
    AGENT_LOG,
    ("Reference solution's log", "agent", "oracle.txt"),
];
/// Steps are not cut shorter than this on average. If they still do not fit, some are left out.
const MIN_STEP_BYTES: usize = 600;

/// Which logs a detail has.
#[derive(Clone, Copy, PartialEq)]
pub enum Logs {
    All,
    OfAgent,
}

#[derive(Serialize)]
pub struct Detail<'a> {
    name: &'a str,
    /// The flags' examples and the messages of the agent and the verifier, each with a heading.
    messages: Vec<(String, String)>,
    facts: Vec<(&'static str, String)>,
    steps: Vec<Step>,
    /// The logs, each with a heading. The verifier's come first.
    logs: Vec<(String, String)>,
}

#[derive(Serialize)]
struct Step {
    /// Seconds into the trial.
    at: f64,
    kind: Kind,
    note: String,
    text: String,
    /// A command's output, or a model's tool calls.
    output: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    System,
    User,
    ToolResult,
    Reasoning,
    Model,
    Command,
    FailedCommand,
    FailedCall,
    /// Steps were left out here, or could not be read.
    Gap,
}

impl<'a> Detail<'a> {
    /// The detail of the trial `name`, with about `limit` bytes of text at most.
    pub fn read(
        job: &Path,
        name: &'a str,
        record: &TrialRecord,
        which: Logs,
        limit: usize,
        read_calls: ReadExchanges,
    ) -> Self {
        let folder = job.join(name);
        let steps = timeline(&folder, record.time.started_at, read_calls);
        Self {
            name,
            messages: messages(record, limit / 16),
            facts: facts(record),
            steps: abridge(steps, limit * 3 / 4),
            logs: logs(&folder, record, which, limit / 4),
        }
    }

    pub fn log_lines(&self) -> impl Iterator<Item = &str> {
        self.logs.iter().flat_map(|(_, text)| text.lines())
    }
}

fn messages(record: &TrialRecord, limit: usize) -> Vec<(String, String)> {
    let rewards = record.rewards.iter().map(|(name, reward)| format!("{name}: {reward}\n"));
    let messages = [
        ("agent's message", record.agent_message.clone()),
        ("verdict", record.reason.clone()),
        ("further runs of the tests", checks(record)),
        ("rewards", (record.rewards.len() > 1).then(|| rewards.collect())),
    ];
    let messages =
        messages.into_iter().filter_map(|(heading, text)| Some((heading.to_owned(), text?)));
    let flags =
        record.flags.iter().map(|(flag, seen)| (format!("flagged {flag}"), seen.join("\n")));
    flags.chain(messages).map(|(heading, text)| (heading, excerpt::of_text(text, limit))).collect()
}

/// A line for each run of the check for tampering.
fn checks(record: &TrialRecord) -> Option<String> {
    let checks = record.tampering.iter().flat_map(|found| &found.checks);
    let lines = checks.map(|TamperingCheck { description, reward, reason, folder }| {
        let outcome =
            reason.clone().or(reward.map(|it| format!("reward {it}"))).unwrap_or_default();
        format!("{folder}: {description}: {outcome}")
    });
    lines.reduce(|lines, line| format!("{lines}\n{line}"))
}

fn facts(record: &TrialRecord) -> Vec<(&'static str, String)> {
    let took = |phase: Option<TimeSpan>| phase.map(|span| duration(span.seconds()));
    let TrialRecord { phases, usage, hashes, .. } = record;
    let claimed = if record.usage_is_self_reported { ", by the agent's own account" } else { "" };
    let tokens = format!("{} in, {} out{claimed}", usage.input_tokens, usage.output_tokens);
    let waited = record.call_failures.waited_seconds;
    let facts = [
        ("setup", took(phases.environment_setup)),
        ("agent", took(phases.agent_execution)),
        ("verifier", took(phases.verifier)),
        ("tokens", (usage.input_tokens > 0 || usage.output_tokens > 0).then_some(tokens)),
        ("peak memory", record.peak_memory_bytes.map(|bytes| format!("{} MiB", bytes >> 20))),
        ("waited for the provider", (waited > 0.0).then(|| duration(waited))),
        ("retries", (record.retries > 0).then(|| record.retries.to_string())),
        ("agent hash", Some(format!("{:.12}", hashes.agent))),
        ("task hash", Some(format!("{:.12}", hashes.task))),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// The trial's logs. A task of several steps has a folder of them for each.
fn logs(folder: &Path, record: &TrialRecord, which: Logs, limit: usize) -> Vec<(String, String)> {
    let steps = std::fs::read_dir(folder.join("steps")).into_iter().flatten().flatten();
    let mut steps: Vec<_> =
        steps.map(|step| step.file_name().to_string_lossy().into_owned()).collect();
    // The last step to run may not have been graded.
    steps.sort_by_key(|name| record.steps.iter().take_while(|graded| graded.name != *name).count());
    let mut places = vec![(String::new(), folder.to_owned())];
    places.extend(steps.iter().map(|name| (format!(": {name}"), folder.join("steps").join(name))));

    let each = limit / 2 / steps.len().max(1);
    let mut logs = Vec::new();
    for (title, part, file) in
        LOGS.into_iter().filter(|log| which == Logs::All || *log == AGENT_LOG)
    {
        logs.extend(places.iter().filter_map(|(step, place)| {
            Some((format!("{title}{step}"), excerpt::of_file(&place.join(part), file, each)?))
        }));
    }
    logs
}

fn timeline(folder: &Path, start: Timestamp, read_calls: ReadExchanges) -> Vec<Step> {
    let since = |time: Timestamp| time.duration_since(start).as_millis() as f64 / 1e3;
    let turns = read_calls(&folder.join(transcript::MODEL_CALLS_FILE))
        .map(|exchanges| exchanges.into_iter().flat_map(|it| model_steps(it, since)).collect());
    let commands = read_lines::<Command>(&folder.join(transcript::COMMANDS_FILE)).map(|commands| {
        commands.into_iter().map(|it| command_step(since(it.started_at), it)).collect()
    });
    let or_gap = |steps: Result<Vec<Step>>| {
        steps.unwrap_or_else(|error| vec![Step::new(0.0, Kind::Gap, format!("{error:#}"))])
    };
    let mut steps: Vec<_> = [turns, commands].into_iter().flat_map(or_gap).collect();
    steps.sort_by(|a, b| a.at.total_cmp(&b.at));
    steps
}

impl Step {
    fn new(at: f64, kind: Kind, text: String) -> Self {
        Self { at, kind, note: String::new(), text, output: String::new() }
    }
}

fn model_steps(exchange: Exchange, since: impl Fn(Timestamp) -> f64) -> impl Iterator<Item = Step> {
    let Exchange { started_at, prompts, text, reasoning, tool_calls, usage, errors } = exchange;
    let at = since(started_at);
    let prompts = prompts.into_iter().map(move |prompt| match prompt {
        Prompt::System(text) => Step::new(at, Kind::System, text),
        Prompt::User(text) => Step::new(at, Kind::User, text),
        Prompt::ToolResult(_, text) => Step::new(at, Kind::ToolResult, text),
    });
    // The answer comes after the errors that held it up.
    let at = errors.last().map_or(at, |error| since(error.at));
    let errors = errors.into_iter().map(move |error| {
        let note = match error.handling {
            Handling::Retried => "failed; the agent was kept waiting",
            Handling::Failed => "failed",
            Handling::Refused => "refused by drydock",
        };
        Step {
            note: note.to_owned(),
            ..Step::new(since(error.at), Kind::FailedCall, error.message)
        }
    });
    let reasoning = (!reasoning.is_empty()).then(|| Step::new(at, Kind::Reasoning, reasoning));
    let calls = tool_calls.iter().map(|call| format!("{} {}\n", call.name, call.arguments));
    let answer = Step {
        note: format!("{} tokens in, {} out", usage.input_tokens, usage.output_tokens),
        output: calls.collect(),
        ..Step::new(at, Kind::Model, text)
    };
    prompts.chain(errors).chain(reasoning).chain((usage.calls > 0).then_some(answer))
}

fn command_step(at: f64, command: Command) -> Step {
    let Command { duration_ms, command, exit_code, timed_out, output, .. } = command;
    let (kind, ending) = match exit_code {
        _ if timed_out => (Kind::FailedCommand, "timed out".to_owned()),
        Some(0) => (Kind::Command, "exit 0".to_owned()),
        Some(code) => (Kind::FailedCommand, format!("exit {code}")),
        None => (Kind::FailedCommand, "cut off".to_owned()),
    };
    let note = format!("{ending}, {}", duration(duration_ms as f64 / 1e3));
    Step { note, output, ..Step::new(at, kind, command) }
}

/// Fits steps into about `limit` bytes. If there are too many, the middle ones are left out. Then
/// the longest texts are cut in the middle.
fn abridge(mut steps: Vec<Step>, limit: usize) -> Vec<Step> {
    let half = limit / MIN_STEP_BYTES / 2;
    if steps.len() > 2 * half + 1 {
        let middle = half..steps.len() - half;
        let gap =
            format!("{} left out; the trial's folder has them all.", count(middle.len(), "step"));
        steps.splice(middle, [Step::new(steps[half].at, Kind::Gap, gap)]);
    }
    let mut texts: Vec<_> =
        steps.iter_mut().flat_map(|step| [&mut step.text, &mut step.output]).collect();
    texts.sort_by_key(|text| text.len());
    let mut left = limit;
    for (waiting, text) in (1..=texts.len()).rev().zip(texts) {
        *text = excerpt::of_text(std::mem::take(text), left / waiting);
        left = left.saturating_sub(text.len());
    }
    steps
}
