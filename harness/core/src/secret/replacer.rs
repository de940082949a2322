//! Replaces many strings at once, in whole text or in a stream.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use aho_corasick::{AhoCorasick, MatchKind};

pub struct Replacer {
    searcher: AhoCorasick,
    /// Each pattern and its replacement, sorted by pattern.
    rules: Vec<(String, String)>,
    longest: usize,
}

impl Replacer {
    /// Takes pairs of a pattern and its replacement. If a pattern is there twice, the first counts.
    pub fn new(pairs: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut rules = BTreeMap::new();
        for (pattern, replacement) in pairs {
            rules.entry(pattern).or_insert(replacement);
        }
        let mut builder = AhoCorasick::builder();
        let searcher = builder.match_kind(MatchKind::LeftmostLongest).build(rules.keys());
        let searcher = searcher.expect("the patterns are far smaller than 2 GiB");
        Self { longest: searcher.max_pattern_len(), searcher, rules: Vec::from_iter(rules) }
    }

    /// Where each pattern is in `bytes`, and what replaces it.
    pub fn find<'a>(&'a self, bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, &'a str)> {
        let found = self.searcher.find_iter(bytes);
        found.map(|found| (found.range(), self.rules[found.pattern().as_usize()].1.as_str()))
    }

    pub fn replace(&self, bytes: &[u8]) -> Vec<u8> {
        self.replace_before(bytes, bytes.len(), |_| {}).0
    }

    pub fn replace_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if !self.searcher.is_match(text) {
            return text.into();
        }
        String::from_utf8_lossy(&self.replace(text.as_bytes())).into_owned().into()
    }

    /// Replaces the patterns that start before `end`. Returns the result, and how many bytes it
    /// stands for, which is more than `end` if the last pattern reaches past that.
    fn replace_before(
        &self,
        bytes: &[u8],
        end: usize,
        mut used: impl FnMut(&str),
    ) -> (Vec<u8>, usize) {
        let mut replaced = Vec::with_capacity(end);
        let mut done = 0;
        for (found, replacement) in self.find(bytes).take_while(|(found, _)| found.start < end) {
            replaced.extend_from_slice(&bytes[done..found.start]);
            replaced.extend_from_slice(replacement.as_bytes());
            used(replacement);
            done = found.end;
        }
        replaced.extend_from_slice(&bytes[done..end.max(done)]);
        (replaced, end.max(done))
    }

    /// The length of the longest end of `bytes` that more bytes could turn into a pattern.
    pub fn unfinished_end(&self, bytes: &[u8]) -> usize {
        let begins_a_pattern = |end: &[u8]| {
            let next = self.rules.partition_point(|(pattern, _)| pattern.as_bytes() <= end);
            self.rules.get(next).is_some_and(|(pattern, _)| pattern.as_bytes().starts_with(end))
        };
        let mut lengths = (1..=bytes.len().min(self.longest)).rev();
        lengths.find(|length| begins_a_pattern(&bytes[bytes.len() - length..])).unwrap_or(0)
    }

    /// The length of the longest start of `bytes` that is the end of a pattern.
    pub fn unfinished_start(&self, bytes: &[u8]) -> usize {
        let overlap = |pattern: &[u8]| {
            (1..pattern.len())
                .rev()
                .find(|length| bytes.starts_with(&pattern[pattern.len() - length..]))
        };
        self.rules.iter().filter_map(|(pattern, _)| overlap(pattern.as_bytes())).max().unwrap_or(0)
    }
}

/// The replacements that some streams have made.
pub type Used = Arc<Mutex<BTreeSet<String>>>;

/// Rewrites one stream. However the stream is split into chunks, the result is the same.
pub struct Stream {
    pub(super) replacer: Arc<Replacer>,
    /// The bytes that are held back, since they may be the start of a pattern.
    pending: Vec<u8>,
    used: Used,
}

impl Stream {
    pub(super) fn new(replacer: Arc<Replacer>, used: Used) -> Self {
        Self { replacer, pending: Vec::new(), used }
    }

    /// Takes the next chunk, and returns what is ready to be written.
    pub fn push(&mut self, chunk: &[u8], is_last: bool) -> Vec<u8> {
        self.pending.extend_from_slice(chunk);
        let held = if is_last { 0 } else { self.replacer.unfinished_end(&self.pending) };
        let mut used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        let note = |replacement: &str| {
            if !used.contains(replacement) {
                used.insert(replacement.to_owned());
            }
        };
        let end = self.pending.len() - held;
        let (ready, done) = self.replacer.replace_before(&self.pending, end, note);
        self.pending.drain(..done);
        ready
    }
}
