//! What a team is told of itself. Every figure here is from its own [`TeamStanding`].

use drydock_core::{Row, Standing};
use drydock_report::hosted::TeamStanding;
use jiff::Timestamp;

use super::api::{Budget, Choice, Entry, Quota, Team};
use super::state::Shown;

const QUEUED: &str = "queued";

impl Shown {
    pub fn team(&self, team: &str) -> Team {
        let Self { teams, boards, .. } = self;
        let (challenge, now) = (&teams.challenge, Timestamp::now());
        let quota = teams.quota(team, now).map(|quota| Quota {
            limit: quota.limit,
            used: quota.used,
            resets_at: quota.resets_at,
        });
        let current = challenge.phase_at(now);
        let phase = &challenge.phases[current];
        let limit = challenge.scoring(phase).participant_usd.filter(|_| !phase.is_hidden);
        let used_usd = self.standing(team, current).and_then(|it| it.used_usd).unwrap_or(0.0);
        let choice = teams.choice(team, now).map(|choice| Choice {
            phase: challenge.phases[choice.phase].name.clone(),
            entry: choice.entry.filter(|entry| self.can_go_on(*entry)),
            closes: challenge.phases[choice.phase].opens,
            can_change: !choice.is_over && !choice.is_fixed,
        });
        let takes_one =
            |index: &usize| challenge.phases.get(*index).is_some_and(|it| it.entry.is_some());
        let finals = (0..boards.phases.len()).filter(takes_one);
        Team {
            name: teams.shown_name(team).to_owned(),
            quota,
            budget: limit.map(|limit_usd| Budget { used_usd, limit_usd }),
            choice,
            entries: self.entries(team),
            finals: finals.flat_map(|phase| self.finalists(team, phase)).collect(),
        }
    }

    /// A team's entries, each in the phase that it was sent to.
    pub fn entries(&self, team: &str) -> Vec<Entry> {
        let of_number = |&number: &usize| {
            let phase = self.teams.phase_of(number);
            self.entry(number, phase, self.row_of(number), self.standing(team, phase))
        };
        let mut entries = Vec::from_iter(self.teams.entries_of(team).iter().map(of_number));
        // An entry that has yet to be planned may turn out better than the team's others.
        if entries.iter().any(|entry| entry.status == QUEUED) {
            let competes = [Standing::Scored, Standing::NotPicked].map(|it| it.to_string());
            for entry in entries.iter_mut().filter(|entry| competes.contains(&entry.status)) {
                entry.is_settled = false;
            }
        }
        entries
    }

    /// Whether a final would take this entry, as far as is known. If not, it takes the team's best.
    pub fn can_go_on(&self, number: usize) -> bool {
        self.is_unplanned(number) || self.row_of(number).is_some_and(|row| row.status.can_go_on())
    }

    /// Whether an entry is in the ledger, and no batch has planned it yet.
    pub fn is_unplanned(&self, number: usize) -> bool {
        self.teams.ledger.entries[number].withdrawn_in.is_none() && self.row_of(number).is_none()
    }

    fn standing(&self, team: &str, phase: usize) -> Option<&TeamStanding> {
        self.boards.phases.get(phase)?.teams.get(self.teams.shown_name(team))
    }

    fn row_of(&self, number: usize) -> Option<&Row> {
        let known =
            Some(&self.teams.ledger.entries[number]).filter(|it| it.withdrawn_in.is_none())?;
        let board = self.boards.phases.get(self.teams.phase_of(number))?;
        let rows = &board.teams.get(self.teams.sender_of(number))?.rows;
        rows.iter().find(|row| row.submission == known.sent.submission)
    }

    fn finalists(&self, team: &str, phase: usize) -> Vec<Entry> {
        let Some(standing) = self.standing(team, phase) else { return Vec::new() };
        let of_row = |row: &Row| {
            let is_it =
                |it: &&usize| self.teams.ledger.entries[**it].sent.submission == row.submission;
            let number = *self.teams.entries_of(team).iter().rfind(is_it)?;
            Some(self.entry(number, phase, Some(row), Some(standing)))
        };
        standing.rows.iter().filter_map(of_row).collect()
    }

    fn entry(
        &self,
        number: usize,
        phase: usize,
        row: Option<&Row>,
        standing: Option<&TeamStanding>,
    ) -> Entry {
        let known = &self.teams.ledger.entries[number];
        let (status, is_settled) = match row.map(|row| row.status) {
            None if known.withdrawn_in.is_some() => ("withdrawn".to_owned(), true),
            None => (QUEUED.to_owned(), false),
            Some(status @ Standing::Incomplete) => (status.to_string(), false),
            Some(status @ (Standing::Scored | Standing::NotPicked)) => {
                (status.to_string(), standing.is_some_and(|it| !it.is_being_scored))
            }
            Some(status) => (status.to_string(), true),
        };
        Entry {
            id: number,
            submission: known.sent.submission.clone(),
            hash: known.sent.hash.clone(),
            arrived_at: known.sent.arrived_at,
            phase: self.teams.challenge.phases[phase].name.clone(),
            status,
            reason: row.and_then(|row| row.reason.clone()),
            score: row.and_then(|row| row.score),
            rank: row.and_then(|row| row.rank),
            is_settled: is_settled && self.boards.progress.planned_changes >= self.changes,
        }
    }
}
