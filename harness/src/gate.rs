//! The checks that can fail a complete job: its replay, `--min-score` and `--baseline`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use drydock_core::{Entry, Flag, JobResults, Plan};
use drydock_report::{Comparison, Side};

use crate::jobs::NamedJob;

#[derive(clap::Args)]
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
    /// Refuses a job that could not be compared once it has been paid for.
    pub fn check(&self, plan: &Plan) -> Result<()> {
        for entry in &plan.entries {
            let side = self.side_for(row_name(plan, entry)).context("--baseline")?;
            ensure!(
                plan.tasks.iter().any(|task| side.has_scored(&task.name)),
                "the baseline {} has a score for none of these tasks",
                self.0.results.path.display()
            );
        }
        Ok(())
    }

    /// Two matrices are compared row by row, unless one row of the baseline is named.
    fn side_for(&self, row: Option<&str>) -> Result<Side<'_>> {
        let NamedJob { results, name } = &self.0;
        Side::of(results, name.as_deref().or(row.filter(|_| results.plan.is_matrix())))
    }

    /// Compares each agent of `results` with the baseline.
    pub fn compare<'a>(&'a self, results: &'a JobResults) -> Result<Vec<Comparison<'a>>> {
        let compare = |entry| {
            let row = row_name(&results.plan, entry);
            Comparison::of(Side::of(results, row)?, self.side_for(row)?)
        };
        results.plan.entries.iter().map(compare).collect()
    }
}

fn row_name<'a>(plan: &Plan, entry: &'a Entry) -> Option<&'a str> {
    plan.is_matrix().then(|| entry.label())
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
        let whose =
            row_name(&results.plan, entry).map(|row| format!(" of {row}")).unwrap_or_default();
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
