//! The organizer's `[[rulings]]`. The first batch that sees one ties it to the code that it names, in the
//! ledger. From then on it follows that code, whatever the file is called.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, bail, ensure};
use drydock_core::text::{self, name_key};
use drydock_core::{
    Ledger, LedgerEvent, LedgerRuling, Roster, Ruling, RulingScope, TrialRuling, TrialVerdict,
    Verdict, WrittenRuling, WrittenVerdict,
};
use jiff::Timestamp;
use serde::Deserialize;

use super::config::Challenge;
use super::participants::Participants;
use super::placement::{Place, refused_replacement};

/// A `[[rulings]]` table.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RulingTable {
    participant: String,
    submission: Option<String>,
    trial: Option<String>,
    verdict: WrittenVerdict,
    reason: String,
}

impl From<RulingTable> for WrittenRuling {
    fn from(RulingTable { participant, submission, trial, verdict, reason }: RulingTable) -> Self {
        Self { participant, submission, trial, verdict, reason }
    }
}

impl RulingTable {
    pub fn validate(&self) -> Result<()> {
        use WrittenVerdict::{Admitted, Disqualified, Rerun, Zeroed};
        let ruling = format!("the ruling on {:?}", self.participant);
        ensure!(!self.reason.trim().is_empty(), "{ruling} gives no reason");
        match (&self.trial, self.verdict) {
            (None, Zeroed | Rerun) => bail!("{ruling} needs a `trial` to be \"{}\"", self.verdict),
            (Some(_), Disqualified | Admitted) => {
                bail!(
                    "{ruling} names a trial, which can only be \"cleared\" or \"zeroed\", or be \"rerun\""
                )
            }
            _ => Ok(()),
        }
    }
}

/// What a new ruling is checked against.
#[derive(Default)]
pub struct KnownTrials {
    /// What the names of trials can begin with.
    pub tasks: BTreeSet<String>,
    /// The hashes of the code that has been run.
    pub has_run: HashSet<String>,
}

/// Whether `name` stands for `submission`. The folder of a participant's versions may be left out.
pub fn is_name_of(name: &str, submission: &str) -> bool {
    let version = submission.split_once('/').map(|(_, version)| version);
    [Some(submission), version].into_iter().flatten().any(|it| name_key(it) == name_key(name))
}

/// Whether `ruling` names this submission of this participant.
pub fn names(
    ruling: &WrittenRuling,
    roster: &Participants,
    participant: &str,
    submission: &str,
) -> bool {
    roster.key(&ruling.participant) == roster.key(participant)
        && ruling.submission.as_ref().is_none_or(|name| is_name_of(name, submission))
}

/// Adds the rulings that are new to `ledger`, and lifts those that are gone. `places` are the entries'.
///
/// A new ruling that names nothing is an error. A misspelled name would otherwise leave a cheat on the
/// leaderboard.
pub fn enter(
    challenge: &Challenge,
    ledger: &mut Ledger,
    places: &[Place],
    known: &KnownTrials,
) -> Result<()> {
    let written = challenge.rulings();
    for ruling in Vec::from_iter(ledger.rulings.iter().map(|it| it.written.clone())) {
        if !written.contains(&ruling) {
            ledger.add(LedgerEvent::RulingLifted { ruling })?;
        }
    }
    for ruling in written {
        if ledger.rulings.iter().any(|known| known.written == ruling) {
            continue;
        }
        let is_named = |number: &usize| {
            let sent = &ledger.entries[*number].sent;
            names(&ruling, &challenge.participants, &sent.participant, &sent.submission)
        };
        let named = Vec::from_iter((0..ledger.entries.len()).filter(is_named));
        if named.is_empty() {
            let participants = ledger.entries.iter().map(|entry| &*entry.sent.participant);
            let meant = text::closest(&ruling.participant, participants);
            let meant = meant.filter(|name| name_key(name) != name_key(&ruling.participant));
            let name = ruling.submission.as_ref().unwrap_or(&ruling.participant);
            bail!("the ruling on {name:?} matches no submission{}", did_you_mean(meant));
        }
        let scope = match &ruling.trial {
            Some(trial) => {
                scope_of_trial(challenge, ledger, &named, trial, known).map_err(|meant| {
                    let hint = did_you_mean(meant.as_deref());
                    anyhow::anyhow!(
                        "{:?} has no trial {trial:?} to rule on{hint}",
                        ruling.participant
                    )
                })?
            }
            None => scope_of_submissions(ledger, places, &named, known),
        };
        ledger.add(LedgerEvent::Ruled { ruling, scope })?;
    }
    Ok(())
}

fn did_you_mean(name: Option<&str>) -> String {
    name.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
}

/// The entry among `named` that has this trial, or else the closest name of a trial.
fn scope_of_trial(
    challenge: &Challenge,
    ledger: &Ledger,
    named: &[usize],
    trial: &str,
    known: &KnownTrials,
) -> Result<RulingScope, Option<String>> {
    let attempts = 2 * challenge.phases.iter().map(|phase| phase.attempts).max().unwrap_or(1);
    let mut trials = Vec::new();
    for &number in named {
        let Some(hash) = &ledger.entries[number].sent.hash else { continue };
        for task in &known.tasks {
            trials.extend((1..=attempts).map(|attempt| format!("{task}__{hash:.16}__{attempt}")));
        }
        if trials.iter().any(|name| name == trial) {
            return Ok(RulingScope { entries: vec![number], ..RulingScope::default() });
        }
    }
    Err(text::closest(trial, trials.iter().map(String::as_str)).map(str::to_owned))
}

