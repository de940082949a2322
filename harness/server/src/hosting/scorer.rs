//! Runs a batch whenever there is news, and again after one that could not finish.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use drydock_core::{Event, Events, JobResults, secret, why};
use drydock_runner::{CancellationToken, ChallengeError, JobOutcome, RunOptions, read_exchanges};
use jiff::Timestamp;

use super::api::ScoringState;
use super::cached::stamp;
use super::state::{News, Shared};

/// How often to look for the organizer's edits, and for a phase that has opened.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// The pause after a batch that could not finish. It doubles each time.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// The longest pause after tasks have failed their check, which is slow and leaves files behind.
const MAX_PAUSE_AFTER_CHECK: Duration = Duration::from_secs(3600);
const MAX_WARNINGS: usize = 100;

#[derive(Clone, Default)]
pub struct Scoring {
    pub state: ScoringState,
    /// Why the last batch could not finish.
    pub problem: Option<String>,
    pub warnings: Vec<String>,
    pub progress: Progress,
    /// The warnings of the batch before, which the terminal has had already.
    known_warnings: Vec<String>,
}

/// How much of the news the jobs' folders have.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Progress {
    /// How many of the [`News::changes`] are in their plans.
    pub planned_changes: u64,
    /// What the last complete batch began with.
    pub scored: Option<News>,
}

enum BatchEnd {
    Complete,
    /// There was news, or the server is stopping.
    GaveWay,
    /// Holds why, and the longest pause before another try.
    Stalled(String, Duration),
}

/// Returns once the server is told to stop, and its containers are gone.
pub async fn run(shared: &Arc<Shared>) {
    let cancel = &shared.options.cancel;
    let mut pause = FIRST_PAUSE;
    while !cancel.is_cancelled() {
        // The last uploads of a phase are entered before the next phase takes its entries from it.
        let now = Timestamp::now();
        shared.ledger_queue.drain().await;
        let seen = Seen { news: *shared.news.borrow(), files: files_stamp(shared, now) };
        let challenge = shared.challenge();
        let phase = challenge.phases[challenge.phase_at(now)].name.clone();

        let replan = CancellationToken::new();
        let ask_to_replan = async {
            seen.until_there_is_news(shared).await;
            replan.cancel();
            std::future::pending().await
        };
        let end = tokio::select! {
            end = run_batch(shared, phase, seen.news, &replan) => end,
            never = ask_to_replan => never,
        };
        let wait = match end {
            BatchEnd::GaveWay => continue,
            BatchEnd::Complete => {
                note_complete(shared, seen.news);
                pause = FIRST_PAUSE;
                Duration::MAX
            }
            BatchEnd::Stalled(problem, longest_pause) => {
                note_problem(shared, problem);
                let wait = pause.min(longest_pause);
                pause = 2 * wait;
                wait
            }
        };
        let next = tokio::time::timeout(wait, seen.until_there_is_news(shared));
        _ = cancel.run_until_cancelled(next).await;
    }
    shared.hosted.until_idle().await;
}

/// What a batch knew when it began.
struct Seen {
    news: News,
    files: u64,
}

impl Seen {
    async fn until_there_is_news(&self, shared: &Shared) {
        let mut news = shared.news.subscribe();
        while *news.borrow_and_update() == self.news {
            if tokio::time::timeout(LOOK_INTERVAL, news.changed()).await.is_err()
                && files_stamp(shared, Timestamp::now()) != self.files
            {
                shared.announce_change();
            }
        }
    }
}

/// It changes with the settings, with the phase, and when a submission comes or goes by hand.
fn files_stamp(shared: &Shared, now: Timestamp) -> u64 {
    let challenge = shared.challenge();
    let listed = std::fs::read_dir(&challenge.submissions).into_iter().flatten().flatten();
    let listed = listed.filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."));
    let submissions = listed.map(|it| stamp([it.path()])).fold(0, u64::wrapping_add);
    submissions.wrapping_add(shared.settings_stamp()).wrapping_add(challenge.phase_at(now) as u64)
}

