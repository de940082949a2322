//! Lists what is in a challenge's submissions folder. Each thing is a submission, or is named as ignored.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::submission::{git_url_in, tarball_stem};

/// In the submissions folder: where the server keeps uploads until they are entered.
pub const UPLOADS: &str = ".uploads";

/// What tools leave in any folder. It is not worth a word.
const LITTER: [&str; 9] = [
    UPLOADS,
    ".ds_store",
    ".git",
    ".gitattributes",
    ".gitignore",
    ".gitkeep",
    "__macosx",
    "desktop.ini",
    "thumbs.db",
];

/// One submission.
pub struct Found {
    /// The name that it was sent under.
    pub participant: String,
    /// Its path below the submissions folder.
    pub name: String,
    pub path: PathBuf,
}

/// The content of a submissions folder, sorted by path.
#[derive(Default)]
pub struct Listed {
    pub found: Vec<Found>,
    /// The paths of what is no submission: hidden files, and READMEs.
    pub ignored: Vec<String>,
}

/// Lists `folder`. An entry of it is one submission, unless it is a folder of versions.
///
/// `known` are the names of the submissions that were there before. `own` are drydock's own folders.
pub fn list(folder: &Path, known: &[&str], own: &[&Path]) -> Result<Listed> {
    let own = Vec::from_iter(own.iter().filter_map(|path| path.canonicalize().ok()));
    let mut listed = Listed::default();
    for path in entries(folder)? {
        if path.canonicalize().is_ok_and(|real| own.contains(&real)) {
            continue;
        }
        let name = if path.is_dir() { path.file_name() } else { path.file_stem() };
        let name = name.unwrap_or_default().to_string_lossy().into_owned();
        let participant = tarball_stem(&path).filter(|_| !path.is_dir()).unwrap_or(name);
        let inside = match entries(&path.join(".")) {
            _ if is_agent(&path) || is_ignored(&path) => Vec::new(),
            Ok(inside) if inside.iter().any(|it| is_version(it) && !is_ignored(it)) => {
                inside.iter().filter_map(|it| Some(path.join(it.file_name()?))).collect()
            }
            Ok(_) => Vec::new(),
            Err(_) if path.is_file() => Vec::new(),
            // The versions in a folder that cannot be read stay listed. Loading them reports the cause.
            Err(_) => {
                let known = known.iter().map(|name| folder.join(name));
                known.filter(|version| version.parent() == Some(&path)).collect()
            }
        };
        for path in if inside.is_empty() { vec![path] } else { inside } {
            let name = path.strip_prefix(folder)?.to_string_lossy().into_owned();
            if is_ignored(&path) {
                listed.ignored.push(name);
            } else {
                listed.found.push(Found { participant: participant.clone(), name, path });
            }
        }
    }
    listed.found.dedup_by(|a, b| a.name == b.name);
    Ok(listed)
}

fn entries(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let name = entry?.file_name();
        if !is_litter(&name.to_string_lossy()) {
            paths.push(folder.join(name));
        }
    }
    paths.sort();
    Ok(paths)
}

pub fn is_litter(name: &str) -> bool {
    LITTER.contains(&&*name.to_lowercase()) || name.starts_with("._")
}

pub fn is_agent(path: &Path) -> bool {
    ["agent.py", "agent.toml", "pyproject.toml"].iter().any(|file| path.join(file).exists())
}

fn is_archive(path: &Path) -> bool {
    let is_zip = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("zip"));
    path.is_file() && (is_zip || tarball_stem(path).is_some())
}

fn is_version(path: &Path) -> bool {
    is_agent(path) || is_archive(path) || git_url_in(path).is_some()
}

fn is_ignored(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    stem.starts_with('.')
        || stem.eq_ignore_ascii_case("readme") && !path.is_dir() && !is_archive(path)
}
