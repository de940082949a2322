//! Turns many small matches between two texts into a few passages that a person can compare.

use std::cmp::Reverse;
use std::ops::Range;

/// Matches that are at most this many bytes apart, in both texts, belong to one passage.
const MAX_GAP: usize = 300;
/// How many of the latest passages a match may join.
const OPEN_PASSAGES: usize = 16;
const MAX_PASSAGES: usize = 4;
const MAX_EXCERPT_BYTES: usize = 1500;
/// An excerpt is widened to whole lines, but by no more than this on each side.
const MAX_WIDENING: usize = 160;

/// A part of an entry, beside the part of another text that it matches.
#[derive(Clone, Debug)]
pub struct Passage {
    /// The part of the entry.
    pub found: Excerpt,
    /// The part of the earlier entry or of the task.
    pub source: Excerpt,
}

/// Some lines of a file.
#[derive(Clone, Debug)]
pub struct Excerpt {
    /// The file's path, and then the encodings that were undone, if any were.
    pub file: String,
    /// The number of the first line, from 1, if the text is from a file.
    pub line: Option<usize>,
    /// The lines. A long excerpt is cut, and ends with `…`.
    pub text: String,
}

/// Some bytes of the file with this index.
#[derive(Clone)]
pub(crate) struct Span {
    pub file: usize,
    pub bytes: Range<usize>,
}

/// A span of an entry that matches a span of another text.
pub(crate) struct Match {
    pub found: Span,
    pub source: Span,
}

impl Span {
    fn is_near(&self, other: &Self) -> bool {
        self.file == other.file
            && self.bytes.start <= other.bytes.end + MAX_GAP
            && other.bytes.start <= self.bytes.end + MAX_GAP
    }

    fn holds_middle_of(&self, other: &Self) -> bool {
        self.file == other.file && self.bytes.contains(&other.bytes.start.midpoint(other.bytes.end))
    }

    fn cover(&mut self, other: &Self) {
        self.bytes = self.bytes.start.min(other.bytes.start)..self.bytes.end.max(other.bytes.end);
    }
}

/// Joins neighbouring matches, and returns the few that the most went into.
pub(crate) fn longest(mut matches: Vec<Match>) -> Vec<Match> {
    matches.sort_by_key(|it| (it.found.file, it.found.bytes.start));
    let mut joined = Vec::<(usize, Match)>::new();
    for next in matches {
        let open = joined.iter_mut().rev().take(OPEN_PASSAGES);
        let near =
            open.filter(|(_, it)| it.found.is_near(&next.found) && it.source.is_near(&next.source));
        match near.max_by_key(|(count, _)| *count) {
            Some((count, passage)) => {
                *count += 1;
                passage.found.cover(&next.found);
                passage.source.cover(&next.source);
            }
            None => joined.push((1, next)),
        }
    }
    joined.sort_by_key(|(count, _)| Reverse(*count));
    // Beside a long passage, a very short one is more likely chance than evidence.
    let least = joined.first().map_or(0, |(count, _)| (count / 10).min(20));
    let mut chosen = Vec::<Match>::new();
    for (_, passage) in joined.into_iter().take_while(|(count, _)| *count >= least) {
        let is_new = chosen.iter().all(|longer| !longer.found.holds_middle_of(&passage.found));
        if is_new && chosen.len() < MAX_PASSAGES {
            chosen.push(passage);
        }
    }
    chosen
}

impl Excerpt {
    /// The lines of `content` that hold `bytes`.
    pub(crate) fn of(file: &str, content: &[u8], bytes: &Range<usize>) -> Self {
        let in_line = |byte: &&u8| **byte != b'\n';
        let before = content[..bytes.start].iter().rev().take(MAX_WIDENING).take_while(in_line);
        let after = content[bytes.end..].iter().take(MAX_WIDENING).take_while(in_line);
        let start = bytes.start - before.count();
        let end = bytes.end + after.count();
        let shown = &content[start..end.min(start + MAX_EXCERPT_BYTES)];
        let text = String::from_utf8_lossy(shown).replace('\r', "");
        let ellipsis = if start + shown.len() < end { "…" } else { "" };
        Self {
            file: file.to_owned(),
            line: Some(memchr::memchr_iter(b'\n', &content[..start]).count() + 1),
            text: format!("{}{ellipsis}", text.trim_start_matches('\u{feff}')),
        }
    }
}