async fn run_batch(
    shared: &Arc<Shared>,
    phase: Option<String>,
    news: News,
    replan: &CancellationToken,
) -> BatchEnd {
    shared.scoring.send_modify(|scoring| {
        // A server that is stalled stays so until a trial shows that it is not.
        if scoring.state == ScoringState::Idle {
            scoring.state = ScoringState::Working;
        }
        scoring.known_warnings = std::mem::take(&mut scoring.warnings);
    });
    let options = RunOptions { events: listener(shared, news), ..shared.options.clone() };
    let outcome = shared.hosted.run_batch(phase, replan.clone(), options).await;
    if shared.options.cancel.is_cancelled() {
        return BatchEnd::GaveWay;
    }
    let JobOutcome { results, stop_reason, mut earlier_phases } = match outcome {
        Ok(outcome) => outcome,
        Err(error) => return stalled_by(&error),
    };
    shared.scoring.send_modify(|it| it.progress.planned_changes = news.changes);
    if replan.is_cancelled() && stop_reason.is_none() {
        return BatchEnd::GaveWay;
    }
    let problem = stop_reason.or_else(|| why_incomplete(&results));
    earlier_phases.push(results);
    let written = write_reports(shared, earlier_phases).await;
    let unwritten = written.err().map(|it| format!("the reports cannot be written: {it:#}"));
    problem.or(unwritten).map_or(BatchEnd::Complete, |why| BatchEnd::Stalled(why, MAX_PAUSE))
}

/// Notes what the organizer's page needs of a batch's events, and passes them on.
fn listener(shared: &Arc<Shared>, news: News) -> Events {
    let (scoring, events) = (shared.scoring.clone(), shared.options.events.clone());
    Events::to(move |event| {
        let mut is_repeated = false;
        match &event {
            Event::Warning { message } => scoring.send_modify(|scoring| {
                is_repeated = scoring.known_warnings.contains(message);
                if scoring.warnings.len() < MAX_WARNINGS && !scoring.warnings.contains(message) {
                    scoring.warnings.push(message.clone());
                }
            }),
            Event::TrialsPlanned { count: Some(_) } => {
                scoring.send_modify(|it| it.progress.planned_changes = news.changes);
            }
            Event::Phase { phase: drydock_core::Phase::Agent, .. } => {
                scoring.send_modify(|it| (it.state, it.problem) = (ScoringState::Working, None));
            }
            _ => {}
        }
        if !is_repeated {
            events.send(event);
        }
    })
}

fn stalled_by(error: &anyhow::Error) -> BatchEnd {
    if let Some(ChallengeError::UnfairTasks(tasks)) = error.downcast_ref() {
        return BatchEnd::Stalled(format!("{error}:\n{}", tasks.join("\n")), MAX_PAUSE_AFTER_CHECK);
    }
    BatchEnd::Stalled(format!("{error:#}"), MAX_PAUSE)
}

fn why_incomplete(results: &JobResults) -> Option<String> {
    if results.is_complete() {
        return None;
    }
    let mut failed = results.records().filter(|record| !record.status.is_settled());
    let of_trial = failed.find_map(|record| Some(format!("{}: {}", record.name, why(record)?)));
    let mut unchecked = results.plan.challenge.iter().flat_map(|roster| roster.unchecked());
    let of_entry = unchecked.next().map(|it| format!("{} could not be checked", it.submission));
    Some(of_trial.or(of_entry).unwrap_or_else(|| "some trials have no result".to_owned()))
}

async fn write_reports(shared: &Arc<Shared>, phases: Vec<JobResults>) -> Result<()> {
    let shared = shared.clone();
    let write = move |results: &JobResults| {
        let _lock = shared.hosted.lock_job(&results.path)?;
        drydock_report::write_files(results, false, read_exchanges)
    };
    tokio::task::spawn_blocking(move || phases.iter().try_for_each(write)).await?
}

fn note_complete(shared: &Shared, news: News) {
    shared.scoring.send_modify(|scoring| {
        scoring.state = ScoringState::Idle;
        scoring.problem = None;
        scoring.progress.scored = Some(news);
    });
}

fn note_problem(shared: &Shared, problem: String) {
    let problem = secret::redact(&problem).into_owned();
    if shared.scoring.borrow().problem.as_ref() != Some(&problem) {
        shared
            .options
            .events
            .warn(format!("scoring is stalled, and will be tried again: {problem}"));
    }
    shared
        .scoring
        .send_modify(|it| (it.state, it.problem) = (ScoringState::Stalled, Some(problem)));
}
