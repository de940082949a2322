//! Finds the skills that a user gives an agent. A skill is a folder with a `SKILL.md`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use drydock_core::{PinnedPath, host, text};

use crate::dataset::{FetchOptions, Source, SourceSpec};
use crate::git::Repository;

const SKILL_FILE: &str = "SKILL.md";
/// Where a repository has its skills, unless its URL names a folder.
const FOLDER_IN_REPOSITORY: &str = "skills";

/// The folder of each skill in `sources`, sorted by name. Of two with one name, the later counts.
pub fn find(sources: &[PinnedPath], options: &FetchOptions) -> Result<Vec<PinnedPath>> {
    let mut skills = BTreeMap::new();
    for source in sources {
        let found = || {
            if source.hash.is_some() {
                return anyhow::Ok(vec![source.pinned()?]);
            }
            let folders = skills_in(&folder_of(&source.path, options)?)?;
            folders.into_iter().map(|folder| PinnedPath::new(folder).pinned()).collect()
        };
        let shown = || format!("the skill {}", host::hosts_only(&source.path.to_string_lossy()));
        for skill in found().with_context(shown)? {
            skills.insert(skill.path.file_name().map(ToOwned::to_owned), skill);
        }
    }
    Ok(skills.into_values().collect())
}

/// `source` if it is on this machine, or else its folder in the cache of repositories.
fn folder_of(source: &Path, options: &FetchOptions) -> Result<PathBuf> {
    let name = source.to_string_lossy();
    if source.exists() || name.starts_with(['.', '/', '~']) || !name.contains(['/', ':']) {
        return Ok(source.to_owned());
    }
    let path = (!name.contains("/tree/")).then(|| FOLDER_IN_REPOSITORY.into());
    let spec = SourceSpec { repo: Some(name.into()), path, ..SourceSpec::default() };
    let Ok(Source::Repository { url, reference, path }) = spec.try_into() else {
        bail!("there is no such folder, and it is neither ORG/NAME nor a git URL");
    };
    let fetch = || {
        let repository = Repository::new(&url, options)?;
        let commit = repository.resolve(&reference)?;
        repository.folders(&commit, &[&path])?.remove(0).map_err(|why| anyhow!(why))
    };
    fetch().context("there is no such folder here, and it cannot be fetched as a repository")
}

fn skills_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_skill = |folder: &Path| folder.join(SKILL_FILE).is_file();
    if is_skill(folder) {
        return Ok(vec![folder.to_owned()]);
    }
    let mut skills = Vec::new();
    let mut others = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if is_skill(&entry.path()) {
            skills.push(entry.path());
        } else if entry.path().is_dir() && !name.starts_with('.') {
            others.push(name);
        }
    }
    ensure!(!skills.is_empty(), "neither it nor a folder in it has a {SKILL_FILE}");
    others.sort();
    ensure!(
        others.is_empty(),
        "these folders in it have no {SKILL_FILE}: {}",
        text::some_of(&others, 5)
    );
    Ok(skills)
}
