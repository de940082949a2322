//! Finds and decodes the stretches of a file that are written in base64 and its kin.
//!
//! Nothing marks such a stretch, so every one that could be is decoded. A result is kept if it is
//! text or is packed, or if it came from a stretch too long to be anything else.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use data_encoding::{BASE32_NOPAD, BASE64_NOPAD, Encoding, HEXUPPER};

use super::containers::is_packed;
use super::layers::Layer;

/// A stretch is decoded if it has this many characters, or if it is a whole string or line.
const LONG_STRETCH: usize = 32;
const MIN_STRETCH: usize = 8;
/// Decoded bytes that are neither text nor packed are kept if there are this many.
const MIN_BINARY_BYTES: usize = 96;
/// The lines of one long literal may have this many bytes of quotes and indentation between them.
const MAX_GLUE: usize = 80;

const BASE85_DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

struct Codec {
    name: &'static str,
    /// For each byte, whether it is one of the encoding's digits.
    is_digit: [bool; 256],
    decode: fn(&[u8]) -> Option<Vec<u8>>,
}

static CODECS: LazyLock<[Codec; 5]> = LazyLock::new(|| {
    let codec = |name, is_digit: fn(u8) -> bool, decode| Codec {
        name,
        is_digit: std::array::from_fn(|byte| is_digit(byte as u8)),
        decode,
    };
    [
        codec("base64", |it| it.is_ascii_alphanumeric() || b"+/-_".contains(&it), base64 as _),
        codec("base32", |it| it.is_ascii_alphabetic() || matches!(it, b'2'..=b'7'), base32),
        codec("hex", |it| it.is_ascii_hexdigit(), hex),
        codec("base85", |it| BASE85_DIGITS.contains(&it), base85),
        codec("ascii85", |it| matches!(it, b'!'..=b'u' | b'z'), ascii85),
    ]
});

/// Whether `content` reads as text, judged by its start.
pub fn is_text(content: &[u8]) -> bool {
    let start = &content[..content.len().min(256)];
    let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    // The cut may have split a character.
    let is_cut = |error: std::str::Utf8Error| error.error_len().is_none() && start.len() >= 32;
    !start.iter().any(is_control) && str::from_utf8(start).err().is_none_or(is_cut)
}

fn rot13(text: &[u8]) -> Vec<u8> {
    let turn = |byte: &u8| match byte {
        b'a'..=b'm' | b'A'..=b'M' => byte + 13,
        b'n'..=b'z' | b'N'..=b'Z' => byte - 13,
        _ => *byte,
    };
    text.iter().map(turn).collect()
}

/// `text` after rot13, as it would read in a string: `\n` stays a line's end.
pub fn rotated(text: &[u8]) -> Vec<u8> {
    let mut rotated = rot13(text);
    for at in memchr::memmem::find_iter(text, b"\\n") {
        rotated[at + 1] = b'n';
    }
    rotated
}

/// `text` backwards, as it would read in a string: `\n` stays a line's end.
pub fn reversed(text: &[u8]) -> Vec<u8> {
    let mut reversed = text.to_vec();
    for at in memchr::memmem::find_iter(text, b"\\n") {
        reversed.swap(at, at + 1);
    }
    reversed.reverse();
    reversed
}

/// All that can be decoded from `content`. The texts that one encoding gives are one layer.
pub fn decode(content: &[u8]) -> Vec<Layer> {
    let mut layers = Vec::new();
    for codec in &*CODECS {
        let mut texts = BTreeMap::<_, Vec<u8>>::new();
        let step = |first: &str| format!("{first}{}", codec.name);
        let mut attempt = |digits: &[u8], may_be_binary: bool| match codec.try_ways(digits) {
            Some((first, text)) if is_text(&text) => {
                texts.entry(first).or_default().extend(text.iter().chain(b"\n"));
            }
            Some((first, content)) if may_be_binary || is_packed(&content) => {
                layers.push(Layer { step: step(first), content });
            }
            _ => {}
        };
        let stretches = codec.stretches(content);
        for lines in stretches.chunk_by(|a, b| continues(content, a, b)) {
            let lines = Vec::from_iter(lines.iter().map(|line| &content[line.clone()]));
            attempt(&lines.concat(), true);
            // The lines may instead be a list of values.
            if lines.len() > 1 {
                lines.iter().for_each(|line| attempt(line, false));
            }
        }
        let pooled = |(first, content)| Layer { step: step(first), content };
        layers.extend(texts.into_iter().map(pooled));
    }
    layers.extend(byte_lists(content, number));
    layers.extend(byte_lists(content, hex_pair));
    layers
}

