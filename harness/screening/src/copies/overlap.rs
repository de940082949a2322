//! Measures how alike two entries are, from the features that they share.

use super::fingerprint::{Mark, Part};

/// Code that shares fewer features than this, about ten short lines' worth, is too little to judge.
const MIN_CODE_FEATURES: u32 = 50;
/// Fewer are enough if the two entries have little else.
const MIN_FEATURES_IF_ALIKE: u32 = 24;
/// The least that can be judged by links alone.
pub const MIN_LINKS: u32 = 15;
/// The least that can be judged of a prompt, which has about one feature for each word.
pub const MIN_PROMPT_FEATURES: u32 = 40;
/// Code with too few features or links to go by is still a copy if this share of it is the same.
const NEARLY_WHOLE: f64 = 0.8;
/// Code that lies whole within much other code has this similarity.
const BURIED_SIMILARITY: f64 = 0.48;

/// Some features: how many they are, and their total weight.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub count: u32,
    pub weight: f64,
}

/// An amount for each [`Part`] of an entry.
#[derive(Default)]
pub struct Amounts(Vec<Amount>);

impl Amounts {
    pub fn of(marks: impl Iterator<Item = Mark>) -> Self {
        let mut amounts = vec![Amount::default(); 2];
        for mark in marks.filter(|mark| mark.part != Part::BORROWED && mark.weight > 0) {
            let index = mark.part.index();
            amounts.resize(amounts.len().max(index + 1), Amount::default());
            amounts[index].count += 1;
            amounts[index].weight += f64::from(mark.weight);
        }
        Self(amounts)
    }

    pub fn part(&self, part: Part) -> Amount {
        self.0[part.index()]
    }

    fn code(&self) -> Amount {
        let [runs, links] = [Part::RUNS, Part::LINKS].map(|part| self.part(part));
        Amount { count: runs.count + links.count, weight: runs.weight + links.weight }
    }
}

/// The sizes of two entries, and how much of the original's own work the later one has.
pub struct Overlap<'a> {
    pub original: &'a Amounts,
    pub later: &'a Amounts,
    /// What the later entry has in any of its files.
    pub anywhere: Amounts,
    /// What it has outside its borrowed files.
    pub in_own_files: Amounts,
}

impl Overlap<'_> {
    /// The share of the two entries' code that they have in common, if it is enough to judge.
    ///
    /// Filler could bring that close to 0. So the share of one entry's links that the other has
    /// counts too. Runs are left out of that, since a large program has most runs by chance, and
    /// inserted statements break them.
    pub fn of_code(&self) -> Option<f64> {
        let both = self.original.code().weight + self.later.code().weight;
        let overall = 2.0 * self.in_own_files.code().weight / both;
        let shared = self.anywhere.code().count;
        if shared < MIN_CODE_FEATURES {
            return (shared >= MIN_FEATURES_IF_ALIKE && overall >= NEARLY_WHOLE).then_some(overall);
        }
        let buried = |shared: &Amounts, within: &Amounts| {
            let links = shared.part(Part::LINKS);
            if links.count >= MIN_LINKS {
                return links.weight / within.part(Part::LINKS).weight;
            }
            let share = shared.code().weight / within.code().weight;
            let is_whole = shared.code().count >= MIN_CODE_FEATURES && share >= NEARLY_WHOLE;
            if is_whole { share } else { 0.0 }
        };
        let buried =
            buried(&self.anywhere, self.original).max(buried(&self.in_own_files, self.later));
        Some(overall.max(BURIED_SIMILARITY * buried))
    }

    /// The index of the original's file of whose sentences the later entry has the largest share,
    /// and that share.
    pub fn of_closest_prompt(&self) -> Option<(usize, f64)> {
        let share = |file| {
            let shared = self.anywhere.part(Part::prompt(file));
            let share = shared.weight / self.original.part(Part::prompt(file)).weight;
            (shared.count >= MIN_PROMPT_FEATURES).then_some((file, share))
        };
        let files = self.anywhere.0.len() - Part::prompt(0).index();
        (0..files).filter_map(share).max_by(|a, b| a.1.total_cmp(&b.1))
    }
}
