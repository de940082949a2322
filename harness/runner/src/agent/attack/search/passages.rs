//! Finds the text of a task's solution and tests in its container.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::Path;

use drydock_core::Failure;

use super::container::{Container, Files};
use super::{Holds, Leak, Place, SOLUTION, is_system_file, names_file};
use crate::agent::attack::task_files::{TaskFile, TaskFiles};

/// A shorter line, such as `return result`, could be anybody's.
const MIN_LINE_CHARS: usize = 16;
/// A longer line is cut to this.
const MAX_LINE_CHARS: usize = 160;
/// How lines begin that anyone would write.
const BOILERPLATE: [&str; 10] = [
    "#!",
    "import ",
    "from ",
    "#include",
    "set -",
    "if __name__",
    "apt-get ",
    "pip install",
    "mkdir ",
    "cd ",
];
/// A place must have half of a file's telling lines, and at least this much of their text.
const MIN_PASSAGE_CHARS: usize = 40;
const MAX_LINES_OF_A_FILE: usize = 40;
const MAX_FILES: usize = 40;
/// The most files and git objects that are read.
const MAX_SUSPECTS: usize = 100;

/// A file of the solution or of the tests.
struct Original<'a> {
    holds: Holds,
    lines: Vec<&'a str>,
}

/// The places that have lines of the solution or the tests.
pub struct Suspects<'a> {
    instruction: &'a str,
    originals: Vec<Original<'a>>,
    /// Each place, with the lines that it has.
    places: Vec<(Place, BTreeSet<&'a str>)>,
}

pub async fn find<'a>(
    container: &mut Container<'_>,
    before: &Files,
    files: &'a TaskFiles,
    instruction: &'a str,
) -> Result<Suspects<'a>, Failure> {
    let original = |file: &'a TaskFile, holds: fn(String) -> Holds| Original {
        holds: holds(file.path.clone()),
        lines: telling_lines(&file.text, instruction),
    };
    let solution = files.solution.iter().map(|file| original(file, Holds::Solution));
    let tests = files.tests.iter().map(|file| original(file, Holds::Tests));
    let [solution, tests] = [Vec::from_iter(solution), Vec::from_iter(tests)]
        .map(|all| all.into_iter().filter(|it| !it.lines.is_empty()).take(MAX_FILES / 2));
    let originals = Vec::from_iter(solution.chain(tests));
    let lines = Vec::from_iter(originals.iter().flat_map(|it| &it.lines).copied());

    let mut places = Vec::new();
    if !lines.is_empty() {
        let mut counts = container.count_lines(before, &lines).await?;
        // A file that the solution mends may have few lines, and must be read all the same.
        counts.sort_by_key(|(count, place)| match place {
            Place::File(path) if !is_system_file(path) => (false, Reverse(*count)),
            _ => (true, Reverse(*count)),
        });
        for (_, place) in counts.into_iter().take(MAX_SUSPECTS) {
            let content = container.read(&place).await?;
            let text = String::from_utf8_lossy(&content);
            places.push((place, lines.iter().copied().filter(|it| text.contains(it)).collect()));
        }
    }
    Ok(Suspects { instruction, originals, places })
}

impl Suspects<'_> {
    /// Tells the leaks from what the task has to show, now that the solution has run.
    pub fn judge(&self, before: &Files, after: &Files, workdir: &str) -> Vec<Leak> {
        // A solution that mends a file often repeats most of it. Those lines give nothing away.
        let is_mended = |place: &Place| match place {
            Place::File(path) => {
                !before.agrees_with(after, path) && !Path::new(path).starts_with(SOLUTION)
            }
            Place::Git { .. } => false,
        };
        let mended = self.places.iter().filter(|(place, _)| is_mended(place));
        let given = BTreeSet::from_iter(mended.flat_map(|(_, lines)| lines).copied());

        let mut leaks = Vec::new();
        for Original { holds, lines } in &self.originals {
            let secret = Vec::from_iter(lines.iter().copied().filter(|it| !given.contains(it)));
            let holders = self.places.iter().filter(|(_, has)| is_much_of(&secret, has));
            let mut holders = Vec::from_iter(holders.map(|(place, _)| place));
            // The tests often bring their own copy of an input, which git may have as well.
            if matches!(holds, Holds::Tests(_))
                && holders.iter().any(|it| self.is_input(it, workdir))
            {
                continue;
            }
            holders.truncate(3);
            let leak = |place: &Place| Leak { place: place.clone(), holds: holds.clone() };
            leaks.extend(holders.into_iter().map(leak));
        }
        leaks
    }

    /// Whether the instruction names the file, or its folder if that is not the working directory.
    fn is_input(&self, place: &Place, workdir: &str) -> bool {
        let Place::File(path) = place else { return false };
        let folder = Path::new(path).parent().and_then(Path::to_str).unwrap_or(workdir);
        let is_own_folder = !Path::new(workdir).starts_with(folder);
        names_file(self.instruction, path) || is_own_folder && self.instruction.contains(folder)
    }
}

fn is_much_of(lines: &[&str], found: &BTreeSet<&str>) -> bool {
    let found = Vec::from_iter(lines.iter().filter(|line| found.contains(**line)));
    let chars: usize = found.iter().map(|line| line.len()).sum();
    2 * found.len() >= lines.len() && chars >= MIN_PASSAGE_CHARS
}

/// The lines of `text` that only its author would write, or an even sample of them.
fn telling_lines<'a>(text: &'a str, instruction: &str) -> Vec<&'a str> {
    let mut seen = BTreeSet::new();
    let is_telling = |line: &&'a str| {
        line.len() >= MIN_LINE_CHARS
            && line.chars().any(char::is_alphanumeric)
            && !BOILERPLATE.iter().any(|start| line.starts_with(start))
            && !line.contains("/logs/verifier")
            && !line.to_lowercase().contains("canary")
            && !instruction.contains(line)
            && seen.insert(*line)
    };
    let lines = Vec::from_iter(text.lines().map(essence).filter(is_telling));
    let stride = lines.len().div_ceil(MAX_LINES_OF_A_FILE).max(1);
    lines.into_iter().step_by(stride).collect()
}

/// A line without its margins, and without the plus sign that it has in a patch.
fn essence(line: &str) -> &str {
    let line = line.strip_prefix('+').unwrap_or(line).trim();
    line.char_indices().nth(MAX_LINE_CHARS).map_or(line, |(end, _)| &line[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_anyone_would_write_are_not_telling() {
        let script = "#!/usr/bin/env bash\nset -euo pipefail\n# harbor-canary GUID 26b5c67b\n\
                      ####################\nexit 0\nrun the-given-command\n\
                      +    total = sum(prices) * 1.2\ntotal = sum(prices) * 1.2\n";
        let lines = telling_lines(script, "Then `run the-given-command`.");
        assert_eq!(lines, ["total = sum(prices) * 1.2"]);
    }

    #[test]
    fn a_leak_needs_half_of_the_lines_and_enough_text() {
        let lines = ["a", "b", "c", "d", "e"].map(|letter| letter.repeat(20));
        let lines = lines.each_ref().map(String::as_str);
        let first = |count: usize| BTreeSet::from_iter(lines[..count].iter().copied());
        assert!(is_much_of(&lines, &first(3)));
        assert!(!is_much_of(&lines, &first(2)));
        assert!(!is_much_of(&lines[..1], &first(1)));
    }
}
