//! Enters in a ledger what a job knows and the ledger does not. The job may be older than ledgers, or
//! may have been parted from its own.

use anyhow::Result;
use drydock_core::{
    Ledger, LedgerEvent, Listing, Plan, Roster, RulingScope, Sent, Verdict, WrittenRuling,
    WrittenVerdict,
};
use jiff::Timestamp;

use super::config::Challenge;
use super::rulings::names;

/// Adds the entries of `job` to `ledger`, in their order, and ties rulings to the code that the job had
/// tied them to.
pub fn import(challenge: &Challenge, job: &Plan, ledger: &mut Ledger) -> Result<()> {
    let Some(roster) = job.challenge.as_ref().filter(|roster| roster.ledger != Some(ledger.id))
    else {
        return Ok(());
    };
    let arrivals = roster.arrivals.iter().map(|it| (&*it.participant, &*it.submission, &*it.hash));
    let listed = roster.submissions.iter();
    let listed = listed.filter_map(|it| Some((&*it.participant, &*it.submission, it.last_hash()?)));
    for (participant, submission, hash) in arrivals.chain(listed) {
        if number_of(ledger, submission, Some(hash)).is_some() {
            continue;
        }
        let is_it = |it: &&Listing| it.submission == submission && it.last_hash() == Some(hash);
        let listing = roster.submissions.iter().find(is_it);
        let sent = Sent {
            participant: participant.to_owned(),
            submission: submission.to_owned(),
            arrived_at: listing.and_then(|it| it.arrived_at).unwrap_or(job.started_at),
            hash: Some(hash.to_owned()),
            problem: None,
            fingerprint: None,
            git: None,
            bytes: None,
        };
        let entry = ledger.entries.len();
        ledger.add_at(job.started_at, LedgerEvent::Arrived { entry, sent })?;
        if listing.is_none() {
            ledger.add_at(job.started_at, LedgerEvent::Withdrawn { entry, replaced_by: None })?;
        }
    }
    let phase = roster.phase.as_ref().map(|phase| &phase.name);
    let phase_index = challenge.phases.iter().position(|it| it.name.as_ref() == phase).unwrap_or(0);
    for written in challenge.rulings() {
        let applied = match &written.trial {
            Some(trial) => {
                time_of_ruling(roster, &written, trial).map(|at| (at, RulingScope::default()))
            }
            None => scope_in(challenge, roster, &written, ledger).map(|it| (Timestamp::now(), it)),
        };
        let is_new = ledger.rulings.iter().all(|known| known.written != written);
        if let Some((at, scope)) = applied.filter(|_| is_new) {
            let scope = RulingScope { phase_index, ..scope };
            ledger.add_at(at, LedgerEvent::Ruled { ruling: written, scope, via_server: false })?;
        }
    }
    Ok(())
}

fn number_of(ledger: &Ledger, submission: &str, hash: Option<&str>) -> Option<usize> {
    let hash = hash?;
    let is_it = |sent: &Sent| sent.submission == submission && sent.hash.as_deref() == Some(hash);
    ledger.entries.iter().position(|entry| is_it(&entry.sent))
}

/// When the job of `roster` first applied this ruling on a `trial`, if it has.
fn time_of_ruling(roster: &Roster, written: &WrittenRuling, trial: &str) -> Option<Timestamp> {
    match written.verdict {
        WrittenVerdict::Rerun => roster.appeals.get(trial).copied(),
        _ => roster.trial_rulings.get(trial).filter(|it| it.reason == written.reason)?.ruled_at,
    }
}

/// What `written` was applied to in the job of `roster`, if it was applied.
fn scope_in(
    challenge: &Challenge,
    roster: &Roster,
    written: &WrittenRuling,
    ledger: &Ledger,
) -> Option<RulingScope> {
    let verdict = match written.verdict {
        WrittenVerdict::Cleared => Verdict::Cleared,
        WrittenVerdict::Disqualified => Verdict::Disqualified,
        _ => return None,
    };
    let mut scope = None;
    for listing in &roster.submissions {
        let Listing { participant, submission, ruling, .. } = listing;
        let is_named = names(written, &challenge.participants, participant, submission);
        let applied =
            ruling.as_ref().filter(|it| it.verdict == verdict && it.reason == written.reason);
        let Some(applied) = applied.filter(|_| is_named) else { continue };
        let scope: &mut RulingScope = scope.get_or_insert_default();
        let hash =
            if verdict == Verdict::Cleared { applied.hash.as_deref() } else { listing.last_hash() };
        let entry = number_of(ledger, submission, hash);
        scope.entries.extend(entry);
        scope.had_run.extend(entry.filter(|_| !applied.is_before_trials));
        let is_twin = |it: &&Listing| it.last_hash() == hash && it.ruled(verdict).is_none();
        let twins = roster.submissions.iter().filter(is_twin);
        scope.spared.extend(twins.filter_map(|it| number_of(ledger, &it.submission, hash)));
    }
    scope
}
