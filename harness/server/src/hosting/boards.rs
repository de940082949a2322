//! Keeps each phase's leaderboard ready to send. It is read from the job's folder, as a report's is, so it
//! also shows what a `drydock batch` has done there. A request never waits for it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use drydock_core::{Contest, JobResults, Ledger, Outcomes, PhaseInfo, Plan};
use drydock_report::hosted::{PublicBoard, TeamStanding, team_standings};
use drydock_runner::inputs::challenge::{Challenge, Teams};

use super::api::Leaderboard;
use super::cached::stamp;
use super::document::Document;
use super::error::{Answer, Refusal};
use super::overview::PhaseOverview;
use super::scorer::Progress;
use super::state::Shared;
use crate::folder::JOB_FILES;

/// Between two looks at the folders, the loop rests ten times as long as the last took, within these bounds.
const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// The boards are read at least this often, in case a change has left the folders' times as they were.
const MAX_AGE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Boards {
    /// One for each phase that has opened.
    pub phases: Vec<Board>,
    /// How much of the news they have.
    pub progress: Progress,
}

pub struct Board {
    pub name: Option<String>,
    /// `None` until the phase's job has begun. No trial is listed.
    pub results: Option<JobResults>,
    pub teams: HashMap<String, TeamStanding>,
    pub overview: Option<PhaseOverview>,
    /// The public form with `complete` false and, if no trial is left to run, with it true.
    unfinished: Document,
    finished: Option<Document>,
}

impl Boards {
    /// The index of the phase `named`, or else of the last whose job has begun.
    pub fn find(&self, named: Option<&str>) -> Answer<usize> {
        let Some(named) = named else {
            return Ok(self.phases.iter().rposition(|it| it.results.is_some()).unwrap_or(0));
        };
        let found = self.phases.iter().position(|it| it.name.as_deref() == Some(named));
        found.ok_or_else(|| Refusal::missing("phase, or it has not opened"))
    }

    /// The public form of a phase's leaderboard.
    pub fn public(&self, shared: &Shared, named: Option<&str>) -> Answer<Document> {
        let index = self.find(named)?;
        let board = &self.phases[index];
        // A batch goes on to a later phase only once this one is complete.
        let is_over = self.phases.get(index + 1).is_some_and(|next| next.results.is_some());
        let is_current = is_over || self.progress.scored == Some(*shared.news.borrow());
        Ok(board.finished.as_ref().filter(|_| is_current).unwrap_or(&board.unfinished).clone())
    }
}

impl Board {
    fn read(challenge: &Challenge, index: usize, job: Option<(PathBuf, Plan)>) -> Result<Self> {
        let results = job.map(|(folder, plan)| {
            let contest = Contest::new(&plan, Outcomes::read(&plan, &folder));
            JobResults::abridged(plan, &folder, contest)
        });
        let public = results.clone().map(PublicBoard::of).transpose()?.unwrap_or_default();
        let phase = &challenge.phases[index];
        let info = |name| PhaseInfo { name, closes: phase.closes, is_hidden: phase.is_hidden };
        let document = |complete| {
            Document::of(&Leaderboard {
                phase: phase.name.clone().map(info),
                complete,
                tie_break: challenge.scoring(phase).tie_break,
                attempts: phase.attempts,
                reward_range: challenge.settings().reward_range.unwrap_or([0.0, 1.0]),
                score_digits: public.score_digits,
                notes: &public.notes,
                leaderboard: &public.rows,
            })
        };
        let is_complete = results.as_ref().is_some_and(JobResults::is_complete);
        Ok(Self {
            name: phase.name.clone(),
            unfinished: document(false)?,
            finished: is_complete.then(|| document(true)).transpose()?,
            teams: results.clone().map(team_standings).unwrap_or_default(),
            overview: results.as_ref().map(PhaseOverview::of),
            results,
        })
    }
}

/// Reads the ledger and every phase's job, and shows them from now on.
pub fn refresh(shared: &Shared) -> Result<()> {
    let progress = shared.scoring.borrow().progress;
    let challenge = shared.challenge();
    let teams = Teams::new(challenge.clone(), Ledger::read(&shared.hosted.ledger_folder)?);
    let opened = challenge.phase_at(jiff::Timestamp::now()) + 1;
    let jobs = shared.hosted.phase_jobs(&teams)?.into_iter().take(opened).enumerate();
    let phases = jobs.map(|(index, mut job)| {
        // A job's plan says whether it is hidden, and the organizer's file may be ahead of that.
        let roster = job.as_mut().and_then(|(_, plan)| plan.challenge.as_mut());
        if let Some(roster) = roster.filter(|_| challenge.phases[index].is_hidden) {
            let name = challenge.phases[index].name.clone().unwrap_or_default();
            roster.phase = Some(PhaseInfo { name, closes: None, is_hidden: true });
        }
        Board::read(&challenge, index, job)
    });
    let boards = Arc::new(Boards { phases: phases.collect::<Result<_>>()?, progress });
    shared.show_teams(teams);
    shared.shown.send_modify(|shown| shown.boards = boards);
    Ok(())
}

/// Refreshes the boards whenever their files change. It never returns.
pub async fn keep_fresh(shared: &Arc<Shared>) {
    let (mut known, mut read_at) = (None, Instant::now());
    let mut last_error = None;
    loop {
        let began = Instant::now();
        let now = Some(state_of(shared));
        if now != known || read_at.elapsed() > MAX_AGE {
            (known, read_at) = (now, began);
            let own = shared.clone();
            let refreshed = tokio::task::spawn_blocking(move || refresh(&own)).await;
            let error = refreshed.map_err(Into::into).and_then(|it| it).err();
            let error = error.map(|it| format!("the leaderboard cannot be updated: {it:#}"));
            if let Some(error) = error.clone().filter(|_| error != last_error) {
                shared.options.events.warn(error);
            }
            last_error = error;
        }
        tokio::time::sleep((10 * began.elapsed()).clamp(MIN_PAUSE, MAX_PAUSE)).await;
    }
}

/// It changes whenever [`refresh`] would read something else.
fn state_of(shared: &Shared) -> impl PartialEq + use<> {
    let jobs_dir = &shared.hosted.destination.jobs_dir;
    let files_of = |job: &Path| stamp(JOB_FILES.iter().chain([&""]).map(|file| job.join(file)));
    let teams = shared.shown().teams;
    let jobs = teams.ledger.jobs().map(|start| files_of(&jobs_dir.join(&start.job)));
    let ledger = stamp([Ledger::file_in(&shared.hosted.ledger_folder)]);
    let phase = shared.challenge().phase_at(jiff::Timestamp::now());
    let progress = shared.scoring.borrow().progress;
    (Vec::from_iter(jobs), ledger, shared.settings_stamp(), phase, progress)
}
