//! Checks a Python submission: a module that defines the agent's class. The source is never run.

use anyhow::{Context, Result};

use super::kind::Kind;
use super::refusal::{LoadError, refuse};
use super::requirements;
use super::runtime::Runtime;
use super::snapshot::Snapshot;

/// A class to start, written `module:Class`.
#[derive(Clone, Copy, PartialEq)]
pub struct Class<'a> {
    module: &'a str,
    name: &'a str,
}

impl<'a> Class<'a> {
    const DEFAULT: Self = Self { module: "agent", name: "Agent" };

    pub fn parse(text: &'a str) -> Result<Self> {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(is_in_name);
        text.split_once(':')
            .filter(|(module, name)| module.split('.').all(is_name) && is_name(name))
            .map(|(module, name)| Self { module, name })
            .with_context(|| format!("`{text}` is not a class; write it like package.module:Class"))
    }
}

/// The files in which the class may be found.
pub fn entry_files(class: Option<Class>) -> Vec<String> {
    let path = class.unwrap_or(Class::DEFAULT).module.replace('.', "/");
    let package = class.map(|_| format!("{path}/__init__.py"));
    [format!("{path}.py")].into_iter().chain(package).collect()
}

/// Checks the class and the requirements of a snapshot that has one of the [`entry_files`].
pub fn inspect(snapshot: &Snapshot, class: Option<Class>) -> Result<(Kind, Runtime), LoadError> {
    // Python prefers a package to a module of the same name.
    let file = entry_files(class).into_iter().rfind(|file| snapshot.has(file));
    let file = file.context("the agent's module went missing while it was copied")?;
    let Class { module, name } = class.unwrap_or(Class::DEFAULT);
    let source = fs_err::read(snapshot.root().join(&file))?;
    if source.contains(&0) {
        refuse!(InvalidEntrypoint, "{file} is not text; save it as UTF-8");
    }
    let source = String::from_utf8_lossy(&source);
    let code = code_only(source.trim_start_matches('\u{feff}'));
    // If the source has a syntax error, skip this check. Python's own error is more useful.
    if let Some(code) = &code
        && !may_define(code, name)
    {
        let mut classes = words(code).zip(words(code).skip(1)).filter(|pair| pair.0 == "class");
        let near = classes.find(|pair| pair.1.to_lowercase().contains(&name.to_lowercase()));
        let hint = near.map(|(_, near)| format!("; add the line `{name} = {near}`"));
        refuse!(MissingAgentClass, "{file} has no class {name}{}", hint.unwrap_or_default());
    }
    let requirements = requirements::read(snapshot)?;
    let runtime =
        Runtime::of(snapshot, code.as_deref().unwrap_or(&source), requirements.as_deref())?;
    Ok((Kind::Python { class: format!("{module}:{name}"), requirements }, runtime))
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
