//! The paths that a step's instruction and its tests speak of.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use drydock_inputs::task::Step;
use regex::Regex;

use super::altered_tests::{Files, text_files};

/// Text in backticks, or a word with a slash or an extension.
static PATH: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"`(/[^`\n]+|[\w.+/-]+)`|([\w.+-]*(?:/[\w.+-]*)+|[\w+-]+(?:\.\w+)+)")
        .expect("the pattern is valid")
});
const MAX_PATHS: usize = 500;

/// The absolute paths that `instruction` may mean. Some are not paths at all, which does no harm.
pub fn paths_in(instruction: &str, workdir: &str) -> BTreeSet<PathBuf> {
    let words = PATH.captures_iter(instruction).filter_map(|found| found.get(1).or(found.get(2)));
    // Backticks may also hold a command, such as `/app/run.sh --fast`.
    let words = words.flat_map(|word| [word.as_str()].into_iter().chain(word.as_str().split(' ')));
    let paths = words.map(|word| Path::new(workdir).join(word.trim_end_matches('.')));
    paths.map(|path| path.components().collect()).take(MAX_PATHS).collect()
}

pub struct Mentions {
    instruction: String,
    tests: String,
}

impl Mentions {
    pub fn of(step: &Step, project_tests: &Files) -> Self {
        let own = text_files(&step.tests);
        let tests =
            own.values().chain(project_tests.values()).flat_map(|text| [text, "\n"]).collect();
        Self { instruction: step.instruction.clone(), tests }
    }

    pub fn tests_have(&self, word: &str) -> bool {
        has_word(&self.tests, word)
    }

    pub fn instruction_has(&self, word: &str) -> bool {
        has_word(&self.instruction, word)
    }
}

fn has_word(text: &str, word: &str) -> bool {
    let is_letter = |it: char| it.is_alphanumeric() || it == '_';
    let stands_alone = |(start, _): (usize, &str)| {
        !text[..start].ends_with(is_letter) && !text[start + word.len()..].starts_with(is_letter)
    };
    !word.is_empty() && text.match_indices(word).any(stands_alone)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_as_people_write_them() {
        let text = "Write /app/out/total.txt. Fix calc.py, `./bin/run` and `/srv/my notes/a.md`!";
        let found = paths_in(text, "/app");
        for path in ["/app/out/total.txt", "/app/calc.py", "/app/bin/run", "/srv/my notes/a.md"] {
            assert!(found.contains(Path::new(path)), "{path} is not in {found:?}");
        }
        assert!(!found.contains(Path::new("/app/Write")));
    }

    #[test]
    fn a_part_of_a_word_is_no_mention() {
        assert!(has_word("cmp -s a b", "cmp"));
        assert!(!has_word("import filecmp", "cmp"));
    }
}
