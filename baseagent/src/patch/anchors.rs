//! Finds the line that an `@@ fn main` header names, without reading the file once for each hunk.

use std::collections::{BTreeSet, HashMap};

pub(super) struct Anchors<'a> {
    /// The text and index of every line, sorted, so that lines with one prefix are together.
    sorted: Vec<(&'a [u8], usize)>,
    /// The indexes of the lines that start with each anchor that has been asked for.
    remembered: HashMap<String, BTreeSet<usize>>,
}

impl<'a> Anchors<'a> {
    pub(super) fn new(lines: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut sorted: Vec<_> = lines.map(<[u8]>::trim_ascii_start).zip(0..).collect();
        sorted.sort_unstable();
        Self { sorted, remembered: HashMap::new() }
    }

    /// The first line at or after `from` that starts with `anchor`, apart from its indentation.
    pub(super) fn find(&mut self, anchor: &str, from: usize) -> Option<usize> {
        let indexes = self.remembered.entry(anchor.into()).or_insert_with(|| {
            let anchor = anchor.as_bytes();
            let rest = &self.sorted[self.sorted.partition_point(|(line, _)| *line < anchor)..];
            let matching = rest.iter().take_while(|(line, _)| line.starts_with(anchor));
            matching.map(|(_, index)| *index).collect()
        });
        indexes.range(from..).next().copied()
    }
}
