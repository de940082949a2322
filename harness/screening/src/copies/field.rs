//! Compares the entries of one challenge, without looking at every pair.
//!
//! Each feature points to the entry in which it first appeared. An entry is compared in full only
//! with the few that its features point to most.

use rustc_hash::FxHashMap;

use super::fingerprint::{Fingerprint, Mark, Part};
use super::overlap::{Amounts, MIN_LINKS, MIN_PROMPT_FEATURES, Overlap};

/// Code with at least this similarity is a near-copy. `docs/screening.md` says how it was chosen.
pub const DEFAULT_THRESHOLD: f64 = 0.25;
/// A prompt is a near-copy if this share of it is in a later entry.
const PROMPT_THRESHOLD: f64 = 0.5;
/// An entry is compared in full with this many earlier ones, and with more if they are small: until
/// the comparisons have read `COMPARED_FEATURES`.
const MIN_CANDIDATES: usize = 8;
const COMPARED_FEATURES: usize = 200_000;

/// One submission's code.
pub struct Entry {
    /// A number for who submitted it.
    pub participant: usize,
    /// Its features.
    pub fingerprint: Fingerprint,
}

/// What was copied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    /// The code.
    Code,
    /// The sentences in the original's file with this index.
    Prompt(usize),
}

/// An entry's likeness to an earlier one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NearCopy {
    /// The index of the earlier entry.
    pub original: usize,
    /// What is alike.
    pub subject: Subject,
    /// How alike it is, from 0 to 1.
    pub similarity: f64,
}

/// The entries of a challenge, with their features weighed.
pub struct Field {
    entries: Vec<Entry>,
    sizes: Vec<Amounts>,
    /// For each entry, the weight of its features that first appeared in each part of each other
    /// participant's entry.
    leads: Vec<FxHashMap<(u32, Part), f32>>,
}

impl Field {
    /// The field of these entries, which are in the order of their arrival.
    pub fn new(entries: Vec<Entry>) -> Self {
        let leads = vec![FxHashMap::default(); entries.len()];
        let mut field = Self { entries, sizes: Vec::new(), leads };
        field.weigh();
        let size = |entry: &Entry| Amounts::of(entry.fingerprint.marks.iter().copied());
        field.sizes = field.entries.iter().map(size).collect();
        field
    }

    /// Weighs every feature by its rarity among the participants, and notes who had it first.
    fn weigh(&mut self) {
        let mut participants = Vec::from_iter(self.entries.iter().map(|it| it.participant));
        participants.sort_unstable();
        participants.dedup();
        let rarity = |holders: usize| (1.0 + participants.len() as f64 / holders as f64).ln();
        let weights = Vec::from_iter((1..=participants.len()).map(|n| (rarity(n) * 1000.0) as u16));

        // One slice of the range of hashes at a time keeps the index small.
        let mut next = vec![0; self.entries.len()];
        let mut holders = Vec::new();
        for slice in 0..=u8::MAX {
            let mut index = Vec::new();
            for (entry, at) in next.iter_mut().enumerate() {
                let marks = &self.entries[entry].fingerprint.marks;
                while let Some(mark) = marks.get(*at).filter(|it| it.hash >> 24 == slice.into()) {
                    index.push((mark.hash, entry as u32, *at));
                    *at += 1;
                }
            }
            index
                .sort_unstable_by_key(|&(hash, entry, _)| u64::from(hash) << 32 | u64::from(entry));
            for same in index.chunk_by(|a, b| a.0 == b.0) {
                holders.clear();
                holders.extend(same.iter().map(|it| self.entries[it.1 as usize].participant));
                holders.sort_unstable();
                holders.dedup();
                self.credit(same, weights[holders.len() - 1]);
            }
        }
    }

