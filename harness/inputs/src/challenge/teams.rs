//! A challenge as its server sees it between batches: what each team has sent, may still send and has
//! chosen. Choices and rulings that come through the server are entered here.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use drydock_core::{Ledger, LedgerEvent, WrittenRuling};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::config::Challenge;
use super::finalists::{choices, teams_choices};
use super::phases::EntryRule;
use super::placement::{Place, place_all};
use super::rulings::{self, KnownTrials, Rulings};
use crate::submission::Refusal;

/// Why the server does not do what it is asked. Nothing has been stored.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    /// An upload breaks a rule for submissions.
    #[error(transparent)]
    Rejected(Refusal),
    /// No phase takes entries, since this deadline.
    #[error("it arrived after the deadline of {0:.0}")]
    Late(Timestamp),
    /// The team has sent all of today's entries.
    #[error("today's quota of {} is used; it starts again at {:.0}", .0.limit, .0.resets_at)]
    OverQuota(Quota),
    /// The phase has no quota, and the team has sent all that the server takes in a day.
    #[error("a team may send at most {0} in 24 hours")]
    NoRoom(String),
    /// The request makes no sense, whatever the state of the challenge.
    #[error("{0}")]
    Invalid(String),
    /// The state of the challenge does not allow it.
    #[error("{0}")]
    Conflict(String),
    /// The caller has no such entry or ruling.
    #[error("there is no such {0}")]
    Missing(&'static str),
    /// The fault is this machine's.
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

/// A team's use of `entries_per_day`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota {
    /// How many entries it may send in a day.
    pub limit: u32,
    /// How many it has sent today.
    pub used: u32,
    /// The next midnight UTC.
    pub resets_at: Timestamp,
}

/// A team's choice of the entry that goes on to a later phase.
pub struct Choice {
    /// The index of that phase.
    pub phase: usize,
    /// The number of the entry, if one is chosen.
    pub entry: Option<usize>,
    /// The organizer's roster names the entry, so the team has no say.
    pub is_fixed: bool,
    /// A phase that took the choice has opened. A change would now rewrite that phase.
    pub is_over: bool,
}

/// A challenge's ledger, by team.
pub struct Teams {
    /// The organizer's settings.
    pub challenge: Arc<Challenge>,
    /// What has happened.
    pub ledger: Ledger,
    senders: Vec<String>,
    pub(super) places: Vec<Place>,
    /// The numbers of each participant's entries, by its key.
    entries: HashMap<String, Vec<usize>>,
    own_choices: BTreeMap<String, usize>,
    roster_s_choices: BTreeMap<String, usize>,
}

impl Teams {
    /// Places the entries of `ledger` as a batch would.
    pub fn new(challenge: Arc<Challenge>, ledger: Ledger) -> Self {
        let senders = challenge.participants.senders(&ledger);
        let rulings = Rulings::new(&challenge, &ledger);
        let places = place_all(&challenge.phases, &ledger, &senders, |it| rulings.admits(it));
        let mut entries = HashMap::<_, Vec<_>>::new();
        for (number, sender) in senders.iter().enumerate() {
            entries.entry(challenge.participants.key(sender)).or_default().push(number);
        }
        let own_choices = teams_choices(&ledger, &senders);
        let roster_s_choices = choices(&ledger, false);
        Self { challenge, ledger, senders, places, entries, own_choices, roster_s_choices }
    }

    /// The same, with one more line in the ledger. It is not saved yet.
    pub(super) fn with(mut self, at: Timestamp, event: LedgerEvent) -> Result<Self> {
        self.ledger.add_at(at, event)?;
        Ok(Self::new(self.challenge, self.ledger))
    }

    /// Writes the ledger's new lines to the disk, and lets other writers in.
    pub(super) fn saved(mut self) -> Result<Self> {
        self.ledger.save()?;
        self.ledger.unlock();
        Ok(self)
    }

    /// The numbers of a team's entries, earliest first.
    pub fn entries_of(&self, team: &str) -> &[usize] {
        self.entries.get(&self.challenge.participants.key(team)).map_or(&[], Vec::as_slice)
    }

    /// The name that leaderboards show for a team.
    pub fn shown_name<'a>(&'a self, team: &'a str) -> &'a str {
        self.entries_of(team).first().map_or(team, |entry| self.sender_of(*entry))
    }

    /// The name that leaderboards show for an entry's sender.
    pub fn sender_of(&self, entry: usize) -> &str {
        &self.senders[entry]
    }

    /// The index of the phase that an entry was sent to.
    pub fn phase_of(&self, entry: usize) -> usize {
        self.places[entry].phase
    }

