//! Runs trials in front of a user: progress, Ctrl-C, the summary and the exit code.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use futures_util::future::{join_all, join3};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{
    Exit,
    execute::{self, Args},
    print,
    progress::Progress,
    say,
};
use drydock_core::{
    event::Events,
    placement::Placement,
    results::{Flag, JobFolder, JobResults, Plan},
    text,
};
use drydock_inputs::task::Task;
use drydock_report;
use drydock_runner::{
    agent::{Agent, AgentImage},
    job::{Conditions, Job},
    trial::TrialImages,
};
use drydock_sandbox::{engine::Engine, images::Images};

pub struct Session<'a> {
    args: &'a Args,
    placement: Placement,
    engine: Engine,
    cancel: CancellationToken,
}

impl<'a> Session<'a> {
    /// A session for `tasks`. What `args` leaves unsaid about the engine is as it was `before`.
    pub async fn open(args: &'a Args, tasks: &[Task], before: Option<&Plan>) -> Result<Self> {
        let before = before.and_then(|plan| plan.cluster.clone()).unwrap_or_default();
        let placement = args.placement.clone().or(before);
        let engine = execute::connect(&placement, tasks, args.keep).await?;
        for limit in engine.machine().iter().flat_map(|machine| &machine.unenforced) {
            say(format!(
                "warning: this engine cannot enforce {limit} limits, which can change scores"
            ));
        }
        Ok(Self { args, placement, engine, cancel: on_interrupt()? })
    }

    /// `--build-only`: gets every image that `tasks` and `agents` need.
    pub async fn build(&self, tasks: &[Task], agents: &[Agent]) -> Result<Exit> {
        let build = async |Conditions { engine, events, force_build, cancel, .. }| {
            let images = Images::new(engine.clone(), events, force_build);
            let guest = async {
                let Some(registry) = engine.registry() else { return Ok(()) };
                registry.guest().await.map(drop)
            };
            let tasks = join_all(tasks.iter().map(|task| TrialImages::gather(&images, task, None)));
            let agents = join_all(agents.iter().map(|agent| agent.readiness(&images)));
            let built = cancel.run_until_cancelled(join3(guest, tasks, agents)).await;
            engine.wait_for_background().await;
            built
        };
        let Some((guest, casts, readiness)) = self.watch(Some(0), build).await else {
            return Ok(Exit::Interrupted);
        };
        let mut faults = Vec::from_iter(guest.err());
        faults.extend(casts.into_iter().filter_map(Result::err));
        for (agent, readiness) in agents.iter().zip(readiness) {
            match readiness {
                Ok(AgentImage::Unloadable(why)) => {
                    say(format!("warning: {} will fail to load: {why}", agent.entry.name));
                }
                other => faults.extend(other.err()),
            }
        }
        let faults = BTreeSet::from_iter(faults.iter().map(|fault| format!("error: {fault:#}")));
        if !faults.is_empty() {
            faults.into_iter().for_each(say);
            return Ok(Exit::Incomplete);
        }
        let (tasks, agents) =
            (text::count(tasks.len(), "task"), text::count(agents.len(), "agent"));
        say(format!("The images of {tasks} and {agents} are ready."));
        Ok(Exit::Done)
    }

    /// Shows the progress of `work`, which runs `trials` trials if that is known.
    pub async fn watch<T>(
        &self,
        trials: Option<usize>,
        work: impl AsyncFnOnce(Conditions) -> T,
    ) -> T {
        let (events, received) = Events::channel();
        let conditions = Conditions {
            engine: self.engine.clone(),
            concurrency: self.args.n_concurrent,
            force_build: self.args.force_build,
            keep: self.args.keep,
            events,
            cancel: self.cancel.clone(),
        };
        tokio::join!(
            work(conditions),
            Progress::new(trials, self.args.quiet).show(received, &self.cancel)
        )
        .0
    }

    /// The exit code of work that was left undone.
    pub fn unfinished(&self) -> Exit {
        if self.cancel.is_cancelled() { Exit::Interrupted } else { Exit::Incomplete }
    }

    /// Runs whatever the job lacks, and prints its results.
    pub async fn execute(&self, mut job: Job, folder: JobFolder) -> Result<Exit> {
        job.plan.cluster = Some(self.placement.clone()).filter(Placement::is_cluster);
        folder.write_plan(&job.plan)?;
        let before = JobResults::load(&folder.path)?;
        folder.write_summary(&before)?;
        let (missing, folder) = (before.missing(), Arc::new(folder));
        drop(before);
        let halt = self
            .watch(Some(missing.len()), async |conditions| {
                job.run(missing, folder.clone(), conditions).await
            })
            .await;

        let results = JobResults::load(&folder.path)?;
        let saved = folder.tidy().and_then(|()| folder.write_summary(&results));
        let saved = saved.and_then(|()| report::write_files(&results));
        print(if self.args.json { report::json(&results)? } else { report::table(&results) });
        if let Some(reason) = halt.or(saved.err().map(|error| format!("{error:#}"))) {
            say(format!("error: the job stopped: {reason}"));
        }
        Ok(if results.is_complete() {
            gate(&results, self.args.min_score)
        } else {
            self.unfinished()
        })
    }
}

fn gate(results: &JobResults, min_score: Option<f64>) -> Exit {
    if let Some(how) =
        results.records().find_map(|record| record.flags.get(&Flag::ReplayMismatch)?.first())
    {
        say(format!("error: the replay departed from its record: {how}"));
        return Exit::CheckFailed;
    }
    // A mean such as 0.7 may come out a rounding error short.
    match results.score().zip(min_score).filter(|(score, least)| *score < least - 1e-9) {
        Some((score, least)) => {
            say(format!("error: the score {score:.3} is below --min-score {least}"));
            Exit::CheckFailed
        }
        None => Exit::Done,
    }
}

/// The first Ctrl-C or TERM cancels the token. A second exits at once.
fn on_interrupt() -> Result<CancellationToken> {
    let cancel = CancellationToken::new();
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let token = cancel.clone();
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        token.cancel();
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        std::process::exit(Exit::Interrupted as i32);
    });
    Ok(cancel)
}
