//! Two agents' scores, paired by task.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use drydock_core::stats::{Interval, sign_test};
use drydock_core::text::{closest, count};
use drydock_core::{
    IntakeResult, JobResults, Roster, Slot, TIE, leaderboard, list_rewards, mean, score,
};
use serde::Serialize;

use crate::json::pretty;
use crate::sheet::Sheet;
use crate::summary::by_task;
use crate::table::draw;
use crate::text::{interval_text, lines, list_names, paragraphs, score_text};

/// One agent's trials in one job.
pub struct Side<'a> {
    name: String,
    /// Each task's hash and, if all its attempts have ended, its score.
    tasks: BTreeMap<&'a str, (&'a str, Option<f64>)>,
}

impl<'a> Side<'a> {
    /// Takes the agent of a job. For a batch, `name` is a submission, or a participant whose best
    /// submission is taken.
    pub fn of(results: &'a JobResults, name: Option<&str>) -> Result<Self> {
        let job = results.path.display();
        let (name, entry) = match (&results.plan.challenge, name) {
            (None, None) => (job.to_string(), 0),
            (Some(roster), Some(name)) => {
                let (submission, entry) = find(results, roster, name)?;
                (format!("{job}:{submission}"), entry)
            }
            (None, Some(name)) => bail!("{job} ran one agent, so leave out `:{name}`"),
            (Some(roster), None) => bail!(
                "{job} is a batch; write {job}:NAME, where NAME is one of {}",
                participants(roster)
            ),
        };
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
            (&*task.name, (&*task.hash, score))
        });
        Ok(Self { name, tasks: tasks.collect() })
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

/// Agent A compared with agent B. `won` and `lost` are the tasks that A won and lost, and
/// `difference` is A's score minus B's.
#[derive(Serialize)]
pub struct Comparison<'a> {
    format: u32,
    a: Scored,
    b: Scored,
    difference: f64,
    interval: Option<Interval>,
    sign_test_p: f64,
    won: Vec<Pair<'a>>,
    lost: Vec<Pair<'a>>,
    tied: Vec<Pair<'a>>,
    /// Tasks that one side lacks or has not finished.
    left_out: Vec<&'a str>,
    /// Tasks that were compared although their hashes differ.
    changed: Vec<&'a str>,
}

/// A side's score on the tasks that both have.
#[derive(Serialize)]
struct Scored {
    name: String,
    score: f64,
}

#[derive(Clone, Copy, Serialize)]
struct Pair<'a> {
    task: &'a str,
    a: f64,
    b: f64,
}

impl Pair<'_> {
    /// A's score minus B's, or 0 if they are tied.
    fn lead(&self) -> f64 {
        let lead = (self.a - self.b).clamp(f64::MIN, f64::MAX);
        if lead.abs() < TIE { 0.0 } else { lead }
    }
}

impl<'a> Comparison<'a> {
    /// Compares the tasks that both sides have finished. Fails if there are none.
    pub fn of(a: Side<'a>, b: Side<'a>) -> Result<Self> {
        let (mut pairs, mut left_out, mut changed) = (Vec::new(), Vec::new(), Vec::new());
        for task in a.tasks.keys().chain(b.tasks.keys()).copied().collect::<BTreeSet<_>>() {
            match (a.tasks.get(task), b.tasks.get(task)) {
                (Some(&(hash_a, Some(a))), Some(&(hash_b, Some(b)))) => {
                    pairs.push(Pair { task, a, b });
                    changed.extend((hash_a != hash_b).then_some(task));
                }
                _ => left_out.push(task),
            }
        }
        ensure!(!pairs.is_empty(), "{} and {} have no finished task in common", a.name, b.name);
        pairs.sort_by(|x, y| y.lead().total_cmp(&x.lead()));
        let leads: Vec<_> = pairs.iter().map(Pair::lead).collect();
        let won: Vec<_> = pairs.iter().copied().filter(|pair| pair.lead() > 0.0).collect();
        let lost: Vec<_> = pairs.iter().copied().filter(|pair| pair.lead() < 0.0).collect();
        Ok(Self {
            format: 1,
            a: Scored { name: a.name, score: mean(pairs.iter().map(|pair| pair.a)) },
            b: Scored { name: b.name, score: mean(pairs.iter().map(|pair| pair.b)) },
            difference: mean(leads.iter().copied()),
            interval: Interval::student(&leads),
            sign_test_p: sign_test(won.len(), lost.len()),
            won,
            lost,
            tied: pairs.into_iter().filter(|pair| pair.lead() == 0.0).collect(),
            left_out,
            changed,
        })
    }

    /// Messages about the tasks that changed between the jobs or were left out.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let kinds = [
            (&self.changed, "changed between the jobs, so the scores may not compare"),
            (&self.left_out, "left out, as missing or unfinished on one side"),
        ];
        kinds.into_iter().filter(|(tasks, _)| !tasks.is_empty()).map(|(tasks, what)| {
            let names = list_names(tasks.iter().copied(), 10);
            format!("{} {what}: {names}", count(tasks.len(), "task"))
        })
    }

    /// The comparison as JSON.
    pub fn json(&self) -> Result<String> {
        pretty(self)
    }

    /// The comparison for a terminal.
    pub fn table(&self) -> String {
        let sides = [("A", &self.a), ("B", &self.b)]
            .map(|(letter, side)| format!("{letter}  {}  {}", score_text(side.score), side.name));
        let differing = [&self.won[..], &self.lost].concat();
        let tasks = Sheet::default()
            .text("task", &differing, |pair| Some(pair.task.to_owned()))
            .number("A", &differing, |pair| Some(score_text(pair.a)))
            .number("B", &differing, |pair| Some(score_text(pair.b)))
            .number("A - B", &differing, |pair| Some(signed(pair.lead())));
        let (won, lost, tied) = (self.won.len(), self.lost.len(), self.tied.len());
        let bounds = self.interval.map(interval_text);
        let interval = bounds.map_or(String::new(), |it| format!(", 95% interval {it} (paired t)"));
        let compared = count(won + lost + tied, "task");
        let p = self.sign_test_p;
        let ending = [
            format!("A - B is {} over {compared}{interval}.", signed(self.difference)),
            format!("A won {won}, lost {lost} and tied {tied} (sign test, p = {p:.3})."),
            self.conclusion().to_owned(),
        ];
        paragraphs([lines(sides), draw(&tasks), lines(ending)])
    }

    /// Names a winner only if the interval and the sign test agree. The interval alone is not
    /// enough: with a few tasks that all differ by the same amount, it has no width.
    fn conclusion(&self) -> &'static str {
        let (won, lost) = (self.won.len(), self.lost.len());
        match self.interval.filter(|_| self.sign_test_p < 0.05) {
            Some(interval) if interval.low > 0.0 && won > lost => "A is better.",
            Some(interval) if interval.high < 0.0 && won < lost => "B is better.",
            _ => "These tasks do not show that either is better.",
        }
    }
}

fn signed(difference: f64) -> String {
    format!("{}{}", if difference > 0.0 { "+" } else { "" }, score_text(difference))
}
