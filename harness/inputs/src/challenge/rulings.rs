//! Applies the organizer's `[[rulings]]` to submissions and to trials.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use drydock_core::{Arrival, Listing, Plan, Ruling, TrialRuling, TrialVerdict, Verdict, text};
use serde::Deserialize;

use super::config::Challenge;

/// A ruling as `challenge.toml` gives it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WrittenRuling {
    participant: String,
    /// If this is absent, the ruling covers all of the participant's submissions.
    submission: Option<String>,
    /// If this names a trial's folder, the ruling is on that trial alone.
    trial: Option<String>,
    verdict: WrittenVerdict,
    reason: String,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum WrittenVerdict {
    Cleared,
    Disqualified,
    Zeroed,
}

impl WrittenRuling {
    pub fn validate(&self) -> Result<()> {
        let ruling = format!("the ruling on {:?}", self.participant);
        ensure!(!self.reason.trim().is_empty(), "{ruling} gives no reason");
        match (&self.trial, self.verdict) {
            (None, WrittenVerdict::Zeroed) => bail!("{ruling} needs a `trial` to be \"zeroed\""),
            (Some(_), WrittenVerdict::Disqualified) => {
                bail!("{ruling} names a trial, which can only be \"cleared\" or \"zeroed\"")
            }
            _ => Ok(()),
        }
    }

    fn names(&self, participant: &str, submission: &str) -> bool {
        let names_it =
            |name: &String| submission == name || *submission == format!("{participant}/{name}");
        self.participant == participant && self.submission.as_ref().is_none_or(names_it)
    }

    fn covers(&self, listing: &Listing) -> bool {
        self.names(&listing.participant, &listing.submission)
    }

    /// Its verdict, if it is on whole submissions.
    fn on_submissions(&self) -> Option<Verdict> {
        match (&self.trial, self.verdict) {
            (None, WrittenVerdict::Cleared) => Some(Verdict::Cleared),
            (None, WrittenVerdict::Disqualified) => Some(Verdict::Disqualified),
            (Some(_), _) | (_, WrittenVerdict::Zeroed) => None,
        }
    }

    /// The trial's name and the verdict, if it is on one trial.
    fn on_trial(&self) -> Option<(&String, TrialVerdict)> {
        match self.verdict {
            WrittenVerdict::Cleared => Some((self.trial.as_ref()?, TrialVerdict::Cleared)),
            WrittenVerdict::Zeroed => Some((self.trial.as_ref()?, TrialVerdict::Zeroed)),
            WrittenVerdict::Disqualified => None,
        }
    }
}

/// The last ruling that covers `listing`. `before` is the roster of the job's previous run.
///
/// A new ruling is tied to the submission's present code. A ruling that the previous run applied
/// stays tied to the code of that time, so that a participant cannot swap in other code once they
/// are cleared.
pub fn find(rulings: &[WrittenRuling], listing: &Listing, before: &[Listing]) -> Option<Ruling> {
    let mut covering = rulings.iter().rev().filter(|ruling| ruling.covers(listing));
    let (written, verdict) = covering.find_map(|it| Some((it, it.on_submissions()?)))?;
    let mut hash = listing.last_hash().map(str::to_owned);
    for old in before.iter().filter(|old| written.covers(old)) {
        let Some(applied) = &old.ruling else { continue };
        if applied.verdict != verdict || applied.reason != written.reason {
            continue;
        }
        if old.submission == listing.submission {
            return Some(applied.clone());
        }
        // The ruling was made on the participant's other submissions, before this one arrived.
        hash = None;
    }
    let has_run = |old: &Listing| old.last_hash() == listing.last_hash() && !old.is_held_back();
    let is_before_trials = !before.iter().any(has_run);
    Some(Ruling { verdict, reason: written.reason.clone(), hash, is_before_trials })
}

/// Puts the challenge's rulings on single trials into `plan`. Fails if one names no trial of its
/// participant. A trial of code that has since been replaced is no mistake.
pub fn rule_on_trials(challenge: &Challenge, plan: &mut Plan) -> Result<()> {
    let Some(roster) = &plan.challenge else { return Ok(()) };
    let mut rulings = BTreeMap::new();
    for written in &challenge.rulings {
        let Some((trial, verdict)) = written.on_trial() else { continue };
        let code =
            roster.arrivals.iter().filter(|it| written.names(&it.participant, &it.submission));
        let names = Vec::from_iter(code.flat_map(|arrival| trial_names(plan, arrival)));
        if !names.contains(trial) {
            let closest = text::closest(trial, names.iter().map(String::as_str));
            let hint = closest.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default();
            bail!("{:?} has no trial {trial:?} to rule on{hint}", written.participant);
        }
        rulings.insert(trial.clone(), TrialRuling { verdict, reason: written.reason.clone() });
    }
    if let Some(roster) = &mut plan.challenge {
        roster.trial_rulings = rulings;
    }
    Ok(())
}

fn trial_names(plan: &Plan, arrival: &Arrival) -> impl Iterator<Item = String> {
    (0..plan.tasks.len()).flat_map(move |task| {
        (1..=plan.attempts).map(move |attempt| plan.trial_name(task, &arrival.hash, attempt))
    })
}

/// Fails if a ruling covers no submission. A misspelled name would otherwise leave a cheat on the
/// leaderboard.
pub fn check(rulings: &[WrittenRuling], listings: &[Listing]) -> Result<()> {
    let is_unused = |ruling: &&WrittenRuling| !listings.iter().any(|it| ruling.covers(it));
    let Some(unused) = rulings.iter().find(is_unused) else { return Ok(()) };
    let participants = listings.iter().map(|listing| listing.participant.as_str());
    let hint = match text::closest(&unused.participant, participants) {
        Some(name) if name != unused.participant => format!("; did you mean {name:?}?"),
        _ => String::new(),
    };
    let name = unused.submission.as_ref().unwrap_or(&unused.participant);
    bail!("the ruling on {name:?} matches no submission{hint}")
}
