//! Lists the submissions of one phase, from the ledger and from what is in the folder now.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result};
use drydock_core::text::{list_names, name_key};
use drydock_core::{
    AgentSpec, Arrival, Entry, Exclusion, Finding, FindingKind, JobResults, Ledger, Listing,
    PhaseInfo, Roster, Verdict,
};

use super::config::Challenge;
use super::intake::Intake;
use super::participants::Participants;
use super::placement::{Place, place_all};
use super::rulings::{self, KnownTrials, Rulings};
use super::{finalists, screen};
use crate::task::Task;

/// How many names a warning lists.
const MAX_NAMES: usize = 20;

/// A challenge with all that has happened to it.
pub struct Season {
    /// The organizer's settings.
    pub challenge: Challenge,
    /// What has happened.
    pub ledger: Ledger,
    /// What is in the submissions folder.
    pub intake: Intake,
    /// The name to show for the sender of each entry of the ledger.
    pub(super) senders: Vec<String>,
    pub(super) places: Vec<Place>,
    /// The number of the first entry with each hash, of those that are not disqualified.
    pub(super) authors: HashMap<String, usize>,
}

/// A submission, with its number in the ledger.
pub(super) type Numbered = (usize, Listing);

impl Season {
    /// Adds the challenge's new rulings and choices to `ledger`, in memory. `known` is by phase.
    pub fn new(
        challenge: Challenge,
        mut ledger: Ledger,
        intake: Intake,
        known: &[KnownTrials],
    ) -> Result<Self> {
        let senders = challenge.participants.senders(&ledger);
        let places = place_all(&challenge.phases, &ledger, &senders, |_| false);
        rulings::enter(&challenge, &mut ledger, &places, known)
            .with_context(|| challenge.file.display().to_string())?;
        finalists::enter_choices(&challenge, &mut ledger, &senders)?;

        let rulings = Rulings::new(&challenge, &ledger);
        let places = place_all(&challenge.phases, &ledger, &senders, |it| rulings.admits(it));
        let entries = ledger.entries.iter().enumerate().rev();
        let entries = entries.filter(|(number, _)| !rulings.disqualifies(*number));
        let authors =
            entries.filter_map(|(number, it)| Some((it.sent.hash.clone()?, number))).collect();
        Ok(Self { challenge, ledger, intake, senders, places, authors })
    }

    /// What the organizer should know was passed over, in the submissions folder and in the roster.
    pub fn warnings(&self) -> Vec<String> {
        let Participants { names, other_columns, .. } = &self.challenge.participants;
        let senders = self.intake.present.keys().map(|number| &self.senders[*number]);
        let strangers =
            senders.filter(|name| !names.is_empty() && !names.contains_key(&name_key(name)));
        let lists = [
            ("these are no submissions, and are ignored", Vec::from_iter(&self.intake.ignored)),
            ("these participants are not in the roster", strangers.collect()),
            ("these columns of the roster are ignored", other_columns.iter().collect()),
        ];
        let warning = |(what, names): (&str, Vec<&String>)| {
            format!("{what}: {}", list_names(names.into_iter().map(String::as_str), MAX_NAMES))
        };
        lists.into_iter().filter(|(_, names)| !names.is_empty()).map(warning).collect()
    }

    /// Lists and screens the submissions of the phase at `index`, which has these `tasks`. `before` has
    /// the results of the phase before. `warn` is told of choices that cannot be followed.
    pub fn roster(
        &self,
        index: usize,
        tasks: &[Task],
        before: Option<&JobResults>,
        warn: impl Fn(String),
    ) -> Result<Roster> {
        let Self { challenge, ledger, .. } = self;
        let phase = &challenge.phases[index];
        let mut listings = match (phase.entry, before) {
            (Some(rule), Some(before)) => finalists::pick(self, index, rule, before, warn),
            _ => self.sent_to(index),
        };
        let rulings = Rulings::new(challenge, ledger);
        for (number, listing) in &mut listings {
            listing.ruling = rulings.on_entry(*number, index);
        }
        let mut listings = self.credit_authors(listings);
        let arrivals = match phase.entry {
            Some(_) => {
                listings.iter().filter(|it| it.is_in_the_running()).filter_map(arrival_of).collect()
            }
            None => self.arrivals(index),
        };
        screen::screen(self, index, &mut listings, tasks)
            .with_context(|| challenge.file.display().to_string())?;
        // Whoever cleared an entry in an earlier phase had not seen what it holds of this one's tasks.
        for listing in &mut listings {
            let is_of_tasks = |it: &Finding| {
                matches!(it.kind, FindingKind::StoredAnswer | FindingKind::TaskNames)
            };
            let has_answers = listing.findings.iter().any(is_of_tasks);
            listing
                .ruling
                .take_if(|it| has_answers && it.is_before_phase && it.verdict == Verdict::Cleared);
        }
        if phase.entry.is_none() {
            self.mark_contested(index, &mut listings);
        }
        let info = |name| PhaseInfo { name, closes: phase.closes, is_hidden: phase.is_hidden };
        let mut roster = Roster {
            name: challenge.name.clone(),
            file: fs_err::canonicalize(&challenge.file)?,
            rules: challenge.rules.clone(),
            hold_on: challenge.hold_on.clone(),
            submissions: listings,
            arrivals,
            ledger: Some(ledger.id),
            phase: phase.name.clone().map(info),
            scoring: challenge.scoring(phase),
            agent_image: challenge.agent.image.clone(),
            aliases: challenge.participants.names.clone(),
            ..Roster::default()
        };
        rulings.add_those_on_trials(index, &mut roster);
        Ok(roster)
    }

