//! A job as JUnit XML: a suite for each agent, and a case for each trial.

use super::{
    entry_names, one_line,
    outcome::{Outcome, why},
    summary::Summary,
    title,
};
use drydock_core::results::{JobResults, StoredTrial};

pub fn junit(results: &JobResults) -> String {
    let mut xml = r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_owned();
    xml += &format!("\n<testsuites {}>\n", totals(results, &title(results), &results.trials));
    for (entry, name) in entry_names(results).into_iter().enumerate() {
        let trials = results.trials_of(entry);
        xml += &format!("  <testsuite {}>\n", totals(results, name, trials));
        xml.extend(trials.iter().map(|trial| case(results, name, trial)));
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>"
}

/// The element that marks a case which did not pass.
fn element(outcome: Outcome) -> Option<&'static str> {
    match outcome {
        Outcome::Passed => None,
        Outcome::Unfinished => Some("skipped"),
        Outcome::InfraError => Some("error"),
        _ => Some("failure"),
    }
}

fn totals(results: &JobResults, name: &str, trials: &[StoredTrial]) -> String {
    let [failures, errors, skipped] = ["failure", "error", "skipped"].map(|kind| {
        trials.iter().filter(|trial| element(Outcome::of(results, trial)) == Some(kind)).count()
    });
    let (name, tests, time) = (escape(name), trials.len(), Summary::spent(trials).seconds);
    format!(
        r#"name="{name}" tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{time:.3}""#
    )
}

fn case(results: &JobResults, agent: &str, trial: &StoredTrial) -> String {
    let (agent, mut name) = (escape(agent), escape(results.task_of(trial)));
    if results.plan.attempts > 1 {
        name += &format!(" (attempt {})", trial.planned.attempt);
    }
    let time = trial.record.as_ref().map_or(0.0, |record| record.time.seconds());
    let start = format!(r#"    <testcase classname="{agent}" name="{name}" time="{time:.3}""#);
    let outcome = Outcome::of(results, trial);
    let Some(element) = element(outcome) else { return start + "/>\n" };
    let reason = escape(&trial.record.as_ref().and_then(why).unwrap_or_default());
    format!("{start}><{element} message=\"{}\">{reason}</{element}></testcase>\n", outcome.label())
}

fn escape(untrusted: &str) -> String {
    one_line(untrusted)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
