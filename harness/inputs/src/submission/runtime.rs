//! What a Python agent needs in order to run, besides its requirements: a version of Python,
//! its own project, and perhaps Harbor.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use drydock_core::text;
use pep440_rs::{Version, VersionSpecifiers};

use super::harbor;
use super::project::{self, Project};
use super::refusal::{Code, LoadError, refuse};
use super::snapshot::Snapshot;

const VERSION_FILE: &str = ".python-version";
/// The minor versions of Python 3 that drydock provides.
pub const PROVIDED: RangeInclusive<u32> = 9..=15;
/// An agent that names no version gets the first of these that has wheels for its requirements.
const USUAL: [u32; 4] = [Runtime::BASE_PYTHON, 12, 13, 14];
/// The base image has Python 3.11.2.
const BASE_PATCH: u64 = 2;
const HARBOR_PYTHON: u32 = 12;

/// What a Python agent runs on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Runtime {
    /// The minor versions of Python 3 that suit it, best first.
    pub pythons: Vec<u32>,
    /// Its requirements come from a lock, so they are all that is installed, and each has a hash.
    pub is_locked: bool,
    /// The files that make its own project look installed, by their paths in the driver's `project`.
    pub site_files: BTreeMap<String, String>,
    /// What its files ask for that drydock does not do. Each is one line, safe to print.
    pub warnings: Vec<String>,
    /// Its class may be built on one of Harbor's agents.
    pub may_extend_harbor: bool,
    /// It imports a part of Harbor that the driver's stand-in lacks, and does not require Harbor.
    lacks_harbor: bool,
}

impl Runtime {
    /// The minor version of the base image's Python.
    pub const BASE_PYTHON: u32 = 11;

    /// `code` is the entry module's, without strings and comments.
    pub(super) fn of(
        snapshot: &Snapshot,
        code: &str,
        project: &Project,
    ) -> Result<Self, LoadError> {
        let requires_harbor = project.requirements.as_deref().is_some_and(harbor::is_among);
        let mut folders = project.folders.iter().map(String::as_str).chain(["."]);
        let has_own_harbor = folders.any(|it| snapshot.root().join(it).join("harbor").is_dir());
        let lacks_harbor = !requires_harbor && !has_own_harbor && harbor::is_needed_by(code);
        let is_locked = project.locked_for.is_some();
        if lacks_harbor && is_locked {
            refuse!(
                StaleLock,
                "it imports Harbor, which is not among its locked dependencies; run `uv add harbor`"
            );
        }
        let mut warnings = project.warnings.clone();
        let mut pythons = declared_pythons(snapshot, project, &mut warnings)?;
        if (requires_harbor || lacks_harbor) && pythons.iter().any(|it| *it >= HARBOR_PYTHON) {
            pythons.retain(|minor| *minor >= HARBOR_PYTHON);
        }
        let may_extend_harbor =
            lacks_harbor || requires_harbor && harbor::has_agent_in(snapshot.root());
        let warnings = warnings.iter().map(|it| text::printable(&text::shorten(it, 700))).collect();
        let site_files = project.site_files.clone();
        Ok(Self { pythons, is_locked, site_files, warnings, may_extend_harbor, lacks_harbor })
    }

    /// The agent's `requirements`, with Harbor added if it lacks that.
    pub fn complete(&self, requirements: Option<&str>) -> Option<String> {
        match requirements {
            _ if !self.lacks_harbor => requirements.map(str::to_owned),
            None => Some(harbor::pinned_requirements()),
            Some(own) => Some(format!("{own}harbor=={}\n", harbor::HARBOR_VERSION)),
        }
    }
}

/// Whether some release of Python 3.`minor` meets `required`. So `>=3.12.4` and `==3.12.4` both get
/// the latest 3.12.
pub fn allows(required: &VersionSpecifiers, minor: u32) -> bool {
    (0..100).any(|patch| required.contains(&Version::new([3, u64::from(minor), patch])))
}

/// A `.python-version` that names no version, as when it names one of pyenv's environments, or one
/// that is older than any provided, only adds to the `warnings`.
fn declared_pythons(
    snapshot: &Snapshot,
    project: &Project,
    warnings: &mut Vec<String>,
) -> Result<Vec<u32>, LoadError> {
    let read = |file| snapshot.parse(file, Code::InvalidRequirements, text::read);
    let pin = snapshot.has(VERSION_FILE).then(|| read(VERSION_FILE)).transpose()?;
    let (oldest, newest) = (PROVIDED.start(), PROVIDED.end());
    let provided = format!("drydock provides 3.{oldest} to 3.{newest}");
    let required = read(project::FILE).ok().and_then(|content| required_versions(&content));
    let required = required.unwrap_or_else(VersionSpecifiers::empty);
    let base = Version::new([3, u64::from(Runtime::BASE_PYTHON), BASE_PATCH]);
    let fits = |minor| match minor {
        Runtime::BASE_PYTHON => required.contains(&base),
        _ => allows(&required, minor),
    };
    let misfit = |minor| {
        let version =
            if minor == Runtime::BASE_PYTHON { base.to_string() } else { format!("3.{minor}") };
        (!fits(minor))
            .then(|| format!("it gets Python {version}, though requires-python is {required}"))
    };
    let is_locked_for = |minor| project.locked_for.as_ref().is_none_or(|it| allows(it, minor));
    match pin.map(|content| pinned_minor(&content)) {
        Some(Some(minor)) if minor > *newest => {
            refuse!(InvalidRequirements, "{VERSION_FILE} asks for Python 3.{minor}, and {provided}")
        }
        Some(Some(minor)) if PROVIDED.contains(&minor) => {
            if !is_locked_for(minor) {
                refuse!(
                    StaleLock,
                    "uv.lock is not for Python 3.{minor}, which {VERSION_FILE} asks for; change that or requires-python, and run `uv lock`"
                );
            }
            warnings.extend(misfit(minor));
            return Ok(vec![minor]);
        }
        Some(_) => warnings.push(format!("{VERSION_FILE} is not used, since {provided}")),
        None => {}
    }
    if !PROVIDED.into_iter().any(|minor| allows(&required, minor)) {
        refuse!(
            InvalidRequirements,
            "{} asks for Python {required}, and {provided}",
            project::FILE
        );
    }
    let suits = |minor: &u32| allows(&required, *minor) && is_locked_for(*minor);
    let usual = Vec::from_iter(USUAL.into_iter().filter(|minor| suits(minor) && fits(*minor)));
    match PROVIDED.rev().find(suits) {
        None => refuse!(StaleLock, "uv.lock is not for Python {required}; run `uv lock`"),
        Some(other) if usual.is_empty() => {
            warnings.extend(misfit(other));
            Ok(vec![other])
        }
        Some(_) => Ok(usual),
    }
}

/// The minor version in a `.python-version`, such as `3.12`, `3.12.4` or `cpython-3.12-linux`.
fn pinned_minor(content: &str) -> Option<u32> {
    let line = content.lines().map(str::trim).find(|it| !it.is_empty() && !it.starts_with('#'))?;
    let version = line.trim_start_matches('c').trim_start_matches("python");
    let rest = version.trim_start_matches(['-', '@']).strip_prefix("3.")?;
    rest.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}

fn required_versions(project: &str) -> Option<VersionSpecifiers> {
    let project: toml::Table = project.parse().ok()?;
    project.get("project")?.get("requires-python")?.as_str()?.parse().ok()
}
