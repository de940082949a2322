//! The checks that can fail a complete job: its replay, `--min-score` and `--baseline`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use drydock_core::{Flag, JobResults};
use drydock_report::{Comparison, Side};

use crate::jobs::NamedJob;

#[derive(Default, clap::Args)]
pub struct BaselineFlag {
    /// Exit with 1 if a paired test shows that the agent is worse than in this job
    #[arg(long, value_name = "JOB")]
    baseline: Option<String>,
}

impl BaselineFlag {
    pub fn is_set(&self) -> bool {
        self.baseline.is_some()
    }

    /// Reads the baseline. Do this before the new job starts, which `latest` would then name.
    pub fn load(&self, jobs_dir: &Path, reward_key: Option<&str>) -> Result<Option<Baseline>> {
        let load = |job: &String| NamedJob::load(job, jobs_dir, reward_key).map(Baseline);
        self.baseline.as_ref().map(load).transpose().context("--baseline")
    }
}

/// The job that a new one is held against.
pub struct Baseline(NamedJob);

impl Baseline {
    /// Refuses a job of this many `rows` on these `tasks`, if it could not be compared afterwards.
    pub fn check_covers(&self, tasks: &[String], rows: usize) -> Result<()> {
        let results = &self.0.results;
        let labels = results.plan.entries.iter().map(|entry| Some(entry.label()));
        let labels = if self.is_paired_by_row(rows > 1) { labels.collect() } else { vec![None] };
        for label in labels {
            let side = self.side_for(label).context("--baseline")?;
            ensure!(
                tasks.iter().any(|task| side.has_scored(task)),
                "the baseline {} has a score for none of these tasks",
                results.path.display()
            );
        }
        Ok(())
    }

    /// Two matrices are compared row by row, unless one row of the baseline is named.
    fn is_paired_by_row(&self, is_matrix: bool) -> bool {
        is_matrix && self.0.results.plan.is_matrix() && self.0.name.is_none()
    }

    fn side_for(&self, label: Option<&str>) -> Result<Side<'_>> {
        match label.filter(|_| self.is_paired_by_row(true)) {
            Some(label) => Side::of(&self.0.results, Some(label)),
            None => self.0.side(),
        }
    }

    /// Compares each agent of `results` with the baseline.
    pub fn compare<'a>(&'a self, results: &'a JobResults) -> Result<Vec<Comparison<'a>>> {
        let compare = |entry: &'a drydock_core::Entry| {
            let label = Some(entry.label()).filter(|_| results.plan.is_matrix());
            Comparison::of(Side::of(results, label)?, self.side_for(label)?)
        };
        results.plan.entries.iter().map(compare).collect()
    }
}

/// Why a complete job fails, if a replay went astray or a score is missing or too low.
pub fn failure(results: &JobResults, min_score: Option<f64>) -> Option<String> {
    let mismatch =
        results.records().find_map(|record| record.flags.get(&Flag::ReplayMismatch)?.first());
    if let Some(how) = mismatch {
        return Some(format!("the replay departed from its record: {how}"));
    }
    let least = min_score?;
    if let Some(key) = results.unused_reward_key() {
        return Some(format!(
            "no trial has the reward key {key:?} to hold against --min-score {least}"
        ));
    }
    let shortfalls = results.plan.entries.iter().enumerate().filter_map(|(index, entry)| {
        let whose = results.plan.is_matrix().then(|| format!(" of {}", entry.label()));
        let whose = whose.unwrap_or_default();
        match results.score_of(results.trials_of(index)) {
            None => Some(format!(
                "there is no score{whose} to hold against --min-score {least}; pass --reward-key"
            )),
            // A mean such as 0.7 may come out a rounding error short.
            Some(score) if score < least - 1e-9 => {
                Some(format!("the score {score:.3}{whose} is below --min-score {least}"))
            }
            Some(_) => None,
        }
    });
    shortfalls.reduce(|a, b| format!("{a}\nerror: {b}"))
}