    /// One entry for each distinct piece of code in `roster` that may be run, earliest first.
    pub fn entries(&self, roster: &Roster) -> Result<Vec<Entry>> {
        let folder = std::path::absolute(&self.challenge.submissions)?;
        let mut seen = HashSet::new();
        let entry = |listing: &Listing| {
            let hash = listing.hash().filter(|hash| seen.insert(hash.to_string()))?;
            let source = folder.join(Path::new(&listing.submission)).to_string_lossy().into_owned();
            let agent =
                AgentSpec { source, image: roster.agent_image.clone(), ..AgentSpec::default() };
            Some(Entry {
                name: listing.submission.clone(),
                hash: hash.to_owned(),
                agent,
                ..Entry::default()
            })
        };
        let listings = roster.submissions.iter().filter(|listing| may_run(listing));
        Ok(listings.filter_map(entry).collect())
    }

    /// The first entry that got into `phase`, for each participant and hash.
    pub(super) fn first_admitted(&self, phase: usize) -> HashMap<(&str, &str), usize> {
        let admitted = (0..self.places.len()).rev().filter(|it| self.places[*it].is_in(phase));
        admitted.filter_map(|number| Some((self.code_of(number)?, number))).collect()
    }

    /// An entry's participant and hash.
    pub(super) fn code_of(&self, number: usize) -> Option<(&str, &str)> {
        Some((&self.senders[number], self.ledger.entries[number].sent.hash.as_ref()?))
    }

    /// Keeps out code that another participant sent first, if that entry is not here to outrank it, or is
    /// disqualified.
    fn credit_authors(&self, listings: Vec<Numbered>) -> Vec<Listing> {
        let numbers = (0..self.places.len()).rev();
        let firsts: HashMap<_, _> =
            numbers.filter_map(|it| Some((self.code_of(it)?.1, it))).collect();
        let mut credited = HashSet::new();
        let credit = |(number, mut listing): Numbered| {
            let Some((sender, hash)) = self.code_of(number).filter(|_| may_run(&listing)) else {
                return listing;
            };
            let author = self.authors.get(hash).copied().unwrap_or(number);
            let first = firsts[hash];
            if self.senders[author] == sender
                && self.senders[first] != sender
                && listing.ruled(Verdict::Cleared).is_none()
            {
                let name = self.ledger.entries[first].sent.submission.clone();
                listing.exclusion = Some(Exclusion::TwinOfDisqualified(name));
            } else if self.senders[author] == sender {
                credited.insert(hash);
            } else if !credited.contains(hash) {
                let first = &self.ledger.entries[author].sent.submission;
                let original = format!("{first}, which {} sent first", self.senders[author]);
                listing.exclusion = Some(Exclusion::CopyOf(original));
            }
            listing
        };
        listings.into_iter().map(credit).collect()
    }

    /// The first entry of each piece of its own code that a participant got into `phase`, earliest first.
    /// Disqualified code is among it, so that what it spent is not given back.
    fn own_code(&self, phase: usize) -> Vec<usize> {
        let is_own = |((sender, hash), _): &((&str, &str), usize)| {
            self.authors.get(*hash).is_none_or(|author| self.senders[*author] == *sender)
        };
        let own = self.first_admitted(phase).into_iter().filter(is_own);
        Vec::from_iter(BTreeSet::from_iter(own.map(|(_, number)| number)))
    }

    fn arrivals(&self, phase: usize) -> Vec<Arrival> {
        let arrival = |number: usize| {
            let (participant, hash) = self.code_of(number)?;
            let submission = self.ledger.entries[number].sent.submission.clone();
            Some(Arrival { participant: participant.to_owned(), submission, hash: hash.to_owned() })
        };
        self.own_code(phase).into_iter().filter_map(arrival).collect()
    }

    /// Marks each submission whose participant has had other code in `phase` since it arrived. Otherwise
    /// a team could send ten entries, see their results, and withdraw all but the luckiest.
    fn mark_contested(&self, phase: usize, listings: &mut [Listing]) {
        let entries = &self.ledger.entries;
        let mut last_seen = HashMap::new();
        for (number, entry) in
            entries.iter().enumerate().filter(|it| self.places[it.0].is_in(phase))
        {
            last_seen
                .extend(self.code_of(number).map(|code| (code, entry.withdrawn_in.unwrap_or(0))));
        }
        let mut held_back = HashSet::new();
        for listing in listings.iter().filter(|it| it.is_in_the_running()) {
            let Some(hash) = listing.last_hash() else { continue };
            if let Some(line) =
                last_seen.iter_mut().find(|it| *it.0 == (&*listing.participant, hash))
            {
                *line.1 = usize::MAX;
            }
            held_back.extend(listing.is_held_back().then(|| hash.to_owned()));
        }
        let mut by_sender = HashMap::<_, Vec<_>>::new();
        for number in self.own_code(phase) {
            if let Some(code) = self
                .code_of(number)
                .filter(|code| !held_back.contains(code.1) && self.authors.contains_key(code.1))
            {
                by_sender.entry(code.0).or_default().push((
                    code.1,
                    entries[number].arrived_in,
                    last_seen[&code],
                ));
            }
        }
        for listing in listings {
            let Some(team) = by_sender.get(&*listing.participant) else { continue };
            let Some(&(hash, arrived_in, _)) =
                team.iter().find(|it| Some(it.0) == listing.last_hash())
            else {
                continue;
            };
            listing.is_contested =
                team.iter().any(|&(other, _, seen)| other != hash && seen > arrived_in);
        }
    }
}

fn may_run(listing: &Listing) -> bool {
    listing.is_in_the_running() && listing.ruled(Verdict::Disqualified).is_none()
}

fn arrival_of(listing: &Listing) -> Option<Arrival> {
    let Listing { participant, submission, .. } = listing.clone();
    Some(Arrival { participant, submission, hash: listing.hash()?.to_owned() })
}