    /// `same` lists the places of one feature, earliest first, as its hash, entry and position.
    fn credit(&mut self, same: &[(u32, u32, usize)], weight: u16) {
        let (_, first, at) = same[0];
        let Entry { participant: owner, ref fingerprint } = self.entries[first as usize];
        let part = fingerprint.marks[at].part;
        // What first appeared in a library is nobody's own, wherever the later entries keep it.
        if part == Part::BORROWED {
            return;
        }
        for &(_, entry, at) in same {
            let Entry { participant, fingerprint } = &mut self.entries[entry as usize];
            fingerprint.marks[at].weight = weight;
            if *participant != owner {
                *self.leads[entry as usize].entry((first, part)).or_default() += f32::from(weight);
            }
        }
    }

    /// The earlier entry, by another participant, that the entry at `index` is a near-copy of.
    pub fn original_of(&self, index: usize, threshold: f64) -> Option<NearCopy> {
        let share = |(&(earlier, part), &weight): (&(u32, Part), &f32)| {
            let mut size = self.sizes[earlier as usize].part(part);
            if part.file().is_none() {
                let own = self.sizes[index].part(part);
                size = if own.weight > 0.0 && own.weight < size.weight { own } else { size };
            }
            // Any large entry holds much of a tiny part by chance.
            let is_tiny = size.count < part.file().map_or(MIN_LINKS, |_| MIN_PROMPT_FEATURES);
            (if is_tiny { 0.0 } else { f64::from(weight) / size.weight }, earlier as usize)
        };
        let mut leads: Vec<_> = self.leads[index].iter().map(share).collect();
        leads.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        let mut candidates = Vec::new();
        let mut features = 0;
        for (_, earlier) in leads {
            if candidates.len() >= MIN_CANDIDATES && features >= COMPARED_FEATURES {
                break;
            }
            if !candidates.contains(&earlier) {
                candidates.push(earlier);
                features +=
                    self.fingerprint(earlier).marks.len() + self.fingerprint(index).marks.len();
            }
        }
        // Of equally close entries the earliest is named, and code is named before a prompt.
        candidates.sort_unstable_by(|a, b| b.cmp(a));
        let strength = |copy: &NearCopy| (copy.subject == Subject::Code, copy.similarity);
        let copies = candidates.into_iter().filter_map(|it| self.compare(index, it, threshold));
        copies.reduce(|best, next| if strength(&next) >= strength(&best) { next } else { best })
    }

    /// Whether the entry at `later` is a near-copy of the entry at `original`.
    pub fn compare(&self, later: usize, original: usize, threshold: f64) -> Option<NearCopy> {
        let mut shared =
            Vec::from_iter(self.fingerprint(original).shared_with(self.fingerprint(later)));
        self.judge(later, original, &shared, threshold)?;
        // If a rival copied a team's first version, the team's second is no copy of the rival's.
        let participant = self.entries[later].participant;
        for version in self.entries[..original].iter().filter(|it| it.participant == participant) {
            shared.retain(|(mark, _)| version.fingerprint.find(mark.hash).is_none());
        }
        self.judge(later, original, &shared, threshold)
    }

    /// `shared` has the original's mark and the later entry's for each feature that they share.
    fn judge(
        &self,
        later: usize,
        original: usize,
        shared: &[(Mark, Mark)],
        threshold: f64,
    ) -> Option<NearCopy> {
        let not_borrowed = shared.iter().filter(|(_, mark)| mark.part != Part::BORROWED);
        let overlap = Overlap {
            original: &self.sizes[original],
            later: &self.sizes[later],
            anywhere: Amounts::of(shared.iter().map(|(mark, _)| *mark)),
            in_own_files: Amounts::of(not_borrowed.map(|(mark, _)| *mark)),
        };
        if let Some(similarity) = overlap.of_code().filter(|it| *it >= threshold) {
            return Some(NearCopy { original, subject: Subject::Code, similarity });
        }
        let (file, similarity) = overlap.of_closest_prompt()?;
        let copy = NearCopy { original, subject: Subject::Prompt(file), similarity };
        (similarity >= PROMPT_THRESHOLD.max(threshold)).then_some(copy)
    }

    pub(super) fn fingerprint(&self, index: usize) -> &Fingerprint {
        &self.entries[index].fingerprint
    }
}
