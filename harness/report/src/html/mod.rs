//! The HTML report: one page that draws itself from an index of the trials, with no network.
//!
//! Untrusted text reaches the page only as JSON, and `page/dom.js` only ever makes text of it.

mod detail;
mod excerpt;
mod index;

use std::{num::NonZero, path::Path, thread};

use anyhow::Result;
use serde::Serialize;

use self::{detail::Detail, index::Index};
use super::outcome::Outcome;
use drydock_core::{
    digest,
    results::{JobResults, StoredTrial, write_whole},
    transcript::ReadExchanges,
};

const TEMPLATE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
const SCRIPT: &str = concat!(
    include_str!("page/dom.js"),
    include_str!("page/job.js"),
    include_str!("page/leaderboard.js"),
    include_str!("page/heatmap.js"),
    include_str!("page/charts.js"),
    include_str!("page/trials.js"),
    include_str!("page/detail.js"),
    include_str!("page/main.js"),
);

/// A trial's detail, in its folder. It is a script, as a page from disk may load nothing else.
const DETAIL_FILE: &str = "report.js";
/// About the most text that one trial's detail holds, and the least that is worth showing.
const MOST_DETAIL: usize = 512 << 10;
const LEAST_DETAIL: usize = 16 << 10;
/// About the most detail that one page holds.
const MOST_EMBEDDED: usize = 8 << 20;
/// Each may hold one trial's whole record of model calls.
const MOST_THREADS: usize = 4;

/// Where the page finds each trial's timeline and logs.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Details {
    /// In the files that [`write_details`] writes.
    Beside,
    Embedded,
    Withheld,
}

pub fn page(
    results: &JobResults,
    details: Details,
    read_exchanges: ReadExchanges,
) -> Result<String> {
    let index = script_safe(&Index::of(results, details))?;
    let embedded =
        if details == Details::Embedded { embed(results, read_exchanges)? } else { String::new() };
    // No text can hold its own hash, so this is as good as a random nonce, and reproducible.
    let nonce = digest::of_bytes(digest::of_bytes(&index) + &digest::of_bytes(&embedded));
    let files = if details == Details::Beside { " 'self' file:" } else { "" };
    let fill = |(place, part)| match part {
        _ if place % 2 == 0 => part,
        "nonce" => &nonce,
        "files" => files,
        "style" => STYLE,
        "script" => SCRIPT,
        "index" => &index,
        "details" => &embedded,
        _ => unreachable!("page.html has no blank named {part}"),
    };
    Ok(TEMPLATE.trim_end().split("%%").enumerate().map(fill).collect())
}

/// As many details as fit, those of flagged and failed trials first.
fn embed(results: &JobResults, read_exchanges: ReadExchanges) -> Result<String> {
    let mut ended: Vec<_> =
        results.trials.iter().filter_map(|trial| Some((trial, trial.record.as_ref()?))).collect();
    ended.sort_by_key(|(trial, record)| {
        (record.flags.is_empty(), !Outcome::of(results, trial).is_failure(), trial.planned.attempt)
    });
    let share = (MOST_EMBEDDED / ended.len().max(1)).clamp(LEAST_DETAIL, MOST_DETAIL);
    let mut details = String::new();
    for (trial, record) in ended {
        if details.len() > MOST_EMBEDDED {
            break;
        }
        let name = &trial.planned.name;
        details += if details.is_empty() { "" } else { "," };
        details += &script_safe(&Detail::read(&results.path, name, record, share, read_exchanges))?;
    }
    Ok(details)
}

/// Writes the details of these trials of `job`.
pub fn write_details(
    job: &Path,
    trials: &[&StoredTrial],
    read_exchanges: ReadExchanges,
) -> Result<()> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
    let shares = trials.chunks(trials.len().div_ceil(threads).max(1));
    thread::scope(|scope| {
        let write = |share: &[&StoredTrial]| {
            share.iter().try_for_each(|trial| write_detail(job, trial, read_exchanges))
        };
        let workers: Vec<_> = shares.map(|share| scope.spawn(move || write(share))).collect();
        workers.into_iter().try_for_each(|worker| {
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}

fn write_detail(job: &Path, trial: &StoredTrial, read_exchanges: ReadExchanges) -> Result<()> {
    let Some(record) = &trial.record else { return Ok(()) };
    let detail =
        script_safe(&Detail::read(job, &trial.planned.name, record, MOST_DETAIL, read_exchanges))?;
    write_whole(
        &job.join(&trial.planned.name).join(DETAIL_FILE),
        format!("receiveDetail({detail});\n"),
    )
}

/// Whether a trial's detail is there, and did not just come with a folder that `regrade` copied.
pub fn has_detail(job: &Path, trial: &StoredTrial) -> bool {
    let written = |file| job.join(&trial.planned.name).join(file).metadata().ok()?.modified().ok();
    written(DETAIL_FILE).is_some_and(|detail| Some(detail) > written("result.json"))
}

/// JSON that cannot end the `<script>` around it.
fn script_safe(value: &impl Serialize) -> Result<String> {
    Ok(super::json::defuse(&serde_json::to_string(value)?).replace('<', "\\u003c"))
}
