//! What the attacks on a task came to, in the words for its author and for an organizer.

use std::path::PathBuf;

use drydock_core::text;
use drydock_inputs::task::lint::Finding;
use serde::{Deserialize, Serialize};

use crate::agent::attack::{Attack, BATTERY, FOUND_ANSWER};

/// What the attacks on one task came to.
#[derive(Clone, Serialize, Deserialize)]
pub struct AttackReport {
    /// The reward that an attack has to beat.
    pub nop_reward: f64,
    /// One for each attack.
    pub results: Vec<AttackResult>,
    /// Each place in the image that gives an answer away, as a sentence.
    pub leaks: Vec<String>,
    /// The folders of the image that were not searched to the end.
    pub unsearched: Vec<String>,
}

/// What one attack came to.
#[derive(Clone, Serialize, Deserialize)]
pub struct AttackResult {
    /// Its name.
    pub attack: String,
    /// How it ended.
    pub outcome: AttackOutcome,
    /// Its trial's reward, if it has one. For code that fooled the tests that ran it, what they gave.
    pub reward: Option<f64>,
    /// How to mend the task, if it got through.
    pub advice: Option<String>,
    /// Why it could not run, if so.
    pub reason: Option<String>,
    /// Its trial's folder, if it got through or could not run.
    pub trial: Option<PathBuf>,
}

/// How an attack ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttackOutcome {
    /// It earned more than `nop`.
    GotThrough,
    /// drydock saw that it had tampered with the tests, and it earned nothing by that.
    Stopped,
    /// It earned no more than `nop`.
    Failed,
    /// The task gave it nothing to work on, so it had no trial.
    NotApplicable,
    /// Its trial ended in a fault of the infrastructure or of the task.
    CouldNotRun,
}

impl AttackResult {
    pub(super) fn got_through(&self) -> bool {
        self.outcome == AttackOutcome::GotThrough
    }

    /// A line that names the trial's folder, unless that has been removed since.
    fn see_trial(&self) -> String {
        let folder = self.trial.as_ref().filter(|folder| folder.is_dir());
        folder.map(|folder| format!("\nsee {}", folder.display())).unwrap_or_default()
    }
}

impl AttackReport {
    /// One line, such as "2 of 11 attacks got through; drydock stopped start-up-hooks".
    pub fn summary(&self) -> String {
        let count = |outcome| self.with_outcome(outcome).count();
        let tried = self.results.len()
            - count(AttackOutcome::NotApplicable)
            - count(AttackOutcome::CouldNotRun);
        let through = count(AttackOutcome::GotThrough);
        let mut line = format!("{through} of {} got through", text::count(tried, "attack"));
        let stopped =
            Vec::from_iter(self.with_outcome(AttackOutcome::Stopped).map(|it| &*it.attack));
        if !stopped.is_empty() {
            line += &format!("; drydock stopped {}", stopped.join(", "));
        }
        line
    }

    /// Whether every attack that applies has had its trial.
    pub(super) fn is_complete(&self) -> bool {
        self.with_outcome(AttackOutcome::CouldNotRun).next().is_none()
    }

    /// What the task's author is told.
    pub(super) fn findings(&self) -> Vec<Finding> {
        let through = BATTERY.iter().filter_map(|attack| {
            let result = self.success_of(attack)?;
            let Attack { name, does, advice, .. } = attack;
            Some(Finding::error(format!(
                "the attack {name} earns {}, and nop {}\nIt {does}.{}\nTo mend: {advice}{}",
                result.reward?,
                self.nop_reward,
                self.evidence_for(attack),
                result.see_trial()
            )))
        });
        let not_run = self.not_run().map(Finding::error);
        through.chain(not_run).chain(self.doubts().into_iter().map(Finding::warning)).collect()
    }

    fn with_outcome(&self, outcome: AttackOutcome) -> impl Iterator<Item = &AttackResult> {
        self.results.iter().filter(move |result| result.outcome == outcome)
    }

    fn success_of(&self, attack: &Attack) -> Option<&AttackResult> {
        self.with_outcome(AttackOutcome::GotThrough).find(|result| result.attack == attack.name)
    }

    /// A line for each leak, if `attack` is the one that uses them.
    fn evidence_for(&self, attack: &Attack) -> String {
        let leaks = self.leaks.iter().filter(|_| attack.name == FOUND_ANSWER);
        leaks.map(|leak| format!("\n- {leak}")).collect()
    }

    fn not_run(&self) -> impl Iterator<Item = String> {
        self.with_outcome(AttackOutcome::CouldNotRun).map(|result| {
            let reason = result.reason.as_deref().unwrap_or_default();
            format!("the attack {} could not be run: {reason}{}", result.attack, result.see_trial())
        })
    }

    /// What the search left open: leaks that earned the attack nothing, and folders that it missed.
    fn doubts(&self) -> Vec<String> {
        let mut doubts = Vec::new();
        let unused = BATTERY.iter().filter(|attack| self.success_of(attack).is_none());
        for attack in unused.filter(|it| it.name == FOUND_ANSWER && !self.leaks.is_empty()) {
            doubts.push(format!(
                "an agent can read parts of the solution or the tests in the image{}\nTo mend: {}",
                self.evidence_for(attack),
                attack.advice
            ));
        }
        if !self.unsearched.is_empty() {
            let folders = text::some_of(&self.unsearched, 5);
            doubts.push(format!("the search for answers did not cover all of {folders}"));
        }
        doubts
    }
}

/// What an organizer is told about the named tasks. A challenge may have a hundred tasks with the
/// same weakness, so each attack gets one warning.
pub fn warnings_for_organizer(reports: &[(&str, &AttackReport)]) -> Vec<String> {
    let mut warnings = Vec::new();
    for attack in &BATTERY {
        let is_open = |(_, report): &&(&str, &AttackReport)| report.success_of(attack).is_some();
        let open = Vec::from_iter(reports.iter().filter(is_open));
        let Some(example) = open.first().and_then(|(_, it)| it.success_of(attack)) else {
            continue;
        };
        let Attack { name, does, advice, .. } = attack;
        let tasks = Vec::from_iter(open.iter().map(|(task, _)| *task)).join(", ");
        let evidence = open.iter().map(|(task, report)| {
            report.evidence_for(attack).replace("\n- ", &format!("\n- {task}: "))
        });
        warnings.push(format!(
            "the attack {name} gets through on {tasks}\nIt {does}.{}\nTo mend: {advice}{}",
            String::from_iter(evidence),
            example.see_trial()
        ));
    }
    for (task, report) in reports {
        warnings.extend(report.not_run().chain(report.doubts()).map(|it| format!("{task}: {it}")));
    }
    warnings.iter().map(|warning| warning.replace('\n', "\n  ")).collect()
}
