//! Names the tests that failed, from a CTRF report or from what common test runners print.
//!
//! The names only explain a reward, and never change one.

use std::path::Path;

use serde::Deserialize;

use crate::{secret, text};

/// The report that Harbor's tasks have pytest write.
const CTRF_FILE: &str = "ctrf.json";
const MAX_CTRF_BYTES: u64 = 16 << 20;
const MAX_NAMED: usize = 3;

#[derive(Debug, PartialEq)]
struct FailedTest {
    name: String,
    message: Option<String>,
}

/// Such as "test_a failed (assert 1 == 2), and so did test_b". `logs` is the folder of the tests' logs.
pub fn describe(printed: &str, logs: &Path) -> Option<String> {
    let mut failed = in_output(printed);
    if failed.is_empty() {
        failed = in_ctrf(&logs.join(CTRF_FILE))?;
    }
    let (first, others) = failed.split_first()?;
    let short = |part: &str, limit| text::abridge(&secret::redact(part), limit);
    let mut sentence = format!("{} failed", short(&first.name, 120));
    if let Some(message) = first.message.as_deref().and_then(|message| message.lines().next()) {
        sentence += &format!(" ({})", short(message, 100));
    }
    if !others.is_empty() {
        let names = Vec::from_iter(others.iter().map(|test| short(&test.name, 50)));
        sentence += &format!(", and so did {}", text::some_of(&names, MAX_NAMED - 1));
    }
    Some(sentence)
}

fn in_output(printed: &str) -> Vec<FailedTest> {
    let plain = console::strip_ansi_codes(printed);
    let mut failed: Vec<FailedTest> = Vec::new();
    let mut places = std::collections::HashMap::new();
    for (name, message) in plain.lines().filter_map(|line| in_line(line.trim())) {
        // pytest can name a test twice, and the second time with its message.
        let place = *places.entry(name).or_insert(failed.len());
        if place == failed.len() {
            failed.push(FailedTest { name: name.to_owned(), message: None });
        }
        failed[place].message = failed[place].message.take().or(message.map(str::to_owned));
    }
    failed
}

/// The name of the test that `line` reports as failed, and why it failed if the line says so.
fn in_line(line: &str) -> Option<(&str, Option<&str>)> {
    let after = |prefixes: &[&str]| prefixes.iter().find_map(|prefix| line.strip_prefix(prefix));
    let before = |text: &'_ str, end: &str| text.find(end).unwrap_or(text.len());
    let (name, message) = if let Some(rest) = after(&["FAILED ", "ERROR "]) {
        // pytest's summary: `FAILED tests/a.py::test_b - assert 1 == 2`
        let (name, message) = rest.split_once(" - ").map_or((rest, None), |(a, b)| (a, Some(b)));
        let file = &name[..before(name, "::")];
        (Some(name).filter(|_| file.ends_with(".py") && !file.contains(' '))?, message)
    } else if let Some((name, _)) =
        line.split_once(" FAILED").filter(|(it, _)| it.contains(".py::"))
    {
        // pytest -v: `tests/a.py::test_b FAILED [ 50%]`
        (name, None)
    } else if let Some(rest) = after(&["FAIL: ", "ERROR: "]).filter(|it| it.starts_with("test")) {
        // unittest: `FAIL: test_b (a.Case.test_b)`
        (rest.split_once(" (")?.0, None)
    } else if let Some(rest) = after(&["--- FAIL: ", "✕ ", "× "]) {
        // Go, Jest and Vitest: `--- FAIL: TestB (0.00s)`
        (&rest[..rest.rfind(" (").unwrap_or(rest.len())], None)
    } else if let Some(rest) = after(&["test "]) {
        // Cargo: `test a::b ... FAILED`
        (rest.strip_suffix(" ... FAILED")?, None)
    } else {
        // TAP: `not ok 2 - b`
        let rest = after(&["not ok "]).filter(|rest| !rest.contains("# TODO"))?;
        (rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ' || c == '-'), None)
    };
    let name = name.trim_start_matches("../").trim_start_matches('/').trim_start_matches("tests/");
    (!name.is_empty()).then_some((name, message))
}

fn in_ctrf(file: &Path) -> Option<Vec<FailedTest>> {
    #[derive(Deserialize)]
    struct Report {
        results: Results,
    }
    #[derive(Deserialize)]
    struct Results {
        tests: Vec<Test>,
    }
    #[derive(Deserialize)]
    struct Test {
        name: String,
        status: String,
        message: Option<String>,
    }
    file.symlink_metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_CTRF_BYTES)?;
    let report: Report = serde_json::from_slice(&fs_err::read(file).ok()?).ok()?;
    let failed = report.results.tests.into_iter().filter(|test| test.status == "failed");
    Some(failed.map(|Test { name, message, .. }| FailedTest { name, message }).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn described(printed: &str) -> Option<String> {
        describe(printed, Path::new("/dev/null"))
    }

    #[test]
    fn each_runner_s_failures_are_named() {
        for (printed, expected) in [
            (
                "PASSED ../tests/t.py::a\nFAILED ../tests/t.py::b[1-2] - assert 1 == 2\n== 1 failed ==",
                "t.py::b[1-2] failed (assert 1 == 2)",
            ),
            ("t.py::b FAILED   [ 50%]\r\nFAILED t.py::b - Boom\r\n", "t.py::b failed (Boom)"),
            ("\u{1b}[31mFAILED\u{1b}[0m t.py::\u{1b}[1mb\u{1b}[0m", "t.py::b failed"),
            ("ERROR /tests/t.py - ImportError: no x", "t.py failed (ImportError: no x)"),
            (
                "FAIL: test_a (t.C.test_a)\nERROR: test_b (t.C)\nFAILED (failures=1)",
                "test_a failed, and so did test_b",
            ),
            ("    --- FAIL: TestA/b (0.00s)\nFAIL", "TestA/b failed"),
            ("  ✕ adds (two) numbers (3 ms)", "adds (two) numbers failed"),
            ("test a::b ... FAILED\ntest c ... ok\ntest result: FAILED. 1 passed", "a::b failed"),
            ("ok 1 - a\nnot ok 2 - b\nnot ok 3 c # TODO later", "b failed"),
            (
                "not ok 1 a\nnot ok 2 b\nnot ok 3 c\nnot ok 4 d",
                "a failed, and so did b, c and 1 more",
            ),
        ] {
            assert_eq!(described(printed).as_deref(), Some(expected));
        }
        let noise =
            "ERROR: No matching distribution (x)\nERROR opening a.py\nFAILED to connect\nnot ok 1";
        assert_eq!(described(noise), None);
    }

    #[test]
    fn a_report_names_them_if_the_output_does_not() {
        let logs = tempfile::tempdir().unwrap();
        let tests = r#"[{"name": "a", "status": "passed"}, {"name": "b", "status": "failed", "message": "x\ny"}]"#;
        fs_err::write(
            logs.path().join(CTRF_FILE),
            format!(r#"{{"results": {{"tests": {tests}}}}}"#),
        )
        .unwrap();
        assert_eq!(describe("", logs.path()).as_deref(), Some("b failed (x)"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn any_output_gives_at_most_one_short_line(
            printed in "(FAILED |ERROR: |test|not ok |✕ |t\\.py|::| - | \\(|é{1,200}|\n|\u{1b}\\[){0,30}"
        ) {
            if let Some(line) = described(&printed) {
                prop_assert!(line.chars().count() <= 400 && !line.contains('\n'), "{}", line);
            }
        }
    }
}