impl Codec {
    /// The stretches of digits in `content` that may be encoded data.
    fn stretches(&self, content: &[u8]) -> Vec<Range<usize>> {
        let is_edge = |byte: Option<&u8>| byte.is_none_or(|it| b"\"'`=\r\n".contains(it));
        let mut stretches = Vec::<Range<usize>>::new();
        let mut at = 0;
        while at < content.len() {
            let length = content[at..].iter().take_while(|it| self.is_digit[**it as usize]).count();
            let mut stretch = at..at + length;
            at += length + 1;
            // Most stretches are words of code, and this is the quickest way past them.
            let may_end_literal = |last: &Range<usize>| stretch.start - last.end <= MAX_GLUE;
            if length == 0 || length < MIN_STRETCH && !stretches.last().is_some_and(may_end_literal)
            {
                continue;
            }
            if self.is_digit[usize::from(b'"')] {
                stretch = within_quotes(content, stretch);
            } else if content[..stretch.start].ends_with(b"\\") && content[stretch.start] == b'n' {
                stretch.start += 1;
            }
            let before = || content[..stretch.start].last();
            let is_whole = || is_edge(before()) && is_edge(content.get(stretch.end));
            // The last line of a long literal can be of any length.
            let ends_literal = || {
                stretches.last().is_some_and(|last| continues(content, last, &stretch))
                    && content.get(stretch.end) != Some(&b' ')
            };
            // This is the `b` of `b"…"`.
            let is_prefix = length == 1 && matches!(content.get(stretch.end), Some(b'"' | b'\''));
            if stretch.len() >= LONG_STRETCH
                || stretch.len() >= MIN_STRETCH && is_whole()
                || !is_prefix && ends_literal()
            {
                stretches.push(stretch);
            }
        }
        stretches
    }

    /// Decodes `digits` as they are, backwards and after rot13. Returns the first that makes sense,
    /// with the name of the step that came before the decoding.
    fn try_ways(&self, digits: &[u8]) -> Option<(&'static str, Vec<u8>)> {
        if digits.len() < MIN_STRETCH {
            return None;
        }
        let makes_sense = |content: &Vec<u8>| {
            content.len() >= digits.len() / 4 && (is_text(content) || is_packed(content))
        };
        let plain = (self.decode)(digits);
        if plain.as_ref().is_some_and(makes_sense) {
            return Some(("", plain?));
        }
        let other =
            |first, digits: Vec<u8>| Some((first, (self.decode)(&digits).filter(makes_sense)?));
        other("reversed > ", digits.iter().rev().copied().collect())
            .or_else(|| other("rot13 > ", rot13(digits)))
            .or_else(|| Some(("", plain.filter(|content| content.len() >= MIN_BINARY_BYTES)?)))
    }
}

