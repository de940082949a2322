//! A challenge with no files, whose trials end as a function says.

use std::path::Path;

use drydock_core::{
    Arrival, Contest, Entry, Flag, IntakeResult, JobResults, Listing, Outcomes, Plan, PlannedTask,
    Roster, Row, Scoring, Settings, Slot, TrialOutcome, Usage, Validity, leaderboard,
};

/// A plan whose entries belong to these `teams`, earliest first. An entry is named `TEAM/INDEX`.
pub fn plan(teams: &[impl AsRef<str>], tasks: usize, attempts: u32, scoring: Scoring) -> Plan {
    let mut roster = Roster { scoring, hold_on: vec![Flag::Tampered], ..Roster::default() };
    let mut entries = Vec::new();
    for (index, team) in teams.iter().map(AsRef::as_ref).enumerate() {
        let (name, hash) = (format!("{team}/{index}"), format!("{index:016}"));
        let is_contested = teams.iter().filter(|it| it.as_ref() == team).count() > 1;
        let listing = Listing::new(team, &name, IntakeResult::Hash(hash.clone()));
        roster.submissions.push(Listing { is_contested, ..listing });
        roster.arrivals.push(Arrival {
            participant: team.into(),
            submission: name.clone(),
            hash: hash.clone(),
        });
        entries.push(Entry { name, hash, ..Entry::default() });
    }
    let task = |index| PlannedTask { name: format!("task-{index}"), ..PlannedTask::default() };
    let plan = Plan::new(attempts, Settings::default(), (0..tasks).map(task).collect(), entries);
    Plan { challenge: Some(roster), ..plan }
}

/// A trial that earned `points` and cost a dollar.
pub fn earned(points: f64) -> TrialOutcome {
    TrialOutcome {
        validity: Validity::Settled,
        points: Some(points),
        is_graded: true,
        is_charged: true,
        usage: Usage { cost_usd: Some(1.0), ..Usage::default() },
        ..TrialOutcome::default()
    }
}

pub struct Played {
    pub trials: usize,
    pub rows: Vec<Row>,
    pub results: JobResults,
}

/// Runs rounds as the scheduler does, until no trial is wanted.
pub fn play(plan: Plan, trial: impl FnMut(Slot) -> TrialOutcome) -> Played {
    let outcomes = Outcomes::new(&plan);
    play_on(plan, outcomes, trial)
}

pub fn play_on(
    plan: Plan,
    outcomes: Outcomes,
    mut trial: impl FnMut(Slot) -> TrialOutcome,
) -> Played {
    let mut contest = Contest::new(&plan, outcomes);
    let mut trials = 0;
    loop {
        let round = contest.next_round(&plan);
        if round.is_empty() {
            let results = JobResults::abridged(plan, Path::new("no job"), contest);
            return Played { trials, rows: leaderboard(&results), results };
        }
        let mut spent = contest.spent_usd.clone();
        for slot in round {
            let entry = &contest.entries[slot.entry as usize];
            if spent[entry.team] < entry.spending_cap_usd {
                let outcome = trial(slot);
                spent[entry.team] += outcome.charge_usd();
                contest.outcomes.set(slot, outcome);
                trials += 1;
            }
        }
        contest.update(&plan);
    }
}

impl Played {
    /// Each row as "rank submission status score".
    pub fn board(&self) -> Vec<String> {
        let shown = |it: Option<String>| it.unwrap_or("-".to_owned());
        let line = |row: &Row| {
            let (rank, score) =
                (row.rank.map(|it| it.to_string()), row.score.map(|it| format!("{it:.2}")));
            format!("{} {} {} {}", shown(rank), row.submission, row.status, shown(score))
        };
        self.rows.iter().map(line).collect()
    }
}
