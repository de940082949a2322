//! A folder's jobs, as `drydock jobs` prints them. [`drydock_core::list_jobs`] reads them.

use anyhow::Result;
use drydock_core::JobListing;
use jiff::tz::TimeZone;
use serde_json::json;

use crate::json::pretty;
use crate::sheet::Sheet;
use crate::table::draw;
use crate::text::{dollars, list_names, score_text};

/// A line for each job.
pub fn table(jobs: &[JobListing]) -> String {
    let zone = TimeZone::system();
    let names = |names: &[String]| {
        (!names.is_empty()).then(|| list_names(names.iter().map(String::as_str), 3))
    };
    let sheet = Sheet::default()
        .text("job", jobs, |job| Some(job.name.clone()))
        .text("started", jobs, |job| {
            Some(job.started_at.to_zoned(zone.clone()).strftime("%Y-%m-%d %H:%M").to_string())
        })
        .text("agent", jobs, |job| names(&job.agents))
        .text("challenge", jobs, |job| job.challenge.clone())
        .text("model", jobs, |job| names(&job.models))
        .number("tasks", jobs, |job| Some(job.tasks.to_string()))
        .number("trials", jobs, |job| {
            Some(format!("{}/{}", job.progress.trials_ended, job.progress.trials))
        })
        .number("score", jobs, score)
        .number("cost", jobs, |job| job.progress.spent_usd.map(dollars))
        .text("state", jobs, |job| {
            let ended = if job.progress.complete { "complete" } else { "unfinished" };
            Some(if job.is_running { "running" } else { ended }.to_owned())
        });
    draw(&sheet)
}

/// The job's score or, for a matrix, the range of its rows' scores.
fn score(job: &JobListing) -> Option<String> {
    let rows = || job.progress.scores.values().copied();
    let range = rows().reduce(f64::min).zip(rows().reduce(f64::max));
    let range = range.map(|(low, high)| format!("{} to {}", score_text(low), score_text(high)));
    job.progress.score.map(score_text).or(range)
}

/// The same, for a program.
pub fn json(jobs: &[JobListing]) -> Result<String> {
    pretty(&json!({"format": 1, "jobs": jobs}))
}
