//! Picks the one entry with which each participant goes on to a later phase.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail};
use drydock_core::{
    Exclusion, IntakeResult, JobResults, Ledger, LedgerEvent, Listing, Row, Standing, every_row,
    text,
};

use super::config::Challenge;
use super::phases::EntryRule;
use super::rulings::is_name_of;
use super::season::{Numbered, Season};

/// The number of each participant's chosen entry: the roster's choices, or those made `via_server`.
pub fn choices(ledger: &Ledger, via_server: bool) -> BTreeMap<String, usize> {
    let mut choices = BTreeMap::new();
    for line in &ledger.lines {
        match &line.event {
            LedgerEvent::Chosen { via_server: source, .. } if *source != via_server => {}
            LedgerEvent::Chosen { participant, entry: Some(entry), .. } => {
                _ = choices.insert(participant.clone(), *entry)
            }
            LedgerEvent::Chosen { participant, entry: None, .. } => _ = choices.remove(participant),
            _ => {}
        }
    }
    choices
}

/// The entries that teams have chosen themselves, by the name to show. A team may have been given
/// another since it chose, so that name comes from the entry's sender.
pub fn teams_choices(ledger: &Ledger, senders: &[String]) -> BTreeMap<String, usize> {
    choices(ledger, true).into_values().map(|entry| (senders[entry].clone(), entry)).collect()
}

/// Adds to `ledger` how the roster's choices have changed. `senders` has the sender of each entry.
pub fn enter_choices(challenge: &Challenge, ledger: &mut Ledger, senders: &[String]) -> Result<()> {
    let mut before = choices(ledger, false);
    for (participant, name) in &challenge.participants.choices {
        let own = || ledger.entries.iter().enumerate().filter(|it| senders[it.0] == *participant);
        let mut named = own().filter(|(_, entry)| is_name_of(name, &entry.sent.submission));
        let Some((entry, _)) = named.next_back() else {
            let meant = text::closest(name, own().map(|(_, entry)| &*entry.sent.submission));
            let hint = meant.map(|meant| format!("; did you mean {meant:?}?")).unwrap_or_default();
            let file = challenge.roster.clone().unwrap_or_default();
            bail!("{}: {participant:?} has sent no {name:?} to choose{hint}", file.display());
        };
        if before.remove(participant) != Some(entry) {
            ledger.add(LedgerEvent::Chosen {
                participant: participant.clone(),
                entry: Some(entry),
                via_server: false,
            })?;
        }
    }
    for participant in before.into_keys() {
        ledger.add(LedgerEvent::Chosen { participant, entry: None, via_server: false })?;
    }
    Ok(())
}

/// For the phase at `index`, one entry for each participant of the phase `before`, earliest first. Late
/// entries and disqualified participants are listed again, so that the last leaderboard accounts for them.
pub fn pick(
    season: &Season,
    index: usize,
    rule: EntryRule,
    before: &JobResults,
    warn: impl Fn(String),
) -> Vec<Numbered> {
    let Some(roster) = &before.plan.challenge else { return Vec::new() };
    let open_phase =
        season.challenge.phases[..index].iter().rposition(|it| it.entry.is_none()).unwrap_or(0);
    // The roster is the organizer's, so it comes before a team's own choice.
    let mut chosen_entries = teams_choices(&season.ledger, &season.senders);
    chosen_entries.extend(choices(&season.ledger, false));
    let rows = every_row(before);
    let mut by_participant = BTreeMap::<_, Vec<&Row>>::new();
    for row in rows.iter().filter(|row| can_go_on(row)) {
        by_participant.entry(&row.participant).or_default().push(row);
    }
    let hash_of = |row: &Row| Some(&*before.plan.entries[row.entry?].hash);
    let mut listings = Vec::new();
    for (participant, rows) in by_participant {
        let best = || rows.iter().min_by_key(|row| preference(row.status));
        let picked = match (rule, chosen_entries.get(participant)) {
            (EntryRule::Latest, _) => rows.iter().max_by_key(|row| row.entry),
            (EntryRule::Chosen, Some(&chosen)) => {
                let sent = &season.ledger.entries[chosen].sent;
                let is_it = |row: &&&Row| {
                    hash_of(row) == sent.hash.as_deref() || row.submission == sent.submission
                };
                rows.iter().find(is_it).or_else(|| {
                    let name = &sent.submission;
                    warn(format!(
                        "{participant} chose {name}, which does not count; its best entry goes on"
                    ));
                    best()
                })
            }
            _ => best(),
        };
        let Some((row, hash)) = picked.and_then(|row| Some((row, hash_of(row)?))) else { continue };
        let is_it = |number: &usize| season.code_of(*number) == Some((participant, hash));
        let Some(number) = (0..season.ledger.entries.len()).find(is_it) else { continue };
        let phase = roster.phase.as_ref().filter(|_| row.status == Standing::Held);
        let listing = Listing {
            arrived_at: row.arrived_at,
            exclusion: phase.map(|phase| Exclusion::HeldIn(phase.name.clone())),
            ..Listing::new(participant, &row.submission, IntakeResult::Hash(hash.to_owned()))
        };
        listings.push((row.entry, (number, listing)));
    }
    listings.sort_by_key(|(entry, _)| *entry);

    let finalists: HashSet<_> =
        listings.iter().map(|(_, (_, it))| it.participant.clone()).collect();
    let is_told = |row: &&Row| match row.status {
        Standing::Disqualified => !finalists.contains(&row.participant),
        status => status == Standing::Late,
    };
    let told: HashSet<_> = rows.iter().filter(is_told).map(|row| &row.submission).collect();
    let sent =
        season.sent_to(open_phase).into_iter().filter(|(_, it)| told.contains(&it.submission));
    listings.into_iter().map(|(_, listing)| listing).chain(sent).collect()
}

fn can_go_on(row: &Row) -> bool {
    row.status.can_go_on() && row.entry.is_some()
}

/// Which standing makes an entry its participant's best, the lowest first. The rows of one standing are
/// in order already.
fn preference(standing: Standing) -> u8 {
    match standing {
        Standing::Scored => 0,
        Standing::NotPicked => 1,
        Standing::StoppedEarly => 2,
        Standing::OverBudget | Standing::Incomplete => 3,
        _ => 4,
    }
}
