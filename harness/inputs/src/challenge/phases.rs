//! A challenge's `[[phases]]`.

use std::collections::HashSet;
use std::num::NonZeroU32;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::Deserialize;

use super::config::check_attempts;
use crate::dataset::Source;

/// A phase as `challenge.toml` gives it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WrittenPhase {
    name: String,
    tasks: Option<Vec<Source>>,
    attempts: Option<u32>,
    closes: Option<Deadline>,
    entries_per_day: Option<NonZeroU32>,
    stop_early: Option<bool>,
    #[serde(default)]
    hidden: bool,
    entry: Option<EntryRule>,
}

/// A date and a time with its offset from UTC, in quotes or not.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Deadline(Timestamp);

impl TryFrom<toml::Value> for Deadline {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = match value {
            toml::Value::String(text) => text,
            toml::Value::Datetime(time) => time.to_string(),
            other => other.to_string(),
        };
        text.trim().parse().map(Self).map_err(|_| {
            format!(
                "closes needs a date, a time and a time zone, such as 2027-02-01T00:00:00Z or \
                 2027-02-01T09:00:00+09:00, and not {text:?}"
            )
        })
    }
}

/// Which one of a participant's entries goes on from the phase before.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EntryRule {
    /// The one that the roster names, or else the one that the team chose, or else the best.
    Chosen,
    /// The one that stood for the participant on that phase's leaderboard.
    Best,
    /// The last to arrive.
    Latest,
}

/// A phase, with every default filled in.
#[derive(Clone, Default)]
pub struct Phase {
    /// `None` for the one phase of a challenge that has no `[[phases]]`.
    pub name: Option<String>,
    /// Folders of tasks, git URLs and datasets.
    pub tasks: Vec<Source>,
    /// How many times an entry attempts each task.
    pub attempts: u32,
    /// When the phase before it closes.
    pub opens: Option<Timestamp>,
    /// Its deadline.
    pub closes: Option<Timestamp>,
    /// How many entries a participant may send in a day, from midnight UTC.
    pub entries_per_day: Option<NonZeroU32>,
    /// An entry stops once it is too far behind.
    pub stop_early: bool,
    /// Only the organizer's reports name its tasks, or give results by task.
    pub is_hidden: bool,
    /// If this is set, the phase takes no new entries, but one for each participant of the phase before.
    pub entry: Option<EntryRule>,
}

/// Checks the `written` phases. `defaults` has what the top of the file says.
pub fn resolve(written: &[WrittenPhase], defaults: Phase) -> Result<Vec<Phase>> {
    if written.is_empty() {
        ensure!(!defaults.tasks.is_empty(), "tasks names no folder");
        return Ok(vec![defaults]);
    }
    let mut names = HashSet::new();
    let mut phases = Vec::<Phase>::new();
    for phase in written {
        let name = &phase.name;
        let is_plain = |c: char| c.is_alphanumeric() || " ._-".contains(c);
        ensure!(
            !name.trim().is_empty() && name.len() <= 64 && name.chars().all(is_plain),
            "the phase's name {name:?} must be up to 64 letters, digits, spaces, dots, dashes or underscores"
        );
        ensure!(names.insert(name.to_lowercase()), "two phases are named {name:?}");
        let resolved = phase.resolve(phases.last(), &defaults);
        phases.push(resolved.with_context(|| format!("the phase {name:?}"))?);
    }
    Ok(phases)
}

impl WrittenPhase {
    fn resolve(&self, before: Option<&Phase>, defaults: &Phase) -> Result<Phase> {
        let phase = Phase {
            name: Some(self.name.clone()),
            tasks: self.tasks.clone().unwrap_or_else(|| defaults.tasks.clone()),
            attempts: self.attempts.unwrap_or(defaults.attempts),
            opens: before.and_then(|before| before.closes),
            closes: self.closes.map(|deadline| deadline.0),
            entries_per_day: self.entries_per_day,
            stop_early: self.stop_early.unwrap_or(defaults.stop_early && !self.hidden),
            is_hidden: self.hidden,
            entry: self.entry.or((self.hidden && before.is_some()).then_some(EntryRule::Chosen)),
        };
        ensure!(!phase.tasks.is_empty(), "tasks names no folder, here or at the top of the file");
        check_attempts(phase.attempts)?;
        ensure!(!(phase.is_hidden && phase.stop_early), "a hidden phase cannot have stop_early");
        ensure!(
            phase.entry.is_none() || phase.entries_per_day.is_none(),
            "it takes its entries from the phase before, so it cannot have entries_per_day"
        );
        match (before, phase.opens, phase.closes) {
            (None, ..) if phase.entry.is_some() => {
                bail!("it is the first, so it cannot have `entry`")
            }
            (Some(_), None, _) => {
                bail!("it can never open, since the phase before has no `closes`")
            }
            (_, Some(opens), Some(closes)) if closes <= opens => {
                bail!("it closes at {closes}, which is not after the phase before, at {opens}")
            }
            _ => Ok(phase),
        }
    }
}
