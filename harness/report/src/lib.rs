//! Turns a job's stored results into reports, for people and for programs.
//!
//! [`render`] gives one report as text, [`write_files`] writes those that a job's folder holds, and
//! [`Comparison`] compares two agents. Each format is one module. They share `summary` (an agent's
//! figures), `outcome` (why a trial failed) and `sheet` (tables, before they are drawn).
//!
//! Names and messages in the results come from agents and participants. Each format escapes them.

mod compare;
mod csv;
mod html;
mod json;
mod junit;
mod markdown;
mod outcome;
mod public;
mod rewards;
mod screening;
mod sheet;
mod summary;
mod table;
mod text;

use anyhow::Result;
use drydock_core::transcript::ReadExchanges;
use drydock_core::{JobResults, StoredTrial, write_whole};

pub use self::compare::{Comparison, Side};
use self::html::Details;
pub use self::json::{escape_controls, json};
pub use self::rewards::reward_advice;
pub use self::screening::{Screened, screened};
pub use self::table::table;
pub use self::text::duration;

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

/// Renders a job in one format. With `public`, the report holds nothing that would reveal tests or
/// code.
pub fn render(
    mut results: JobResults,
    format: ReportFormat,
    public: bool,
    read_calls: ReadExchanges,
) -> Result<String> {
    if public {
        public::redact(&mut results);
    }
    match format {
        ReportFormat::Table => Ok(table(&results)),
        ReportFormat::Json => json(&results),
        ReportFormat::Csv => csv::trials(&results),
        ReportFormat::Markdown => Ok(markdown::markdown(&results)),
        ReportFormat::Junit => junit::junit(&results),
        ReportFormat::Html if public => html::page(&results, Details::Withheld, read_calls),
        ReportFormat::Html => html::page(&results, Details::Embedded, read_calls),
    }
}

/// Writes the reports in a job's folder. A trial's detail for the page is skipped if it is up to
/// date, unless `refresh` is set. Refreshing is useful after an upgrade.
pub fn write_files(results: &JobResults, refresh: bool, read_calls: ReadExchanges) -> Result<()> {
    let write = |name, content: String| write_whole(&results.path.join(name), content + "\n");
    write("trials.csv", csv::trials(results)?)?;
    if results.plan.challenge.is_some() {
        let standings = summary::standings(results);
        write("leaderboard.csv", csv::leaderboard(&standings)?)?;
        write("leaderboard.json", json::pretty(&standings)?)?;
    }
    let needs_detail = |trial: &&StoredTrial| refresh || !html::has_detail(&results.path, trial);
    let trials: Vec<_> = results.trials.iter().filter(needs_detail).collect();
    html::write_details(&results.path, &trials, read_calls)?;
    write(html::PAGE_FILE, html::page(results, Details::Beside, read_calls)?)
}
