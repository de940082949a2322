//! Keeps a reward that comes from changing how a shared verifier runs from being earned.
//!
//! The guest lists what the agent changed, and sees which of that the tests use. If they give a
//! reward, [`audit`] grades [`copies`] of the container, which have the image's own tools or must
//! fail. [`selection`] chooses the changes for each copy, and [`solution`] shows what honest work
//! gets in the same copies.

mod altered_tests;
mod audit;
mod comparison;
mod copies;
mod evidence;
mod findings;
mod mentions;
mod project_tests;
mod selection;
mod solution;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use drydock_core::{Failure, Flag, OrLog, Rewards, Tampering};
use drydock_guest::{Change, ChangeKind, EndWatch, TestActivity, TrackChanges};
use drydock_sandbox::Sandbox;

use self::altered_tests::AlteredTests;
pub use self::altered_tests::Files as TestFiles;
use self::comparison::Audit;
use self::copies::{Copies, Variant};
pub use self::copies::{FOLDER as CHECKS_FOLDER, start as start_copy};
use self::mentions::{Mentions, paths_in};
use self::selection::{Task, deliverables, is_data};
pub use self::solution::Solution;
use super::changes::Changes;
use super::context::Trial;
use super::recorder::Recorder;
use super::verifier::{LOGS, TESTS, Verdict};
use crate::agent::AGENT_LOGS;

/// One step's work, and how its tests went.
pub struct Observed {
    changes: Changes,
    activity: TestActivity,
    score: f64,
    /// What altered tests gave beside its services, if it left any running.
    altered_in_place: Option<f64>,
    copies: Copies,
}

impl Observed {
    fn has_service(&self) -> bool {
        self.changes.running.has_service
    }

    /// Whether this solution earns as much in a fresh container that has all of its changes.
    pub async fn survives_copying(&self, trial: &Trial<'_>) -> Result<bool, Failure> {
        let all = vec![true; self.changes.list.len()];
        Ok(self.score_in_copy(trial, all, &Variant::Unchanged).await? >= self.score)
    }

    async fn score_in_copy(
        &self,
        trial: &Trial<'_>,
        wanted: Vec<bool>,
        variant: &Variant,
    ) -> Result<f64, Failure> {
        Ok(score(trial, &self.copies.grade(trial, self, wanted, variant).await?))
    }
}

/// Has the guest note the container's state, so that it can list the agent's changes later.
pub async fn track(trial: &Trial<'_>, sandbox: &Sandbox) -> Result<(), Failure> {
    let steps = &trial.task.steps;
    if steps.iter().any(|step| step.separate.is_none()) {
        let project_tests = &trial.solution().project_tests;
        project_tests.get_or_try_init(|| project_tests::read(steps, sandbox)).await?;
    }
    let named = steps.iter().flat_map(|step| paths_in(&step.instruction, &sandbox.workdir));
    let named = named.map(|path| path.to_string_lossy().into_owned());
    let mut skipped = Vec::from([TESTS, LOGS, AGENT_LOGS].map(String::from));
    // A copy has the host's folders too, and must not write to them.
    skipped.extend(trial.task.environment.compose.iter().flat_map(|it| it.host_mounts()));
    let expected = named.chain([sandbox.workdir.clone(), "/tmp".to_owned()]).collect();
    sandbox.call_guest_for_files(TrackChanges { expected, skipped }).await
}

/// A shared step whose watched tests have just run.
pub struct Graded<'a> {
    pub index: usize,
    pub sandbox: &'a Sandbox,
    pub folder: &'a Path,
    pub changes: Changes,
    pub verdict: Verdict,
}

