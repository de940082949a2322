//! Puts each entry of the ledger in its phase, by the deadlines and the quotas.

use std::collections::{HashMap, HashSet};

use drydock_core::{Exclusion, Ledger, LedgerEntry};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::phases::Phase;

/// Where an entry belongs.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// The index of the phase that it was sent to. That is one which takes new entries.
    pub phase: usize,
    /// What keeps it out of that phase.
    pub exclusion: Option<Exclusion>,
}

impl Place {
    pub fn is_in(&self, phase: usize) -> bool {
        self.phase == phase && self.exclusion.is_none()
    }
}

/// The place of each entry. `participants` has each entry's sender. An entry that `is_admitted` by a
/// ruling is never late or over the quota.
pub fn place_all(
    phases: &[Phase],
    ledger: &Ledger,
    participants: &[String],
    is_admitted: impl Fn(usize) -> bool,
) -> Vec<Place> {
    let mut counted = HashSet::new();
    let mut by_day = HashMap::<_, u32>::new();
    let mut places = Vec::new();
    for (number, (entry, participant)) in ledger.entries.iter().zip(participants).enumerate() {
        let mut place = by_time(phases, entry.sent.arrived_at);
        // What is rejected uses no quota, and neither does code that the participant has sent before.
        if let (Some(quota), Some(hash)) = (phases[place.phase].entries_per_day, &entry.sent.hash)
            && place.exclusion.is_none()
            && !counted.contains(&(place.phase, participant, hash))
        {
            let day = TimeZone::UTC.to_datetime(entry.sent.arrived_at).date();
            let used = by_day.entry((place.phase, participant, day)).or_default();
            // The server has held an upload against the quota of its day, and a lower one takes none back.
            if *used < quota.get() || entry.sent.is_upload() {
                *used += 1;
                counted.insert((place.phase, participant, hash));
            } else {
                place.exclusion = Some(Exclusion::OverQuota(quota.get()));
            }
        }
        place.exclusion.take_if(|_| is_admitted(number));
        places.push(place);
    }
    places
}

/// The place of an entry that arrives at `time`, whatever the quota.
pub fn by_time(phases: &[Phase], time: Timestamp) -> Place {
    let takes_it =
        |phase: &Phase| phase.entry.is_none() && phase.opens.is_none_or(|opens| opens <= time);
    let phase = phases.iter().rposition(takes_it).unwrap_or(0);
    let missed = phases[phase].closes.filter(|closes| *closes <= time);
    Place { phase, exclusion: missed.map(Exclusion::Late) }
}

/// Whether the name of the entry `number` has passed to an entry that `is_there`, and nothing under it has
/// since got into `phase`. A replacement that is refused takes nothing away.
pub fn refused_replacement(
    ledger: &Ledger,
    places: &[Place],
    number: usize,
    phase: usize,
    is_there: impl Fn(&LedgerEntry) -> bool,
) -> bool {
    let next = |number: &usize| ledger.entries[*number].replaced_by.filter(|it| *it < places.len());
    // The bound ends a loop, which only a ledger that was edited by hand could have.
    let replacements = std::iter::successors(next(&number), next).take(places.len());
    replacements.take_while(|it| !places[*it].is_in(phase)).any(|it| is_there(&ledger.entries[it]))
}
