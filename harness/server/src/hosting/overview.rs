//! What the organizer is told: the queue, the spending, and the entries that await a ruling.

use std::collections::BTreeMap;

use anyhow::Result;
use drydock_core::{
    Contest, JobResults, LedgerRuling, Role, Row, Stage, Standing, TokenHolder, TrialRecord,
    WrittenRuling, every_row,
};
use drydock_runner::RunningTrial;

use super::api::{Held, NewRuling, Overview, Queued, Ruling, Running, Spending, TeamListing};
use super::state::Shared;

/// How many of the trials that hold an entry are read for their evidence.
const MAX_HELD_TRIALS: usize = 10;

/// The parts of an [`Overview`] that come from one phase's job.
pub struct PhaseOverview {
    pub queue: Vec<Queued>,
    pub spending: Spending,
    pub held: Vec<Held>,
}

impl PhaseOverview {
    pub fn of(results: &JobResults) -> Self {
        let plan = &results.plan;
        let roster = plan.challenge.as_ref();
        let phase = roster.and_then(|it| it.phase.as_ref()).map(|it| it.name.clone());
        let job = results.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut queue = Vec::new();
        let mut by_participant = BTreeMap::new();
        let owners = roster.into_iter().flat_map(|roster| roster.owners_of(&plan.entries));
        for (entry, owner) in owners.enumerate() {
            let (Some(owner), Some(contest)) = (owner, &results.contest) else { continue };
            let used_usd = contest.spent_usd[contest.entries[entry].team];
            by_participant.insert(owner.participant.clone(), used_usd);
            queue.extend(trials_left(results, contest, entry).map(|left| Queued {
                participant: owner.participant.clone(),
                submission: owner.submission.clone(),
                phase: phase.clone(),
                trials_left: Some(left),
            }));
        }
        let with_evidence = |row: Row| {
            let mut listings = roster.into_iter().flat_map(|roster| &roster.submissions);
            let listing = listings.find(|it| it.submission == row.submission);
            Held {
                findings: listing.map(|it| it.findings.clone()).unwrap_or_default(),
                trials: flags_of(results, &row.held_trials),
                participant: row.participant,
                submission: row.submission,
                reason: row.reason,
                phase: phase.clone(),
                job: job.clone(),
            }
        };
        let held = every_row(results).into_iter().filter(|row| row.status == Standing::Held);
        let held = held.map(with_evidence).collect();
        let spent_usd = results.metered.map(|it| it.spent_usd);
        let limit_usd = plan.settings.model.as_ref().and_then(|model| model.job_cost_limit_usd);
        Self {
            queue,
            held,
            spending: Spending { phase, job, spent_usd, limit_usd, by_participant },
        }
    }
}

fn trials_left(results: &JobResults, contest: &Contest, entry: usize) -> Option<usize> {
    let progress = &contest.entries[entry];
    let left = match progress.stage {
        Stage::Running => contest.missing(&results.plan, entry, progress.series),
        _ => contest.wanted(&results.plan, entry).len(),
    };
    (left > 0).then_some(left)
}

fn flags_of(
    results: &JobResults,
    trials: &[String],
) -> BTreeMap<String, BTreeMap<String, Vec<String>>> {
    let read = |name: &String| {
        let flags = TrialRecord::read(&results.path.join(name))?.flags.into_iter();
        Some((name.clone(), flags.map(|(flag, causes)| (flag.to_string(), causes)).collect()))
    };
    trials.iter().take(MAX_HELD_TRIALS).filter_map(read).collect()
}

pub fn overview(shared: &Shared) -> Result<Overview> {
    let shown = shared.shown();
    let teams = &shown.teams;
    let phases = || shown.boards.phases.iter().flat_map(|board| &board.overview);
    let unplanned = (0..teams.ledger.entries.len()).filter(|number| shown.is_unplanned(*number));
    let unplanned = unplanned.map(|number| Queued {
        participant: teams.sender_of(number).to_owned(),
        submission: teams.ledger.entries[number].sent.submission.clone(),
        phase: teams.challenge.phases[teams.phase_of(number)].name.clone(),
        trials_left: None,
    });
    // An entry that is held in one phase is listed again in the next, with nothing more to rule on.
    let mut held = Vec::<Held>::new();
    for entry in phases().flat_map(|phase| &phase.held) {
        if held.iter().all(|earlier| earlier.submission != entry.submission) {
            held.push(entry.clone());
        }
    }
    let mut running = shared.hosted.running_trials();
    running.sort_by_key(|trial| trial.started_at);
    let listing = |holder: &TokenHolder| TeamListing {
        name: holder.name.clone(),
        is_revoked: holder.revoked_at.is_some(),
        entries: teams.entries_of(&holder.name).len(),
    };
    let tokens = shared.tokens()?;
    let scoring = shared.scoring.borrow().clone();
    Ok(Overview {
        scoring: scoring.state,
        problem: scoring.problem,
        warnings: scoring.warnings,
        queue: phases().flat_map(|phase| phase.queue.clone()).chain(unplanned).collect(),
        running: running.into_iter().map(Running::from).collect(),
        spending: phases().map(|phase| phase.spending.clone()).collect(),
        held,
        rulings: teams.ledger.rulings.iter().map(Ruling::from).collect(),
        teams: tokens.holders.iter().filter(|it| it.role == Role::Team).map(listing).collect(),
    })
}

impl From<RunningTrial> for Running {
    fn from(trial: RunningTrial) -> Self {
        let RunningTrial { name, participant, submission, task, started_at, .. } = trial;
        Self { trial: name, participant, submission, task, started_at }
    }
}

impl From<&LedgerRuling> for Ruling {
    fn from(LedgerRuling { written, at, ruled_in, via_server, .. }: &LedgerRuling) -> Self {
        let WrittenRuling { participant, submission, trial, phase, verdict, reason } =
            written.clone();
        let ruling = NewRuling { participant, submission, trial, phase, verdict, reason };
        Self { id: *ruled_in, at: *at, via_server: *via_server, ruling }
    }
}
