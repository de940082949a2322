//! Finds mistakes in a task's files, without running anything.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use drydock_core::{NetworkPolicy, OrLog, text};
use serde::Serialize;

use super::downloads::downloader;
use super::ignored::Ignored;
use super::load::Task;

/// Larger files are data, and are not read.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;
/// For each folder of a task, the names that drydock looks for.
const LAYOUT: [(&str, &[&str]); 4] = [
    ("", &["task.toml", "instruction.md", "environment", "tests", "solution", "steps"]),
    ("environment", &["Dockerfile", "docker-compose.yaml"]),
    ("tests", &["test.sh"]),
    ("solution", &["solve.sh"]),
];

/// One mistake.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    /// How serious it is.
    pub severity: Severity,
    /// What is wrong.
    pub message: String,
}

/// How serious a [`Finding`] is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    /// It fails the check.
    Error,
    /// It is shown, and the check still passes.
    Warning,
}

impl Finding {
    /// A finding that fails the check.
    pub fn error(message: String) -> Self {
        Self { severity: Severity::Error, message }
    }

    /// A finding that does not fail the check.
    pub fn warning(message: String) -> Self {
        Self { severity: Severity::Warning, message }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.severity, self.message.replace('\n', "\n    "))
    }
}

/// The findings for the task in `folder`, errors first. Paths in them are relative to the task.
pub fn lint(folder: &Path) -> Vec<Finding> {
    let folder = &folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let mut findings = misnamed(folder);
    findings.extend(windows_scripts(folder));
    match Task::load(folder) {
        Ok(task) => {
            let lints =
                [ignored, empty_instructions, missing_solutions, unlisted_steps, leaks, downloads];
            findings.extend(lints.iter().flat_map(|lint| lint(&task)));
        }
        Err(error) => findings.push(Finding::error(format!("{error:#}"))),
    }
    let prefix = format!("{}/", folder.display());
    let relative = |it: Finding| Finding { message: it.message.replace(&prefix, ""), ..it };
    findings.into_iter().map(relative).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Files that drydock ignores, but whose names are close to a missing file that it would read.
fn misnamed(task: &Path) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (below, known) in LAYOUT {
        let present = names_in(&task.join(below));
        for meant in known.iter().filter(|name| !present.contains(**name)) {
            let is_near = |name: &&String| {
                strsim::damerau_levenshtein(&name.to_lowercase(), &meant.to_lowercase()) <= 2
                    || meant.ends_with(".yaml") && name.starts_with("compose.y")
            };
            let unknown = present.iter().filter(|name| !known.contains(&name.as_str()));
            findings.extend(unknown.filter(is_near).map(|name| {
                let path = Path::new(below).join(name);
                Finding::warning(format!("{} is ignored; did you mean {meant}?", path.display()))
            }));
        }
    }
    findings
}

fn windows_scripts(task: &Path) -> impl Iterator<Item = Finding> {
    let is_affected = |(path, content): &(PathBuf, Vec<u8>)| {
        let is_script = content.starts_with(b"#!") || path.extension().is_some_and(|it| it == "sh");
        let first_line = content.split(|byte| *byte == b'\n').next().unwrap_or_default();
        is_script && (first_line.ends_with(b"\r") || content.starts_with("\u{feff}".as_bytes()))
    };
    let fault = "has CRLF line ends or a byte order mark, which break a script on Linux";
    let scripts = small_files(task).filter(is_affected);
    scripts.map(move |(path, _)| Finding::warning(format!("{} {fault}", path.display())))
}

fn ignored(task: &Task) -> Vec<Finding> {
    let finding = |it: &Ignored| {
        let severity = if it.is_mistake { Severity::Error } else { Severity::Warning };
        Finding { severity, message: format!("{}: {}", it.place, it.what) }
    };
    task.ignored.iter().map(finding).collect()
}

fn empty_instructions(task: &Task) -> Vec<Finding> {
    let empty = task.steps.iter().filter(|step| step.instruction.trim().is_empty());
    let folder = |name: &String| format!("steps/{name}/");
    let folders = empty.map(|step| step.name.as_ref().map(folder).unwrap_or_default());
    folders.map(|folder| Finding::error(format!("{folder}instruction.md is empty"))).collect()
}

fn missing_solutions(task: &Task) -> Vec<Finding> {
    let scripts = task.steps.iter().map(|step| step.solution.join("solve.sh"));
    let fault = "is missing, so nothing shows that the task can be solved";
    let finding = |script: PathBuf| Finding::error(format!("{} {fault}", script.display()));
    scripts.filter(|script| !script.is_file()).map(finding).collect()
}

