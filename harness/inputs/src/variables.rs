//! Variables from this machine: keys, `--env-file`, and what `${NAME}` asks for.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result, anyhow};

use drydock_core::{Variables, digest, text};

const WITHHELD: &str = "withheld:";

/// Where values come from: `--env-file`, then the environment, then a `.env` beside the config.
#[derive(Default)]
pub struct VariableSources {
    named: Variables,
    beside: Variables,
}

impl VariableSources {
    pub fn load(env_file: Option<&Path>, config_folder: &Path) -> Result<Self> {
        let beside = Some(config_folder.join(".env")).filter(|path| path.is_file());
        let read = |path: Option<&Path>| {
            path.map(read_env_file).transpose().map(Option::unwrap_or_default)
        };
        Ok(Self { named: read(env_file)?, beside: read(beside.as_deref())? })
    }

    pub fn get(&self, name: &str) -> Option<String> {
        let named = self.named.get(name).cloned();
        named.or_else(|| std::env::var(name).ok()).or_else(|| self.beside.get(name).cloned())
    }

    /// The names that `variables` would take from this machine, beyond those in `--env-file`.
    pub fn wanted(&self, variables: &Variables) -> BTreeSet<String> {
        let names = variables.values().filter_map(|value| template(value)).map(|(name, _)| name);
        names
            .filter(|name| !self.named.contains_key(*name) && self.get(name).is_some())
            .map(str::to_owned)
            .collect()
    }

    /// Fills in each value that is `${NAME}` or `${NAME:-default}`, or was withheld.
    pub fn fill(&self, variables: &Variables) -> Result<Variables> {
        let filled = |key: &str, value: &String| {
            if value.starts_with(WITHHELD) {
                let same = self.get(key).filter(|found| withheld(key, found) == *value);
                return same.with_context(|| {
                    format!("the job did not store {key}; export it with the value that it had")
                });
            }
            let Some((name, default)) = template(value) else { return Ok(value.clone()) };
            let found = self.get(name).or(default.map(str::to_owned));
            found.with_context(|| {
                format!("{name} is not set; export it, or put it in an --env-file")
            })
        };
        variables.iter().map(|(key, value)| Ok((key.clone(), filled(key, value)?))).collect()
    }
}

fn template(value: &str) -> Option<(&str, Option<&str>)> {
    let inside = value.strip_prefix("${")?.strip_suffix('}')?;
    let (name, default) =
        inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
    let plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    plain.then_some((name, default))
}

/// Enough to tell the value when it is given again, so that no other secret of that name stands in.
fn withheld(name: &str, value: &str) -> String {
    format!("{WITHHELD}{:.8}", digest::of_bytes([name, value].join("=")))
}

/// `variables` fit to be stored: a value that may be a secret is withheld.
pub fn without_secrets(variables: &Variables) -> Variables {
    let stored = |(name, value): (&String, &String)| {
        let words =
            ["KEY", "TOKEN", "SECRET", "PASSWORD", "CREDENTIAL", "CREDENTIALS", "AUTH", "APIKEY"];
        let secret = name.to_uppercase().split('_').any(|word| words.contains(&word))
            && template(value).is_none();
        (name.clone(), if secret { withheld(name, value) } else { value.clone() })
    };
    variables.iter().map(stored).collect()
}

fn read_env_file(path: &Path) -> Result<Variables> {
    // The parser would take the `$word` in `KEY=pa$word` for a variable, and drop it. So every `$`
    // but those of `${NAME}` and `\$` passes through it as NUL, which no text holds.
    let content = text::read(path)?.replace('$', "\0").replace("\0{", "${").replace("\\\0", "\\$");
    let pairs = dotenvy::from_read_iter(content.as_bytes())
        .map(|pair| pair.map(|(name, value)| (name, value.replace('\0', "$"))))
        .collect::<Result<_, _>>();
    // The parser's own message quotes the line, which may hold a key.
    pairs.map_err(|error| {
        let line = match &error {
            dotenvy::Error::LineParse(bad, _) => {
                content.find(bad.trim()).map(|at| content[..at].matches('\n').count() + 1)
            }
            _ => None,
        };
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        anyhow!(
            "{}{line}: expected NAME=value, with quotes round a value that has spaces",
            path.display()
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_withheld_value_comes_back_only_as_it_was() {
        let with = |value: &str| Variables::from([("A_KEY".to_owned(), value.to_owned())]);
        let stored = without_secrets(&with("dummy"));
        assert!(!stored["A_KEY"].contains("dummy"));
        let fill = |value| {
            VariableSources { named: with(value), ..VariableSources::default() }.fill(&stored).ok()
        };
        assert_eq!((fill("dummy"), fill("the real one")), (Some(with("dummy")), None));
    }
}
