//! A job's results as text, for people and for programs.

mod json;
mod table;

pub use json::json;
use serde::Serialize;
pub use table::table;

use crate::{
    results::Record,
    score::{AgentStop, Status},
};

/// An enum's value as the JSON spells it.
pub fn word(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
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
        Some(last) => format!(
            "{} … {}",
            crate::text::shorten(first, 200),
            crate::text::shorten(last.trim(), 200)
        ),
        None => crate::text::shorten(first, 400),
    }
}

/// "0.8 s", "42 s", "3 min 5 s".
pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        0..10 => format!("{seconds:.1} s"),
        whole @ 10..60 => format!("{whole} s"),
        whole => format!("{} min {} s", whole / 60, whole % 60),
    }
}
