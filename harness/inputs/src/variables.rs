//! Looks up variables on this machine: API keys, and the values for `${NAME}` in a task.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use drydock_core::secret::{self, MIN_KEY_BYTES, Secret, WITHHELD};
use drydock_core::{Variables, text};

use crate::withheld::fail_with;

/// Where values come from. `--env-file` is tried first, then drydock's own environment, and then
/// the `.env` beside the settings file.
#[derive(Clone, Default)]
pub struct VariableSources {
    env_file: Variables,
    dotenv: Variables,
}

impl VariableSources {
    /// Reads `env_file`, and the `.env` in `config_folder` if there is one.
    pub fn load(env_file: Option<&Path>, config_folder: &Path) -> Result<Self> {
        let env_file = env_file.map(read_env_file).transpose()?.unwrap_or_default();
        let path = config_folder.join(".env");
        let dotenv = if path.is_file() { read_env_file(&path)? } else { Variables::new() };
        Ok(Self { env_file, dotenv })
    }

    /// The value of `name` from the first source that has it.
    pub fn get(&self, name: &str) -> Option<String> {
        let from_file = self.env_file.get(name).cloned();
        from_file.or_else(|| std::env::var(name).ok()).or_else(|| self.dotenv.get(name).cloned())
    }

    /// The names for which `variables` would take a value from this machine, so that the user can
    /// be asked first. Names in `--env-file` are left out, since the user chose to pass those.
    pub fn wanted(&self, variables: &Variables) -> BTreeSet<String> {
        let names =
            variables.values().filter_map(|value| parse_reference(value)).map(|(name, _)| name);
        let is_local = |name: &&str| !self.env_file.contains_key(*name) && self.get(name).is_some();
        names.filter(is_local).map(str::to_owned).collect()
    }

    /// Whether `value` is a `${NAME}` with no default, for a variable that is not set.
    pub fn lacks(&self, value: &str) -> bool {
        matches!(parse_reference(value), Some((name, None)) if self.get(name).is_none())
    }

    /// The provider's key, which is in the variable `name`. It is redacted from now on.
    pub fn key(&self, name: &str) -> Option<String> {
        let key = self.get(name)?;
        if key.trim().len() >= MIN_KEY_BYTES {
            secret::remember(name, &key);
        }
        Some(key)
    }

    /// Fills in each value that is `${NAME}` or `${NAME:-default}`, or that a job withheld. The
    /// secrets among the values are redacted from now on. One error lists all that is missing.
    pub fn fill(&self, variables: &Variables) -> Result<Secret<Variables>> {
        let recover = |key: &str, written: &str| {
            if written.starts_with(WITHHELD) {
                return self.recover(key, written, key);
            }
            Ok(written.to_owned())
        };
        self.fill_with(variables, recover).map(Secret::new)
    }

    /// Like [`Self::fill`], for one of a task's tables. A task cannot ask for a withheld value.
    pub fn fill_for_task(&self, variables: &Variables) -> Result<Variables> {
        self.fill_with(variables, |_, written| Ok(written.to_owned()))
    }

    /// Fills in each `${NAME}` and `${NAME:-default}` anywhere in the value of the HTTP header
    /// `header`. The names that need consent, as in [`Self::wanted`], are added to `wanted`.
    pub fn fill_header(
        &self,
        header: &str,
        value: &str,
        wanted: &mut BTreeSet<String>,
    ) -> Result<String> {
        let mut filled = String::new();
        let mut rest = value;
        while let Some(start) = rest.find("${") {
            let end = rest[start..].find('}').map_or(rest.len(), |end| start + end + 1);
            let reference = &rest[start..end];
            ensure!(
                parse_reference(reference).is_some(),
                "the header {header} has a malformed ${{NAME}}"
            );
            let table = Variables::from([(header.to_owned(), reference.to_owned())]);
            wanted.extend(self.wanted(&table));
            filled += &rest[..start];
            filled.extend(self.fill_for_task(&table)?.into_values());
            rest = &rest[end..];
        }
        filled += rest;
        ensure!(!filled.contains(['\r', '\n']), "the header {header} would hold a line break");
        Ok(filled)
    }

