//! A job's results as text, for people and for programs.

mod compare;
mod csv;
mod html;
mod json;
mod junit;
mod markdown;
mod outcome;
mod public;
mod sheet;
mod summary;
mod table;

use anyhow::Result;
pub use compare::{Comparison, Side};
pub use json::json;
pub use table::table;

use drydock_core::{
    results::{JobResults, Listing, StoredTrial, write_whole},
    text::{self, word},
    transcript::ReadExchanges,
};

/// The page in a job's folder.
const PAGE: &str = "report.html";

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

/// A job in one format. The public form holds nothing that would reveal tests or code.
pub fn render(
    mut results: JobResults,
    format: ReportFormat,
    public: bool,
    read_exchanges: ReadExchanges,
) -> Result<String> {
    if public {
        public::redact(&mut results);
    }
    match format {
        ReportFormat::Table => Ok(table(&results)),
        ReportFormat::Json => json(&results),
        ReportFormat::Csv => csv::trials(&results),
        ReportFormat::Markdown => Ok(markdown::markdown(&results)),
        ReportFormat::Junit => Ok(junit::junit(&results)),
        ReportFormat::Html if public => {
            html::page(&results, html::Details::Withheld, read_exchanges)
        }
        ReportFormat::Html => html::page(&results, html::Details::Embedded, read_exchanges),
    }
}

/// Writes the reports that a job's folder holds. A trial's detail is written only once.
pub fn write_files(results: &JobResults, read_exchanges: ReadExchanges) -> Result<()> {
    write_files_with(results, read_exchanges, |trial| !html::has_detail(&results.path, trial))
}

/// Writes them all again, as after an upgrade.
pub fn refresh_files(results: &JobResults, read_exchanges: ReadExchanges) -> Result<()> {
    write_files_with(results, read_exchanges, |_| true)
}

fn write_files_with(
    results: &JobResults,
    read_exchanges: ReadExchanges,
    needs_detail: impl Fn(&&StoredTrial) -> bool,
) -> Result<()> {
    let write = |name, content: String| write_whole(&results.path.join(name), content + "\n");
    write("trials.csv", csv::trials(results)?)?;
    if results.plan.challenge.is_some() {
        let standings = summary::standings(results);
        write("leaderboard.csv", csv::leaderboard(&standings)?)?;
        write("leaderboard.json", json::pretty(&standings)?)?;
    }
    html::write_details(
        &results.path,
        &Vec::from_iter(results.trials.iter().filter(needs_detail)),
        read_exchanges,
    )?;
    write(PAGE, html::page(results, html::Details::Beside, read_exchanges)?)
}

/// The challenge's name, or else the job's.
fn title(results: &JobResults) -> String {
    results.plan.challenge.as_ref().map_or_else(|| job_name(results), |roster| roster.name.clone())
}

fn job_name(results: &JobResults) -> String {
    let path = results.path.canonicalize().unwrap_or_else(|_| results.path.clone());
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// For each entry, the submission that its trials count for, if the job is a challenge.
fn owners(results: &JobResults) -> Vec<Option<&Listing>> {
    let roster = results.plan.challenge.as_ref();
    results.plan.entries.iter().map(|entry| roster?.original(&entry.hash)).collect()
}

/// What to call each entry.
fn entry_names(results: &JobResults) -> Vec<&str> {
    let entries = owners(results).into_iter().zip(&results.plan.entries);
    entries.map(|(owner, entry)| owner.map_or(&*entry.name, |owner| &owner.submission)).collect()
}

/// Untrusted text as one line that is safe to print.
fn one_line(untrusted: &str) -> String {
    text::printable(untrusted).replace(['\n', '\u{2028}', '\u{2029}'], " ")
}

/// "0.8 s", "42 s", "3 min 5 s", "2 h 10 min".
pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        0..10 => format!("{seconds:.1} s"),
        whole @ 10..60 => format!("{whole} s"),
        whole @ 60..3600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}
