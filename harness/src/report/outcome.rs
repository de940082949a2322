//! What became of a trial, in a word and in a line.

use std::collections::BTreeMap;

use super::word;
use crate::{
    results::{Record, Results, Trial},
    score::{AgentStop, Status},
    text::abridge,
};

/// A pass, the cause of a failure, or why there is neither yet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Passed,
    PartlyPassed,
    TestsFailed,
    /// The agent did not finish, and its work did not pass.
    Stopped(AgentStop),
    NoReward,
    SandboxLost,
    InfraError,
    Unfinished,
}

impl Outcome {
    pub fn of(results: &Results, trial: &Trial) -> Self {
        let Some(record) = &trial.record else { return Self::Unfinished };
        let [least, full] = reward_range(results);
        match (record.status, record.agent_stop) {
            (Status::Cancelled, _) => Self::Unfinished,
            (Status::InfraError, _) => Self::InfraError,
            (Status::SandboxLost, _) => Self::SandboxLost,
            (Status::Graded, _) if record.reward >= Some(full) => Self::Passed,
            (_, Some(stop)) if stop != AgentStop::Finished => Self::Stopped(stop),
            (Status::NoReward, _) => Self::NoReward,
            (Status::Graded, _) if record.reward > Some(least) => Self::PartlyPassed,
            (Status::Graded, _) => Self::TestsFailed,
        }
    }

    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Passed | Self::Unfinished)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::PartlyPassed => "partial reward",
            Self::TestsFailed | Self::Stopped(AgentStop::Finished) => "tests failed",
            Self::Stopped(AgentStop::Timeout) => "agent timed out",
            Self::Stopped(AgentStop::Crashed) => "agent crashed",
            Self::Stopped(AgentStop::LoadFailed) => "agent did not load",
            Self::Stopped(AgentStop::OutOfMemory) => "agent out of memory",
            Self::Stopped(AgentStop::Budget) => "budget spent",
            Self::NoReward => "no reward",
            Self::SandboxLost => "sandbox lost",
            Self::InfraError => "infrastructure fault",
            Self::Unfinished => "unfinished",
        }
    }
}

/// The least reward, and the one that counts as a pass.
pub fn reward_range(results: &Results) -> [f64; 2] {
    results.plan.settings.reward_range.unwrap_or([0.0, 1.0])
}

/// The trials that failed, by cause, the commonest first.
pub fn failures(results: &Results) -> Vec<(Outcome, Vec<&Trial>)> {
    let mut causes = BTreeMap::<_, Vec<_>>::new();
    for trial in &results.trials {
        causes.entry(Outcome::of(results, trial)).or_default().push(trial);
    }
    let mut causes: Vec<_> = causes.into_iter().filter(|(cause, _)| cause.is_failure()).collect();
    causes.sort_by_key(|(_, trials)| std::cmp::Reverse(trials.len()));
    causes
}

/// Why a trial fell short of a full reward, in a line or so.
pub fn why(record: &Record) -> Option<String> {
    let agent = record.agent_stop.filter(|stop| *stop != AgentStop::Finished).map(|stop| {
        let message = record.agent_message.as_deref().map(|message| format!(": {}", gist(message)));
        format!("agent {}{}", word(stop).replace('_', " "), message.unwrap_or_default())
    });
    let reason = record.reason.as_deref().map(gist);
    match record.status {
        Status::Graded if agent.is_some() || record.reward >= Some(1.0) => agent,
        Status::Graded => {
            Some(reason.map_or("the tests failed".to_owned(), |line| format!("tests: {line}")))
        }
        Status::NoReward => [agent, reason]
            .into_iter()
            .flatten()
            .reduce(|agent, reason| format!("{agent}; {reason}")),
        Status::SandboxLost | Status::InfraError | Status::Cancelled => reason,
    }
}

/// A long message's first line, which says what failed, and its last, which usually says why.
fn gist(message: &str) -> String {
    let mut lines = message.lines().filter(|line| !line.trim().is_empty());
    let first = lines.next().unwrap_or_default();
    match lines.next_back() {
        Some(last) => format!("{} … {}", abridge(first, 200), abridge(last.trim(), 200)),
        None => abridge(first, 400),
    }
}
