//! Lists the jobs in a folder. It reads only each job's plan and summary, so trials cost no time.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::files::{CONFIG, RESULT, read_json};
use super::folder::JobFolder;
use super::job::JobResults;
use super::plan::Plan;
use super::spending::Spending;
use crate::log::OrLog;
use crate::model::ModelConfig;

/// Stands for the newest job in a folder.
const LATEST: &str = "latest";

/// A job, in brief.
#[derive(Serialize)]
pub struct JobListing {
    /// Its folder's name.
    pub name: String,
    /// Its folder.
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    /// When it first started.
    pub started_at: Timestamp,
    /// The challenge's name, if it is a challenge's job.
    pub challenge: Option<String>,
    /// Its agents. A challenge lists none.
    pub agents: Vec<String>,
    /// Its models.
    pub models: Vec<String>,
    /// How many tasks it has.
    pub tasks: usize,
    /// A drydock on this machine is at work on it.
    pub is_running: bool,
    /// How far it has come.
    #[serde(flatten)]
    pub progress: JobProgress,
}

/// What a job's trials have come to.
#[derive(Default, Serialize)]
pub struct JobProgress {
    /// Every trial has a result that stands.
    pub complete: bool,
    /// How many trials have a result that stands.
    pub trials_ended: usize,
    /// How many it has in all.
    pub trials: usize,
    /// Its score. A challenge and a matrix have none of their own.
    pub score: Option<f64>,
    /// The score of each row of a matrix that has one.
    pub scores: BTreeMap<String, f64>,
    /// What its model calls have cost.
    pub spent_usd: Option<f64>,
}

fn as_text<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

/// The jobs directly in `folder`, the newest first, and then why each other job cannot be read.
pub fn list_jobs(folder: &Path) -> Result<(Vec<JobListing>, Vec<anyhow::Error>)> {
    let mut jobs = Vec::new();
    let mut errors = Vec::new();
    for path in job_folders(folder)? {
        match JobListing::read(&path) {
            Ok(job) => jobs.push(job),
            Err(error) => errors.push(error),
        }
    }
    jobs.sort_by(|a, b| (b.started_at, &b.name).cmp(&(a.started_at, &a.name)));
    Ok((jobs, errors))
}

fn job_folders(folder: &Path) -> Result<Vec<PathBuf>> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let entries = fs_err::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    Ok(entries.iter().map(|entry| entry.path()).filter(|it| JobResults::is_at(it)).collect())
}

/// Replaces `latest` in `path` with the newest job, unless something has that name. Alone, it means
/// the newest in `jobs_dir`. `FOLDER/latest` means the newest in that folder.
pub fn resolve_latest(path: &Path, jobs_dir: &Path) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Start {
        started_at: Timestamp,
    }
    let is_alias = |part: &&Path| part.ends_with(LATEST) && !part.exists();
    let Some(alias) = path.ancestors().find(is_alias) else { return Ok(path.to_owned()) };
    let folder = alias.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(jobs_dir);
    let with_start = |job: PathBuf| {
        let start = read_json::<Start>(&job.join(CONFIG)).or_log("looking for the latest job")?;
        Some((start.started_at, job))
    };
    let newest = job_folders(folder)?.into_iter().filter_map(with_start).max();
    let (_, mut job) =
        newest.with_context(|| format!("{} has no job for `latest` to name", folder.display()))?;
    job.extend(path.strip_prefix(alias)?);
    Ok(job)
}

impl JobListing {
    /// Reads the job in the folder `path`.
    pub fn read(path: &Path) -> Result<Self> {
        let plan: Plan = read_json(&path.join(CONFIG))?;
        let own = plan.entries.iter().filter(|_| plan.challenge.is_none());
        let of_rows = (0..plan.entries.len()).filter_map(|entry| plan.model_of(entry));
        let models = plan.settings.model.iter().chain(of_rows).map(ModelConfig::label);
        let progress = JobProgress::read(&plan, path);
        Ok(Self {
            name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            path: path.to_owned(),
            started_at: plan.started_at,
            challenge: plan.challenge.as_ref().map(|roster| roster.name.clone()),
            agents: without_repeats(own.map(|entry| entry.name.clone())),
            models: without_repeats(models),
            tasks: plan.tasks.len(),
            is_running: !progress.complete && JobFolder::is_in_use(path),
            progress,
        })
    }
}

fn without_repeats(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut kept = Vec::new();
    for name in names {
        if !kept.contains(&name) {
            kept.push(name);
        }
    }
    kept
}

/// The parts of a job's `result.json` that a listing needs.
#[derive(Default, Deserialize)]
struct StoredSummary {
    n_total_trials: usize,
    stats: StoredCounts,
    drydock: StoredScores,
}

#[derive(Default, Deserialize)]
struct StoredCounts {
    n_completed_trials: usize,
    cost_usd: Option<f64>,
}

#[derive(Default, Deserialize)]
struct StoredScores {
    complete: bool,
    score: Option<f64>,
    #[serde(default)]
    scores: BTreeMap<String, f64>,
    /// How many trials have a folder, and must run again.
    #[serde(default)]
    unsettled: usize,
}

impl JobProgress {
    fn read(plan: &Plan, path: &Path) -> Self {
        let read = || anyhow::Ok(serde_json::from_slice(&fs_err::read(path.join(RESULT))?)?);
        let StoredSummary { n_total_trials, stats, drydock } =
            read().or_log("reading a job's summary").unwrap_or_default();
        let spending = Spending::read(path).or_log("reading what a job has spent").flatten();
        let calls_no_provider = plan.replay_of.is_some() || plan.regrade_of.is_some();
        let spent_usd = spending.map(|it| it.spent_usd).or(stats.cost_usd);
        let mut progress = Self {
            complete: drydock.complete,
            trials_ended: stats.n_completed_trials,
            trials: n_total_trials,
            score: drydock.score,
            scores: drydock.scores,
            spent_usd: spent_usd.filter(|_| !calls_no_provider),
        };
        // The summary is written only when a job starts and ends, so it may be behind.
        if !progress.complete && plan.challenge.is_none() {
            let trials = plan.trials();
            progress.trials = trials.len();
            progress.trials_ended = trials.iter().filter(|it| path.join(&it.name).exists()).count();
        }
        progress.trials_ended = progress.trials_ended.saturating_sub(drydock.unsettled);
        progress
    }
}
