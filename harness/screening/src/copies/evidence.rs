//! Finds the passages that a near-copy shares with its original.

use rustc_hash::FxHashMap;

use super::features;
use super::field::{Field, NearCopy, Subject};
use super::fingerprint::Part;
use crate::passage::{self, Match, Span};
use crate::{Excerpt, File, Passage};

/// A feature that recurs is matched with only this many of its places in the original.
const MAX_PLACES: usize = 3;

/// The longest matching passages of `copy`. `files` are the later entry's, and `originals` are
/// those that the original's fingerprint was made from.
pub fn passages(
    field: &Field,
    copy: &NearCopy,
    files: &[File],
    originals: &[File],
) -> Vec<Passage> {
    let is_evidence = |part: Part| match copy.subject {
        Subject::Code => part == Part::RUNS || part == Part::LINKS,
        Subject::Prompt(file) => part == Part::prompt(file),
    };
    let fingerprint = field.fingerprint(copy.original);
    let mut places = FxHashMap::<u32, Vec<Span>>::default();
    for (index, file) in originals.iter().enumerate() {
        features::of_file(file, |feature| {
            let mark = fingerprint.find(feature.hash);
            if mark.is_some_and(|mark| mark.weight > 0 && is_evidence(mark.part)) {
                let span = Span { file: index, bytes: feature.bytes };
                places.entry(feature.hash).or_default().push(span);
            }
        });
    }
    let mut matches = Vec::new();
    for (index, file) in files.iter().enumerate() {
        features::of_file(file, |feature| {
            for source in places.get(&feature.hash).into_iter().flatten().take(MAX_PLACES) {
                let found = Span { file: index, bytes: feature.bytes.clone() };
                matches.push(Match { found, source: source.clone() });
            }
        });
    }
    let excerpt = |files: &[File], span: &Span| {
        Excerpt::of(&files[span.file].path, &files[span.file].content, &span.bytes)
    };
    let show = |Match { found, source }| Passage {
        found: excerpt(files, &found),
        source: excerpt(originals, &source),
    };
    passage::longest(matches).into_iter().map(show).collect()
}
