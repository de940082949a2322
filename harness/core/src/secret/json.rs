//! Redacts JSON, and leaves it valid. Strings are decoded first, so no way of escaping hides a
//! credential. Whatever holds none stays byte for byte as it was.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::redactor::{MARKER, unsealer};
use super::replacer::Replacer;
use super::{redact, registry};

/// Redacts a JSON document, or JSON lines. Whatever is not JSON is redacted as plain text.
pub fn redact_json(text: &str) -> Cow<'_, str> {
    match registry::redactor() {
        Some(redactor) => replace(&redactor.hide, text, Strings::Separate).into(),
        None => text.into(),
    }
}

/// Redacts the strings and the keys of `value`, and each number that is a whole credential.
pub fn redact_value(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.values_mut().for_each(redact_value);
            let redacted = |(key, value): (String, Value)| (redact(&key).into_owned(), value);
            *members = std::mem::take(members).into_iter().map(redacted).collect();
        }
        Value::Array(items) => items.iter_mut().for_each(redact_value),
        Value::String(text) => *text = redact(text).into_owned(),
        Value::Number(number) => {
            let marker = |digits: String| Some(whole(&registry::redactor()?.hide, &digits)?.into());
            if let Some(marker) = marker(number.to_string()) {
                *value = marker;
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}

/// `json` with `[redacted]` for each credential and each marker. Two texts that differ only in
/// their credentials, or in whether those were redacted, are then the same.
pub fn comparable_json(json: &str) -> String {
    let redacted = redact_json(json);
    let mut pieces = redacted.split(MARKER);
    let mut comparable = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_alphanumeric() || "_-#:".contains(c));
        match rest.strip_prefix(']') {
            Some(rest) => comparable.extend(["[redacted]", rest]),
            None => comparable.extend([MARKER, piece]),
        }
    }
    comparable
}

/// Redacts a model's reply, which is JSON or a stream of server-sent events. A stream spells a
/// credential out over several events. Its marker then goes in the first of them.
pub fn seal_reply(body: &str, is_stream: bool) -> Cow<'_, str> {
    let strings = if is_stream { Strings::JoinedByKey } else { Strings::Separate };
    match registry::redactor() {
        Some(redactor) => replace(&redactor.seal, body, strings).into(),
        None => body.into(),
    }
}

/// Undoes [`seal_reply`], with the credentials that have those names now. Other markers stay.
pub fn unseal_reply(body: &str) -> Cow<'_, str> {
    let Some(redactor) = registry::redactor().filter(|_| body.contains(MARKER)) else {
        return body.into();
    };
    let labelled = redactor.credentials.iter().map(|it| (it.label.as_str(), &**it));
    replace(&unsealer(labelled), body, Strings::Separate).into()
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strings {
    Separate,
    /// The strings that stand under the same key are pieces of one text.
    JoinedByKey,
}

/// A part of the text that may have to change.
struct Token<'a> {
    range: Range<usize>,
    kind: Kind<'a>,
}

enum Kind<'a> {
    /// A JSON string, and the key that it stands under. A key itself has none.
    String(Option<&'a str>),
    Number,
    NotJson,
}

pub(super) fn replace(replacer: &Replacer, text: &str, strings: Strings) -> String {
    let mut edits = Vec::new();
    let mut joined = HashMap::<&str, Vec<_>>::new();
    for Token { range, kind } in tokens(text) {
        let raw = &text[range.clone()];
        match kind {
            Kind::NotJson => edits.push((range, replacer.replace_text(raw).into_owned())),
            Kind::Number => edits.extend(whole(replacer, raw).map(|it| (range, quote(it)))),
            Kind::String(key) => match (decode(raw), key) {
                (Some(piece), Some(key)) if strings == Strings::JoinedByKey => {
                    joined.entry(key).or_default().push((range, piece));
                }
                (Some(string), _) => edits.extend(replace_across(replacer, &[(range, string)])),
                // Half of a surrogate pair cannot be decoded, so the escaped text is searched.
                (None, _) => {
                    let inside = range.start + 1..range.end - 1;
                    let replaced = format!("\"{}\"", replacer.replace_text(&text[inside]));
                    edits.push((
                        range,
                        if is_json(&replaced) { replaced } else { quote("[redacted]") },
                    ));
                }
            },
        }
    }
    edits.extend(joined.values().flat_map(|pieces| replace_across(replacer, pieces)));
    edits.sort_by_key(|(range, _)| range.start);
    let mut replaced = String::with_capacity(text.len());
    let mut done = 0;
    for (range, new) in edits {
        replaced.extend([&text[done..range.start], &new]);
        done = range.end;
    }
    replaced + &text[done..]
}

