//! The organizer's `[[rulings]]`. The first batch that sees one ties it to the code that it names, in the
//! ledger. From then on it follows that code, whatever the file is called.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result, bail, ensure};
use drydock_core::text::{self, name_key};
use drydock_core::{
    Ledger, LedgerEntry, LedgerEvent, LedgerRuling, Roster, Ruling, RulingScope, TrialRuling,
    TrialVerdict, Verdict, WrittenRuling, WrittenVerdict,
};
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
    phase: Option<String>,
    verdict: WrittenVerdict,
    reason: String,
}

impl From<RulingTable> for WrittenRuling {
    fn from(
        RulingTable { participant, submission, trial, phase, verdict, reason }: RulingTable,
    ) -> Self {
        Self { participant, submission, trial, phase, verdict, reason }
    }
}

/// Checks that the parts of a ruling fit together.
pub fn validate(ruling: &WrittenRuling) -> Result<()> {
    use WrittenVerdict::{Admitted, Disqualified, Rerun, Zeroed};
    let WrittenRuling { participant, trial, phase, verdict, reason, .. } = ruling;
    let ruling = format!("the ruling on {participant:?}");
    ensure!(!reason.trim().is_empty(), "{ruling} gives no reason");
    ensure!(
        phase.is_none() || trial.is_some(),
        "{ruling} has a `phase`, which is only for a `trial`"
    );
    match (trial, verdict) {
        (None, Zeroed | Rerun) => bail!("{ruling} needs a `trial` to be \"{verdict}\""),
        (Some(_), Disqualified | Admitted) => {
            bail!(
                "{ruling} names a trial, which can only be \"cleared\" or \"zeroed\", or be \"rerun\""
            )
        }
        _ => Ok(()),
    }
}

/// What a phase's job holds so far. A new ruling is checked against this.
#[derive(Clone, Default)]
pub struct KnownTrials {
    /// What the names of its trials can begin with.
    pub tasks: BTreeSet<String>,
    /// The hashes of the code that has got into it.
    pub has_entered: HashSet<String>,
    /// The hashes of the code that it has run.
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

/// Adds the file's rulings that are new to `ledger`, and lifts those that are gone from it. `places` are
/// the entries'.
pub fn enter(
    challenge: &Challenge,
    ledger: &mut Ledger,
    places: &[Place],
    known: &[KnownTrials],
) -> Result<()> {
    let written = challenge.rulings();
    let of_file = ledger.rulings.iter().filter(|it| !it.via_server);
    for ruling in Vec::from_iter(of_file.map(|it| it.written.clone())) {
        if !written.contains(&ruling) {
            ledger.add(LedgerEvent::RulingLifted { ruling })?;
        }
    }
    for ruling in written {
        if ledger.rulings.iter().all(|known| known.written != ruling) {
            let scope = scope_of(challenge, ledger, places, known, &ruling)?;
            ledger.add(LedgerEvent::Ruled { ruling, scope, via_server: false })?;
        }
    }
    Ok(())
}

/// What a new `ruling` is made on.
///
/// One that names nothing is an error. A misspelled name would otherwise leave a cheat on the leaderboard.
pub fn scope_of(
    challenge: &Challenge,
    ledger: &Ledger,
    places: &[Place],
    known: &[KnownTrials],
    ruling: &WrittenRuling,
) -> Result<RulingScope> {
    let is_named = |number: &usize| {
        let sent = &ledger.entries[*number].sent;
        names(ruling, &challenge.participants, &sent.participant, &sent.submission)
    };
    let named = Vec::from_iter((0..ledger.entries.len()).filter(is_named));
    if named.is_empty() {
        let participants = ledger.entries.iter().map(|entry| &*entry.sent.participant);
        let meant = text::closest(&ruling.participant, participants);
        let meant = meant.filter(|name| name_key(name) != name_key(&ruling.participant));
        let name = ruling.submission.as_ref().unwrap_or(&ruling.participant);
        bail!("the ruling on {name:?} matches no submission{}", did_you_mean(meant));
    }
    match &ruling.trial {
        Some(trial) => scope_of_trial(challenge, ledger, &named, ruling, trial, known),
        None => Ok(scope_of_submissions(ledger, places, &named, known)),
    }
}

fn did_you_mean(name: Option<&str>) -> String {
    name.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
}

/// The entry among `named` that has the `trial` of this `ruling`, and the phase that it is in.
fn scope_of_trial(
    challenge: &Challenge,
    ledger: &Ledger,
    named: &[usize],
    ruling: &WrittenRuling,
    trial: &str,
    known: &[KnownTrials],
) -> Result<RulingScope> {
    let mut names = Vec::new();
    let mut found = Vec::new();
    for (phase_index, (phase, known)) in challenge.phases.iter().zip(known).enumerate() {
        for &number in named.iter().filter(|_| ruling.phase.is_none() || ruling.phase == phase.name)
        {
            let Some(hash) = &ledger.entries[number].sent.hash else { continue };
            let of_task =
                |task| (1..=2 * phase.attempts).map(move |n| format!("{task}__{hash:.16}__{n}"));
            let own = Vec::from_iter(known.tasks.iter().flat_map(of_task));
            if own.iter().any(|name| name == trial) {
                let scope =
                    RulingScope { entries: vec![number], phase_index, ..RulingScope::default() };
                found.push((known.has_run.contains(hash), scope));
                break;
            }
            names.extend(own);
        }
    }
    let participant = &ruling.participant;
    ensure!(
        found.iter().filter(|(has_run, _)| *has_run).count() < 2,
        "{participant:?} has a trial {trial:?} in several phases; add `phase` to the ruling"
    );
    let scope = found.into_iter().min_by_key(|(has_run, _)| !has_run).map(|(_, scope)| scope);
    scope.with_context(|| {
        let hint = did_you_mean(text::closest(trial, names.iter().map(String::as_str)));
        let within =
            ruling.phase.as_ref().map(|name| format!(" in a phase {name:?}")).unwrap_or_default();
        format!("{participant:?} has no trial {trial:?} to rule on{within}{hint}")
    })
}

/// Those of the `named` entries that count now or, if none does, the last of them.
fn scope_of_submissions(
    ledger: &Ledger,
    places: &[Place],
    named: &[usize],
    known: &[KnownTrials],
) -> RulingScope {
    let counts = |number: &usize| {
        let is_there = |entry: &LedgerEntry| entry.withdrawn_in.is_none();
        is_there(&ledger.entries[*number])
            || refused_replacement(ledger, places, *number, places[*number].phase, is_there)
    };
    let mut entries = Vec::from_iter(named.iter().copied().filter(counts));
    if entries.is_empty() {
        entries.extend(named.last());
    }
    let is_among = |number: usize, hashes: &HashSet<String>| {
        ledger.entries[number].sent.hash.as_ref().is_some_and(|hash| hashes.contains(hash))
    };
    let last_phase = |&number: &usize| {
        known
            .iter()
            .rposition(|it| is_among(number, &it.has_entered))
            .unwrap_or(places[number].phase)
    };
    let phase_index = entries.iter().map(last_phase).max().unwrap_or(0);
    let has_run =
        |number: &usize| known.get(phase_index).is_some_and(|it| is_among(*number, &it.has_run));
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
        phase_index,
        had_run: entries.iter().copied().filter(has_run).collect(),
        spared: others.filter(is_spared).collect(),
        entries,
    }
}