/// Those of the `named` entries that count now or, if none does, the last of them.
fn scope_of_submissions(
    ledger: &Ledger,
    places: &[Place],
    named: &[usize],
    known: &KnownTrials,
) -> RulingScope {
    let counts = |number: &usize| {
        ledger.entries[*number].withdrawn_in.is_none()
            || refused_replacement(ledger, places, *number, places[*number].phase).is_some()
    };
    let mut entries = Vec::from_iter(named.iter().copied().filter(counts));
    if entries.is_empty() {
        entries.extend(named.last());
    }
    let has_run = |number: &usize| {
        ledger.entries[*number].sent.hash.as_ref().is_some_and(|hash| known.has_run.contains(hash))
    };
    // The same code under another name is spared, unless it came only when the named file went.
    let is_spared = |other: &usize| {
        let other = &ledger.entries[*other];
        entries.iter().map(|number| &ledger.entries[*number]).any(|ruled| {
            let is_twin = ruled.sent.hash.is_some() && ruled.sent.hash == other.sent.hash;
            is_twin && ruled.withdrawn_in.is_none_or(|line| other.arrived_in < line)
        })
    };
    let others = (0..ledger.entries.len()).filter(|number| !named.contains(number));
    RulingScope {
        had_run: entries.iter().copied().filter(has_run).collect(),
        spared: others.filter(is_spared).collect(),
        entries,
    }
}

/// The rulings that are in force, in the order of the challenge's file.
pub struct Rulings<'a> {
    in_force: Vec<&'a LedgerRuling>,
    ledger: &'a Ledger,
    participants: &'a Participants,
}

impl<'a> Rulings<'a> {
    pub fn new(challenge: &'a Challenge, ledger: &'a Ledger) -> Self {
        let entered =
            |written: WrittenRuling| ledger.rulings.iter().find(|it| it.written == written);
        let in_force = challenge.rulings().into_iter().filter_map(entered).collect();
        Self { in_force, ledger, participants: &challenge.participants }
    }

    /// Whether any of the entries `among` is the entry `number`, or has its code.
    fn has_code(&self, among: &[usize], number: usize) -> bool {
        let hash = |number: usize| self.ledger.entries[number].sent.hash.as_ref();
        among.iter().any(|it| *it == number || hash(number).is_some() && hash(*it) == hash(number))
    }

    fn covers(&self, LedgerRuling { written, scope, .. }: &LedgerRuling, number: usize) -> bool {
        let sender =
            |number: usize| self.participants.key(&self.ledger.entries[number].sent.participant);
        let is_named = || self.participants.key(&written.participant) == sender(number);
        match written.verdict {
            _ if written.trial.is_some() => false,
            WrittenVerdict::Disqualified if written.submission.is_none() && is_named() => true,
            _ if !self.has_code(&scope.entries, number) => false,
            WrittenVerdict::Disqualified => {
                is_named() || scope.spared.iter().all(|spared| sender(*spared) != sender(number))
            }
            _ => is_named(),
        }
    }

    /// Whether a ruling lets the entry `number` in, although it is late or over the quota.
    pub fn admits(&self, number: usize) -> bool {
        let admissions =
            self.in_force.iter().filter(|it| it.written.verdict == WrittenVerdict::Admitted);
        admissions.into_iter().any(|ruling| self.covers(ruling, number))
    }

    /// The last ruling that clears or disqualifies the entry `number`, in a phase that `opens` then.
    pub fn on_entry(&self, number: usize, opens: Option<Timestamp>) -> Option<Ruling> {
        self.in_force.iter().rev().find_map(|ruling| {
            let verdict = match ruling.written.verdict {
                WrittenVerdict::Cleared => Verdict::Cleared,
                WrittenVerdict::Disqualified => Verdict::Disqualified,
                _ => return None,
            };
            self.covers(ruling, number).then(|| Ruling {
                verdict,
                reason: ruling.written.reason.clone(),
                hash: self.ledger.entries[number].sent.hash.clone(),
                is_before_trials: !self.has_code(&ruling.scope.had_run, number),
                is_before_phase: opens.is_some_and(|opens| ruling.at < opens),
            })
        })
    }

    /// Whether the entry `number` is disqualified.
    pub fn disqualifies(&self, number: usize) -> bool {
        self.on_entry(number, None).is_some_and(|ruling| ruling.verdict == Verdict::Disqualified)
    }

    /// Puts the rulings on single trials into `roster`.
    pub fn add_those_on_trials(&self, roster: &mut Roster) {
        for LedgerRuling { written, at, .. } in &self.in_force {
            let Some(trial) = written.trial.clone() else { continue };
            let verdict = match written.verdict {
                WrittenVerdict::Zeroed => TrialVerdict::Zeroed,
                WrittenVerdict::Rerun => {
                    let latest = roster.appeals.entry(trial).or_insert(*at);
                    *latest = (*latest).max(*at);
                    continue;
                }
                _ => TrialVerdict::Cleared,
            };
            let ruling =
                TrialRuling { verdict, reason: written.reason.clone(), ruled_at: Some(*at) };
            roster.trial_rulings.insert(trial, ruling);
        }
    }
}