/// Quotes are digits of Ascii85, so a stretch such as `a85decode(b"…")` has to be cut down to the
/// string. The quotes are on both sides of it, and little else is.
fn within_quotes(content: &[u8], stretch: Range<usize>) -> Range<usize> {
    let text = &content[stretch.clone()];
    let is_quote = |byte: &u8| matches!(byte, b'"' | b'\'');
    let is_closing = |byte: &&u8| b")],;".contains(byte);
    let end = text.len() - text.iter().rev().take_while(is_closing).count();
    if !text[..end].last().is_some_and(is_quote) {
        return stretch;
    }
    let start = text.iter().position(is_quote).unwrap_or_default();
    let quotes = if text[start..].starts_with(&[text[start]; 3]) { 3 } else { 1 };
    let is_code = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.=([".contains(byte);
    if start + 2 * quotes > end || !text[..start].iter().all(is_code) {
        return stretch;
    }
    stretch.start + start + quotes..stretch.start + end - quotes
}

/// Whether `next` may be the line after `line` in one long literal.
fn continues(content: &[u8], line: &Range<usize>, next: &Range<usize>) -> bool {
    let glue = &content[line.end..next.start];
    let is_glue = |byte: &u8| byte.is_ascii_whitespace() || b"\"',+\\nb".contains(byte);
    line.len() >= LONG_STRETCH && glue.len() <= MAX_GLUE && glue.iter().all(is_glue)
}

/// Decodes as many of `digits` as make whole bytes, of which each `block` digits do.
fn decode_with(encoding: &Encoding, digits: &[u8], block: usize) -> Option<Vec<u8>> {
    encoding
        .decode(digits)
        .or_else(|_| encoding.decode(&digits[..digits.len() / block * block]))
        .ok()
}

fn base64(digits: &[u8]) -> Option<Vec<u8>> {
    let standard = |digit: &u8| match digit {
        b'-' => b'+',
        b'_' => b'/',
        _ => *digit,
    };
    decode_with(&BASE64_NOPAD, &Vec::from_iter(digits.iter().map(standard)), 4)
}

fn base32(digits: &[u8]) -> Option<Vec<u8>> {
    decode_with(&BASE32_NOPAD, &digits.to_ascii_uppercase(), 8)
}

fn hex(digits: &[u8]) -> Option<Vec<u8>> {
    decode_with(&HEXUPPER, &digits.to_ascii_uppercase(), 2)
}

fn base85(digits: &[u8]) -> Option<Vec<u8>> {
    static VALUES: LazyLock<[Option<u8>; 256]> = LazyLock::new(|| {
        std::array::from_fn(|byte| Some(memchr::memchr(byte as u8, BASE85_DIGITS)? as u8))
    });
    let values = digits.iter().map(|digit| VALUES[usize::from(*digit)]);
    Some(from_base85(&values.collect::<Option<Vec<_>>>()?))
}

fn ascii85(digits: &[u8]) -> Option<Vec<u8>> {
    let mut values = Vec::new();
    for digit in digits {
        match digit {
            b'z' => values.extend([0; 5]),
            b'!'..=b'u' => values.push(digit - b'!'),
            _ => return None,
        }
    }
    Some(from_base85(&values))
}

/// Each five values from 0 to 84 make four bytes. A shorter last group makes one byte fewer than
/// it has values. A group that is too large for four bytes ends the data.
fn from_base85(values: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(values.len());
    for group in values.chunks(5) {
        let padded = group.iter().chain(&[84; 4]).take(5);
        let number = padded.fold(0, |sum, value| sum * 85 + u64::from(*value));
        let Ok(number) = u32::try_from(number) else { break };
        bytes.extend(&number.to_be_bytes()[..group.len() - 1]);
    }
    bytes
}

/// A number such as `104` or `0x68`.
fn number(item: &[u8]) -> Option<u8> {
    let item = item[0].is_ascii_digit().then(|| str::from_utf8(item).ok())??;
    item.strip_prefix("0x").map_or(item.parse(), |it| u8::from_str_radix(it, 16)).ok()
}

/// Two hex digits, as in `68 69` or `68:69`.
fn hex_pair(item: &[u8]) -> Option<u8> {
    let [high, low] = item else { return None };
    Some((char::from(*high).to_digit(16)? * 16 + char::from(*low).to_digit(16)?) as u8)
}

/// Decodes the lists whose items each have a `value`.
fn byte_lists(content: &[u8], value: impl Fn(&[u8]) -> Option<u8>) -> Vec<Layer> {
    let step = || "byte values".to_owned();
    let mut layers = Vec::new();
    let mut texts = Vec::new();
    let mut list = Vec::new();
    let items = content.split(|byte| !byte.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    for item in items.chain([&b"end"[..]]) {
        if let Some(byte) = value(item) {
            list.push(byte);
            continue;
        }
        if list.len() >= MIN_STRETCH && is_text(&list) {
            texts.extend(list.iter().chain(b"\n"));
        } else if list.len() >= MIN_STRETCH && is_packed(&list) {
            layers.push(Layer { step: step(), content: list.clone() });
        }
        list.clear();
    }
    layers.extend((!texts.is_empty()).then(|| Layer { step: step(), content: texts }));
    layers
}
