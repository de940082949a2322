//! Which entries stand in a phase that takes new ones.
//!
//! Code that got in stays in under any later name, and also when its file is replaced by something that
//! does not get in. Once a final has begun, the phase before it is frozen: a team could otherwise swap
//! finalists until one was lucky. It can then only withdraw altogether.

use std::collections::{BTreeMap, HashSet};

use drydock_core::{IntakeResult, LedgerEntry, LedgerEvent, Listing};

use super::placement::refused_replacement;
use super::season::{Numbered, Season};

impl Season {
    /// The submissions that were sent to `phase`, earliest first. Those that did not get in say why.
    pub(super) fn sent_to(&self, phase: usize) -> Vec<Numbered> {
        let Self { ledger, places, intake, .. } = self;
        let first = self.first_admitted(phase);
        let frozen = self.frozen_code(phase);
        let is_in = |number: &usize| places[*number].is_in(phase);
        let name_of = |number: usize| ledger.entries[number].sent.submission.as_str();
        let present = self.present_in(phase);
        let admitted = present.keys().filter(|number| is_in(number));
        let mut listed: HashSet<_> = admitted.filter_map(|number| self.code_of(*number)).collect();

        let mut standing = Vec::new();
        let mut refused = Vec::new();
        for (number, admission) in present {
            let may_return = |code: &_| {
                first.contains_key(code) && frozen.as_ref().is_none_or(|it| it.contains(code))
            };
            if is_in(&number)
                || self.code_of(number).filter(may_return).is_some_and(|it| listed.insert(it))
            {
                standing.push((number, admission));
            } else if places[number].phase == phase {
                refused.push((number, admission));
            }
        }
        let senders: HashSet<_> =
            intake.present.keys().map(|number| &*self.senders[*number]).collect();
        for number in (0..places.len()).filter(is_in) {
            let Some(code) = self.code_of(number) else { continue };
            let is_there = |entry: &LedgerEntry| entry.withdrawn_in.is_none();
            let stands = match &frozen {
                Some(frozen) => frozen.contains(&code) && senders.contains(code.0),
                None => refused_replacement(ledger, places, number, phase, is_there),
            };
            if stands && listed.insert(code) {
                standing.push((number, IntakeResult::Hash(code.1.to_owned())));
            }
        }

        let mut listings = BTreeMap::new();
        let mut names = HashSet::new();
        let standing = standing.into_iter().map(|(number, admission)| {
            let since = self.code_of(number).and_then(|code| first.get(&code).copied());
            (since.unwrap_or(number), number, admission, None)
        });
        let refused = refused
            .into_iter()
            .map(|(number, it)| (number, number, it, places[number].exclusion.clone()));
        for (since, number, admission, exclusion) in standing.chain(refused) {
            let name = match (names.insert(name_of(number)), &exclusion) {
                (true, _) => name_of(number).to_owned(),
                (false, Some(_)) => format!("{} (replacement)", name_of(number)),
                (false, None) => format!("{} (#{number})", name_of(number)),
            };
            let arrived_at = Some(ledger.entries[since].sent.arrived_at);
            let listing = Listing::new(&self.senders[number], &name, admission);
            listings
                .insert((since, number), (number, Listing { arrived_at, exclusion, ..listing }));
        }
        listings.into_values().collect()
    }

    /// What is in the folder, by its number. If a file that cannot be read is too late for `phase`, it
    /// does not matter whether it is other code than before: the earlier code stands, and it is refused.
    fn present_in(&self, phase: usize) -> BTreeMap<usize, IntakeResult> {
        let mut present = self.intake.present.clone();
        for (&old, &new) in &self.intake.unreadable {
            if !self.places[new].is_in(phase)
                && let Some((_, hash)) = self.code_of(old)
                && let Some(unchecked) = present.insert(old, IntakeResult::Hash(hash.to_owned()))
            {
                present.insert(new, unchecked);
            }
        }
        present
    }

    /// If a phase that takes its entries from `phase` has begun, the code that stood in `phase` then.
    fn frozen_code(&self, phase: usize) -> Option<HashSet<(&str, &str)>> {
        let Self { ledger, places, .. } = self;
        let opens =
            self.challenge.phases.get(phase + 1).filter(|next| next.entry.is_some())?.opens?;
        let began = ledger.lines.iter().position(|line| {
            matches!(&line.event, LedgerEvent::JobStarted(job) if job.position == phase + 1 && line.at >= opens)
        })?;
        let was_there = |entry: &LedgerEntry| {
            entry.arrived_in < began && entry.withdrawn_in.is_none_or(|line| line > began)
        };
        let stood = |number: &usize| {
            was_there(&ledger.entries[*number])
                || refused_replacement(ledger, places, *number, phase, was_there)
        };
        Some((0..places.len()).filter(stood).filter_map(|number| self.code_of(number)).collect())
    }
}
