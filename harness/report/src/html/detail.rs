//! One trial's facts, timeline and logs.

use std::path::Path;

use drydock_core::text::count;
use drydock_core::transcript::ReadExchanges;
use drydock_core::{StepRecord, TamperingCheck, TimeSpan, TrialRecord, Usage};
use serde::Serialize;

use super::excerpt;
use super::timeline::{self, Kind, Step, TryState};
use crate::text::{dollars, duration};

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

impl<'a> Detail<'a> {
    /// The detail of the trial `name` in `folder`, with about `limit` bytes of text at most.
    pub fn read(
        folder: &Path,
        name: &'a str,
        state: TryState,
        which: Logs,
        limit: usize,
        read_calls: ReadExchanges,
    ) -> Self {
        let (steps, usage) = timeline::read(folder, state, read_calls);
        let (messages, facts, graded) = match state {
            TryState::Ended(record) => {
                (messages(record, limit / 16), facts(record), &*record.steps)
            }
            TryState::Running | TryState::Killed => (Vec::new(), facts_so_far(usage), &[][..]),
        };
        let logs = logs(folder, graded, which, limit / 4);
        Self { name, messages, facts, steps: abridge(steps, limit * 3 / 4), logs }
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
        ("cost", usage.cost_usd.map(dollars)),
        ("peak memory", record.peak_memory_bytes.map(|bytes| format!("{} MiB", bytes >> 20))),
        ("waited for the provider", (waited > 0.0).then(|| duration(waited))),
        ("retries", (record.retries > 0).then(|| record.retries.to_string())),
        ("agent hash", Some(format!("{:.12}", hashes.agent))),
        ("task hash", Some(format!("{:.12}", hashes.task))),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn facts_so_far(usage: Usage) -> Vec<(&'static str, String)> {
    let tokens = format!("{} in, {} out", usage.input_tokens, usage.output_tokens);
    let facts = [
        ("model calls", Some(usage.calls.to_string())),
        ("tokens so far", Some(tokens)),
        ("cost so far", usage.cost_usd.map(dollars)),
    ];
    let facts = facts.into_iter().filter(|_| usage.calls > 0);
    facts.filter_map(|(name, value)| Some((name, value?))).collect()
}

/// The trial's logs. A task of several steps has a folder of them for each.
pub fn logs(
    folder: &Path,
    graded: &[StepRecord],
    which: Logs,
    limit: usize,
) -> Vec<(String, String)> {
    let steps = Some(folder.join("steps")).filter(|it| !it.is_symlink());
    let steps = steps.into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    let steps = steps.filter(|step| step.file_type().is_ok_and(|it| it.is_dir()));
    let mut steps: Vec<_> =
        steps.map(|step| step.file_name().to_string_lossy().into_owned()).collect();
    // The last step to run may not have been graded.
    steps.sort_by_key(|name| graded.iter().take_while(|step| step.name != *name).count());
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
    let mut texts: Vec<_> = steps
        .iter_mut()
        .flat_map(|step| [&mut step.text, &mut step.output, &mut step.printed])
        .collect();
    texts.sort_by_key(|text| text.len());
    let mut left = limit;
    for (waiting, text) in (1..=texts.len()).rev().zip(texts) {
        *text = excerpt::of_text(std::mem::take(text), left / waiting);
        left = left.saturating_sub(text.len());
    }
    steps
}
