//! The files that are left out of a submission, whether it is a folder or a ZIP: keys, caches and
//! the files of editors and file managers.

/// Left out wherever they are.
const NAMES: &[&str] = &[
    // Keys.
    ".envrc",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".git-credentials",
    ".ssh",
    ".aws",
    // Version control and editors.
    ".git",
    ".hg",
    ".svn",
    ".jj",
    ".idea",
    ".vscode",
    // Python's environments and caches.
    ".venv",
    ".tox",
    ".nox",
    "__pycache__",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    // Finder and Explorer.
    "__macosx",
    ".ds_store",
    "icon\r",
    "thumbs.db",
    "desktop.ini",
];

/// A folder that holds one of these is a virtualenv, a conda environment or a cache.
const MARKERS: [&str; 3] = ["pyvenv.cfg", "conda-meta/history", "CACHEDIR.TAG"];

/// Markers are looked for only this deep, which bounds the work that a crafted ZIP can cause.
const MARKER_DEPTH: usize = 6;

/// Output folders, left out at the top level unless they are Python packages.
const OUTPUTS: [&str; 2] = ["target", "results"];

/// Whether a file or folder is left out for its name alone.
pub fn by_name(name: &str) -> bool {
    let name = name.to_lowercase();
    NAMES.contains(&name.as_str())
        || name.starts_with("._")
        || name.starts_with(".env.")
        || name.ends_with(".env")
}

/// Whether the folder at `path` is left out because of what it holds. `has` says whether the
/// submission has a file.
pub fn by_content(path: &str, has: impl Fn(&str) -> bool) -> bool {
    let holds = |name: &str| has(&format!("{path}/{name}"));
    (path.split('/').count() <= MARKER_DEPTH && MARKERS.into_iter().any(holds))
        || (OUTPUTS.contains(&path) && !holds("__init__.py"))
}

/// Whether the file at `path`, or any folder above it, is left out.
pub fn by_path(path: &str, has: impl Fn(&str) -> bool) -> bool {
    path.split('/').any(by_name)
        || path.match_indices('/').take(MARKER_DEPTH).any(|(end, _)| by_content(&path[..end], &has))
}