fn unlisted_steps(task: &Task) -> Vec<Finding> {
    let steps = task.path.join("steps");
    let is_unlisted = |name: &String| task.steps.iter().all(|it| it.name.as_ref() != Some(name));
    let folders = names_in(&steps).into_iter().filter(|name| steps.join(name).is_dir());
    let message = |name| format!("steps/{name} is not among task.toml's [[steps]]");
    folders.filter(is_unlisted).map(message).map(Finding::warning).collect()
}

/// Tests or a solution in a place where the agent can read them. Data files are not reported, since
/// the agent and the tests may both need them.
fn leaks(task: &Task) -> Vec<Finding> {
    let environment = task.path.join("environment");
    let is_code = |name: &str| name.starts_with("test") || name.starts_with("sol");
    let mut secrets = Vec::new();
    for folder in task.steps.iter().flat_map(|step| step.tests.iter().chain([&step.solution])) {
        secrets.extend(small_files(folder).filter(|(path, content)| {
            let is_script = path.extension().is_some_and(|it| it == "sh" || it == "py");
            is_script && !content.is_empty() && is_code(&name(path))
        }));
    }
    let mut findings = Vec::new();
    let step_files = task.steps.iter().filter_map(|step| step.files.as_ref());
    for (copy, content) in step_files.chain([&environment]).flat_map(|it| small_files(it)) {
        for (secret, _) in secrets.iter().filter(|(_, secret)| *secret == content) {
            let [copy, original] = [&copy, secret].map(|path| path.display());
            let message = format!("{copy} is a copy of {original}, where the agent may read it");
            // Some tasks show the agent a few of their tests on purpose.
            let is_entry = ["test.sh", "solve.sh"].contains(&name(secret).as_str());
            let severity = if is_entry { Severity::Error } else { Severity::Warning };
            findings.push(Finding { severity, message });
        }
    }
    let is_reserved = |path: &str| {
        let parts: Vec<_> = path.trim_matches(['"', '[', ']']).split('/').collect();
        matches!(parts[..], ["", "tests" | "solution", ..])
    };
    for (place, words) in commands(&environment.join("Dockerfile")) {
        let copies = ["COPY", "ADD"].contains(&words[0].to_uppercase().as_str());
        if let Some(target) = words.last().filter(|target| copies && is_reserved(target)) {
            let message =
                format!("{place} bakes {target} into the image, where the agent can read it");
            findings.push(Finding::warning(message));
        }
    }
    findings
}

/// Test scripts that need the internet although the verifier is offline.
fn downloads(task: &Task) -> Vec<Finding> {
    let offline =
        task.steps.iter().filter(|step| step.verifier.network == NetworkPolicy::NoNetwork);
    let scripts = offline.filter_map(|step| {
        let in_image = step.separate.as_ref().and_then(|it| it.image.context.as_ref());
        let folders = step.tests.iter().rev().chain(in_image.filter(|_| step.tests.is_empty()));
        folders.map(|folder| folder.join("test.sh")).find(|script| script.is_file())
    });
    let first_download = |script: PathBuf| {
        commands(&script).into_iter().find_map(|(place, words)| {
            Some(Finding::warning(format!(
                "{place} runs `{}`, and the verifier has no network; install that in the image, \
                 or change network_mode",
                downloader(&words)?
            )))
        })
    };
    scripts.filter_map(first_download).collect()
}

/// The words of each line that is not blank or a comment, with its `file:line`.
fn commands(file: &Path) -> Vec<(String, Vec<String>)> {
    if !file.exists() {
        return Vec::new();
    }
    let content = text::read(file).or_log("reading a task's script").unwrap_or_default();
    let lines = content.lines().zip(1..).map(|(line, number)| {
        let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        (format!("{}:{number}", file.display()), words.map(str::to_owned).collect::<Vec<_>>())
    });
    lines.filter(|(_, words)| !words.is_empty()).collect()
}

pub(super) fn small_files(folder: &Path) -> impl Iterator<Item = (PathBuf, Vec<u8>)> + use<> {
    let entries = walkdir::WalkDir::new(folder).into_iter();
    entries.filter_entry(|entry| entry.file_name() != ".git").flatten().filter_map(|entry| {
        entry.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_SCRIPT_BYTES)?;
        Some((entry.path().to_owned(), fs_err::read(entry.path()).or_log("reading a task's file")?))
    })
}

fn names_in(folder: &Path) -> BTreeSet<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| name(&entry.path())).collect()
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
