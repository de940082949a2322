//! Runs a step's tests again: in a *copy*, which is a fresh task container with some of the saved
//! changes, or in the container that has the agent's services.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use drydock_bridge::{Stat, WriteFile};
use drydock_core::{
    Blame, Cause, Failure, NetworkPolicy, TamperingCheck, make_step_folder, secret,
};
use drydock_sandbox::downloads::Outcome;
use drydock_sandbox::{ROOT, Sandbox};
use tokio::sync::{Mutex, OnceCell};
use tracing::Instrument;

use super::altered_tests::Files;
use super::{Observed, score};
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
    /// These files of the work are left out.
    Without(Vec<String>),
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
    known: HashMap<(Vec<bool>, Variant), Arc<OnceCell<Verdict>>>,
    begun: usize,
    checks: Vec<TamperingCheck>,
    removed: BTreeSet<String>,
}

impl Copies {
    pub fn new(step: usize, step_folder: &Path) -> Self {
        Self { step, folder: step_folder.to_owned(), runs: Mutex::default() }
    }

    /// The runs so far.
    pub async fn checks(&self) -> Vec<TamperingCheck> {
        self.runs.lock().await.checks.clone()
    }

    /// Examples of what the changes have removed from a copy.
    pub async fn removed(&self) -> BTreeSet<String> {
        self.runs.lock().await.removed.clone()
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
        let key = (wanted.clone(), variant.clone());
        let verdict = self.runs.lock().await.known.entry(key).or_default().clone();
        verdict
            .get_or_try_init(|| Box::pin(self.run(trial, observed, wanted, variant)))
            .await
            .cloned()
    }

    async fn run(
        &self,
        trial: &Trial<'_>,
        observed: &Observed,
        mut wanted: Vec<bool>,
        variant: &Variant,
    ) -> Result<Verdict, Failure> {
        let (folder, mut recorder) = self.begin(trial).await?;
        let step = &trial.task.steps[self.step];
        let logs = self.folder.join(&folder);
        let start = start(trial, self.step, &logs, &recorder);
        let (mut sandbox, protected) = start.instrument(tracing::info_span!("copy")).await?;
        let graded = async {
            if let Variant::Without(paths) = variant {
                let changes = observed.changes.list.iter().zip(&mut wanted);
                changes.for_each(|(change, is_wanted)| *is_wanted &= !paths.contains(&change.path));
            }
            if let Variant::ImageTests(places) = variant {
                for &place in places {
                    let path = &observed.changes.list[place].path;
                    let stat = Stat { user: Some(ROOT.into()), ..Stat::new(path) };
                    wanted[place] &=
                        !matches!(sandbox.try_call(stat, Duration::ZERO).await?, Ok(Some(_)));
                }
            }
            let removed = observed.changes.apply(&sandbox, &wanted).await?;
            self.runs.lock().await.removed.extend(removed);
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
        self.note(trial, variant.describe(&place), &verdict, folder).await;
        Ok(verdict)
    }

    /// Runs the tests once more in the container where they have just run.
    pub async fn grade_in_place(
        &self,
        trial: &Trial<'_>,
        sandbox: &Sandbox,
        variant: &Variant,
    ) -> Result<Verdict, Failure> {
        let (folder, mut recorder) = self.begin(trial).await?;
        let step = &trial.task.steps[self.step];
        let logs = self.folder.join(&folder);
        let graded = async {
            sandbox.reset_folder(LOGS).await?;
            run_tests(trial, step, sandbox, &logs, &mut recorder, variant.test_run()).await
        };
        let verdict = settle(graded.await, &recorder)?;
        self.note(trial, variant.describe("the agent's container"), &verdict, folder).await;
        Ok(verdict)
    }

    async fn note(
        &self,
        trial: &Trial<'_>,
        description: String,
        verdict: &Verdict,
        folder: String,
    ) {
        let reward = verdict.rewards.is_ok().then(|| score(trial, verdict));
        let reason = verdict.rewards.as_ref().err().map(|why| secret::redact(why).into_owned());
        let outcome = reason.clone().or(reward.map(|it| it.to_string())).unwrap_or_default();
        tracing::info!("{folder} ran {description}: {outcome}");
        self.runs.lock().await.checks.push(TamperingCheck { description, reward, reason, folder });
    }

    /// Makes the next run's folder, and a recorder that keeps the run out of the trial's figures.
    async fn begin(&self, trial: &Trial<'_>) -> Result<(String, Recorder), Failure> {
        let mut runs = self.runs.lock().await;
        runs.begun += 1;
        let folder = format!("{FOLDER}/{}", runs.begun);
        drop(runs);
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
            Self::Without(_) => format!("the tests, without the work, in {place}"),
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
