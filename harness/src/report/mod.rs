//! A job's results as text, for people and for programs.

mod csv;
mod json;
mod outcome;
mod sheet;
mod summary;
mod table;

use anyhow::Result;
pub use json::json;
pub use outcome::why;
use serde::Serialize;
pub use table::table;

use crate::{
    results::{Listing, Results, write_whole},
    text,
};

/// The page in a job's folder.
const PAGE: &str = "report.html";

/// Writes the reports that a job's folder holds.
pub fn write_files(results: &Results) -> Result<()> {
    let write = |name, content: String| write_whole(&results.path.join(name), content + "\n");
    write("trials.csv", csv::trials(results)?)?;
    if results.plan.challenge.is_some() {
        let standings = summary::standings(results);
        write("leaderboard.csv", csv::leaderboard(&standings)?)?;
        write("leaderboard.json", json::pretty(&standings)?)?;
    }
    Ok(())
}

/// For each entry, the submission that its trials count for, if the job is a challenge.
fn owners(results: &Results) -> Vec<Option<&Listing>> {
    let roster = results.plan.challenge.as_ref();
    results.plan.entries.iter().map(|entry| roster?.original(&entry.hash)).collect()
}

/// What to call each entry.
fn entry_names(results: &Results) -> Vec<&str> {
    let entries = owners(results).into_iter().zip(&results.plan.entries);
    entries.map(|(owner, entry)| owner.map_or(&*entry.name, |owner| &owner.submission)).collect()
}

/// An enum's value as the JSON spells it.
pub fn word(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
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
