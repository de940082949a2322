//! Says in a line why a trial failed.

use super::record::TrialRecord;
use crate::{
    score::{AgentStop, Status},
    text::abridge,
};

/// Says in about a line why a trial did not get the full reward.
pub fn why(record: &TrialRecord) -> Option<String> {
    let agent = record.agent_stop.filter(|stop| *stop != AgentStop::Finished).map(|stop| {
        let message =
            record.agent_message.as_deref().map(|message| format!(": {}", summarize(message)));
        format!("agent {}{}", stop.to_string().replace('_', " "), message.unwrap_or_default())
    });
    let reason = record.reason.as_deref().map(summarize);
    match record.status {
        Status::Graded if agent.is_some() || record.reward >= Some(1.0) => agent,
        Status::Graded => {
            Some(reason.map_or("the tests failed".to_owned(), |line| format!("tests: {line}")))
        }
        Status::NoReward => agent.into_iter().chain(reason).reduce(|a, b| format!("{a}; {b}")),
        Status::SandboxLost | Status::InfraError | Status::Cancelled => reason,
    }
}

/// Joins a long message's first line, which says what failed, to its last, which usually says why.
fn summarize(message: &str) -> String {
    let mut lines = message.lines().filter(|line| !line.trim().is_empty());
    let first = lines.next().unwrap_or_default();
    match lines.next_back() {
        Some(last) => format!("{} … {}", abridge(first, 200), abridge(last.trim(), 200)),
        None => abridge(first, 400),
    }
}
