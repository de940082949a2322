//! Reference runs: `nop` and `oracle` on a trial's task, outside the job's results. They make the
//! task's record, and are the control when an agent's tests cannot get a download.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use drydock_core::{Blame, Cause, Events, Failure, Remedy};
use drydock_sandbox::downloads::{Exchange, Log, Mode, Outcome, Reference, RunEnd, Session};
use tokio::sync::{Mutex, OnceCell};
use tracing::Instrument;

use super::super::context::Trial;
use super::super::recorder::{Recorder, new_record};
use super::super::steps;
use super::{Choice, blame, open_session};
use crate::agent::Agent;
use crate::request::RunOptions;

/// The pause before each further try of a reference run. Finding out what its TLS clients need can
/// take three.
const RETRY_PAUSES: [Duration; 3] =
    [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(4)];

/// What one job has learned from one task's reference runs. Each is made at most once.
#[derive(Default)]
pub struct References {
    pub(super) expected_to_download: OnceLock<bool>,
    pub(super) choice: OnceCell<Result<Choice, Failure>>,
    runs: Mutex<BTreeMap<(Reference, Purpose), Ended>>,
}

type Ended = Result<Arc<Run>, Failure>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    Record,
    Replay,
}

/// How a run with the cache went.
pub struct Run {
    pub passed: bool,
    pub timed_out: bool,
    /// A program that ignores the proxy seems to have tried the network.
    pub lacked_network: bool,
    /// apt could not install a package beside those that were there.
    pub had_apt_conflict: bool,
    pub log: Log,
}

impl Run {
    /// Whether its time ran out while it was downloading for the record.
    pub fn was_cut_short(&self) -> bool {
        self.timed_out && self.log.0.iter().any(|it| it.outcome == Outcome::Recorded)
    }

    /// The first request of a recording that the record was left without.
    pub fn first_unrecorded(&self) -> Option<&Exchange> {
        match self.passed {
            true => self.log.first_lost(),
            false => self.log.troubles().into_iter().find(|trouble| trouble.is_for_record),
        }
    }
}

/// The reference whose tests get furthest.
pub fn best(trial: &Trial<'_>) -> Reference {
    if trial.task.has_solution() { Reference::Oracle } else { Reference::Nop }
}

/// Adds a reference run to the record, unless it has that run or cannot have it. `session` then
/// sees what was added.
pub async fn record(
    trial: &Trial<'_>,
    session: &Session,
    reference: Reference,
) -> Result<Option<Arc<Run>>, Failure> {
    if trial.options.offline || reference > best(trial) {
        return Ok(None);
    }
    let mut runs = trial.references().runs.lock().await;
    session.reload().await?;
    if session.has_run(reference) {
        return Ok(None);
    }
    if let Some(earlier) = runs.get(&(reference, Purpose::Record)) {
        return earlier.clone().map(Some);
    }
    let name = Agent::reference(reference)?.entry.name;
    let task = &trial.task.name;
    trial.options.events.preparing(format!("recording the downloads of {task}, with {name}"));
    let run = run_with_retries(trial, reference, Purpose::Record).await;
    if reference == Reference::Oracle && run.as_ref().is_ok_and(|run| run.passed) {
        // The errors that `nop` got may be in the record now, as errors that do no harm.
        runs.remove(&(Reference::Nop, Purpose::Record));
    }
    runs.insert((reference, Purpose::Record), run.clone());
    session.reload().await?;
    run.map(Some)
}

/// Gives the record every reference run. Returns those that it made, or had made in this job.
pub async fn complete(trial: &Trial<'_>, session: &Session) -> Result<Vec<Arc<Run>>, Failure> {
    let mut runs = BTreeMap::new();
    for reference in Reference::ORDER {
        if let Some(run) = record(trial, session, reference).await? {
            runs.insert(reference, run);
        }
    }
    Ok(runs.into_values().collect())
}

