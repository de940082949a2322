//! Finds a hunk's lines in a file, in time that is close to linear over the whole patch.
//!
//! A hunk is usually near the line that its header gives, so the search walks outward from there.
//! A walk may cross the whole file, so all the walks of a patch share one budget. A hunk that is
//! not found within the budget is looked up in an [`Index`].

use std::collections::BTreeSet;
use std::ops::Range;

use super::index::Index;

/// How many comparisons each line of the file and of a hunk adds to the budget.
const COMPARISONS_PER_LINE: usize = 8;

/// Gives the part of a line that must be equal for the line to match.
pub(super) type Key = fn(&[u8]) -> &[u8];

/// Where a hunk is expected, as indexes of lines.
#[derive(Clone, Copy, Debug)]
pub(super) struct Expected {
    /// A match that starts here or later beats any match that starts earlier.
    pub from: usize,
    /// Apart from that, the match nearest to this line wins.
    pub near: usize,
}

pub(super) struct Search<'a> {
    lines: &'a [&'a [u8]],
    key: Key,
    /// The most lines that a hunk will ask for.
    longest: usize,
    /// How many more lines the walks may compare.
    budget: usize,
    index: Option<Index<'a>>,
}

struct OutOfBudget;

impl<'a> Search<'a> {
    pub(super) fn new(lines: &'a [&'a [u8]], key: Key, longest: usize) -> Self {
        Self { lines, key, longest, budget: lines.len() * COMPARISONS_PER_LINE, index: None }
    }

    /// The start of the best match for `wanted` that includes none of the `removed` lines. Once a
    /// line is in `removed`, it must be there in every later call.
    pub(super) fn find(
        &mut self,
        wanted: &[&str],
        expected: Expected,
        removed: &BTreeSet<usize>,
    ) -> Option<usize> {
        let wanted: Vec<_> = wanted.iter().map(|line| (self.key)(line.as_bytes())).collect();
        let is_intact = |start: usize| removed.range(start..start + wanted.len()).next().is_none();
        self.budget += wanted.len() * COMPARISONS_PER_LINE;
        match self.walk(&wanted, expected, is_intact) {
            Ok(found) => found,
            Err(OutOfBudget) => self.look_up(&wanted, expected, is_intact),
        }
    }

    fn walk(
        &mut self,
        wanted: &[&[u8]],
        expected: Expected,
        is_intact: impl Fn(usize) -> bool,
    ) -> Result<Option<usize>, OutOfBudget> {
        let Self { lines, key, .. } = *self;
        let end = (lines.len() + 1).saturating_sub(wanted.len());
        for start in expected.best_first(end, |range| range) {
            let pairs = lines[start..].iter().zip(wanted);
            let equal = pairs.take_while(|(line, wanted)| key(line) == **wanted).count();
            if equal == wanted.len() && is_intact(start) {
                return Ok(Some(start));
            }
            self.budget = self.budget.checked_sub(equal + 1).ok_or(OutOfBudget)?;
        }
        Ok(None)
    }

    fn look_up(
        &mut self,
        wanted: &[&[u8]],
        expected: Expected,
        is_intact: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let Self { lines, key, longest, .. } = *self;
        let build = || Index::new(lines.iter().map(|line| key(line)), longest);
        let starts = self.index.get_or_insert_with(build).starts(wanted);
        loop {
            let best = expected.best_first(lines.len(), |it| starts.range(it).copied()).next()?;
            if is_intact(best) {
                return Some(best);
            }
            // No later hunk has to step over this match.
            starts.remove(&best);
        }
    }
}

impl Expected {
    /// Orders candidates that are below `end`. `within` lists those of a range, lowest first.
    fn best_first<I: DoubleEndedIterator<Item = usize>>(
        self,
        end: usize,
        within: impl Fn(Range<usize>) -> I,
    ) -> impl Iterator<Item = usize> {
        let from = self.from.min(end);
        let distance = move |start: &usize| self.near.abs_diff(*start);
        [from..end, 0..from].into_iter().flat_map(move |part| {
            let middle = self.near.clamp(part.start, part.end);
            let mut above = within(part.start..middle).rev().peekable();
            let mut below = within(middle..part.end).peekable();
            std::iter::from_fn(move || match (above.peek(), below.peek()) {
                (Some(up), Some(down)) if distance(down) < distance(up) => below.next(),
                (Some(_), _) => above.next(),
                (None, _) => below.next(),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn walking_and_looking_up_both_find_the_best_match() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..400 {
            let mut draw = |count| -> Vec<&str> {
                let count = random.usize(count);
                (0..count).map(|_| ["a", "a", "b"][random.usize(0..3)]).collect()
            };
            let file = draw(0..60);
            let hunks: Vec<_> = (0..20).map(|_| draw(1..7)).collect();
            let lines: Vec<_> = file.iter().map(|line| line.as_bytes()).collect();
            let mut search = Search::new(&lines, |line| line, 6);
            let mut removed = BTreeSet::new();
            for hunk in hunks {
                let (from, near) = (random.usize(0..70), random.usize(0..70));
                let is_intact = |at: usize| (at..at + hunk.len()).all(|it| !removed.contains(&it));
                let best = (0..file.len())
                    .filter(|&at| file[at..].starts_with(&hunk) && is_intact(at))
                    .min_by_key(|&at| (at < from, at.abs_diff(near)));
                let wanted: Vec<_> = hunk.iter().map(|line| line.as_bytes()).collect();
                let expected = Expected { from, near };
                assert_eq!(search.look_up(&wanted, expected, is_intact), best, "round {round}");
                assert_eq!(search.find(&hunk, expected, &removed), best, "round {round}");
                removed.extend(best);
            }
        }
    }

    thread_local!(static LINES_READ: Cell<usize> = const { Cell::new(0) });

    fn counting(line: &[u8]) -> &[u8] {
        LINES_READ.set(LINES_READ.get() + 1);
        line
    }

    /// How many lines are read to search for each block of ten lines, from the last to the first.
    fn lines_read(blocks: usize, line: fn(usize) -> String, suffix: &str) -> usize {
        let file: Vec<_> = (0..blocks * 10).map(line).collect();
        let lines: Vec<_> = file.iter().map(String::as_bytes).collect();
        let mut search = Search::new(&lines, counting, 10);
        let mut removed = BTreeSet::new();
        LINES_READ.set(0);
        for block in file.chunks(10).rev() {
            let last = format!("{}{suffix}", block[9]);
            let wanted: Vec<_> = block[..9].iter().chain([&last]).map(String::as_str).collect();
            let found = search.find(&wanted, Expected { from: 0, near: 0 }, &removed);
            assert_eq!(found.is_some(), suffix.is_empty());
            removed.extend(found.map(|start| start..start + 10).unwrap_or_default());
        }
        LINES_READ.get()
    }

    #[test]
    fn ten_times_the_hunks_take_ten_times_the_work() {
        let unique: fn(usize) -> String = |number| number.to_string();
        let same: fn(usize) -> String = |_| "x".into();
        let periodic: fn(usize) -> String = |number| (number % 70).to_string();
        for line in [unique, same, periodic] {
            for suffix in ["", " that is not in the file"] {
                let [small, large] = [200, 2_000].map(|blocks| lines_read(blocks, line, suffix));
                assert!(large < small * 12, "{small}, then {large}");
            }
        }
    }
}