/// Searches the text that `pieces` make together, and returns a new literal for each that changes.
fn replace_across(
    replacer: &Replacer,
    pieces: &[(Range<usize>, Cow<str>)],
) -> Vec<(Range<usize>, String)> {
    let text = String::from_iter(pieces.iter().map(|(_, piece)| &**piece));
    let mut found = replacer.find(text.as_bytes()).peekable();
    let mut edits = Vec::new();
    let mut end = 0;
    let mut done = 0;
    for (range, piece) in pieces {
        end += piece.len();
        let mut new = String::new();
        while let Some((place, replacement)) = found.next_if(|(place, _)| place.start < end) {
            new.extend([&text[done..place.start], replacement]);
            done = place.end;
        }
        new += &text[done..end.max(done)];
        done = end.max(done);
        if new != *piece {
            edits.push((range.clone(), quote(&new)));
        }
    }
    edits
}

/// The replacement for `text`, if all of it is one pattern.
fn whole<'a>(replacer: &'a Replacer, text: &str) -> Option<&'a str> {
    let (place, replacement) = replacer.find(text.as_bytes()).next()?;
    (place.len() == text.len()).then_some(replacement)
}

fn tokens(text: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    if is_json(text) {
        scan(text, 0..text.len(), &mut tokens);
        return tokens;
    }
    // Lines that are not JSON are taken together, since a credential may have several lines.
    let mut done = 0;
    let mut end = 0;
    for line in text.split_inclusive(['\n', '\r']) {
        end += line.len();
        let json = line.strip_prefix("data:").unwrap_or(line);
        if json.trim_start().starts_with(['{', '[']) && is_json(json) {
            tokens.push(Token { range: done..end - json.len(), kind: Kind::NotJson });
            scan(text, end - json.len()..end, &mut tokens);
            done = end;
        }
    }
    tokens.push(Token { range: done..text.len(), kind: Kind::NotJson });
    tokens
}

/// Finds the strings and the numbers in the valid JSON at `range`.
fn scan<'a>(text: &'a str, range: Range<usize>, tokens: &mut Vec<Token<'a>>) {
    let bytes = &text.as_bytes()[..range.end];
    let mut key = None;
    let mut start = range.start;
    while let Some(first) = bytes.get(start) {
        let mut end = start + 1;
        if *first == b'"' {
            while bytes[end] != b'"' {
                end += if bytes[end] == b'\\' { 2 } else { 1 };
            }
            end += 1;
            let is_key = text[end..range.end].trim_start().starts_with(':');
            tokens.push(Token { range: start..end, kind: Kind::String(key.filter(|_| !is_key)) });
            if is_key {
                key = Some(&text[start..end]);
            }
        } else if first.is_ascii_digit() || *first == b'-' {
            end += bytes[end..].iter().take_while(|it| b"0123456789+-.eE".contains(it)).count();
            tokens.push(Token { range: start..end, kind: Kind::Number });
        }
        start = end;
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn decode(literal: &str) -> Option<Cow<'_, str>> {
    if literal.contains('\\') {
        return serde_json::from_str::<String>(literal).ok().map(Cow::Owned);
    }
    Some(literal[1..literal.len() - 1].into())
}

fn quote(text: &str) -> String {
    Value::from(text).to_string()
}
