//! Applies the organizer's `[[rulings]]` to submissions.

use anyhow::{Result, bail};
use drydock_core::{Listing, Ruling, Verdict, text};
use serde::Deserialize;

/// A ruling as `challenge.toml` gives it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WrittenRuling {
    pub participant: String,
    /// If this is absent, the ruling covers all of the participant's submissions.
    submission: Option<String>,
    verdict: Verdict,
    pub reason: String,
}

impl WrittenRuling {
    fn covers(&self, Listing { participant, submission, .. }: &Listing) -> bool {
        let names_it =
            |name: &String| submission == name || *submission == format!("{participant}/{name}");
        self.participant == *participant && self.submission.as_ref().is_none_or(names_it)
    }
}

/// The last ruling that covers `listing`. `before` is the roster of the job's previous run.
///
/// A new ruling is tied to the submission's present code. A ruling that the previous run applied
/// stays tied to the code of that time, so that a participant cannot swap in other code once they
/// are cleared.
pub fn find(rulings: &[WrittenRuling], listing: &Listing, before: &[Listing]) -> Option<Ruling> {
    let written = rulings.iter().rfind(|ruling| ruling.covers(listing))?;
    let mut hash = listing.last_hash().map(str::to_owned);
    for old in before.iter().filter(|old| written.covers(old)) {
        let Some(applied) = &old.ruling else { continue };
        if applied.verdict != written.verdict || applied.reason != written.reason {
            continue;
        }
        if old.submission == listing.submission {
            return Some(applied.clone());
        }
        // The ruling was made on the participant's other submissions, before this one arrived.
        hash = None;
    }
    Some(Ruling { verdict: written.verdict, reason: written.reason.clone(), hash })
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
