//! Reduces requirements, such as those of `requirements.txt`, to what is safe to give the host's pip:
//! names, versions, markers and hashes. An option, a URL or a path could make pip run the submission's
//! code, or send credentials to its author.

use std::collections::HashSet;
use std::fmt;

use drydock_core::text;

use super::project;
use super::refusal::{Code, LoadError, excerpt, refuse};
use super::snapshot::Snapshot;

pub const FILE: &str = "requirements.txt";
const MAX_REQUIREMENTS: usize = 1000;

/// pip treats a name with one of these endings as a file.
const FILE_ENDINGS: [&str; 12] =
    [".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".tbz", ".xz", ".txz", ".tlz", ".lz", ".lzma"];

const OPERATORS: [&str; 8] = ["===", "==", "~=", "!=", "<=", ">=", "<", ">"];

/// What `requirements.txt` lists.
pub struct Listed {
    /// Those of `-r` files included: sorted, one a line.
    pub requirements: Option<String>,
    /// A line such as `-e .` names the submission's own project.
    pub names_project: bool,
}

/// A requirement that has been checked. It is written with no needless space.
#[derive(Clone)]
pub struct Requirement {
    pub name: String,
    pub extras: Vec<String>,
    /// Such as `>=1,<2`.
    pub versions: String,
    pub marker: Option<String>,
    /// Its `--hash` options, each after a space.
    pub hashes: String,
}

pub fn read(snapshot: &Snapshot) -> Result<Listed, LoadError> {
    let mut pending = if snapshot.has(FILE) { vec![FILE.to_owned()] } else { Vec::new() };
    let mut seen: HashSet<_> = pending.iter().cloned().collect();
    let mut requirements = Vec::new();
    let mut names_project = false;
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
                None if ["-e .", "."].contains(&&*line) && snapshot.has(project::FILE) => {
                    names_project = true;
                }
                None => requirements.push(Requirement::parse(&line).map_err(refusal)?.to_string()),
            }
        }
        check_count(FILE, requirements.len())?;
    }
    Ok(Listed { requirements: join(requirements), names_project })
}

pub fn check_count(file: &str, count: usize) -> Result<(), LoadError> {
    if count > MAX_REQUIREMENTS {
        refuse!(InvalidRequirements, "{file} has more than {MAX_REQUIREMENTS} requirements");
    }
    Ok(())
}

/// The text of a requirements file with these lines, sorted, or `None` if there are none.
pub fn join(mut lines: Vec<String>) -> Option<String> {
    lines.sort();
    lines.dedup();
    (!lines.is_empty()).then(|| lines.join("\n") + "\n")
}

/// The form in which two names of one package or extra are equal: `My_Agent` is `my-agent`.
pub fn canonical_name(name: &str) -> String {
    let words = name.split(['-', '_', '.']).filter(|word| !word.is_empty());
    Vec::from_iter(words).join("-").to_ascii_lowercase()
}

/// The canonical name of the package that a requirement begins with.
pub fn name_in(line: &str) -> String {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    canonical_name(line.trim_start().split(|c| !is_in_name(c)).next().unwrap_or_default())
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
pub fn resolve(file: &str, name: &str) -> Option<String> {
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

impl Requirement {
    /// Checks one of a list of requirements in `file`, such as a `pyproject.toml`.
    pub fn in_list(file: &str, line: &str) -> Result<Self, LoadError> {
        let line = Vec::from_iter(line.split_whitespace()).join(" ");
        Self::parse(&line)
            .map_err(|(code, fault)| code.because(format!("{file}: `{}` {fault}", excerpt(&line))))
    }

    /// Checks `name[extras] versions ; marker --hash=...`.
    fn parse(line: &str) -> Result<Self, Fault> {
        if line.starts_with('-') {
            return Err(OPTION);
        }
        let (requirement, options) = line.split_at(line.find(" -").unwrap_or(line.len()));
        let options = options.replace("--hash ", "--hash=");
        if !options.split_whitespace().all(|it| it.strip_prefix("--hash=").is_some_and(is_hash)) {
            return Err(OPTION);
        }

        let (package, marker) = match requirement.split_once(';') {
            Some((package, marker)) => (package.trim(), Some(marker.trim())),
            None => (requirement, None),
        };
        let (name, rest) =
            package.split_at(package.find(|c| "[(<>=!~ ".contains(c)).unwrap_or(package.len()));
        let is_file =
            |text: &str| FILE_ENDINGS.iter().any(|end| text.to_lowercase().ends_with(end));
        if package.contains(['/', '\\', '@', ':']) || name.starts_with('.') || is_file(name) {
            return Err(LOCATION);
        }
        let (extras, versions) = match rest.trim().strip_prefix('[') {
            Some(rest) => rest.split_once(']').ok_or(MALFORMED)?,
            None => ("", rest),
        };
        let versions = versions.trim();
        let versions =
            versions.strip_prefix('(').and_then(|v| v.strip_suffix(')')).unwrap_or(versions);
        let well_formed = is_name(name)
            && items(extras).all(is_name)
            && items(versions).all(|version| is_version(version) && !is_file(version))
            && marker.is_none_or(|marker| is_made_of(marker, " ._-+*,<>=!~()'\""));
        if !well_formed {
            return Err(MALFORMED);
        }

        Ok(Self {
            name: name.to_owned(),
            extras: items(extras).map(str::to_owned).collect(),
            versions: Vec::from_iter(items(versions)).join(",").replace(' ', ""),
            marker: marker.map(str::to_owned),
            hashes: options,
        })
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, extras, versions, marker, hashes } = self;
        let extras =
            if extras.is_empty() { String::new() } else { format!("[{}]", extras.join(",")) };
        let marker = marker.as_ref().map(|marker| format!("; {marker}")).unwrap_or_default();
        write!(formatter, "{name}{extras}{versions}{marker}{hashes}")
    }
}

/// Whether `text` is a hash that pip takes, such as `sha256:9f86`.
pub fn is_hash(text: &str) -> bool {
    text.split_once(':').is_some_and(|(algorithm, hex)| {
        ["sha256", "sha384", "sha512"].contains(&algorithm) && is_made_of(hex, "")
    })
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub fn is_name(text: &str) -> bool {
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
