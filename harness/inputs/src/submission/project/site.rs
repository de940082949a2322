//! The files that make a project look installed: its metadata and its scripts.
//!
//! Its code is imported from where it lies, as after an editable install. So no build backend runs,
//! and an edit needs no new image.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::pyproject::Metadata;

/// Lists the submission's folders to import from, one a line. The driver reads it.
const FOLDERS: &str = "folders.txt";

/// The text of each file, by its path in a folder that is on `sys.path`.
pub fn files<'a>(
    folders: &[String],
    projects: impl Iterator<Item = &'a Metadata>,
) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    if !folders.is_empty() {
        files.insert(FOLDERS.to_owned(), folders.join("\n"));
    }
    let projects = projects.filter(|project| !project.name.is_empty());
    for Metadata { name, version, description, scripts, entry_points, .. } in projects {
        let version = version.as_ref().map_or("0".to_owned(), ToString::to_string);
        let folder = format!("{}-{version}.dist-info", name.replace(['-', '.'], "_"));
        let summary = description.lines().next().unwrap_or_default();
        let metadata = format!(
            "Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nSummary: {summary}\n"
        );
        files.insert(format!("{folder}/METADATA"), metadata);

        let mut listing = String::new();
        let groups = entry_points.iter().map(|(group, entries)| (group.as_str(), entries));
        for (group, entries) in groups.chain([("console_scripts", scripts)]) {
            _ = writeln!(listing, "[{group}]");
            listing.extend(entries.iter().map(|(name, target)| format!("{name} = {target}\n")));
        }
        files.insert(format!("{folder}/entry_points.txt"), listing);
        files.extend(scripts.iter().map(|(name, target)| (format!("bin/{name}"), script(target))));
    }
    files
}

/// A program that calls `target`, which is `module:function`.
fn script(target: &str) -> String {
    let target = serde_json::Value::from(target);
    format!(
        "#!/usr/bin/env python3\nimport sys\nfrom importlib.metadata import EntryPoint\n\n\
         sys.exit(EntryPoint('', {target}, '').load()())\n"
    )
}
