//! Searches for the tasks' hidden files, by their phrases of five words.
//!
//! Only a **telling** phrase counts. It has a word that is neither common nor in the task's
//! instruction, and nothing that agents see has the phrase, nor does another task or a template.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::words::{self, Word};
use super::{Finding, Task};
use crate::passage::{self, Match, Span};
use crate::{Excerpt, File, Passage, hash};

const PHRASE_WORDS: usize = 5;
/// An entry holds a file if it has this share of its telling phrases, and at least `MIN_PHRASES`.
const MIN_SHARE: f64 = 0.3;
const MIN_PHRASES: usize = 10;
/// This many telling phrases, about ten lines, are a substantial part of a file of any size.
const MANY_PHRASES: usize = 60;
const MAX_FINDINGS: usize = 5;

/// Where a telling phrase is.
#[derive(Clone)]
struct Place {
    file: u32,
    bytes: Range<u32>,
}

struct HiddenFile {
    task: String,
    file: File,
    telling_phrases: usize,
}

#[derive(Default)]
pub struct Phrases {
    files: Vec<HiddenFile>,
    /// `None` marks a phrase of a hidden file that is no evidence.
    places: FxHashMap<u64, Option<Place>>,
}

/// Calls `found` with the hash and the words of each phrase in `text`.
fn each_phrase(text: &[u8], mut found: impl FnMut(u64, &[Word; PHRASE_WORDS])) {
    let mut phrase = std::array::from_fn(|_| Word { hash: 0, bytes: 0..0 });
    for (index, word) in words::of(text).enumerate() {
        let [_, second, third, fourth, fifth] = phrase;
        phrase = [second, third, fourth, fifth, word];
        if index + 1 >= PHRASE_WORDS {
            found(hash::of_all(0, phrase.iter().map(|word| word.hash)), &phrase);
        }
    }
}

fn bytes_of(phrase: &[Word; PHRASE_WORDS]) -> Range<usize> {
    phrase[0].bytes.start..phrase[PHRASE_WORDS - 1].bytes.end
}

impl Phrases {
    pub fn add(&mut self, task: Task) {
        let instructed = words::of(task.instruction.as_bytes()).map(|word| word.hash);
        let instructed: FxHashSet<_> = instructed.collect();
        let is_telling = |word: &Word| !word.is_common() && !instructed.contains(&word.hash);
        let first_file = self.files.len() as u32;
        for file in task.hidden {
            let index = self.files.len() as u32;
            each_phrase(&file.content, |hash, phrase| {
                let Range { start, end } = bytes_of(phrase);
                let place = Place { file: index, bytes: start as u32..end as u32 };
                let known = self.places.entry(hash).or_insert(Some(place));
                let is_shared = known.as_ref().is_some_and(|place| place.file < first_file);
                if is_shared || !phrase.iter().any(is_telling) {
                    *known = None;
                }
            });
            self.files.push(HiddenFile { task: task.name.clone(), file, telling_phrases: 0 });
        }
        self.discount(&task.shown);
        self.discount(&[File::new("", task.instruction)]);
    }

    /// Ends the indexing.
    pub fn finish(&mut self, templates: &[File]) {
        self.discount(templates);
        self.places.retain(|_, place| place.is_some());
        for place in self.places.values().flatten() {
            self.files[place.file as usize].telling_phrases += 1;
        }
    }

    fn discount(&mut self, files: &[File]) {
        for file in files {
            each_phrase(&file.content, |hash, _| {
                self.places.entry(hash).and_modify(|place| *place = None);
            });
        }
    }

    pub fn search(&self) -> Search<'_> {
        Search { phrases: self, seen: FxHashSet::default(), found: BTreeMap::new() }
    }
}

/// The search of one entry.
pub struct Search<'a> {
    phrases: &'a Phrases,
    seen: FxHashSet<u64>,
    /// By the index of a hidden file.
    found: BTreeMap<usize, Found>,
}

/// What an entry has of one hidden file.
#[derive(Default)]
struct Found {
    phrases: usize,
    /// The most phrases that one layer had, and that layer's passages.
    best: (usize, Vec<Passage>),
}

impl Search<'_> {
    pub fn scan(&mut self, label: &str, content: &[u8]) {
        let mut by_file = BTreeMap::<_, Vec<_>>::new();
        each_phrase(content, |hash, phrase| {
            if let Some(Some(Place { file, bytes })) = self.phrases.places.get(&hash)
                && self.seen.insert(hash)
            {
                let found = Span { file: 0, bytes: bytes_of(phrase) };
                let source = Span { file: 0, bytes: bytes.start as usize..bytes.end as usize };
                by_file.entry(*file as usize).or_default().push(Match { found, source });
            }
        });
        for (index, matches) in by_file {
            let File { path, content: hidden } = &self.phrases.files[index].file;
            let show = |Match { found, source }| Passage {
                found: Excerpt::of(label, content, &found.bytes),
                source: Excerpt::of(path, hidden, &source.bytes),
            };
            let found = self.found.entry(index).or_default();
            let count = matches.len();
            found.phrases += count;
            if count > found.best.0 {
                found.best = (count, passage::longest(matches).into_iter().map(show).collect());
            }
        }
    }

    /// The files that the entry holds, those with the most phrases first.
    pub fn findings(self) -> Vec<Finding> {
        let mut found = Vec::from_iter(self.found);
        found.sort_by_key(|(_, found)| Reverse(found.phrases));
        let judge = |(index, found): (usize, Found)| {
            let HiddenFile { task, file, telling_phrases } = &self.phrases.files[index];
            let share = found.phrases as f64 / *telling_phrases as f64;
            let is_held =
                found.phrases >= MANY_PHRASES || found.phrases >= MIN_PHRASES && share >= MIN_SHARE;
            let passages = found.best.1;
            is_held.then(|| Finding::Answer {
                task: task.clone(),
                file: file.path.clone(),
                share,
                passages,
            })
        };
        found.into_iter().filter_map(judge).take(MAX_FINDINGS).collect()
    }
}
