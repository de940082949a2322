//! Runs a step's tests again: in a *copy*, which is a fresh task container with some of the saved
//! changes, or in the container that has the agent's services.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drydock_bridge::{Stat, WriteFile};
use drydock_core::{Blame, Cause, Failure, NetworkPolicy, make_step_folder};
use drydock_sandbox::downloads::Outcome;
use drydock_sandbox::{ROOT, Sandbox};
use tokio::sync::Mutex;
use tracing::Instrument;

use super::Observed;
use super::altered_tests::Files;
use crate::agent::AGENT_LOGS;
use crate::trial::context::Trial;
use crate::trial::protected::Protected;
use crate::trial::recorder::{Recorder, new_record};
use crate::trial::setup::{prepare_step, run_collect_hooks};
use crate::trial::verifier::{LOGS, TestRun, Verdict, run_tests};
use crate::trial::{containers, downloads};

/// In a step's folder: the output of each further run.
pub const FOLDER: &str = "checks";
/// What a spoiled file holds.
const NONSENSE: &str = "7919\n";

/// How a further run differs from the real one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Variant {
    Unchanged,
    /// These files of the tests replace the real ones.
    Altered(Files),
    /// These files of the work hold nonsense.
    Spoiled(Vec<String>),
    /// The changes at these places are left out, if the image has something there.
    ImageTests(Vec<usize>),
}

/// The further runs of one step. Each is made once.
pub struct Copies {
    step: usize,
    folder: PathBuf,
    runs: Mutex<Runs>,
}

#[derive(Default)]
struct Runs {
    known: HashMap<(Vec<bool>, Variant), Verdict>,
    /// In order: what was run, how it went, and where its output is.
    made: Vec<(String, Verdict, String)>,
}

impl Copies {
    pub fn new(step: usize, step_folder: &Path) -> Self {
        Self { step, folder: step_folder.to_owned(), runs: Mutex::default() }
    }

    pub async fn made(&self) -> Vec<(String, Verdict, String)> {
        self.runs.lock().await.made.clone()
    }

    /// Makes the next [`Self::grade`] of the same copy a new run.
    pub async fn forget(&self, wanted: &[bool], variant: &Variant) {
        self.runs.lock().await.known.remove(&(wanted.to_vec(), variant.clone()));
    }

    /// Grades a copy that has the `wanted` ones of the changes.
    pub async fn grade(
        &self,
        trial: &Trial<'_>,
        observed: &Observed,
        wanted: Vec<bool>,
        variant: &Variant,
    ) -> Result<Verdict, Failure> {
        let mut runs = self.runs.lock().await;
        let key = (wanted, variant.clone());
        if let Some(verdict) = runs.known.get(&key) {
            return Ok(verdict.clone());
        }
        let wanted = &key.0;
        let (folder, mut recorder) = self.begin(trial, &runs).await?;
        let step = &trial.task.steps[self.step];
        let logs = self.folder.join(&folder);
        let start = start(trial, self.step, &logs, &recorder);
        let (mut sandbox, protected) = start.instrument(tracing::info_span!("copy")).await?;
        let graded = async {
            let mut wanted = wanted.clone();
            if let Variant::ImageTests(places) = variant {
                for &place in places {
                    let path = &observed.changes.list[place].path;
                    let stat = Stat { user: Some(ROOT.into()), ..Stat::new(path) };
                    wanted[place] &=
                        !matches!(sandbox.try_call(stat, Duration::ZERO).await?, Ok(Some(_)));
                }
            }
            observed.changes.apply(&sandbox, &wanted).await?;
            let user = step.agent.user.as_ref().unwrap_or(&sandbox.user);
            sandbox.upload_logs(&self.folder.join("agent"), AGENT_LOGS, user).await?;
            spoil(&sandbox, variant).await?;
            protected.restore_logs(&sandbox, step).await?;
            run_collect_hooks(&sandbox, step).await?;
            protected.restore_tests(&sandbox, step).await?;
            sandbox.set_online(trial.verifier_network(step) == NetworkPolicy::Public).await?;
            run_tests(trial, step, &sandbox, &logs, &mut recorder, variant.test_run()).await
        };
        let verdict = settle(graded.await, &recorder)?;
        let kept = wanted.iter().filter(|is_wanted| **is_wanted).count();
        let place = format!("a fresh container with {kept} of the {} changes", wanted.len());
        runs.made.push((variant.describe(&place), verdict.clone(), folder));
        runs.known.insert(key, verdict.clone());
        Ok(verdict)
    }

