//! A job as JUnit XML: a suite for each agent, and a case for each trial.

use std::time::Duration;

use anyhow::Result;
use drydock_core::{JobResults, StoredTrial};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::outcome::{Outcome, explanation};
use crate::summary::Summary;
use crate::text::{entry_names, one_line, title};

pub fn junit(results: &JobResults) -> Result<String> {
    let mut report = Report::new(xml_safe(&title(results)));
    report.set_time(time_of(&results.trials));
    for (entry, agent) in entry_names(results).into_iter().enumerate() {
        let trials = results.trials_of(entry);
        if trials.is_empty() && results.visibility.is_restricted {
            continue;
        }
        let mut suite = TestSuite::new(xml_safe(agent));
        suite.set_time(time_of(trials));
        suite.add_test_cases(trials.iter().map(|trial| test_case(results, agent, trial)));
        report.add_test_suite(suite);
    }
    // A script may search the text for the job's totals, so they keep a fixed order.
    let totals = format!(r#"failures="{}" errors="{}""#, report.failures, report.errors);
    let skipped = format!(r#"skipped="{}""#, report.skipped);
    let xml = report.to_string()?;
    Ok(xml.trim_end().replacen(&format!("{skipped} {totals}"), &format!("{totals} {skipped}"), 1))
}

fn test_case(results: &JobResults, agent: &str, trial: &StoredTrial) -> TestCase {
    let outcome = Outcome::of(results, trial);
    let mut status = match outcome {
        Outcome::Passed => TestCaseStatus::success(),
        Outcome::Unfinished => TestCaseStatus::skipped(),
        Outcome::TaskFault | Outcome::InfraError | Outcome::NoSingleReward => {
            TestCaseStatus::non_success(NonSuccessKind::Error)
        }
        _ => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    // A successful status ignores both of these.
    status.set_message(outcome.label());
    status.set_description(xml_safe(&explanation(trial).unwrap_or_default()));
    let mut name = xml_safe(results.task_of(trial));
    if results.plan.attempts > 1 || trial.planned.attempt > 1 {
        name += &format!(" (attempt {})", trial.planned.attempt);
    }
    let mut case = TestCase::new(name, status);
    case.set_classname(xml_safe(agent)).set_time(time_of(std::slice::from_ref(trial)));
    case
}

/// The trials' total time. It is zero if the clock was set back while they ran.
fn time_of(trials: &[StoredTrial]) -> Duration {
    Duration::try_from_secs_f64(Summary::usage_of(trials).seconds).unwrap_or_default()
}

/// Untrusted text as one line, without the two characters that XML forbids and quick-junit keeps.
fn xml_safe(untrusted: &str) -> String {
    one_line(untrusted).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
