//! Screens a challenge's submissions before any of them runs.
//!
//! | module | finds | start at |
//! | --- | --- | --- |
//! | [`copies`] | entries whose code or prompts are close to an earlier entry's | [`copies::Field`] |
//! | [`answers`] | entries that hold a task's solution or tests, or a list of task names | [`answers::Answers`] |
//!
//! This crate does no I/O, and uses no other crate of drydock's. It gets [`File`]s, and gives its
//! evidence as [`Passage`]s.

pub mod answers;
pub mod copies;
mod hash;
mod passage;

pub use passage::{Excerpt, Passage};

/// A file of an entry, a template or a task.
#[derive(Clone, Debug)]
pub struct File {
    /// Its relative path, with `/` between the parts.
    pub path: String,
    /// Its bytes.
    pub content: Vec<u8>,
}

impl File {
    /// A file with this path and content.
    pub fn new(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), content: content.into() }
    }
}
