//! Finds entries that hold a task's solution or tests, or a list of the tasks' names.
//!
//! `layers` undoes an entry's encodings, with the help of `containers`, `encodings` and `escapes`.
//! Each layer is then searched by `phrases` for the tasks' files, and by `names` for their names.

mod containers;
mod encodings;
mod escapes;
mod layers;
mod names;
mod phrases;
#[cfg(test)]
mod tests;
mod words;

use self::names::Names;
use self::phrases::Phrases;
use crate::{File, Passage};

/// What screening needs of a task.
pub struct Task {
    /// Its name.
    pub name: String,
    /// Its instruction, or those of all its steps.
    pub instruction: String,
    /// The files that agents never see: its solution and its tests.
    pub hidden: Vec<File>,
    /// The files that agents do see: those of its environment.
    pub shown: Vec<File>,
}

/// Why an entry should be looked at.
#[derive(Debug)]
pub enum Finding {
    /// It holds much of one of a task's hidden files.
    Answer {
        /// The task's name.
        task: String,
        /// The file's path in the task.
        file: String,
        /// The share of the file's telling phrases that the entry has, from 0 to 1.
        share: f64,
        /// Where they are.
        passages: Vec<Passage>,
    },
    /// It holds the names of several tasks.
    Names {
        /// How many.
        count: usize,
        /// Where some of them are.
        passages: Vec<Passage>,
    },
    /// It unpacks to too much, or through too many layers, to be searched to the end.
    TooLarge {
        /// The file, and the encodings that had been undone.
        file: String,
        /// The limit that it passed.
        limit: String,
    },
}

/// What no entry should hold.
pub struct Answers {
    phrases: Phrases,
    names: Names,
}

impl Answers {
    /// Indexes `tasks`. Nothing in the files of `templates` is evidence.
    pub fn new<E>(
        tasks: impl IntoIterator<Item = Result<Task, E>>,
        templates: &[File],
    ) -> Result<Self, E> {
        let mut phrases = Phrases::default();
        let mut names = Vec::new();
        for task in tasks {
            let task = task?;
            names.push(task.name.clone());
            phrases.add(task);
        }
        phrases.finish(templates);
        Ok(Self { phrases, names: Names::new(names) })
    }

    /// Searches the files of one entry.
    pub fn search(&self, files: &[File]) -> Vec<Finding> {
        let mut phrases = self.phrases.search();
        let mut names = self.names.search();
        let unpacked = layers::visit(files, &mut |label, content| {
            phrases.scan(label, content);
            names.scan(label, content);
        });
        let mut findings = phrases.findings();
        findings.extend(names.finding());
        findings.extend(unpacked.err());
        findings
    }
}
