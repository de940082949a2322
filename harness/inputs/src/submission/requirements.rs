//! Reduces `requirements.txt` to what is safe to give the host's pip: names, versions, markers and
//! hashes. An option, a URL or a path could make pip run the submission's code, or send credentials
//! to its author.

use std::collections::HashSet;

use drydock_core::text;

use super::refusal::{Code, LoadError, excerpt, refuse};
use super::snapshot::Snapshot;

const FILE: &str = "requirements.txt";
const MAX_REQUIREMENTS: usize = 1000;

/// pip treats a name with one of these endings as a file.
const FILE_ENDINGS: [&str; 12] =
    [".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".tbz", ".xz", ".txz", ".tlz", ".lz", ".lzma"];

const OPERATORS: [&str; 8] = ["===", "==", "~=", "!=", "<=", ">=", "<", ">"];

/// The submission's requirements, those of `-r` files included: sorted, one a line.
pub fn read(snapshot: &Snapshot) -> Result<Option<String>, LoadError> {
    let mut pending = if snapshot.has(FILE) { vec![FILE.to_owned()] } else { Vec::new() };
    let mut seen: HashSet<_> = pending.iter().cloned().collect();
    let mut requirements = Vec::new();
    while let Some(file) = pending.pop() {
        let content = snapshot.parse(&file, Code::InvalidRequirements, text::read)?;
        for (number, line) in logical_lines(&content) {
            let refusal = |(code, fault): Fault| {
                code.because(format!("{file}:{number}: `{}` {fault}", excerpt(&line)))
            };
            match included_file(&line) {
                Some(name) => {
                    let path = resolve(&file, name).filter(|path| snapshot.has(path));
                    let path = path.ok_or(NOT_INCLUDED).map_err(refusal)?;
                    pending.extend(seen.insert(path.clone()).then_some(path));
                }
                None => requirements.push(normalize(&line).map_err(refusal)? + "\n"),
            }
        }
        if requirements.len() > MAX_REQUIREMENTS {
            refuse!(InvalidRequirements, "{FILE} has more than {MAX_REQUIREMENTS} requirements");
        }
    }
    requirements.sort();
    requirements.dedup();
    Ok(Some(requirements.concat()).filter(|requirements| !requirements.is_empty()))
}

/// The rule that a line breaks, and the end of the message that says so.
type Fault = (Code, &'static str);

const OPTION: Fault = (Code::UnsafeRequirement, "has a pip option; only -r and --hash are allowed");
const LOCATION: Fault =
    (Code::UnsafeRequirement, "is a URL or a path; name a package, or copy its code in");
const NOT_INCLUDED: Fault = (Code::UnsafeRequirement, "does not name a file of the submission");
const MALFORMED: Fault = (Code::InvalidRequirements, "is not a requirement such as `httpx>=0.27`");

/// The lines that are not blank, each with its number. A line that ends in a backslash is joined to
/// the next, comments are removed, and words are separated by single spaces.
fn logical_lines(content: &str) -> Vec<(usize, String)> {
    let mut lines = Vec::new();
    let mut physical = (1..).zip(content.split(['\n', '\r']));
    while let Some((number, first)) = physical.next() {
        let mut line = first.to_owned();
        while !first.trim_start().starts_with('#') && line.ends_with('\\') {
            line.pop();
            line.extend(physical.next().map(|(_, next)| next));
        }
        let words: Vec<_> = line.split_whitespace().take_while(|w| !w.starts_with('#')).collect();
        if !words.is_empty() {
            lines.push((number, words.join(" ")));
        }
    }
    lines
}

fn included_file(line: &str) -> Option<&str> {
    let rest = ["--requirement=", "--requirement ", "-r"].iter().find_map(|o| line.strip_prefix(o));
    rest.map(|name| name.trim().trim_matches(['"', '\'']))
}

/// The path of `name` as seen from `file`, unless it leaves the submission.
fn resolve(file: &str, name: &str) -> Option<String> {
    let mut parts: Vec<_> = file.split('/').collect();
    parts.pop();
    for part in name.split(['/', '\\']) {
        match part {
            "" => return None,
            "." => {}
            ".." => _ = parts.pop()?,
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

/// Checks `name[extras] versions ; marker --hash=...`, and writes it with no needless space.
fn normalize(line: &str) -> Result<String, Fault> {
    if line.starts_with('-') {
        return Err(OPTION);
    }
    let (requirement, options) = line.split_at(line.find(" -").unwrap_or(line.len()));
    let options = options.replace("--hash ", "--hash=");
    let is_hash = |option: &str| {
        let hash = option.strip_prefix("--hash=").and_then(|hash| hash.split_once(':'));
        hash.is_some_and(|(algorithm, hex)| {
            ["sha256", "sha384", "sha512"].contains(&algorithm) && is_made_of(hex, "")
        })
    };
    if !options.split_whitespace().all(is_hash) {
        return Err(OPTION);
    }

    let (package, marker) = match requirement.split_once(';') {
        Some((package, marker)) => (package.trim(), Some(marker.trim())),
        None => (requirement, None),
    };
    let (name, rest) =
        package.split_at(package.find(|c| "[(<>=!~ ".contains(c)).unwrap_or(package.len()));
    let is_file = |text: &str| FILE_ENDINGS.iter().any(|end| text.to_lowercase().ends_with(end));
    if package.contains(['/', '\\', '@', ':']) || name.starts_with('.') || is_file(name) {
        return Err(LOCATION);
    }
    let (extras, versions) = match rest.trim().strip_prefix('[') {
        Some(rest) => rest.split_once(']').ok_or(MALFORMED)?,
        None => ("", rest),
    };
    let versions = versions.trim();
    let versions = versions.strip_prefix('(').and_then(|v| v.strip_suffix(')')).unwrap_or(versions);
    let well_formed = is_name(name)
        && items(extras).all(is_name)
        && items(versions).all(|version| is_version(version) && !is_file(version))
        && marker.is_none_or(|marker| is_made_of(marker, " ._-+*,<>=!~()'\""));
    if !well_formed {
        return Err(MALFORMED);
    }

    let [extras, versions] =
        [extras, versions].map(|list| items(list).collect::<Vec<_>>().join(",").replace(' ', ""));
    let extras = if extras.is_empty() { extras } else { format!("[{extras}]") };
    let marker = marker.map(|marker| format!("; {marker}")).unwrap_or_default();
    Ok(format!("{name}{extras}{versions}{marker}{options}"))
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn is_name(text: &str) -> bool {
    is_made_of(text, "._-") && text.trim_matches(['.', '_', '-']) == text
}

fn is_version(text: &str) -> bool {
    let version = OPERATORS.iter().find_map(|operator| text.strip_prefix(operator));
    version.is_some_and(|version| is_made_of(version.trim(), "._-+*!"))
}

/// Whether `text` is one or more ASCII letters, digits and `others`.
fn is_made_of(text: &str, others: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}