    /// `literal` gives the value of what is written out: a plain value, or a default.
    fn fill_with(
        &self,
        variables: &Variables,
        literal: impl Fn(&str, &str) -> Result<String, String>,
    ) -> Result<Variables> {
        let fill = |key: &str, written: &str| {
            let Some((name, default)) = parse_reference(written) else {
                return literal(key, written).inspect(|value| drop(secret::note(key, value)));
            };
            let value = match (self.get(name), default) {
                (Some(value), _) => value,
                (None, Some(default)) => literal(key, default)?,
                (None, None) => {
                    return Err(format!(
                        "{name} is not set; export it, or put it in an --env-file"
                    ));
                }
            };
            note_reference(key, name, &value);
            Ok(value)
        };
        let mut filled = Variables::new();
        let mut missing = Vec::new();
        for (key, written) in variables {
            match fill(key, written) {
                Ok(value) => drop(filled.insert(key.clone(), value)),
                Err(message) => missing.push(message),
            }
        }
        fail_with(missing)?;
        Ok(filled)
    }
}

/// Notes the secret that is written out in a variable, as its value or as its default.
pub(crate) fn note_written(key: &str, written: &str) {
    match parse_reference(written) {
        Some((name, default)) => note_reference(key, name, default.unwrap_or_default()),
        None => drop(secret::note(key, written)),
    }
}

/// Notes the value of `key=${name}`. Either name can show that it is a secret.
fn note_reference(key: &str, name: &str, value: &str) {
    if secret::is_secret(key, value) || secret::is_secret(name, value) {
        secret::remember(name, value);
    }
}

/// Splits `${NAME}` or `${NAME:-default}` into the name and the default.
pub(crate) fn parse_reference(value: &str) -> Option<(&str, Option<&str>)> {
    let inside = value.strip_prefix("${")?.strip_suffix('}')?;
    let (name, default) = inside.split_once(":-").unzip();
    let name = name.unwrap_or(inside);
    // Harbor takes any text for a name. Without a default, text such as `${a[0]}` is more likely
    // meant for a shell, and is left as it is.
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let is_name = !name.is_empty() && (is_plain || default.is_some() && !name.contains(['}', ':']));
    is_name.then_some((name, default))
}

/// Reads a file of `NAME=value` lines.
pub fn read_env_file(path: &Path) -> Result<Variables> {
    // The parser would treat the `$word` in `KEY=pa$word` as a variable, and drop it. To prevent
    // that, each `$` is replaced by NUL during parsing, except in `${NAME}` and `\$`.
    let content = text::read(path)?.replace('$', "\0").replace("\0{", "${").replace("\\\0", "\\$");
    let pairs = dotenvy::from_read_iter(content.as_bytes())
        .map(|pair| pair.map(|(name, value)| (name, value.replace('\0', "$"))))
        .collect::<Result<_, _>>();
    // The parser's own message quotes the line, which may hold a key.
    pairs.map_err(|error| {
        let mut place = path.display().to_string();
        if let dotenvy::Error::LineParse(bad_line, _) = &error
            && let Some(start) = content.find(bad_line.trim())
        {
            place += &format!(":{}", content[..start].matches('\n').count() + 1);
        }
        anyhow!("{place}: expected NAME=value, with quotes round a value that has spaces")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_filled_wherever_it_names_a_variable() {
        let env_file = [("ID", "${X}"), ("LINES", "a\nb")].map(|(k, v)| (k.into(), v.into()));
        let sources = VariableSources { env_file: env_file.into(), dotenv: Variables::new() };
        let fill = |value| sources.fill_header("Via", value, &mut BTreeSet::new()).ok();
        assert_eq!(fill("a ${ID}:${NOT_SET:-b} $c").as_deref(), Some("a ${X}:b $c"));
        assert_eq!(["${NOT_SET}", "${ID", "${}", "${LINES}"].map(fill), [const { None }; 4]);
    }
}
