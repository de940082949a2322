//! Runs trials in front of a user: progress, Ctrl-C, the summary and the exit code.

use std::sync::Arc;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{
    Exit,
    execute::{self, Args},
    print,
    progress::Progress,
    say,
};
use crate::{
    engine::Engine,
    event::Events,
    job::{Conditions, Job},
    report,
    results::{Flag, JobFolder, Results},
};

pub struct Session<'a> {
    args: &'a Args,
    engine: Engine,
    cancel: CancellationToken,
}

impl<'a> Session<'a> {
    pub async fn open(args: &'a Args) -> Result<Self> {
        let engine = execute::connect().await?;
        for limit in &engine.about.unenforced {
            say(format!(
                "warning: this engine cannot enforce {limit} limits, which can change scores"
            ));
        }
        Ok(Self { args, engine, cancel: on_interrupt()? })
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
    pub async fn execute(&self, job: Job, folder: JobFolder) -> Result<Exit> {
        folder.write_plan(&job.plan)?;
        let before = Results::load(&folder.path)?;
        folder.write_summary(&before)?;
        let (missing, folder) = (before.missing(), Arc::new(folder));
        drop(before);
        let halt = self
            .watch(Some(missing.len()), async |conditions| {
                job.run(missing, folder.clone(), conditions).await
            })
            .await;

        let results = Results::load(&folder.path)?;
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

fn gate(results: &Results, min_score: Option<f64>) -> Exit {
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