/// The rulings that are in force, in the order of the challenge's file. One that was made through the
/// server comes after those that were there before it.
pub struct Rulings<'a> {
    in_force: Vec<&'a LedgerRuling>,
    ledger: &'a Ledger,
    participants: &'a Participants,
}

impl<'a> Rulings<'a> {
    pub fn new(challenge: &'a Challenge, ledger: &'a Ledger) -> Self {
        let entered =
            |written: WrittenRuling| ledger.rulings.iter().find(|it| it.written == written);
        let mut in_force = Vec::from_iter(challenge.rulings().into_iter().filter_map(entered));
        in_force.retain(|it| !it.via_server);
        for ruling in ledger.rulings.iter().filter(|it| it.via_server) {
            let last_earlier = in_force.iter().rposition(|it| it.ruled_in < ruling.ruled_in);
            in_force.insert(last_earlier.map_or(0, |index| index + 1), ruling);
        }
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

    /// The last ruling that clears or disqualifies the entry `number`, in the phase at index `phase`.
    pub fn on_entry(&self, number: usize, phase: usize) -> Option<Ruling> {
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
                is_before_phase: ruling.scope.phase_index < phase,
            })
        })
    }

    /// Whether the entry `number` is disqualified.
    pub fn disqualifies(&self, number: usize) -> bool {
        self.on_entry(number, 0).is_some_and(|ruling| ruling.verdict == Verdict::Disqualified)
    }

    /// Puts the rulings on single trials into the `roster` of the phase at index `phase`.
    pub fn add_those_on_trials(&self, phase: usize, roster: &mut Roster) {
        for LedgerRuling { written, at, scope, .. } in &self.in_force {
            let Some(trial) = written.trial.clone().filter(|_| scope.phase_index == phase) else {
                continue;
            };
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
