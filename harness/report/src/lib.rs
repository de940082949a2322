//! Turns a job's stored results into reports, for people and for programs.
//!
//! [`render`] gives one report as text, [`write_files`] writes those that a job's folder holds, and
//! [`Comparison`] compares two agents. Each format is one module. They share `summary` (an agent's
//! figures), `outcome` (why a trial failed) and `sheet` (tables, before they are drawn).
//!
//! Names and messages in the results come from agents and participants. Each format escapes them.

mod audience;
mod compare;
mod csv;
mod feedback;
pub mod hosted;
mod html;
pub mod jobs;
mod json;
mod junit;
mod markdown;
mod matrix;
mod outcome;
mod rewards;
mod screening;
mod sheet;
mod summary;
mod table;
mod text;

use anyhow::Result;
use drydock_core::transcript::ReadExchanges;
use drydock_core::{JobResults, StoredTrial, write_whole};

pub use self::audience::Audience;
pub use self::compare::{Comparison, Side};
use self::html::Details;
pub use self::html::served;
pub use self::json::{escape_controls, json, json_against};
pub use self::rewards::reward_advice;
pub use self::screening::{Screened, screened};
pub use self::table::table;

/// The values of `--format`. The variants' comments are their text in `--help`.
#[derive(Clone, Copy, strum::Display, strum::EnumMessage, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum ReportFormat {
    /// A summary for the terminal
    Table,
    /// What --json prints
    Json,
    /// A line for each trial
    Csv,
    /// Tables for a pull request or a web page
    Markdown,
    /// A test case for each trial, for CI
    Junit,
    /// One page that needs no other file
    Html,
}

/// Renders a job in one format, with no more than `audience` may see.
pub fn render(
    mut results: JobResults,
    format: ReportFormat,
    audience: &Audience,
    read_calls: ReadExchanges,
) -> Result<String> {
    let job = results.path.clone();
    audience.restrict(&mut results)?;
    let is_feedback = matches!(audience, Audience::Participant(_));
    let page = |details| html::page(&results, &job, details, read_calls);
    match format {
        ReportFormat::Table if is_feedback => {
            Ok(text::paragraphs([table(&results), feedback::logs(&results, &job, read_calls)]))
        }
        ReportFormat::Table => Ok(table(&results)),
        ReportFormat::Json if is_feedback => {
            let details = html::details_of(&results, &job, read_calls).map(|(_, detail)| detail);
            json::with_parts(&results, Some(details.collect()), &[])
        }
        ReportFormat::Json => json(&results),
        ReportFormat::Csv => csv::trials(&results),
        ReportFormat::Markdown => Ok(markdown::markdown(&results)),
        ReportFormat::Junit => junit::junit(&results),
        ReportFormat::Html if *audience == Audience::Public => page(Details::Withheld),
        ReportFormat::Html => page(Details::Embedded),
    }
}

/// Writes the reports in a job's folder. A trial's detail for the page is skipped if it is up to
/// date, unless `refresh` is set. Refreshing is useful after an upgrade.
pub fn write_files(results: &JobResults, refresh: bool, read_calls: ReadExchanges) -> Result<()> {
    let write = |name, content: String| write_whole(&results.path.join(name), content + "\n");
    let trials_file = results.path.join("trials.csv");
    if !results.is_abridged {
        write("trials.csv", csv::trials(results)?)?;
    } else if trials_file.exists() {
        // A list of only some trials could be taken for all of them.
        std::fs::remove_file(trials_file)?;
    }
    if results.plan.challenge.is_some() {
        let standings = summary::standings(results);
        write("leaderboard.csv", csv::leaderboard(&standings)?)?;
        write("leaderboard.json", json::pretty(&standings)?)?;
    }
    let needs_detail = |trial: &&StoredTrial| refresh || !html::has_detail(&results.path, trial);
    let trials: Vec<_> = results.trials.iter().filter(needs_detail).collect();
    html::write_details(&results.path, &trials, read_calls)?;
    write(html::PAGE_FILE, html::page(results, &results.path, Details::Beside, read_calls)?)
}
