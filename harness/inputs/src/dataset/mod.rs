//! Which tasks a job runs, and where they come from.
//!
//! A [`TaskSelection`] names [`Source`]s: folders, git URLs, a `dataset.toml` (`manifest`), or
//! datasets in a `registry.json` (`registry`). [`TaskSelection::find`] lists their tasks, applies
//! the [`Filter`], and only then fetches what is left, into the user's cache.

mod candidate;
mod download;
mod filter;
mod folder;
mod hub;
mod manifest;
mod registry;
mod selection;
mod source;

pub use filter::{Filter, exclusion_flags};
pub use folder::name_of;
pub use selection::{FoundTask, TaskSelection};
pub use source::{HARBOR_REGISTRY_URL, Registry, Source, SourceSpec};

pub use crate::cache::FetchOptions;
pub use download::is_local;
