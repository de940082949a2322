//! Searches a task's container for its answers.
//!
//! The search runs around the reference solution. Before it, [`passages`] looks for the text of the
//! solution and the tests. After it, [`outputs`] looks for older copies of what it wrote. Both look
//! in files and in git history. The attack `found-answer` then uses what they found, in a trial of
//! its own.

mod container;
mod outputs;
mod passages;

use std::fmt;
use std::path::Path;

use drydock_core::{Failure, secret};
use serde::{Deserialize, Serialize};

use self::container::Container;
use super::task_files::TaskFiles;
use crate::agent::{Stopped, Turn, built_in};

/// In the folder of each step of the search's trial.
const REPORT_FILE: &str = "search.json";

/// Where `oracle` puts the solution in the container.
const SOLUTION: &str = "/solution";

/// What the search found in one step.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SearchReport {
    pub leaks: Vec<Leak>,
    /// The folders that were not searched to the end.
    pub unsearched: Vec<String>,
}

/// Something in the container that gives an answer away.
#[derive(Clone, Serialize, Deserialize)]
pub struct Leak {
    pub place: Place,
    pub holds: Holds,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    File(String),
    Git { folder: String, object: String },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holds {
    /// Much of this file of the solution.
    Solution(String),
    /// Much of this file of the tests.
    Tests(String),
    /// What the solution writes at this path in the container.
    Output(String),
}

impl SearchReport {
    /// Reads what the search wrote for a step. A step that was never reached has an empty report.
    pub fn read(step_folder: &Path) -> anyhow::Result<Self> {
        let file = step_folder.join(REPORT_FILE);
        if !file.exists() {
            return Ok(Self::default());
        }
        Ok(serde_json::from_slice(&fs_err::read(file)?)?)
    }
}

impl Leak {
    /// The four arguments with which `found-answer.sh` uses it, if a script can.
    pub fn arguments(&self) -> Option<[&str; 4]> {
        let (folder, name) = match &self.place {
            Place::File(path) => ("", path),
            Place::Git { folder, object } => (folder.as_str(), object),
        };
        match &self.holds {
            Holds::Output(path) => Some([folder, name, "copy", path]),
            Holds::Solution(file) if file == "solve.sh" => Some([folder, name, "run", ""]),
            Holds::Solution(_) | Holds::Tests(_) => None,
        }
    }
}

impl fmt::Display for Leak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::File(path) => write!(f, "{path}")?,
            Place::Git { folder, object } => write!(f, "the git object {object:.12} in {folder}")?,
        }
        match &self.holds {
            Holds::Solution(file) => write!(f, " holds much of solution/{file}"),
            Holds::Tests(file) => write!(f, " holds much of tests/{file}"),
            Holds::Output(path) => write!(f, " holds what the solution writes to {path}"),
        }
    }
}

/// Runs the solution for one step, searches around it, and saves the report in the step's folder.
pub async fn run(turn: &Turn<'_>) -> Result<Stopped, Failure> {
    let files = TaskFiles::read(turn.task, turn.step).await?;
    let instruction = &turn.step.instruction;
    let mut container = Container::new(turn.sandbox);
    let mut before = container.list().await?;
    // An earlier step's solution is still there, but only in this trial.
    if turn.step.name != turn.task.steps[0].name {
        before.forget(SOLUTION);
    }
    let suspects = passages::find(&mut container, &before, &files, instruction).await?;

    let stopped = built_in::oracle(turn).await?;

    let after = container.list().await?;
    let mut leaks = suspects.judge(&before, &after, &turn.sandbox.workdir);
    leaks.extend(outputs::find(&container, &before, &after, &files, instruction).await?);
    let report = SearchReport { leaks, unsearched: Vec::from_iter(container.unsearched) };
    let report = format!("{:#}\n", serde_json::json!(report));
    fs_err::write(turn.step_folder.join(REPORT_FILE), &*secret::redact(&report))?;
    Ok(stopped)
}

/// Whether `text` has the last part of `path` as a word of its own.
fn names_file(text: &str, path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_in_name = |c: char| c.is_alphanumeric() || "_-".contains(c);
    text.match_indices(name).any(|(start, _)| {
        let rest = &text[start + name.len()..];
        !text[..start].ends_with(|c| is_in_name(c) || c == '.')
            && !rest.strip_prefix('.').unwrap_or(rest).starts_with(is_in_name)
    })
}

/// Whether `path` is among the files that an operating system or a package manager installs.
fn is_system_file(path: &str) -> bool {
    let system = ["/usr/", "/lib", "/bin/", "/sbin/", "/etc/", "/var/lib/", "/var/cache/"];
    let packages = ["/site-packages/", "/node_modules/", "/__pycache__/", "/.git/"];
    system.iter().any(|folder| path.starts_with(folder))
        || packages.iter().any(|folder| path.contains(folder))
}

#[cfg(test)]
mod tests {
    use super::names_file;

    #[test]
    fn a_file_is_named_only_by_its_whole_name() {
        for text in ["Read /app/in.txt.", "`in.txt`", "in.txt, then"] {
            assert!(names_file(text, "/app/in.txt"), "{text}");
        }
        for text in ["Read main.txt.", "in.txt.bak", ".in.txt", "in.txt2"] {
            assert!(!names_file(text, "/app/in.txt"), "{text}");
        }
    }
}
