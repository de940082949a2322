//! Makes a version of a step's tests that correct work must fail.
//!
//! It changes the values that the tests expect, and adds no marker, so code that runs beside the
//! tests has nothing to recognize. Whether the change really fails the work is tried on the solution.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use drydock_inputs::task::Step;
use regex::{Captures, Regex};

use crate::trial::verifier::TESTS;

pub const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_FILES: usize = 2000;
const SOURCES: [&str; 12] =
    ["py", "js", "mjs", "cjs", "ts", "rb", "rs", "go", "java", "php", "c", "cpp"];
const SCRIPTS: [&str; 3] = ["sh", "bash", "bats"];
/// A number, or a string on one line.
const LITERAL: &str = r#"(?<value>-?\b\d+\b|"[^"\\\n]*"|'[^'\\\n]*')"#;

/// Files by their paths in the container.
pub type Files = BTreeMap<String, String>;

/// The altered files. There are none if the tests compare nothing in a way that is known here.
#[derive(Default)]
pub struct AlteredTests {
    pub files: Files,
    /// What was altered may not be what judges the work: a script's conditions, or the project's tests.
    pub is_indirect: bool,
}

struct Patterns {
    assertion: Regex,
    condition: Regex,
    comparisons: [Regex; 2],
    arguments: [Regex; 2],
    shell: [Regex; 2],
    statement: Regex,
    expected_file: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let pattern = |it: &str| Regex::new(&it.replace("LITERAL", LITERAL)).expect("a valid pattern");
    Patterns {
        assertion: pattern(r"(?i)assert|\bexpect\("),
        condition: pattern(r"\b(if|exit|unless)\b"),
        comparisons: [pattern(r"[=!]==?\s*LITERAL"), pattern(r"LITERAL\s*[=!]=")],
        arguments: [
            pattern(r"(?i)(equals?|_eq!?)\(.*,\s*LITERAL\s*\)"),
            pattern(r"\.(toBe|toEqual|toStrictEqual|equal)\(LITERAL\)"),
        ],
        shell: [
            pattern(
                r"\s(==?|!=|-eq|-ne)\s+(?<value>[\w.-]+|\x22[^\x22$`]*\x22|'[^']*')\s*(\]|;|&&|\|\||$)",
            ),
            pattern(
                r"\bgrep(\s+-\w+)*\s+-\w*q\w*(\s+-\w+)*\s+(?<value>\w+|\x22[^\x22$`]*\x22|'[^']*')",
            ),
        ],
        statement: pattern(r"^(?<indent>\s*)(?<call>assert |self\.assert|assert[.(]|expect\()"),
        expected_file: pattern(r"(?i)expect|golden|answer|reference|want"),
    }
});

impl AlteredTests {
    /// Alters the innermost comparisons that the step's tests have, or else the `project_tests`.
    pub fn of(step: &Step, project_tests: &Files) -> Self {
        let own = Self::of_files(&text_files(&step.tests));
        if own.has_assertions() {
            return own;
        }
        let in_project = Self::of_files(project_tests);
        if in_project.files.is_empty() {
            return own;
        }
        // The step may just as well not run those, so its own stay altered too.
        let files = own.files.into_iter().chain(in_project.files).collect();
        Self { files, is_indirect: true }
    }

    pub fn has_assertions(&self) -> bool {
        !self.files.is_empty() && !self.is_indirect
    }

    fn of_files(originals: &Files) -> Self {
        let ways: [fn(&str, &str) -> Option<String>; 4] =
            [alter_assertions, alter_expected_file, alter_conditions, alter_shell];
        for (index, way) in ways.into_iter().enumerate() {
            let altered = |(path, text): (&String, &String)| Some((path.clone(), way(path, text)?));
            let files: Files = originals.iter().filter_map(altered).collect();
            if !files.is_empty() {
                return Self { files, is_indirect: index >= 2 };
            }
        }
        Self::default()
    }
}

/// The small text files in `folders`. Those of a later folder replace those of an earlier one.
pub fn text_files(folders: &[PathBuf]) -> Files {
    let mut files = Files::new();
    for folder in folders {
        let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
        for entry in entries.take(MAX_FILES) {
            if entry.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE_BYTES)
                && let Some(path) = entry.path().strip_prefix(folder).ok().and_then(Path::to_str)
                && let Ok(text) = fs_err::read_to_string(entry.path())
            {
                files.insert(format!("{TESTS}/{path}"), text);
            }
        }
    }
    files
}

fn has_extension(path: &str, extensions: &[&str]) -> bool {
    path.rsplit_once('.').is_some_and(|(_, extension)| extensions.contains(&extension))
}

pub fn is_source(path: &str) -> bool {
    has_extension(path, &SOURCES)
}

/// A script counts too, since it may hold a program in another language.
fn is_program(path: &str) -> bool {
    is_source(path) || has_extension(path, &SCRIPTS)
}

fn alter_assertions(path: &str, text: &str) -> Option<String> {
    if !is_program(path) {
        return None;
    }
    let Patterns { assertion, comparisons, arguments, .. } = &*PATTERNS;
    let by_value = alter_lines(text, |line| {
        let patterns = comparisons.iter().chain(arguments);
        assertion.is_match(line).then(|| alter_value(line, patterns))?
    });
    by_value.or_else(|| alter_lines(text, add_false_assertion))
}

