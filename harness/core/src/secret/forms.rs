//! The forms in which a credential can turn up: escaped, encoded, or in part.
//!
//! A form's name is part of its marker, and saved artifacts are rebuilt from their markers. So what
//! a name stands for is a stored format: add names, and change none.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::detect::{embedded, is_jumbled, is_token_char};

/// Shorter text turns up by chance, so hiding it would garble logs and show what it is.
const MIN_BYTES: usize = 6;
/// Stand-ins that protect nothing, and that logs hold as ordinary words.
const PLACEHOLDERS: &str = "password passwd secret postgres example changeme default testing \
                            unused placeholder dummy-key test-key api-key x-oauth-basic";
/// A random credential is also hidden in pieces of this size. Then little of it is left if another
/// program cuts it short or wraps it over lines.
const PIECE_BYTES: usize = 12;

const URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const URL_PATH: &AsciiSet = &URL.remove(b'/');
const JAVASCRIPT: &AsciiSet =
    &URL.remove(b'!').remove(b'*').remove(b'\'').remove(b'(').remove(b')');

pub struct Form {
    /// Such as `:base64`. It is empty for the credential itself.
    pub name: String,
    pub text: String,
}

/// Every form of `value` that is worth hiding, the plainest first. Several may have the same text.
pub fn of(value: &str) -> Vec<Form> {
    let value = value.trim();
    let inner = (1..).zip(embedded(value)).map(|(number, part)| (format!(":part{number}"), part));
    let mut forms = Vec::new();
    for (part_name, part) in [(String::new(), value.to_owned())].into_iter().chain(inner) {
        if part.len() < MIN_BYTES || PLACEHOLDERS.split(' ').any(|it| it == part.to_lowercase()) {
            continue;
        }
        let mut add = |name: &str, text: String| {
            forms.push(Form { name: format!("{part_name}{name}"), text });
        };
        escapes(&part).into_iter().for_each(|(name, text)| add(name, text));
        add(":base64", BASE64_STANDARD.encode(&part));
        let is_all_token = part.chars().all(|c| is_token_char(c) || c == '.');
        for offset in 0..3 {
            let encoded = base64_at(&part, offset);
            add(&format!(":base64url-{offset}"), encoded.replace('+', "-").replace('/', "_"));
            // `base64` wraps its lines. Pieces of an ordinary URL would be found in other data.
            if is_all_token {
                for (number, piece) in (1..).zip(pieces(&encoded)) {
                    add(&format!(":base64-{offset}-piece{number}"), piece.to_owned());
                }
            }
            add(&format!(":base64-{offset}"), encoded);
        }
        let runs = part.split(|c| !is_token_char(c)).filter(|run| is_random_run(run));
        for (number, piece) in (1..).zip(runs.flat_map(pieces)) {
            add(&format!(":piece{number}"), piece.to_owned());
        }
    }
    forms
}

/// `text` itself, and as JSON, URLs and shells escape it.
fn escapes(text: &str) -> [(&'static str, String); 13] {
    let json = in_json(text);
    let ascii = escape_in_json(&json, |c| !c.is_ascii());
    let url = utf8_percent_encode(text, URL).to_string();
    [
        ("", text.to_owned()),
        (":json", json.clone()),
        (":json-twice", in_json(&json)),
        (":json-slash", json.replace('/', r"\/")),
        (":json-html", escape_in_json(&json, |c| "<>&".contains(c))),
        (":json-ascii", ascii.clone()),
        (":json-ascii-twice", in_json(&ascii)),
        (":url", url.clone()),
        (":url-form", url.replace("%20", "+")),
        (":url-path", utf8_percent_encode(text, URL_PATH).to_string()),
        (":url-js", utf8_percent_encode(text, JAVASCRIPT).to_string()),
        (":shell", text.replace('\'', r"'\''")),
        (":python", text.replace('\\', r"\\").replace('\'', r"\'").replace('\n', r"\n")),
    ]
}

/// `text` as it stands between the quotes of a JSON string.
fn in_json(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn escape_in_json(json: &str, needs_escape: impl Fn(char) -> bool) -> String {
    let mut escaped = String::new();
    for character in json.chars() {
        if needs_escape(character) {
            let mut units = [0; 2];
            let units = character.encode_utf16(&mut units).iter();
            escaped.extend(units.map(|unit| format!("\\u{unit:04x}")));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// The base64 digits that `text` alone decides, when it starts `offset` bytes into a group of three.
fn base64_at(text: &str, offset: usize) -> String {
    let encoded = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..offset], text.as_bytes()].concat());
    encoded[(offset * 8).div_ceil(6)..(offset + text.len()) * 8 / 6].to_owned()
}

fn is_random_run(run: &str) -> bool {
    run.len() > PIECE_BYTES && is_jumbled(run)
}

/// Pieces that cover ASCII `text`. The last one overlaps the one before it.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let last = text.len().saturating_sub(PIECE_BYTES);
    let starts = (0..last).step_by(PIECE_BYTES).chain((last > 0).then_some(last));
    starts.map(|start| &text[start..start + PIECE_BYTES])
}
