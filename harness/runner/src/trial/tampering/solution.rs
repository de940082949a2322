//! The reference solution's run, with which a doubtful trial is compared. A job makes it at most
//! once for each task, and only when a trial needs it.

use std::collections::BTreeMap;

use drydock_core::{Blame, Events, Failure, make_step_folder};
use drydock_sandbox::downloads::Reference;
use futures_util::future::BoxFuture;
use tempfile::TempDir;
use tokio::sync::OnceCell;
use tracing::Instrument;

use super::Observed;
use super::altered_tests::Files;
use crate::agent::Agent;
use crate::request::RunOptions;
use crate::trial::context::Trial;
use crate::trial::recorder::{Recorder, new_record};
use crate::trial::{downloads, steps};

#[derive(Default)]
pub struct Solution {
    run: OnceCell<Run>,
    /// The tests in the task's project, as its first trial found them.
    pub(super) project_tests: OnceCell<Files>,
}

struct Run {
    /// The shared steps in which it earned something.
    steps: BTreeMap<usize, Observed>,
    _folder: TempDir,
}

impl Solution {
    /// What the solution did in `step`, if this job knows that already.
    pub fn known(&self, step: usize) -> Option<Option<&Observed>> {
        self.run.get().map(|run| run.steps.get(&step))
    }

    /// What the solution did in `step`, or `None` if there is no solution that earns anything there.
    pub async fn get(&self, trial: &Trial<'_>, step: usize) -> Result<Option<&Observed>, Failure> {
        let run = self.run.get_or_try_init(|| run(trial)).await?;
        Ok(run.steps.get(&step))
    }
}

/// The future is boxed since it runs a trial from within a trial.
fn run<'a>(trial: &'a Trial<'a>) -> BoxFuture<'a, Result<Run, Failure>> {
    let run = async move {
        let folder = tempfile::tempdir()?;
        if !trial.task.has_solution() {
            return Ok(Run { steps: BTreeMap::new(), _folder: folder });
        }
        let task = &trial.task.name;
        trial.options.events.preparing(format!("running the solution of {task}, for comparison"));
        let options =
            RunOptions { events: Events::default(), keep: false, ..trial.options.clone() };
        let trial = &trial.without_agent(&options);
        let mut recorder = Recorder::new(new_record(trial.job, trial.planned, None), None);
        recorder.downloads = downloads::open_replay(trial).await?;
        recorder.observed = Some(BTreeMap::new());
        make_step_folder(folder.path())?;
        let oracle = Agent::reference(Reference::Oracle)?;
        match steps::run(trial, &oracle, folder.path(), &mut recorder).await {
            Err(failure) if failure.blame() != Blame::Agent => return Err(failure),
            _ => {}
        }
        // A busy machine must not make the whole job take the task for one with no solution.
        if let Some(starved) = recorder.starved.filter(|_| !trial.is_pass(recorder.record.reward)) {
            return Err(starved);
        }
        Ok(Run { steps: recorder.observed.unwrap_or_default(), _folder: folder })
    };
    Box::pin(run.instrument(tracing::info_span!("solution")))
}
