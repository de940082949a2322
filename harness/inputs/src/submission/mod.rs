//! An agent's code on its way in: a folder, a ZIP or a git URL is checked against the rules and
//! copied to a private snapshot. None of it runs here.

mod archive;
mod cargo;
mod dockerfile;
mod folder;
mod left_out;
mod pack;
mod program;
mod python;
mod refusal;
mod requirements;
mod rules;
mod snapshot;
mod template;
#[cfg(test)]
mod tests;
mod wheels;

use std::path::Path;

use anyhow::{Context, anyhow};

pub use self::{
    pack::{Packed, pack},
    refusal::{Code, LoadError, Refusal},
    template::Template,
    wheels::{WheelError, WheelTarget, fetch_wheels},
};
use self::{python::Class, snapshot::Snapshot};
use crate::git;
use drydock_core::rules::{Rules, SizeLimits};
use drydock_core::{digest, host, text};

/// An agent's code that passed the rules.
#[derive(Debug)]
pub struct Submission {
    /// The name of its folder, ZIP or repository.
    pub name: String,
    /// Its identity: the hash of its files' paths and contents, however they were delivered.
    pub hash: String,
    pub kind: Kind,
    snapshot: Snapshot,
}

/// How a submission is started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Python {
        /// `module:Class`.
        class: String,
        /// One checked requirement a line, or `None` if there are none.
        requirements: Option<String>,
    },
    Program {
        /// A relative path in it starts at the submission's root.
        command: Vec<String>,
        image: Image,
    },
}

/// The image that a program runs in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Image {
    Base,
    Named(String),
    /// Built from the Dockerfile at the submission's root.
    Dockerfile,
}

impl Submission {
    /// Loads a folder, a ZIP or a git URL. `class` is a `module:Class` to start in place of
    /// `agent:Agent`.
    pub fn load(source: &str, rules: &Rules, class: Option<&str>) -> Result<Self, LoadError> {
        let class = class.map(Class::parse).transpose()?;
        let (name, snapshot) = stage(source, &Intake { rules, class })?;
        let kind = if class.is_none() && snapshot.has(program::MANIFEST) {
            program::inspect(&snapshot, rules)?
        } else {
            python::inspect(&snapshot, class)?
        };
        let hash = digest::of_tree(snapshot.root())?;
        Ok(Self { name: text::printable(&name), hash, kind, snapshot })
    }

    /// The snapshot of its files, which lasts as long as this value.
    pub fn root(&self) -> &Path {
        self.snapshot.root()
    }
}

/// What must be known of a submission before any of it is copied.
struct Intake<'a> {
    rules: &'a Rules,
    class: Option<Class<'a>>,
}

impl Intake<'_> {
    /// The limits for a tree in which `has` finds files, or `None` if no agent starts there.
    fn limits(&self, has: impl Fn(&str) -> bool) -> Option<&SizeLimits> {
        if self.class.is_none() && has(program::MANIFEST) {
            return Some(&self.rules.program);
        }
        python::entry_files(self.class).iter().any(|file| has(file)).then_some(&self.rules.python)
    }

    /// The refusal for a tree with no agent at its root. `paths` are searched for a near miss.
    fn no_entry_point<'a>(&self, paths: impl IntoIterator<Item = &'a str>) -> LoadError {
        let mut wanted = python::entry_files(self.class);
        wanted.extend(self.class.is_none().then(|| program::MANIFEST.to_owned()));
        let is_near = |path: &&str| {
            let path = format!("/{}", path.to_lowercase());
            wanted.iter().any(|file| path.trim_end_matches(".txt").ends_with(&format!("/{file}")))
        };
        let near = paths.into_iter().filter(is_near).min_by_key(|path| (path.len(), *path));
        let hint = near.map(|path| format!("; the nearest is {path}")).unwrap_or_default();
        Code::MissingEntrypoint
            .because(format!("there is no {} at the top level{hint}", wanted.join(" or ")))
    }
}

/// Copies what `source` names, and finds its name.
fn stage(source: &str, intake: &Intake) -> Result<(String, Snapshot), LoadError> {
    let path = Path::new(source);
    if !path.exists() && git::is_url(source) {
        let checkout = tempfile::tempdir()?;
        git::checkout(source, checkout.path())?;
        let name = git::name(source).unwrap_or_default();
        return Ok((name.to_owned(), folder::stage(checkout.path(), intake)?));
    }
    let shown = host::hosts_only(source);
    let metadata =
        path.metadata().with_context(|| format!("{shown} is not a folder, a ZIP or a git URL"))?;
    let (name, snapshot) = if metadata.is_dir() {
        let real = fs_err::canonicalize(path)?;
        (path.file_name().or(real.file_name()).map(Into::into), folder::stage(path, intake)?)
    } else if path.extension().is_some_and(|ending| ending == "py" || ending == "toml") {
        return Err(
            anyhow!("{shown} is one file of an agent; name the folder that holds it").into()
        );
    } else if metadata.is_file() {
        (path.file_stem().map(ToOwned::to_owned), archive::stage(path, intake)?)
    } else {
        return Err(anyhow!("{shown} is neither a folder nor a regular file").into());
    };
    Ok((name.unwrap_or_default().to_string_lossy().into_owned(), snapshot))
}
