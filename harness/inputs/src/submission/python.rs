//! Checks a Python submission: a module that defines the agent's class. The source is never run.

use std::fmt;

use anyhow::{Context, Result};

use super::agent_class;
use super::kind::Kind;
use super::project::Project;
use super::refusal::{LoadError, refuse};
use super::runtime::Runtime;
use super::snapshot::Snapshot;

pub const DEFAULT_FILE: &str = "agent.py";

/// A class to start, written `module:Class`.
#[derive(Clone, Copy, PartialEq)]
pub struct Class<'a> {
    pub module: &'a str,
    pub name: &'a str,
}

impl<'a> Class<'a> {
    pub const DEFAULT: Self = Self { module: "agent", name: "Agent" };

    pub fn parse(text: &'a str) -> Result<Self> {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(is_in_name);
        text.split_once(':')
            .filter(|(module, name)| module.split('.').all(is_name) && is_name(name))
            .map(|(module, name)| Self { module, name })
            .with_context(|| format!("`{text}` is not a class; write it like package.module:Class"))
    }

    /// The two files that its module may be: a plain one, and that of a package.
    pub fn files(self) -> [String; 2] {
        let path = self.module.replace('.', "/");
        [format!("{path}.py"), format!("{path}/__init__.py")]
    }
}

impl fmt::Display for Class<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.module, self.name)
    }
}

/// The files in which the class may be found, in a submission that has no `pyproject.toml`.
pub fn entry_files(class: Option<Class>) -> Vec<String> {
    let Some(class) = class else { return vec![DEFAULT_FILE.to_owned()] };
    let files = class.files();
    let in_src = files.iter().map(|file| format!("src/{file}"));
    files.iter().cloned().chain(in_src).collect()
}

/// Checks the class and the project of a snapshot that has one of the [`entry_files`], or a
/// `pyproject.toml`.
pub fn inspect(snapshot: &Snapshot, class: Option<Class>) -> Result<(Kind, Runtime), LoadError> {
    let project = Project::read(snapshot)?;
    let (class, module) = agent_class::find(snapshot, &project, class)?;
    let runtime = Runtime::of(snapshot, module.code(), &project)?;
    Ok((Kind::Python { class, requirements: project.requirements }, runtime))
}

/// The source of a module of the submission.
pub struct Module {
    pub file: String,
    source: String,
    /// The source without strings and comments, unless it has a syntax error.
    code: Option<String>,
}

impl Module {
    pub fn read(snapshot: &Snapshot, file: String) -> Result<Self, LoadError> {
        let source = fs_err::read(snapshot.root().join(&file))?;
        if source.contains(&0) {
            refuse!(InvalidEntrypoint, "{file} is not text; save it as UTF-8");
        }
        let source = String::from_utf8_lossy(&source).trim_start_matches('\u{feff}').to_owned();
        Ok(Self { file, code: code_only(&source), source })
    }

    fn code(&self) -> &str {
        self.code.as_deref().unwrap_or(&self.source)
    }

    /// The names in its `class` statements.
    pub fn classes(&self) -> impl Iterator<Item = &str> {
        let pairs = words(self.code()).zip(words(self.code()).skip(1));
        pairs.filter(|(keyword, _)| *keyword == "class").map(|(_, name)| name)
    }

    /// After a syntax error the answer is yes, since Python's own error is more useful.
    pub fn may_define(&self, name: &str) -> bool {
        self.code.as_ref().is_none_or(|code| may_define(code, name))
    }
}

/// Whether running `code` might define `name`. When in doubt, the answer is yes.
fn may_define(code: &str, name: &str) -> bool {
    let imports_all = code.split("import").skip(1).any(|rest| rest.trim_start().starts_with('*'));
    imports_all || words(code).any(|word| [name, "__getattr__", "globals"].contains(&word))
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|character| !is_in_name(character)).filter(|word| !word.is_empty())
}

/// `source` without its comments and strings, or `None` if a string or a bracket is left open.
fn code_only(mut source: &str) -> Option<String> {
    let mut code = String::new();
    while let Some(start) = source.find(['#', '"', '\'']) {
        code.extend([&source[..start], " "]);
        source = &source[start..];
        source = match ["\"\"\"", "'''", "\"", "'"].into_iter().find(|q| source.starts_with(q)) {
            Some(quote) => after_string(&source[quote.len()..], quote)?,
            None => source.trim_start_matches(|character| !matches!(character, '\n' | '\r')),
        };
    }
    code.push_str(source);
    (code.matches(['(', '[', '{']).count() == code.matches([')', ']', '}']).count()).then_some(code)
}

/// What follows the `quote` that ends a string.
fn after_string<'a>(source: &'a str, quote: &str) -> Option<&'a str> {
    let mut characters = source.chars();
    loop {
        if let Some(rest) = characters.as_str().strip_prefix(quote) {
            return Some(rest);
        }
        match characters.next()? {
            '\\' => _ = characters.next(),
            '\n' if quote.len() == 1 => return None,
            _ => {}
        }
    }
}
