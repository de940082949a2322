//! What a job stores in place of the secrets that it was given, and how `resume` gets them back.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use drydock_core::Variables;
use drydock_core::secret::{self, Secret, WITHHELD};
use serde_json::Value;

use crate::variables::{VariableSources, parse_reference};

/// An agent's options, from `--ak`.
pub type Options = BTreeMap<String, Value>;

/// Follows the fingerprint of an option that was a number.
const NUMBER: &str = ":number";
/// If several secrets have one name, the others are exported as `NAME_2` and so on, up to this.
const MAX_NAMESAKES: usize = 20;

/// A copy of `variables` that is safe to store: a fingerprint stands for each secret.
pub fn without_secrets(variables: &Variables) -> Variables {
    let stored = |name: &str, value: &str| match parse_reference(value) {
        Some((reference, Some(default))) if secret::is_secret(reference, default) => {
            format!("${{{reference}:-{}}}", secret::remember(name, default).fingerprint())
        }
        Some((reference, Some(default))) => {
            format!("${{{reference}:-{}}}", withhold(name, default))
        }
        Some((_, None)) => value.to_owned(),
        None => withhold(name, value),
    };
    let stored = |(name, value): (&String, &String)| {
        let is_withheld = value.starts_with(WITHHELD) || value.contains(&format!(":-{WITHHELD}"));
        (name.clone(), if is_withheld { value.clone() } else { stored(name, value) })
    };
    variables.iter().map(stored).collect()
}

fn withhold(name: &str, value: &str) -> String {
    secret::note(name, value).map_or(value.to_owned(), |secret| secret.fingerprint().to_owned())
}

/// A copy of `options` that is safe to store, however deep in a value a secret is.
pub fn options_without_secrets(options: &Options) -> Options {
    let mut options = options.clone();
    for Leaf { variable, path, value } in leaves(&mut options, "AK") {
        let (text, kind) = match &*value {
            Value::String(text) if !text.starts_with(WITHHELD) => (text.clone(), ""),
            Value::Number(number) => (number.to_string(), NUMBER),
            _ => continue,
        };
        if secret::is_secret(&path, &text) {
            *value = [secret::remember(&variable, &text).fingerprint(), kind].concat().into();
        }
    }
    options
}

/// A copy of `values` with a fingerprint for each text that holds a secret which is known by now. The
/// names of the variables that give them again begin with `prefix`.
pub(crate) fn withhold_known(values: &Options, prefix: &str) -> Options {
    let mut values = values.clone();
    for Leaf { variable, value, .. } in leaves(&mut values, prefix) {
        if let Some(text) = value.as_str().filter(|text| secret::redact(text) != *text) {
            *value = secret::remember(&variable, text).fingerprint().into();
        }
    }
    values
}

impl VariableSources {
    /// `options` with the secrets that [`options_without_secrets`] took out.
    pub fn fill_options(&self, options: &Options) -> Result<Secret<Options>> {
        self.fill_withheld(options, "AK", "the value of --ak")
    }

    /// Puts back the secrets whose variables begin with `prefix`. `kind` says what they are.
    pub(crate) fn fill_withheld(
        &self,
        options: &Options,
        prefix: &str,
        kind: &str,
    ) -> Result<Secret<Options>> {
        let mut options = options.clone();
        let mut missing = Vec::new();
        for Leaf { variable, path, value } in leaves(&mut options, prefix) {
            let Some(stored) = value.as_str().filter(|it| it.starts_with(WITHHELD)) else {
                continue;
            };
            let what = format!("{kind} {path}");
            match self.recover(&variable, stored.trim_end_matches(NUMBER), &what) {
                Ok(text) if stored.ends_with(NUMBER) => *value = serde_json::from_str(&text)?,
                Ok(text) => *value = text.into(),
                Err(message) => missing.push(message),
            }
        }
        fail_with(missing)?;
        Ok(Secret::new(options))
    }

    /// Finds each secret, given its name and fingerprint, so that sealed files can be unsealed.
    /// `files` says which files those are.
    pub fn recover_all<'a>(
        &self,
        needed: impl Iterator<Item = (&'a str, &'a str)>,
        files: &str,
    ) -> Result<()> {
        let recover = |(name, fingerprint): (&str, &str)| {
            self.recover(name, fingerprint, &format!("the secret {name} in {files}")).err()
        };
        fail_with(BTreeSet::from_iter(needed).into_iter().filter_map(recover).collect())
    }

    /// Finds the value that has this fingerprint, so that a job never goes on with another secret of
    /// the same name. The error says what to export. `what` describes the secret.
    pub(crate) fn recover(
        &self,
        name: &str,
        fingerprint: &str,
        what: &str,
    ) -> Result<String, String> {
        let variable = secret::variable_name(name);
        if let Some(known) = secret::find(&variable, fingerprint) {
            return Ok(known.value.expose().clone());
        }
        let namesakes = (2..=MAX_NAMESAKES).map(|number| format!("{variable}_{number}"));
        let names = [name.to_owned(), variable.clone()].into_iter().chain(namesakes.clone());
        let mut values = names.filter_map(|name| self.get(&name));
        if let Some(value) = values.find(|it| secret::has_fingerprint(name, it, fingerprint)) {
            secret::remember(name, &value);
            return Ok(value);
        }
        let mut message =
            format!("the job did not store {what}; export {variable} with the value that it had");
        let mut unset = namesakes.filter(|name| self.get(name).is_none());
        message += &match (self.get(&variable), unset.next()) {
            (Some(_), Some(spare)) => {
                format!(". It has another value now; if that is needed too, export {spare}")
            }
            _ => ", or put it in an --env-file".to_owned(),
        };
        Err(message)
    }
}

/// One error that lists all the `messages`, if there are any.
pub fn fail_with(messages: Vec<String>) -> Result<()> {
    ensure!(messages.is_empty(), "{}", messages.join("\nerror: "));
    Ok(())
}

/// A value in the options that is neither an object nor an array.
struct Leaf<'a> {
    /// Such as `db.password`.
    path: String,
    /// What to export to give it again, such as `AK_DB_PASSWORD`.
    variable: String,
    value: &'a mut Value,
}

fn leaves<'a>(options: &'a mut Options, prefix: &str) -> Vec<Leaf<'a>> {
    let mut leaves = Vec::new();
    let mut queue = Vec::from_iter(options.iter_mut().map(|(name, value)| (name.clone(), value)));
    while let Some((path, value)) = queue.pop() {
        match value {
            Value::Object(members) => {
                queue.extend(members.iter_mut().map(|(key, it)| (format!("{path}.{key}"), it)));
            }
            Value::Array(items) => {
                queue.extend((0..).zip(items).map(|(index, it)| (format!("{path}.{index}"), it)));
            }
            _ => {
                let variable = secret::variable_name(&format!("{prefix}_{path}")).to_uppercase();
                leaves.push(Leaf { path, variable, value });
            }
        }
    }
    leaves.reverse();
    leaves
}
