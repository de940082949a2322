//! An agent's code, from a folder, a ZIP, a tarball or a git URL. None of it runs here.
//!
//! [`Submission::load`] goes through these stages:
//!
//! 1. `folder`, `archive` or `tarball` lists the files, and drops those that are `ignored`. A folder also
//!    loses its `tasks_and_jobs`, and what `gitignore` matches.
//! 2. `entry_point` finds `agent.py`, `pyproject.toml` or `agent.toml`, which decides the limits.
//! 3. `snapshot` checks the list against the limits, and copies the files to a private folder.
//! 4. `python`, `project` and `runtime`, or `program` and `dockerfile`, check how the agent starts.
//!
//! [`Installed`] writes such files for an agent that has no folder.
//!
//! The first rule that the submission breaks becomes a [`Refusal`].

mod agent_class;
mod archive;
mod cargo;
mod dockerfile;
mod entry_point;
mod folder;
mod gitignore;
mod harbor;
mod ignored;
mod installed;
mod kind;
mod left_out;
mod load;
mod pack;
mod pointer;
mod program;
mod project;
mod python;
mod refusal;
mod requirements;
mod runtime;
mod scratch;
mod snapshot;
mod tarball;
mod tasks_and_jobs;
mod template;
#[cfg(test)]
mod tests;
mod wheels;

pub use harbor::{HARBOR_VERSION, StockAgent};
pub(crate) use ignored::by_name as is_ignored_name;
pub use installed::Installed;
pub use kind::{Image, Kind};
pub use left_out::{LeftOut, Reason};
pub use load::Submission;
pub use pack::{Packed, pack};
pub(crate) use pointer::git_url_in;
pub use refusal::{Code, LoadError, Refusal};
pub use runtime::Runtime;
pub use scratch::Scratch;
pub(crate) use tarball::{GZIP_MAGIC, stem as tarball_stem};
pub use template::Template;
pub use wheels::{
    BuildSettings, Sdist, Wanted, WheelError, WheelTarget, fetch_tokenizers, fetch_wheels,
};
