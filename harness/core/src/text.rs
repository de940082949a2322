//! Reads text from users' files, and prepares text for a terminal.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};
use unicode_normalization::UnicodeNormalization;

use crate::secret;

/// Reads a UTF-8 file. A byte order mark is dropped, and line endings become LF.
pub fn read(path: &Path) -> Result<String> {
    let text = match String::from_utf8(fs_err::read(path)?) {
        Ok(text) if !text.contains('\0') => text,
        _ => bail!("{} is not UTF-8 text; save it as UTF-8", path.display()),
    };
    let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
    Ok(text.trim_start_matches('\u{feff}').replace(line_end, "\n"))
}

/// Reads a TOML file. An error gives the file, the line and, for a typo, the name likely meant.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read(path)?;
    toml::from_str(&text).map_err(|error| toml_error(path, &text, &error))
}

fn toml_error(path: &Path, text: &str, error: &toml::de::Error) -> anyhow::Error {
    let line = error.span().map(|span| format!(":{}", line_at(text, span.start)));
    let message = with_suggestion(error.message().trim());
    anyhow!("{}{}: {message}", path.display(), line.unwrap_or_default())
}

fn line_at(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count() + 1
}

/// A key in a TOML file that its reader does not know.
#[derive(Debug, PartialEq)]
pub struct UnknownKey {
    /// The key with its tables, such as `environment.base_image`.
    pub key: String,
    /// Its line.
    pub line: usize,
    /// The known key that it is likely a misspelling of.
    pub meant: Option<String>,
}

impl fmt::Display for UnknownKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unknown key `{}`", self.key)?;
        self.meant.iter().try_for_each(|meant| write!(f, "; did you mean `{meant}`?"))
    }
}

/// Like [`read_toml`], but the keys that `T` denies are left out and returned, in the file's order.
pub fn read_toml_leniently<T: DeserializeOwned>(path: &Path) -> Result<(T, Vec<UnknownKey>)> {
    /// Each unknown key costs one more pass over the file.
    const MAX_UNKNOWN_KEYS: usize = 1000;

    let text = read(path)?;
    let mut table = DeTable::parse(&text).map_err(|error| toml_error(path, &text, &error))?;
    let mut unknown = Vec::<UnknownKey>::new();
    loop {
        let error = match T::deserialize(toml::Deserializer::from(table.clone())) {
            Ok(value) => {
                unknown.sort_by_key(|key| key.line);
                return Ok((value, unknown));
            }
            Err(error) => error,
        };
        if unknown.len() == MAX_UNKNOWN_KEYS {
            bail!("{} has over {MAX_UNKNOWN_KEYS} unknown keys", path.display());
        }
        let span = error.span().filter(|_| error.message().starts_with("unknown field"));
        let Some((key, span)) = span.and_then(|it| Some((remove_key(table.get_mut(), &it)?, it)))
        else {
            // A key that must be there may be missing because it is misspelled.
            let is_missing = |meant: &String| error.message() == format!("missing field `{meant}`");
            return Err(
                match unknown.iter().rfind(|key| key.meant.as_ref().is_some_and(is_missing)) {
                    Some(key) => anyhow!("{}:{}: {key}", path.display(), key.line),
                    None => toml_error(path, &text, &error),
                },
            );
        };
        let known = error.message().rsplit_once(", expected").map_or("", |(_, known)| known);
        let own_name = key.rsplit('.').next().unwrap_or_default();
        let meant = closest(own_name, known.split('`').skip(1).step_by(2)).map(str::to_owned);
        unknown.push(UnknownKey { key, line: line_at(&text, span.start), meant });
    }
}

/// Removes the key that is written at `span`, and returns it with the names of its tables.
fn remove_key(table: &mut DeTable, span: &Range<usize>) -> Option<String> {
    fn remove_below(value: &mut DeValue, span: &Range<usize>) -> Option<String> {
        match value {
            DeValue::Table(table) => remove_key(table, span),
            DeValue::Array(items) => {
                items.iter_mut().find_map(|it| remove_below(it.get_mut(), span))
            }
            _ => None,
        }
    }
    if let Some(key) = table.keys().find(|key| key.span() == *span).cloned() {
        table.remove(&key);
        return Some(key.into_inner().into_owned());
    }
    table.iter_mut().find_map(|(key, value)| {
        Some(format!("{}.{}", key.get_ref(), remove_below(value.get_mut(), span)?))
    })
}