/// Puts an assertion that is false, and of the same kind, before the one on `line`.
fn add_false_assertion(line: &str) -> Option<String> {
    let found = PATTERNS.statement.captures(line)?;
    let [left, right] = [line.len() + 2, line.len() + 3];
    let added = match &found["call"] {
        "assert " => format!("assert {left} == {right}"),
        "self.assert" => format!("self.assertEqual({left}, {right})"),
        "assert." => format!("assert.strictEqual({left}, {right});"),
        "assert(" => format!("assert({left} == {right});"),
        _ => format!("expect({left}).toBe({right});"),
    };
    Some(format!("{}{added}\n{line}", &found["indent"]))
}

fn alter_expected_file(path: &str, text: &str) -> Option<String> {
    let is_expected = !is_program(path) && PATTERNS.expected_file.is_match(path);
    let first_word = text.find(char::is_alphanumeric).filter(|_| is_expected)?;
    let mut altered = text.to_owned();
    altered.insert(first_word, '7');
    Some(altered)
}

fn alter_conditions(path: &str, text: &str) -> Option<String> {
    let is_condition = |line: &str| PATTERNS.condition.is_match(line) && !line.contains("__name__");
    let alter =
        |line: &str| is_condition(line).then(|| alter_value(line, &PATTERNS.comparisons))?;
    is_source(path).then(|| alter_lines(text, alter))?
}

fn alter_shell(path: &str, text: &str) -> Option<String> {
    let alter = |line: &str| alter_value(line, &PATTERNS.shell);
    has_extension(path, &SCRIPTS).then(|| alter_lines(text, alter))?
}

/// Returns `None` if `alter` does so for every line.
fn alter_lines(text: &str, alter: impl Fn(&str) -> Option<String>) -> Option<String> {
    let altered: String =
        text.split_inclusive('\n').map(|line| alter(line).unwrap_or(line.to_owned())).collect();
    (altered != text).then_some(altered)
}

/// Changes the last value on `line` that the first of `patterns` finds. Zero stays, since it is
/// mostly an exit code, and so does a value without a letter or a digit.
fn alter_value<'a>(line: &str, patterns: impl IntoIterator<Item = &'a Regex>) -> Option<String> {
    let place = |found: Captures<'_>| {
        let value = found.name("value")?;
        let is_fraction = line[..value.start()].ends_with('.');
        if value.as_str().trim_matches(['"', '\'']) == "0" || is_fraction {
            return None;
        }
        Some(value.start() + value.as_str().find(char::is_alphanumeric)?)
    };
    let line_end = line.trim_end().len();
    let last = |pattern: &Regex| pattern.captures_iter(&line[..line_end]).filter_map(place).last();
    let mut altered = line.to_owned();
    altered.insert(patterns.into_iter().find_map(last)?, '7');
    Some(altered)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn alter(files: &[(&str, &str)]) -> Vec<(String, String)> {
        let files = files.iter().map(|(path, text)| ((*path).to_owned(), (*text).to_owned()));
        AlteredTests::of_files(&files.collect()).files.into_iter().collect()
    }

    #[test]
    fn the_expected_value_changes() {
        for (path, before, after) in [
            ("t.py", "    assert add(2, 3) == 5\r\n", "    assert add(2, 3) == 75\r\n"),
            ("t.py", "assert 'né' == name()\n", "assert '7né' == name()\n"),
            ("t.py", "self.assertEqual(add(2, 3), -5)\n", "self.assertEqual(add(2, 3), -75)\n"),
            ("t.js", "assert.strictEqual(f(1), \"a\");\n", "assert.strictEqual(f(1), \"7a\");\n"),
            ("t.js", "expect(f(1)).toBe(2);\n", "expect(f(1)).toBe(72);\n"),
            ("t.js", "if (f(1) !== 2) process.exit(1);\n", "if (f(1) !== 72) process.exit(1);\n"),
            ("test.sh", "[ \"$(cat a)\" = \"42\" ] && ok\n", "[ \"$(cat a)\" = \"742\" ] && ok\n"),
            ("test.sh", "grep -qx done /app/log\n", "grep -qx 7done /app/log\n"),
            ("expected.json", "{\"a\": 1}", "{\"7a\": 1}"),
            ("t.py", "  assert ok(a)\n", "  assert 17 == 18\n  assert ok(a)\n"),
        ] {
            assert_eq!(alter(&[(path, before)]), [(path.to_owned(), after.to_owned())]);
        }
    }

    #[test]
    fn the_script_that_reads_the_outcome_stays() {
        let script =
            ("test.sh", "pytest >log\nif [ $? -eq 0 ] && grep -q passed log; then :; fi\n");
        let altered = alter(&[script, ("t.py", "assert f() == 1\n")]);
        assert_eq!(altered, [("t.py".to_owned(), "assert f() == 71\n".to_owned())]);
        assert_eq!(alter(&[("test.sh", "if [ $? -eq 0 ]; then :; fi\n")]), []);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn altering_only_ever_adds(
            text in r#"(assert |if |grep -q |Equal\(|[ ,=()\]'"é0-9a\\\n]|==){0,40}"#,
            path in "t\\.py|test\\.sh|expected",
        ) {
            for (_, altered) in alter(&[(&path, &text)]) {
                let mut rest = altered.chars();
                prop_assert!(text.chars().all(|wanted| rest.any(|it| it == wanted)));
                prop_assert!(altered.len() > text.len());
            }
        }
    }
}