/// How a reference run goes under this job's rules, with the record as it is.
pub async fn control(trial: &Trial<'_>, reference: Reference) -> Result<Arc<Run>, Failure> {
    let mut runs = trial.references().runs.lock().await;
    if let Some(Ok(recorded)) = runs.get(&(reference, Purpose::Record))
        && !recorded.passed
        && (recorded.lacked_network || !recorded.log.troubles().is_empty())
    {
        return Ok(recorded.clone());
    }
    if let Some(earlier) = runs.get(&(reference, Purpose::Replay)) {
        return earlier.clone();
    }
    let task = &trial.task.name;
    trial.options.events.preparing(format!("checking the downloads of {task} with no agent"));
    let run = run_with_retries(trial, reference, Purpose::Replay).await;
    runs.insert((reference, Purpose::Replay), run.clone());
    run
}

/// The recording of the best reference, if this job has made one already.
pub async fn known_recording(trial: &Trial<'_>) -> Option<Arc<Run>> {
    let runs = trial.references().runs.lock().await;
    runs.get(&(best(trial), Purpose::Record))?.clone().ok()
}

/// Forgets the runs so far, which were made with another record than the job will use.
pub async fn forget(trial: &Trial<'_>) {
    trial.references().runs.lock().await.clear();
}

async fn run_with_retries(
    trial: &Trial<'_>,
    reference: Reference,
    purpose: Purpose,
) -> Result<Arc<Run>, Failure> {
    let mut pauses = RETRY_PAUSES.into_iter();
    loop {
        let span = tracing::info_span!("reference", agent = ?reference);
        let failure = match Box::pin(try_once(trial, reference, purpose)).instrument(span).await {
            Ok(run) => match run.log.first(&[Outcome::Failed]) {
                // Every trial of the task is judged by this run, so a passing outage must not decide it.
                Some(trouble) if !run.passed && reference == best(trial) && pauses.len() > 0 => {
                    Cause::Download.because(trouble)
                }
                _ => return Ok(Arc::new(run)),
            },
            Err(failure) if failure.cause.policy().remedy == Remedy::None => return Err(failure),
            Err(failure) => failure,
        };
        // The trials that wait for this run would only repeat it, each at the cost of its agent.
        let pause = pauses.next().ok_or_else(|| Cause::NotRecorded.because(&failure))?;
        tracing::warn!("trying a reference run again after: {failure}");
        tokio::time::sleep(pause).await;
    }
}

async fn try_once(
    trial: &Trial<'_>,
    reference: Reference,
    purpose: Purpose,
) -> Result<Run, Failure> {
    let mode = match purpose {
        Purpose::Record => Mode::Recording(reference),
        Purpose::Replay => Mode::Replaying,
    };
    let session = open_session(trial, |_| mode).await?;
    let options = RunOptions { events: Events::default(), keep: false, ..trial.options.clone() };
    let trial = &trial.without_agent(&options);
    let mut recorder = Recorder::new(new_record(trial.job, trial.planned, None), None);
    recorder.downloads = Some(session.clone());
    let folder = tempfile::tempdir()?;
    drydock_core::make_step_folder(folder.path())?;
    match steps::run(trial, &Agent::reference(reference)?, folder.path(), &mut recorder).await {
        Err(failure) if failure.blame() != Blame::Agent => return Err(failure),
        _ => {}
    }
    let run = end_run(trial, &session, &recorder, true).await?;
    if purpose == Purpose::Record {
        blame::check_recording(trial, &session, &run)?;
    }
    Ok(run)
}

/// Sums a run up, and saves what it has recorded. A trial of the job is not `is_only_for_record`.
pub async fn end_run(
    trial: &Trial<'_>,
    session: &Session,
    recorder: &Recorder,
    is_only_for_record: bool,
) -> Result<Run, Failure> {
    let record = &recorder.record;
    let lowest = record.rewards.values().copied().reduce(f64::min);
    let passed = trial.is_pass(record.reward.or(lowest));
    let run = Run {
        passed,
        timed_out: recorder.tests_timed_out,
        lacked_network: recorder.tests_lacked_network,
        had_apt_conflict: recorder.tests_had_apt_conflict,
        log: session.log(),
    };
    let end = match passed {
        true => RunEnd::Passed,
        false if run.was_cut_short() => RunEnd::CutShort,
        false => RunEnd::Failed,
    };
    session.save(end, is_only_for_record).await?;
    Ok(Run { log: session.log(), ..run })
}
