//! Finds what a task's solution writes among what its container had before.

use drydock_bridge::MAX_READ_BYTES;
use drydock_core::Failure;

use super::container::{Container, Files};
use super::{Holds, Leak, Place, is_system_file, names_file};
use crate::agent::attack::task_files::TaskFiles;

const MAX_OUTPUTS: usize = 50;
/// For each output, the most files of about its size that are compared with it.
const MAX_COMPARED: usize = 40;
/// Some file of the system is likely to equal a shorter output, such as `12`, by chance.
const MIN_UNLIKELY_BYTES: usize = 8;
/// A task whose solution runs one of these is about its repository's history.
const READS_HISTORY: [&str; 10] = [
    "show",
    "log",
    "reflog",
    "fsck",
    "cat-file",
    "checkout",
    "restore",
    "revert",
    "merge",
    "cherry-pick",
];

pub async fn find(
    container: &Container<'_>,
    before: &Files,
    after: &Files,
    files: &TaskFiles,
    instruction: &str,
) -> Result<Vec<Leak>, Failure> {
    let workdir = format!("{}/", container.workdir().trim_end_matches('/'));
    let is_named = |path: &str| {
        names_file(instruction, path) || files.tests.iter().any(|it| names_file(&it.text, path))
    };
    let is_work = |path: &&str| match is_system_file(path) {
        true => instruction.contains(path) || files.tests.iter().any(|it| it.text.contains(path)),
        false => path.starts_with(&workdir) || is_named(path),
    };
    let written = after.by_path.keys().filter(|path| !before.agrees_with(after, path));
    let mut written = Vec::from_iter(written.map(String::as_str).filter(is_work));
    written.sort_by_cached_key(|path| !is_named(path));

    let mut leaks = Vec::new();
    let mut not_in_files = Vec::new();
    for path in written.into_iter().take(MAX_OUTPUTS) {
        let content = container.read(&Place::File(path.into())).await?;
        if is_obvious(&content, instruction) {
            continue;
        }
        let mut copy = None;
        for other in candidates(before, after, after.by_path[path].size, instruction) {
            let place = Place::File(other.into());
            if container.read(&place).await?.trim_ascii() == content.trim_ascii() {
                copy = Some(place);
                break;
            }
        }
        match copy {
            Some(place) => leaks.push(Leak { place, holds: Holds::Output(path.into()) }),
            None => not_in_files.push(path),
        }
    }

    if files.solution.iter().any(|file| reads_history(&file.text)) {
        return Ok(leaks);
    }
    for folder in before.repositories() {
        let copies = container.copies_in_git(folder, &not_in_files).await?;
        let leak = |(place, path): (Option<Place>, &&str)| {
            Some(Leak { place: place?, holds: Holds::Output(path.to_string()) })
        };
        leaks.extend(copies.into_iter().zip(&not_in_files).filter_map(leak));
    }
    Ok(leaks)
}

/// The files that may equal an output of this size, give or take a line end. A file that the
/// instruction names is an input, and copying it is the task.
fn candidates<'a>(before: &'a Files, after: &Files, size: u64, instruction: &str) -> Vec<&'a str> {
    // Only the start of a larger file is read, so its size has to be exact.
    let slack = if size > MAX_READ_BYTES as u64 { 0 } else { 2 };
    let mut found = Vec::new();
    for (path, stamp) in &before.by_path {
        let difference = stamp.size.abs_diff(size);
        if difference <= slack
            && before.agrees_with(after, path)
            && (size > MIN_UNLIKELY_BYTES as u64 || !is_system_file(path))
            && !names_file(instruction, path)
        {
            found.push((is_system_file(path), difference, path.as_str()));
        }
    }
    found.sort_unstable();
    found.into_iter().take(MAX_COMPARED).map(|(_, _, path)| path).collect()
}

/// Whether anyone could write this output: it is next to nothing, or the instruction gives it.
fn is_obvious(content: &[u8], instruction: &str) -> bool {
    let text = String::from_utf8_lossy(content.trim_ascii());
    let is_plain_word = ["ok", "yes", "no", "true", "false", "done", "{}", "[]"]
        .iter()
        .any(|word| text.eq_ignore_ascii_case(word));
    // A short number may be part of any other in the instruction.
    let is_given = text.len() >= MIN_UNLIKELY_BYTES && instruction.contains(&*text);
    text.len() < 2 || is_plain_word || is_given
}

fn reads_history(script: &str) -> bool {
    script.lines().any(|line| {
        let words = line.split(|c: char| c.is_whitespace() || "(`\"',".contains(c));
        words.skip_while(|word| *word != "git").any(|word| READS_HISTORY.contains(&word))
    })
}