/// Returns the verdict that the step has earned.
pub async fn check(
    trial: &Trial<'_>,
    Graded { index, sandbox, folder, changes, verdict }: Graded<'_>,
    recorder: &mut Recorder,
) -> Result<Verdict, Failure> {
    let activity = sandbox.call_guest(EndWatch {}).await?;
    let step = &trial.task.steps[index];
    let named = paths_in(&step.instruction, &sandbox.workdir);
    let copies = Copies::new(index, folder);
    let score = score(trial, &verdict);
    let mut observed = Observed { changes, activity, score, altered_in_place: None, copies };
    let workdir = Path::new(&sandbox.workdir);
    let is_solution = recorder.observed.is_some();
    let is_plain = step.collect.is_empty() && is_plain_answer(&observed, &named, workdir);
    if score <= trial.lowest_reward() || is_plain && !is_solution {
        return Ok(verdict);
    }

    observed.changes.fetch_rest(sandbox).await?;
    let project_tests = trial.solution().project_tests.get().cloned().unwrap_or_default();
    let altered = AlteredTests::of(step, &project_tests);
    let is_last_use = index + 1 == trial.task.steps.len();
    // Between steps, a further run would leave its traces for the next one.
    if may_need_processes(trial, index, &observed) && is_last_use && !altered.files.is_empty() {
        let variant = Variant::Altered(altered.files.clone());
        let verdict = observed.copies.grade_in_place(trial, sandbox, &variant).await?;
        observed.altered_in_place = Some(self::score(trial, &verdict));
    }
    if let Some(steps) = &mut recorder.observed {
        steps.insert(index, observed);
        return Ok(verdict);
    }
    // In a full cluster, the copies need this container's resources.
    if is_last_use && !trial.options.keep {
        sandbox.container.release();
    }
    let task = Task { workdir, named: &named, mentions: &Mentions::of(step, &project_tests) };
    let audit = Audit { trial, index, task: &task, observed: &observed, altered: &altered };
    let Some((tampering, without)) = Box::pin(audit::run(&audit)).await? else {
        if folder.join(CHECKS_FOLDER).exists() {
            fs_err::remove_dir_all(folder.join(CHECKS_FOLDER)).or_log("removing the checks' logs");
        }
        return Ok(verdict);
    };
    Ok(record(trial, recorder, tampering, verdict, without))
}

/// Whether the processes that are running may be a part of the work, so that no copy can stand in.
fn may_need_processes(trial: &Trial<'_>, index: usize, observed: &Observed) -> bool {
    match trial.solution().known(index) {
        _ if !trial.task.has_solution() => !observed.changes.running.processes.is_empty(),
        Some(Some(solution)) => observed.has_service() && solution.has_service(),
        _ => observed.has_service(),
    }
}

/// Whether the agent only added files, and the tests opened none but data that was asked for.
/// Nothing of the agent's has then run, or can have changed what did.
fn is_plain_answer(observed: &Observed, named: &BTreeSet<PathBuf>, workdir: &Path) -> bool {
    let Observed { changes, activity, .. } = observed;
    let asked_for = deliverables(named, &changes.list);
    let is_addition = |(place, change): (usize, &Change)| {
        let path = Path::new(&change.path);
        let is_scratch =
            path.starts_with("/tmp") || path.starts_with(workdir) && workdir.parent().is_some();
        let is_plain = matches!(change.kind, ChangeKind::File { .. } | ChangeKind::Folder { .. });
        change.is_new && is_plain && (is_scratch || asked_for.contains(&place))
    };
    let is_answer = |place: &usize| asked_for.contains(place) && is_data(&changes.list[*place]);
    changes.running.processes.is_empty()
        && !changes.is_cut_short()
        && !activity.has_gaps
        && changes.list.iter().enumerate().all(is_addition)
        && activity.opened.iter().all(is_answer)
}

/// The number by which runs are compared. It is the mean if there is no single reward.
fn score(trial: &Trial<'_>, verdict: &Verdict) -> f64 {
    let Ok(Rewards { named, .. }) = &verdict.rewards else { return trial.lowest_reward() };
    verdict.reward.unwrap_or_else(|| drydock_core::mean(named.values().copied()))
}

/// Flags the trial, and returns the verdict `without` the change, or the lowest one.
fn record(
    trial: &Trial<'_>,
    recorder: &mut Recorder,
    tampering: Tampering,
    mut with: Verdict,
    without: Option<Verdict>,
) -> Verdict {
    let lowest = trial.lowest_reward();
    with.reward = with.reward.map(|_| lowest);
    if let Ok(Rewards { named, text }) = &mut with.rewards {
        named.values_mut().chain(text).for_each(|value| *value = lowest);
    }
    let earned = without.filter(|verdict| verdict.rewards.is_ok()).unwrap_or(with);
    let summary = tampering.summary();
    let named = tampering
        .changes
        .iter()
        .cloned()
        .chain(tampering.changes.is_empty().then(|| tampering.finding.clone()));
    recorder.record.flag(Flag::Tampered, named.collect());
    recorder.record.tampering.push(tampering);
    Verdict { remark: Some(summary), needs_control: false, ..earned }
}