/// Shortens serde's "unknown field `a`, expected one of `b`, ..." where one name is close.
pub fn with_suggestion(message: &str) -> String {
    let message = message
        .replace("unknown field", "unknown key")
        .replace("unknown variant", "unknown value")
        .replace("expected f64", "expected a number");
    let mut names = message.split('`').skip(1).step_by(2);
    let unknown = names.next().filter(|_| message.starts_with("unknown "));
    match (unknown.and_then(|unknown| closest(unknown, names)), message.split_once(", expected")) {
        (Some(meant), Some((start, _))) => format!("{start}; did you mean `{meant}`?"),
        _ => message,
    }
}

/// The name that `typed` most likely stands for, if any is near.
pub fn closest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let scored = names.into_iter().map(|name| (strsim::jaro_winkler(&typed, name), name));
    let near = scored.filter(|(score, _)| *score > 0.82);
    near.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// The form in which names are compared. Letter case does not count, and neither does the way that a
/// system stores an accent.
pub fn name_key(name: &str) -> String {
    name.trim().to_lowercase().nfc().collect()
}

/// Makes untrusted text safe for a terminal, by escaping control characters and those that change
/// the text's direction. Newlines stay.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let is_bidi = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match character {
            '\n' => safe.push('\n'),
            '\t' => safe.push(' '),
            _ if character.is_control() || is_bidi => safe.extend(character.escape_default()),
            _ => safe.push(character),
        }
    }
    safe
}

/// Cuts `text` to `limit` characters, and adds an ellipsis if it was longer. Text that is cut is
/// redacted first, since half a credential could not be found later.
pub fn shorten(text: &str, limit: usize) -> String {
    let text = &*redacted_if_longer(text, limit);
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Cuts `text` to `limit` characters by replacing its middle with an ellipsis. Use this for an
/// error, whose cause is usually at its end.
pub fn abridge(text: &str, limit: usize) -> String {
    let text = &*redacted_if_longer(text, limit);
    let Some(excess @ 1..) = text.chars().count().checked_sub(limit) else {
        return text.to_owned();
    };
    let end: String = text.chars().skip(limit / 2 + excess).collect();
    let start: String = text.chars().take(limit / 2).collect();
    format!("{start}…{end}")
}

fn redacted_if_longer(text: &str, limit: usize) -> Cow<'_, str> {
    if text.chars().nth(limit).is_some() { secret::redact(text) } else { text.into() }
}

/// A time such as "0.8 s", "42 s", "3 min 5 s" or "2 h 10 min".
pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        0..10 => format!("{seconds:.1} s"),
        whole @ 10..60 => format!("{whole} s"),
        whole @ 60..3600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}

/// A list such as "a, b, c and 5 more", sorted and without repeats.
pub fn list_names<'a>(names: impl Iterator<Item = &'a str>, most: usize) -> String {
    let names = Vec::from_iter(names.collect::<BTreeSet<_>>());
    match names.split_at_checked(most) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// An amount such as "$0.0125" or "$12.50".
pub fn dollars(cost: f64) -> String {
    if cost < 1.0 { format!("${cost:.4}") } else { format!("${cost:.2}") }
}

/// A number with its noun, such as "1 task" or "2 tasks".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A size, as in "1.5 MB".
pub fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / f64::from(1 << 20))
}

/// The first `limit` of `names`, and how many more there are.
pub fn some_of(names: &[impl AsRef<str>], limit: usize) -> String {
    let shown: Vec<_> = names.iter().take(limit).map(AsRef::as_ref).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// `word` as it is typed in a shell, in quotes if it needs them.
pub fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-@:+".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// The last `lines` lines of `output` that are not blank, each redacted and cut to 300 characters.
pub fn last_lines(output: &[u8], lines: usize) -> Option<String> {
    let output = secret::redact_output(output);
    let end = String::from_utf8_lossy(&output[output.len().saturating_sub(16 << 10)..]);
    let non_blank = end.lines().rev().filter(|line| !line.trim().is_empty());
    let mut last: Vec<_> =
        non_blank.take(lines).map(|line| abridge(line.trim_end(), 300)).collect();
    last.reverse();
    (!last.is_empty()).then(|| last.join("\n"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_long_error_keeps_its_cause() {
        assert_eq!(abridge("pull: a very long name: 401", 11), "pull:…e: 401");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn abridged_text_is_whole_or_its_two_ends(text in "[aé語🦀]{0,12}", limit in 0..12usize) {
            let abridged = abridge(&text, limit);
            let (start, end) = abridged.split_once('…').unwrap_or((&abridged, ""));
            prop_assert!(text.starts_with(start) && text.ends_with(end));
            prop_assert_eq!(start.chars().chain(end.chars()).count(), limit.min(text.chars().count()));
            prop_assert_eq!(abridged == text, text.chars().count() <= limit);
        }
    }
}
