//! Guesses from a task's files whether its tests download something.

use std::path::Path;

use super::lint::small_files;
use super::load::Task;

const INSTALLERS: [&str; 23] = [
    "apt-get update",
    "apt-get install",
    "apt update",
    "apt install",
    "apk add",
    "dnf install",
    "yum install",
    "pip install",
    "pip3 install",
    "uv add",
    "uv run",
    "uv sync",
    "uvx",
    "conda create",
    "conda install",
    "micromamba create",
    "micromamba install",
    "npm install",
    "npm ci",
    "npx",
    "cargo install",
    "cargo fetch",
    "gem install",
];
const DOWNLOADERS: [&str; 3] = ["curl", "wget", "git clone"];

impl Task {
    /// Whether a script among its tests seems to download something.
    pub fn tests_download(&self) -> bool {
        let folders = self.steps.iter().flat_map(|step| {
            let in_image = step.separate.as_ref().and_then(|it| it.image.context.as_ref());
            step.tests.iter().chain(in_image.filter(|_| step.tests.is_empty()))
        });
        let mut scripts = folders.flat_map(|folder| small_files(folder));
        let is_script = |path: &Path| path.extension().is_some_and(|it| it == "sh" || it == "py");
        scripts.any(|(path, content)| {
            // Quotes and commas part words too, as in Python's ["pip", "install"].
            let is_separator = |c: char| c.is_whitespace() || "\"',;[]()".contains(c);
            is_script(&path)
                && String::from_utf8_lossy(&content).replace("\\\n", " ").lines().any(|line| {
                    let words = line.split(is_separator).filter(|word| !word.is_empty());
                    let words = words.take_while(|word| !word.starts_with('#')).map(str::to_owned);
                    downloader(&Vec::from_iter(words)).is_some()
                })
        })
    }
}

/// The program that makes a line need the internet, if there is one.
pub(super) fn downloader(words: &[String]) -> Option<&'static str> {
    let plain: Vec<_> = words.iter().filter(|word| !word.starts_with('-')).cloned().collect();
    let line = format!(" {} ", plain.join(" "));
    let runs = |program: &&str| line.contains(&format!(" {program} "));
    let is_remote = |word: &String| {
        let host = word.split_once("://").and_then(|(_, rest)| rest.split([':', '/']).next());
        host.is_some_and(|host| host.contains('.') && host.contains(char::is_alphabetic))
    };
    if words.iter().any(|word| word == "--no-index" || word == "--offline") {
        return None;
    }
    let client = DOWNLOADERS.into_iter().find(runs).filter(|_| words.iter().any(is_remote));
    INSTALLERS.into_iter().find(runs).or(client)
}
