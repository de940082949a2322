//! Tells an entry's own work from what many entries carry alike: libraries, licences, lock files.
//!
//! A borrowed file cannot be the original of a copy. It is still searched for an earlier entry's
//! own work, so a copy gains nothing by hiding in `vendor/`.

use rustc_hash::FxHashSet;

use crate::File;

const LIBRARY_FOLDERS: &[&str] = &[
    "vendor",
    "vendored",
    "_vendor",
    "third_party",
    "third-party",
    "thirdparty",
    "node_modules",
    "site-packages",
];
const LICENCES: &[&str] = &["license", "licence", "copying", "unlicense"];
/// Other files that are neither code nor a prompt, by how their names begin.
const PAPERWORK: &[&str] =
    &[".", "readme", "notice", "changelog", "contributing", "code_of_conduct", "gradlew", "mvnw"];
const GENERATED: &[&str] = &[".lock", "-lock.json", "-lock.yaml", "go.sum", ".min.js"];
/// A copyright notice is looked for in this much of a file's start.
const HEADER_BYTES: usize = 1000;

/// For each of an entry's files, whether it is borrowed.
pub fn find(files: &[File]) -> Vec<bool> {
    let paths: Vec<_> = files.iter().map(|file| file.path.to_lowercase()).collect();
    let libraries: FxHashSet<_> = files.iter().flat_map(library_paths).collect();
    let mut own_notices = FxHashSet::default();
    for (path, file) in paths.iter().zip(files) {
        let is_main = name(path).starts_with("agent.") || name(path).starts_with("main.");
        if is_main || is_licence(path) {
            own_notices.extend(copyright_notice(file));
        }
    }
    let is_borrowed = |(path, file): (&String, &File)| {
        let folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        let is_library = |it: &str| libraries.contains(it) || LIBRARY_FOLDERS.contains(&name(it));
        folders.chain([path.as_str()]).any(is_library)
            || is_licence(name(path))
            || PAPERWORK.iter().any(|start| name(path).starts_with(start))
            || GENERATED.iter().any(|ending| path.ends_with(ending))
            || copyright_notice(file).is_some_and(|notice| !own_notices.contains(&notice))
    };
    paths.iter().zip(files).map(is_borrowed).collect()
}

fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_licence(name: &str) -> bool {
    LICENCES.iter().any(|start| name.starts_with(start)) && !name.contains('/')
}

/// The paths that `file` shows to be a library's. A licence shows that of its folder, unless that
/// is the root. pip's `RECORD` lists the files that it installed.
fn library_paths(file: &File) -> Vec<String> {
    let path = file.path.to_lowercase();
    let Some((folder, file_name)) = path.rsplit_once('/') else { return Vec::new() };
    if is_licence(file_name) {
        return vec![folder.to_owned()];
    }
    if !path.ends_with(".dist-info/record") {
        return Vec::new();
    }
    let parent = &folder[..folder.len() - name(folder).len()];
    let record = String::from_utf8_lossy(&file.content).to_lowercase();
    let installed = record.lines().filter_map(|line| line.split(',').next());
    installed.map(|installed| format!("{parent}{installed}")).collect()
}

/// The letters of the copyright line at the top of `file`, which leaves out its years.
fn copyright_notice(file: &File) -> Option<String> {
    let header = &file.content[..file.content.len().min(HEADER_BYTES)];
    let header = String::from_utf8_lossy(header).to_lowercase();
    let mut lines =
        header.lines().map(|line| line.trim_start_matches(|c: char| !c.is_alphabetic()));
    let notice = lines.find(|line| line.starts_with("copyright"))?;
    Some(notice.replace("(c)", "").chars().filter(|c| c.is_alphabetic()).collect())
}
