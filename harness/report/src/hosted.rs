//! What a challenge's server shows of one phase, to the public and to each team. The figures and the
//! limits on them are those of `--public` and `--participant`.

use std::collections::HashMap;

use anyhow::Result;
use drydock_core::{JobResults, Row, rows_by_participant, score_digits};

use crate::audience::Audience;
pub use crate::html::hosting_page as page;
use crate::sheet::ranking_notes;
pub use crate::summary::LeaderboardRow;
use crate::summary::standings;
use crate::text::owners;

/// A leaderboard that anybody may see.
#[derive(Default)]
pub struct PublicBoard {
    /// The `leaderboard` of `--json`.
    pub rows: Vec<LeaderboardRow>,
    /// How many decimal places tell its scores apart.
    pub score_digits: usize,
    /// How the rows are ranked, in words.
    pub notes: Vec<String>,
}

impl PublicBoard {
    /// The board of a challenge's job. `results` need list no trial.
    pub fn of(mut results: JobResults) -> Result<Self> {
        Audience::Public.restrict(&mut results)?;
        let rows = standings(&results);
        let notes = ranking_notes(&results, &rows);
        Ok(Self { score_digits: score_digits(rows.iter().map(|it| &it.row)), notes, rows })
    }
}

/// What one team may know of its own entries in a phase.
#[derive(Default)]
pub struct TeamStanding {
    /// A row for each of them.
    pub rows: Vec<Row>,
    /// What it has used of its budget. A hidden phase does not tell.
    pub used_usd: Option<f64>,
    /// Some of its trials are running or waiting.
    pub is_being_scored: bool,
}

/// The standing of each team in a challenge's job, by its name. `results` need list no trial.
pub fn team_standings(mut results: JobResults) -> HashMap<String, TeamStanding> {
    Audience::Participant(String::new()).remove_what_is_the_owner_s(&mut results);
    let with_rows = |(name, rows)| (name, TeamStanding { rows, ..TeamStanding::default() });
    let mut teams: HashMap<_, _> =
        rows_by_participant(&results).into_iter().map(with_rows).collect();
    let Some(contest) = &results.contest else { return teams };
    for (entry, owner) in owners(&results).into_iter().enumerate() {
        let Some(team) = owner.and_then(|it| teams.get_mut(&it.participant)) else { continue };
        let used_usd = contest.spent_usd[contest.entries[entry].team];
        team.used_usd = (!results.visibility.hides_usage).then_some(used_usd);
        team.is_being_scored |= !contest.wanted(&results.plan, entry).is_empty();
    }
    teams
}
