//! All that is kept of an entry while the others are read: its distinct features, at 8 bytes each.

use rustc_hash::FxHashSet;

use super::borrowed;
use super::features::{self, Kind};
use crate::File;

/// The features of the code and prompts that every participant was given.
#[derive(Default)]
pub struct Templates(FxHashSet<u32>);

impl Templates {
    /// Adds a template's files.
    pub fn add(&mut self, files: &[File]) {
        for file in files {
            features::of_file(file, |feature| _ = self.0.insert(feature.hash));
        }
    }
}

/// The part of an entry that a feature is in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Part(u16);

impl Part {
    pub const RUNS: Self = Self(0);
    pub const LINKS: Self = Self(1);
    /// Anything in a file that is not the entry's own work.
    pub const BORROWED: Self = Self(u16::MAX);

    /// The sentences of the file at `index`. Beyond 65,000 files, all share one part.
    pub fn prompt(index: usize) -> Self {
        Self((index + 2).min(usize::from(u16::MAX - 1)) as u16)
    }

    /// The index of its file, if it is a prompt.
    pub fn file(self) -> Option<usize> {
        self.index().checked_sub(2).filter(|_| self != Self::BORROWED)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// One distinct feature of an entry.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mark {
    pub hash: u32,
    pub part: Part,
    /// How much it counts. It is 0 until the entry joins a field.
    pub weight: u16,
}

/// The features of one entry that no template has.
pub struct Fingerprint {
    /// Sorted by hash.
    pub(super) marks: Vec<Mark>,
}

impl Fingerprint {
    /// The fingerprint of the entry with these files.
    pub fn of(files: &[File], templates: &Templates) -> Self {
        let mut marks = Vec::new();
        for (index, (file, is_borrowed)) in files.iter().zip(borrowed::find(files)).enumerate() {
            features::of_file(file, |feature| {
                let part = match feature.kind {
                    _ if is_borrowed => Part::BORROWED,
                    Kind::Run => Part::RUNS,
                    Kind::Link => Part::LINKS,
                    Kind::Phrase => Part::prompt(index),
                };
                if !templates.0.contains(&feature.hash) {
                    marks.push(Mark { hash: feature.hash, part, weight: 0 });
                }
            });
        }
        marks.sort_unstable_by_key(|mark| u64::from(mark.hash) << 16 | u64::from(mark.part.0));
        marks.dedup_by_key(|mark| mark.hash);
        marks.shrink_to_fit();
        Self { marks }
    }

    /// The form in which it is stored.
    pub fn to_bytes(&self) -> Vec<u8> {
        let bytes =
            |mark: &Mark| [&mark.hash.to_le_bytes()[..], &mark.part.0.to_le_bytes()].concat();
        self.marks.iter().flat_map(bytes).collect()
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mark = |&[a, b, c, d, e, f]: &[u8; 6]| {
            let part = Part(u16::from_le_bytes([e, f]));
            Mark { hash: u32::from_le_bytes([a, b, c, d]), part, weight: 0 }
        };
        Self { marks: bytes.as_chunks().0.iter().map(mark).collect() }
    }

    pub(super) fn find(&self, hash: u32) -> Option<&Mark> {
        self.marks.binary_search_by_key(&hash, |mark| mark.hash).ok().map(|at| &self.marks[at])
    }

    /// The features that both have, each as the mark of `self` and the mark of `other`.
    pub(super) fn shared_with<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (Mark, Mark)> {
        let mut theirs = other.marks.iter().peekable();
        self.marks.iter().filter_map(move |mark| {
            while theirs.next_if(|it| it.hash < mark.hash).is_some() {}
            Some((*mark, *theirs.next_if(|it| it.hash == mark.hash)?))
        })
    }
}
