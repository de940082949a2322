//! Looks up variables on this machine: API keys, and the values for `${NAME}` in a task.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use drydock_core::{Variables, digest, text};

/// In a stored job, a secret is replaced by this prefix and a short hash of the secret.
const WITHHELD: &str = "withheld:";
/// A variable may be a secret if one of these is a word of its name, as in `GITHUB_TOKEN`.
const SECRET_WORDS: [&str; 8] =
    ["KEY", "TOKEN", "SECRET", "PASSWORD", "CREDENTIAL", "CREDENTIALS", "AUTH", "APIKEY"];

/// Where values come from. `--env-file` is tried first, then drydock's own environment, and then
/// the `.env` beside the settings file.
#[derive(Default)]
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

    /// Fills in each value that is `${NAME}` or `${NAME:-default}`, or that [`without_secrets`]
    /// withheld.
    pub fn fill(&self, variables: &Variables) -> Result<Variables> {
        let filled = |key: &str, value: &String| {
            if value.starts_with(WITHHELD) {
                let same = self.get(key).filter(|found| fingerprint(key, found) == *value);
                return same.with_context(|| {
                    format!("the job did not store {key}; export it with the value that it had")
                });
            }
            let Some((name, default)) = parse_reference(value) else { return Ok(value.clone()) };
            let found = self.get(name).or(default.map(str::to_owned));
            found.context(format!("{name} is not set; export it, or put it in an --env-file"))
        };
        variables.iter().map(|(key, value)| Ok((key.clone(), filled(key, value)?))).collect()
    }
}

/// Splits `${NAME}` or `${NAME:-default}` into the name and the default.
fn parse_reference(value: &str) -> Option<(&str, Option<&str>)> {
    let inside = value.strip_prefix("${")?.strip_suffix('}')?;
    let (name, default) = inside.split_once(":-").unzip();
    let name = name.unwrap_or(inside);
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then_some((name, default))
}

/// What is stored in place of a secret. A resumed job checks the value that it is given against
/// this, so that it never passes on a different secret of the same name.
fn fingerprint(name: &str, value: &str) -> String {
    format!("{WITHHELD}{:.8}", digest::of_bytes([name, value].join("=")))
}

/// A copy of `variables` that is safe to store: each value that may be a secret is withheld.
pub fn without_secrets(variables: &Variables) -> Variables {
    let stored = |(name, value): (&String, &String)| {
        let has_secret_name = name.to_uppercase().split('_').any(|it| SECRET_WORDS.contains(&it));
        let secret = has_secret_name && parse_reference(value).is_none();
        (name.clone(), if secret { fingerprint(name, value) } else { value.clone() })
    };
    variables.iter().map(stored).collect()
}

fn read_env_file(path: &Path) -> Result<Variables> {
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
    fn a_withheld_value_comes_back_only_as_it_was() {
        let with = |value: &str| Variables::from([("A_KEY".to_owned(), value.to_owned())]);
        let stored = without_secrets(&with("dummy"));
        assert!(!stored["A_KEY"].contains("dummy"));
        let fill = |value| {
            VariableSources { env_file: with(value), ..VariableSources::default() }
                .fill(&stored)
                .ok()
        };
        assert_eq!((fill("dummy"), fill("the real one")), (Some(with("dummy")), None));
    }
}
