//! All that the page shows at first, in few bytes: a big job has tens of thousands of trials.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Serialize;

use super::Details;
use crate::{
    entry_names,
    outcome::{Outcome, reward_range, why},
    sheet::verdict,
    summary::{Placing, Summary, standings},
    title,
};
use drydock_core::{
    leaderboard::{Row, Standing},
    results::{JobResults, StoredTrial},
    text::{abridge, word},
};

/// Once there are this many phrases, a new reason is left to its trial's detail.
const MOST_PHRASES: usize = 2000;

#[derive(Serialize)]
pub struct Index<'a> {
    title: String,
    verdict: String,
    version: &'static str,
    is_batch: bool,
    details: Details,
    started_at: Timestamp,
    model: Option<String>,
    attempts: u32,
    reward_range: [f64; 2],
    /// Names and categories.
    tasks: Vec<(&'a str, Option<&'a str>)>,
    entries: Vec<&'a str>,
    /// Each with its place among the entries.
    standings: Vec<(Option<usize>, Placing)>,
    trials: Vec<Line>,
    phrases: Vec<String>,
}

/// A trial, as `page/job.js` reads it: entry, task and attempt; four places among the phrases, for
/// its outcome, flags, reason and its folder's name after the task's; then points, seconds, cost
/// and tokens.
type Line = (usize, usize, u32, [usize; 4], Option<f64>, Option<f64>, Option<f64>, u64);

impl<'a> Index<'a> {
    pub fn of(results: &'a JobResults, details: Details) -> Self {
        let (plan, mut phrases) = (&results.plan, Phrases::default());
        let is_batch = plan.challenge.is_some();
        let placings = if is_batch { standings(results) } else { lone_agent(results) };
        Self {
            title: title(results),
            verdict: verdict(results),
            version: drydock_core::VERSION,
            is_batch,
            details,
            started_at: plan.started_at,
            model: plan.settings.model.as_ref().map(|model| model.label()),
            attempts: plan.attempts,
            reward_range: reward_range(results),
            tasks: plan.tasks.iter().map(|task| (&*task.name, task.category.as_deref())).collect(),
            entries: entry_names(results),
            standings: placings.into_iter().map(|placing| (placing.row.entry, placing)).collect(),
            trials: results.trials.iter().map(|trial| line(results, trial, &mut phrases)).collect(),
            phrases: phrases.into_list(),
        }
    }
}

/// A plain job's agent, as a leaderboard of one.
fn lone_agent(results: &JobResults) -> Vec<Placing> {
    let score = results.score();
    let place = |name: &str| Placing {
        row: Row {
            rank: None,
            participant: name.to_owned(),
            submission: name.to_owned(),
            status: if score.is_some() { Standing::Scored } else { Standing::Incomplete },
            reason: None,
            score,
            entry: Some(0),
        },
        summary: Summary::of(results, &results.trials),
    };
    entry_names(results).into_iter().map(place).collect()
}

fn line(results: &JobResults, trial: &StoredTrial, phrases: &mut Phrases) -> Line {
    let (slot, record) = (&trial.planned, trial.record.as_ref());
    let flags: Vec<_> = record.iter().flat_map(|record| record.flags.keys()).map(word).collect();
    let reason = abridge(&record.and_then(why).unwrap_or_default(), 160);
    let fits = phrases.0.len() < MOST_PHRASES || phrases.0.contains_key(&reason);
    let words = [
        Outcome::of(results, trial).label(),
        &flags.join(" "),
        if fits { &reason } else { "" },
        slot.name.strip_prefix(results.task_of(trial)).unwrap_or_default(),
    ];
    let usage = record.map(|record| record.usage).unwrap_or_default();
    (
        slot.entry,
        slot.task,
        slot.attempt,
        words.map(|phrase| phrases.place_of(phrase)),
        trial.points(),
        record.map(|record| (record.time.seconds() * 10.0).round() / 10.0),
        usage.cost_usd.map(|cost| (cost * 1e4).round() / 1e4),
        usage.input_tokens.saturating_add(usage.output_tokens),
    )
}

/// Texts that many trials share, each with its place in a list.
#[derive(Default)]
struct Phrases(HashMap<String, usize>);

impl Phrases {
    fn place_of(&mut self, phrase: &str) -> usize {
        let next = self.0.len();
        *self.0.entry(phrase.to_owned()).or_insert(next)
    }

    fn into_list(self) -> Vec<String> {
        let mut list = vec![String::new(); self.0.len()];
        self.0.into_iter().for_each(|(phrase, place)| list[place] = phrase);
        list
    }
}