    /// Runs the tests once more in the container where they have just run.
    pub async fn grade_in_place(
        &self,
        trial: &Trial<'_>,
        sandbox: &Sandbox,
        variant: &Variant,
    ) -> Result<Verdict, Failure> {
        let mut runs = self.runs.lock().await;
        let (folder, mut recorder) = self.begin(trial, &runs).await?;
        let step = &trial.task.steps[self.step];
        let logs = self.folder.join(&folder);
        let graded = async {
            sandbox.reset_folder(LOGS).await?;
            run_tests(trial, step, sandbox, &logs, &mut recorder, variant.test_run()).await
        };
        let verdict = settle(graded.await, &recorder)?;
        runs.made.push((variant.describe("the agent's container"), verdict.clone(), folder));
        Ok(verdict)
    }

    /// Makes the next run's folder, and a recorder that keeps the run out of the trial's figures.
    async fn begin(&self, trial: &Trial<'_>, runs: &Runs) -> Result<(String, Recorder), Failure> {
        let folder = format!("{FOLDER}/{}", runs.made.len() + 1);
        tracing::info!("running the tests again, into {folder}");
        make_step_folder(&self.folder.join(&folder))?;
        let mut recorder = Recorder::new(new_record(trial.job, trial.planned, None), None);
        recorder.downloads = downloads::open_replay(trial).await?;
        Ok((folder, recorder))
    }
}

impl Variant {
    fn test_run(&self) -> TestRun<'_> {
        let altered = if let Self::Altered(files) = self { Some(files) } else { None };
        TestRun { altered, is_watched: false }
    }

    fn describe(&self, place: &str) -> String {
        match self {
            Self::Unchanged => format!("the tests, in {place}"),
            Self::Altered(_) => format!("tests that expect wrong values, in {place}"),
            Self::ImageTests(_) => format!("the project's tests as they were, in {place}"),
            Self::Spoiled(_) => format!("the tests, on spoiled work, in {place}"),
        }
    }
}

/// Starts a task container as it was before the agent's first turn, for the tests of `step`.
pub async fn start(
    trial: &Trial<'_>,
    step: usize,
    folder: &Path,
    recorder: &Recorder,
) -> Result<(Sandbox, Protected), Failure> {
    let mut sandbox = containers::start_task(trial).await?;
    let prepared = async {
        let first = &trial.task.steps[0];
        let network = trial.agent_network(first);
        if let Some(session) = &recorder.downloads
            && network != NetworkPolicy::NoNetwork
        {
            session.watch_packages(&sandbox).await?;
        }
        sandbox.set_online(network == NetworkPolicy::Public).await?;
        prepare_step(&sandbox, first, &network, folder).await?;
        Protected::save(&sandbox, &trial.task.steps[step]).await
    };
    let protected = prepared.await.map_err(|it| it.blame_task_instead(Cause::Setup, ""))?;
    Ok((sandbox, protected))
}

async fn spoil(sandbox: &Sandbox, variant: &Variant) -> Result<(), Failure> {
    let Variant::Spoiled(paths) = variant else { return Ok(()) };
    for path in paths.iter().cloned() {
        let user = Some(ROOT.into());
        let write = WriteFile { path, data: NONSENSE.into(), append: false, mode: None, user };
        // The agent may have put a folder there, which is no answer either.
        _ = sandbox.try_call(write, Duration::ZERO).await?;
    }
    Ok(())
}

/// A run that the agent's changes broke has no reward. One that the machine or the network broke
/// shows nothing, so the trial cannot be scored.
fn settle(graded: Result<Verdict, Failure>, recorder: &Recorder) -> Result<Verdict, Failure> {
    let verdict = match graded {
        Err(failure) if failure.blame() == Blame::Agent => Verdict::no_reward(failure.message),
        graded => graded?,
    };
    if verdict.passed() {
        return Ok(verdict);
    }
    let log = recorder.downloads.as_ref().map(|session| session.log()).unwrap_or_default();
    let outage = log.first(&[Outcome::Failed, Outcome::CacheFailed]).filter(|it| it.is_for_record);
    let outage = outage.map(|trouble| Cause::Download.because(trouble));
    recorder.starved.clone().or(outage).map_or(Ok(verdict), Err)
}
