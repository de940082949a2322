//! The HTML report: one page that draws itself from an index of the trials, and needs no network.
//! [`served`] has the same page for `drydock view`.
//!
//! Untrusted text reaches the page only as JSON, and `page/dom.js` only makes text nodes from it.

mod detail;
mod excerpt;
mod index;
mod search;
pub mod served;
mod timeline;

use std::path::Path;

use anyhow::Result;
use drydock_core::transcript::ReadExchanges;
use drydock_core::{JobResults, StoredTrial, digest, in_parallel, write_whole};
use serde::Serialize;

pub use self::detail::Detail;
use self::detail::Logs;
pub use self::index::Details;
use self::index::Index;
use self::timeline::TryState;
use crate::json::escape_controls;
use crate::outcome::Outcome;

/// The page's name in a job's folder.
pub const PAGE_FILE: &str = "report.html";
const TEMPLATE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
const SCRIPT: &str = concat!(
    include_str!("page/dom.js"),
    include_str!("page/job.js"),
    include_str!("page/leaderboard.js"),
    include_str!("page/screening.js"),
    include_str!("page/heatmap.js"),
    include_str!("page/charts.js"),
    include_str!("page/search.js"),
    include_str!("page/trials.js"),
    include_str!("page/timeline.js"),
    include_str!("page/files.js"),
    include_str!("page/detail.js"),
    include_str!("page/dialog.js"),
    include_str!("page/server.js"),
    include_str!("page/running.js"),
    include_str!("page/job-list.js"),
    include_str!("page/comparison.js"),
    include_str!("page/main.js"),
);

/// The page of `drydock serve`, which draws its leaderboard and evidence with the report's own code.
const HOSTING_SCRIPT: &str = concat!(
    include_str!("page/dom.js"),
    include_str!("page/job.js"),
    include_str!("page/leaderboard.js"),
    include_str!("page/screening.js"),
    include_str!("hosting/api.js"),
    include_str!("hosting/public.js"),
    include_str!("hosting/team.js"),
    include_str!("hosting/organizer.js"),
    include_str!("hosting/main.js"),
);
const HOSTING_STYLE: &str =
    concat!(include_str!("page/page.css"), include_str!("hosting/page.css"));

/// A trial's detail, in its folder. It is a script because a page that is opened from disk may not
/// fetch JSON.
const DETAIL_FILE: &str = "report.js";
/// Roughly the most and the least text that one trial's detail is given.
const MAX_DETAIL_BYTES: usize = 512 << 10;
const MIN_DETAIL_BYTES: usize = 16 << 10;
/// Roughly the most detail that one page holds.
const MAX_EMBEDDED_BYTES: usize = 8 << 20;

/// `job` is the job's folder, which `results` may no longer name.
pub fn page(
    results: &JobResults,
    job: &Path,
    details: Details,
    read_calls: ReadExchanges,
) -> Result<String> {
    let index = script_safe(&Index::of(results, details, false))?;
    let embedded =
        if details == Details::Embedded { embed(results, job, read_calls)? } else { String::new() };
    // The content security policy needs a nonce that untrusted text cannot contain. No text can
    // contain its own hash, and a hash keeps the page reproducible.
    let nonce = digest::of_bytes(digest::of_bytes(&index) + &digest::of_bytes(&embedded));
    let files = if details == Details::Beside { " 'self' file:" } else { "" };
    Ok(fill_template(&index, &embedded, &nonce, files))
}

/// `sources` follows the nonce among the content security policy's sources of scripts.
fn fill_template(index: &str, embedded: &str, nonce: &str, sources: &str) -> String {
    fill_template_with([STYLE, SCRIPT], index, embedded, nonce, sources)
}

/// The page of a challenge's server. It holds nothing of the challenge, and asks the server for what its
/// reader may see. `nonce` must be random.
pub fn hosting_page(nonce: &str) -> String {
    fill_template_with([HOSTING_STYLE, HOSTING_SCRIPT], "null", "", nonce, "; connect-src 'self'")
}

fn fill_template_with(
    [style, script]: [&str; 2],
    index: &str,
    embedded: &str,
    nonce: &str,
    sources: &str,
) -> String {
    // The template marks each blank as `%%name%%`, so every second part is a blank's name.
    let fill = |(position, part)| match part {
        _ if position % 2 == 0 => part,
        "nonce" => nonce,
        "sources" => sources,
        "style" => style,
        "script" => script,
        "index" => index,
        "details" => embedded,
        _ => unreachable!("page.html has no blank named {part}"),
    };
    TEMPLATE.trim_end().split("%%").enumerate().map(fill).collect()
}

/// The detail of each trial that has ended, those of flagged and failed trials first. Each gets an equal
/// share of what a page can hold. A participant's have no log of the tests.
pub fn details_of<'a>(
    results: &'a JobResults,
    job: &'a Path,
    read_calls: ReadExchanges,
) -> impl Iterator<Item = (&'a StoredTrial, Detail<'a>)> {
    let mut ended: Vec<_> =
        results.trials.iter().filter_map(|trial| Some((trial, trial.record.as_ref()?))).collect();
    ended.sort_by_key(|(trial, record)| {
        (record.flags.is_empty(), !Outcome::of(results, trial).is_failure(), trial.planned.attempt)
    });
    let share = (MAX_EMBEDDED_BYTES / ended.len().max(1)).clamp(MIN_DETAIL_BYTES, MAX_DETAIL_BYTES);
    let logs = if results.visibility.is_restricted { Logs::OfAgent } else { Logs::All };
    ended.into_iter().map(move |(trial, record)| {
        let (name, state) = (&trial.planned.name, TryState::Ended(record));
        (trial, Detail::read(&job.join(name), name, state, logs, share, read_calls))
    })
}

/// As many details as fit. A participant has no other way to its logs, so it gets them all.
fn embed(results: &JobResults, job: &Path, read_calls: ReadExchanges) -> Result<String> {
    let mut details = String::new();
    for (_, detail) in details_of(results, job, read_calls) {
        if details.len() > MAX_EMBEDDED_BYTES && !results.visibility.is_restricted {
            break;
        }
        details += if details.is_empty() { "" } else { "," };
        details += &script_safe(&detail)?;
    }
    Ok(details)
}

/// Writes the details of these trials of `job`.
pub fn write_details(job: &Path, trials: &[&StoredTrial], read_calls: ReadExchanges) -> Result<()> {
    in_parallel(trials, |trial| write_detail(job, trial, read_calls)).into_iter().collect()
}

fn write_detail(job: &Path, trial: &StoredTrial, read_calls: ReadExchanges) -> Result<()> {
    let Some(record) = &trial.record else { return Ok(()) };
    let name = &trial.planned.name;
    let (folder, state) = (job.join(name), TryState::Ended(record));
    let detail = Detail::read(&folder, name, state, Logs::All, MAX_DETAIL_BYTES, read_calls);
    let detail = script_safe(&detail)?;
    write_whole(&folder.join(DETAIL_FILE), format!("receiveDetail({detail});\n"))
}

/// Whether a trial's detail is newer than its result. An older one was copied with the trial's
/// folder by `regrade`.
pub fn has_detail(job: &Path, trial: &StoredTrial) -> bool {
    let written = |file| job.join(&trial.planned.name).join(file).metadata().ok()?.modified().ok();
    written(DETAIL_FILE).is_some_and(|detail| Some(detail) > written("result.json"))
}

/// JSON that cannot end the `<script>` around it.
fn script_safe(value: &impl Serialize) -> Result<String> {
    Ok(escape_controls(&serde_json::to_string(value)?).replace('<', "\\u003c"))
}
