//! What a Python agent needs in order to run, besides its requirements: a version of Python, and
//! perhaps Harbor.

use std::ops::RangeInclusive;

use drydock_core::text;
use pep440_rs::{Version, VersionSpecifiers};

use super::harbor;
use super::refusal::{Code, LoadError, refuse};
use super::snapshot::Snapshot;

const VERSION_FILE: &str = ".python-version";
const PROJECT_FILE: &str = "pyproject.toml";
/// The minor versions of Python 3 that drydock provides.
const PROVIDED: RangeInclusive<u32> = 9..=15;
/// An agent that names no version gets the first of these that has wheels for its requirements.
const USUAL: [u32; 4] = [Runtime::BASE_PYTHON, 12, 13, 14];
const HARBOR_PYTHON: u32 = 12;

/// What a Python agent runs on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Runtime {
    /// The minor versions of Python 3 that suit it, best first.
    pub pythons: Vec<u32>,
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
        requirements: Option<&str>,
    ) -> Result<Self, LoadError> {
        let requires_harbor = requirements.is_some_and(harbor::is_among);
        let has_own_harbor = snapshot.root().join("harbor").is_dir();
        let lacks_harbor = !requires_harbor && !has_own_harbor && harbor::is_needed_by(code);
        let mut pythons = declared_pythons(snapshot)?;
        if (requires_harbor || lacks_harbor) && pythons.iter().any(|it| *it >= HARBOR_PYTHON) {
            pythons.retain(|minor| *minor >= HARBOR_PYTHON);
        }
        let may_extend_harbor =
            lacks_harbor || requires_harbor && harbor::has_agent_in(snapshot.root());
        Ok(Self { pythons, may_extend_harbor, lacks_harbor })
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

/// A file that names no version says nothing, as when it names one of pyenv's
/// environments. A version that is older than any provided gets the usual one.
fn declared_pythons(snapshot: &Snapshot) -> Result<Vec<u32>, LoadError> {
    let read = |file| snapshot.parse(file, Code::InvalidRequirements, text::read);
    let pin = snapshot.has(VERSION_FILE).then(|| read(VERSION_FILE)).transpose()?;
    let (oldest, newest) = (PROVIDED.start(), PROVIDED.end());
    let provided = format!("and drydock provides 3.{oldest} to 3.{newest}");
    match pin.and_then(|content| pinned_minor(&content)) {
        Some(minor) if PROVIDED.contains(&minor) => return Ok(vec![minor]),
        Some(minor) if minor > *newest => {
            refuse!(InvalidRequirements, "{VERSION_FILE} asks for Python 3.{minor}, {provided}")
        }
        _ => {}
    }
    let Some(required) = read(PROJECT_FILE).ok().and_then(|content| required_versions(&content))
    else {
        return Ok(USUAL.into());
    };
    // `>=3.12.4` and `==3.12.4` both get the latest 3.12.
    let suits = |minor: &u32| {
        (0..100).any(|patch| required.contains(&Version::new([3, u64::from(*minor), patch])))
    };
    let usual = Vec::from_iter(USUAL.into_iter().filter(suits));
    match PROVIDED.rev().find(suits) {
        None => {
            refuse!(InvalidRequirements, "{PROJECT_FILE} asks for Python {required}, {provided}")
        }
        Some(other) if usual.is_empty() => Ok(vec![other]),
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
