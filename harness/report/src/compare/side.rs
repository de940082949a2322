//! One side of a comparison: an agent's results in one job, task by task.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use drydock_core::text::closest;
use drydock_core::{
    IntakeResult, JobResults, Roster, Slot, StoredTrial, leaderboard, list_rewards, score,
};

use super::settings::{self, Setup};
use crate::outcome::Outcome;
use crate::summary::{Summary, by_task};
use crate::text::list_names;

/// One agent's trials in one job.
pub struct Side<'a> {
    pub(super) name: String,
    pub(super) tasks: BTreeMap<&'a str, TaskResult<'a>>,
    pub(super) setup: Setup,
}

/// What an agent's attempts at one task came to.
pub(super) struct TaskResult<'a> {
    pub hash: &'a str,
    /// `None` until all its attempts have ended.
    pub score: Option<f64>,
    pub trials: &'a [StoredTrial],
    has_passed: bool,
}

impl<'a> Side<'a> {
    /// Takes the agent of a job. For a matrix, `name` is a row. For a batch, it is a submission, or a
    /// participant whose best submission is taken.
    pub fn of(results: &'a JobResults, name: Option<&str>) -> Result<Self> {
        let (name, entry) = choose_entry(results, name)?;
        let mut records = results.trials_of(entry).iter().flat_map(|trial| &trial.record);
        // Leaving such tasks out would keep only those that an agent passed or failed outright.
        if let Some(record) = records.find(|record| record.lacks_single_reward()) {
            let (task, written) = (&record.task, list_rewards(&record.rewards));
            bail!(
                "{name} has no single reward on {task}, but {written}; choose one with --reward-key"
            );
        }
        let tasks = by_task(results.trials_of(entry)).map(|trials| {
            let task = &results.plan.tasks[trials[0].planned.task];
            let score = match &results.contest {
                Some(contest) => {
                    let attempts = contest
                        .scoring_series(&results.plan, entry)
                        .attempts(results.plan.attempts);
                    let slots =
                        attempts.map(|attempt| Slot { attempt, ..trials[0].planned.slot() });
                    score(slots.map(|slot| ("", contest.outcomes.get(slot).points)))
                }
                None => results.score_of(trials),
            };
            let has_passed = trials.iter().all(|it| Outcome::of(results, it) == Outcome::Passed);
            (&*task.name, TaskResult { hash: &task.hash, score, trials, has_passed })
        });
        Ok(Self { name, tasks: tasks.collect(), setup: settings::of(&results.plan, entry) })
    }

    /// The tasks at which some attempt did not pass, or has not ended.
    pub fn failed_tasks(&self) -> BTreeSet<String> {
        let failed = self.tasks.iter().filter(|(_, task)| !task.has_passed);
        failed.map(|(name, _)| name.to_string()).collect()
    }

    /// Whether it has a score for this task.
    pub fn has_scored(&self, task: &str) -> bool {
        self.tasks.get(task).is_some_and(|task| task.score.is_some())
    }

    /// What it used on these tasks, and in how many trials.
    pub(super) fn usage_on(&self, tasks: impl Iterator<Item = &'a str>) -> (Summary, usize) {
        let trials = tasks.flat_map(|task| self.tasks[task].trials);
        let ended = Vec::from_iter(trials.filter(|trial| trial.is_settled()));
        (Summary::of_usage(ended.iter().map(|trial| trial.outcome())), ended.len())
    }
}

/// What to call the entry that `name` picks, and its index.
fn choose_entry(results: &JobResults, name: Option<&str>) -> Result<(String, usize)> {
    let job = results.path.display();
    let labels = || results.plan.entries.iter().map(|entry| entry.label());
    match (&results.plan.challenge, name) {
        (Some(roster), Some(name)) => {
            let (submission, entry) = find(results, roster, name)?;
            Ok((format!("{job}:{submission}"), entry))
        }
        (Some(roster), None) => {
            bail!(
                "{job} is a batch; write {job}:NAME, where NAME is one of {}",
                participants(roster)
            )
        }
        (None, _) if results.plan.is_matrix() => {
            let Some(entry) = labels().position(|label| Some(label) == name) else {
                let rows = list_names(labels(), 20);
                let fault =
                    name.map_or("is a matrix".to_owned(), |it| format!("has no row `{it}`"));
                bail!("{job} {fault}; write {job}:NAME, where NAME is one of {rows}");
            };
            Ok((format!("{job}:{}", results.plan.entries[entry].label()), entry))
        }
        (None, None) => Ok((job.to_string(), 0)),
        (None, Some(name)) => bail!("{job} ran one agent, so leave out `:{name}`"),
    }
}

/// Finds the submission with this name, or else this participant's best. Returns its name and the
/// index of its entry.
fn find<'a>(results: &JobResults, roster: &'a Roster, name: &str) -> Result<(&'a str, usize)> {
    let named = |name: &str| roster.submissions.iter().find(|it| it.submission == name);
    let best =
        || named(&leaderboard(results).iter().find(|row| row.participant == name)?.submission);
    let Some(listing) = named(name).or_else(best) else {
        let names = roster.submissions.iter().flat_map(|it| [&*it.participant, &it.submission]);
        let hint = closest(name, names).map(|meant| format!("did you mean `{meant}`?"));
        let hint = hint.unwrap_or_else(|| format!("it has {}", participants(roster)));
        bail!("{} has no participant or submission `{name}`; {hint}", results.path.display());
    };
    let entry =
        results.plan.entry_of(listing).filter(|entry| !results.trials_of(*entry).is_empty());
    match (entry, &listing.admission) {
        (Some(entry), _) => Ok((&listing.submission, entry)),
        (None, IntakeResult::Rejected(why)) => bail!("{} was rejected: {why}", listing.submission),
        (None, _) => bail!("{} was not run", listing.submission),
    }
}

fn participants(roster: &Roster) -> String {
    list_names(roster.submissions.iter().map(|listing| &*listing.participant), 10)
}