    /// A team's quota at `time`, if the phase that takes entries then has one.
    pub fn quota(&self, team: &str, time: Timestamp) -> Option<Quota> {
        let phase = self.challenge.phase_taking_entries(time)?;
        let limit = self.challenge.phases[phase].entries_per_day?.get();
        let used = limit.min(self.counted_on_day(team, phase, time).len() as u32);
        let midnight = time.to_zoned(TimeZone::UTC).start_of_day().ok()?.timestamp();
        Some(Quota { limit, used, resets_at: midnight + SignedDuration::from_hours(24) })
    }

    /// The entries that use a team's quota in `phase` on the day of `time`. Code counts only the first time.
    pub(super) fn counted_on_day(&self, team: &str, phase: usize, time: Timestamp) -> Vec<usize> {
        let sent = |entry: &usize| &self.ledger.entries[*entry].sent;
        let day = |time| TimeZone::UTC.to_datetime(time).date();
        let mut seen = HashSet::new();
        let admitted =
            self.entries_of(team).iter().copied().filter(|it| self.places[*it].is_in(phase));
        let firsts =
            admitted.filter(|it| sent(it).hash.as_ref().is_some_and(|hash| seen.insert(hash)));
        firsts.filter(|it| day(sent(it).arrived_at) == day(time)).collect()
    }

    /// A team's choice at `time`, if a phase has `entry = "chosen"`. One choice serves all such phases.
    pub fn choice(&self, team: &str, time: Timestamp) -> Option<Choice> {
        let phase =
            self.challenge.phases.iter().position(|it| it.entry == Some(EntryRule::Chosen))?;
        let is_over = phase <= self.challenge.phase_at(time);
        let name = self.shown_name(team);
        let fixed = self.roster_s_choices.get(name);
        let entry = fixed.or(self.own_choices.get(name)).copied();
        Some(Choice { phase, entry, is_fixed: fixed.is_some(), is_over })
    }

    /// Enters that a team has chosen `entry` at `time`, or has taken its choice back. The ledger must be
    /// [open](Ledger::open). `can_go_on` knows each entry's standing.
    pub fn choose(
        self,
        team: &str,
        entry: Option<usize>,
        time: Timestamp,
        can_go_on: impl FnOnce(usize) -> bool,
    ) -> Result<Self, Denial> {
        let conflict = |why: &str| Err(Denial::Conflict(why.to_owned()));
        if entry.is_some_and(|entry| !self.entries_of(team).contains(&entry)) {
            return Err(Denial::Missing("entry"));
        }
        let Some(choice) = self.choice(team, time) else {
            return conflict("no phase of this challenge takes a chosen entry");
        };
        if choice.is_over {
            return conflict("the time to choose is over");
        } else if choice.is_fixed {
            return conflict("the organizer's roster names this team's entry");
        }
        if !entry.is_none_or(can_go_on) {
            return conflict("that entry does not count, so it cannot go on");
        } else if entry == choice.entry {
            return Ok(self.saved()?);
        }
        // The team may have chosen under another of its names.
        let mut earlier = choices(&self.ledger, true).into_iter();
        let earlier = earlier.find(|(_, chosen)| self.entries_of(team).contains(chosen));
        let participant = earlier.map_or(self.shown_name(team).to_owned(), |(name, _)| name);
        Ok(self
            .with(time, LedgerEvent::Chosen { participant, entry, via_server: true })?
            .saved()?)
    }

    /// Enters a ruling. `known` is by phase. The ledger must be open.
    pub fn rule(self, ruling: WrittenRuling, known: &[KnownTrials]) -> Result<Self, Denial> {
        if self.ledger.rulings.iter().any(|it| it.written == ruling) {
            let why = "the same ruling is in force; to rule again, give another reason";
            return Err(Denial::Conflict(why.to_owned()));
        }
        let scope = rulings::validate(&ruling).and_then(|()| {
            rulings::scope_of(&self.challenge, &self.ledger, &self.places, known, &ruling)
        });
        let scope = scope.map_err(|error| Denial::Invalid(format!("{error:#}")))?;
        let event = LedgerEvent::Ruled { ruling, scope, via_server: true };
        Ok(self.with(Timestamp::now(), event)?.saved()?)
    }

    /// Lifts the ruling that was made in the line `ruled_in`. The ledger must be open.
    pub fn lift(self, ruled_in: usize) -> Result<Self, Denial> {
        let found = self.ledger.rulings.iter().find(|it| it.ruled_in == ruled_in);
        let found = found.ok_or(Denial::Missing("ruling"))?;
        if !found.via_server || self.challenge.rulings().contains(&found.written) {
            let why = "that ruling is in the challenge's file; take it out there";
            return Err(Denial::Conflict(why.to_owned()));
        }
        let event = LedgerEvent::RulingLifted { ruling: found.written.clone() };
        Ok(self.with(Timestamp::now(), event)?.saved()?)
    }
}
