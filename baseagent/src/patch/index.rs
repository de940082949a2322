//! Lists the places where a run of lines occurs in a file, with a suffix array over its lines.

use std::collections::{BTreeSet, HashMap};

/// The most places that are remembered. In a file of equal lines, every run occurs everywhere.
const MAX_REMEMBERED: usize = 4 << 20;

pub(super) struct Index<'a> {
    /// A number for each distinct line.
    ids: HashMap<&'a [u8], usize>,
    /// The file, with each line replaced by its number.
    file: Vec<usize>,
    /// The index of every line, sorted by the lines that start there. The places of one run are
    /// therefore next to each other.
    sorted: Vec<usize>,
    /// The places of each run that has been asked for, and their total.
    remembered: HashMap<Vec<usize>, BTreeSet<usize>>,
    remembered_count: usize,
}

impl<'a> Index<'a> {
    /// An index for runs of up to `longest` lines.
    pub(super) fn new(lines: impl Iterator<Item = &'a [u8]>, longest: usize) -> Self {
        let mut ids = HashMap::new();
        let mut file = Vec::new();
        for line in lines {
            let unused = ids.len();
            file.push(*ids.entry(line).or_insert(unused));
        }
        let sorted = sort_suffixes(&file, longest);
        Self { ids, file, sorted, remembered: HashMap::new(), remembered_count: 0 }
    }

    /// The lines at which `run` starts. The caller may remove those that it has no more use for.
    pub(super) fn starts(&mut self, run: &[&[u8]]) -> &mut BTreeSet<usize> {
        if self.remembered_count > MAX_REMEMBERED.max(2 * self.file.len()) {
            self.remembered.clear();
            self.remembered_count = 0;
        }
        let unknown = self.ids.len();
        let run = run.iter().map(|line| self.ids.get(*line).copied().unwrap_or(unknown)).collect();
        self.remembered.entry(run).or_insert_with_key(|run: &Vec<usize>| {
            let at = |start: usize| &self.file[start..self.file.len().min(start + run.len())];
            let first = self.sorted.partition_point(|&start| at(start) < run.as_slice());
            let end = self.sorted.partition_point(|&start| at(start) <= run.as_slice());
            self.remembered_count += end - first;
            self.sorted[first..end].iter().copied().collect()
        })
    }
}

/// Sorts the positions of `text` by at least the `depth` items that start at each. Each round ranks
/// runs of twice the width by the ranks of their two halves.
fn sort_suffixes(text: &[usize], depth: usize) -> Vec<usize> {
    let mut sorted: Vec<usize> = (0..text.len()).collect();
    let mut ranks = text.to_vec();
    let mut width = 1;
    loop {
        let halves = |start: usize| (ranks[start], ranks.get(start + width));
        sorted.sort_unstable_by_key(|&start| halves(start));
        let mut next = vec![0; text.len()];
        let mut distinct = 0;
        for equal in sorted.chunk_by(|&first, &second| halves(first) == halves(second)) {
            equal.iter().for_each(|&start| next[start] = distinct);
            distinct += 1;
        }
        ranks = next;
        width *= 2;
        if width >= depth || distinct == text.len() {
            return sorted;
        }
    }
}
