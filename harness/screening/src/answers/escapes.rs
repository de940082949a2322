//! Undoes the escapes of string literals and URLs.

use super::layers::Layer;

/// `text` without its backslash escapes, and `text` without its percent escapes. The two are undone
/// apart, since a string of base85 has percent signs that are no escapes.
pub fn unescape(text: &[u8]) -> Vec<Layer> {
    let layer = |(step, lead): (&str, u8)| {
        Some(Layer { step: step.to_owned(), content: undo(text, lead)? })
    };
    [("escapes", b'\\'), ("URL escapes", b'%')].into_iter().filter_map(layer).collect()
}

/// Undoes the escapes that begin with `lead`, if any of them hides more than a line's end.
fn undo(text: &[u8], lead: u8) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    let mut hides_something = false;
    let mut rest = text;
    while let Some(start) = memchr::memchr2(lead, b'\n', rest) {
        content.extend(&rest[..start]);
        rest = &rest[start..];
        if rest[0] == b'\n' {
            rest = pass_line_end(rest, &mut content);
            continue;
        }
        let length = match escape(rest) {
            Some((Escaped::Byte(byte), length)) => {
                hides_something |= length > 2 || !byte.is_ascii_whitespace();
                content.push(byte);
                length
            }
            Some((Escaped::Character(character), length)) => {
                hides_something = true;
                content.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
                length
            }
            None => {
                content.push(rest[0]);
                1
            }
        };
        rest = &rest[length..];
    }
    content.extend(rest);
    hides_something.then_some(content)
}

/// Moves the line's end at the start of `text` to `content`, and returns what follows. But if it
/// is between two parts of one literal, as in `b"…"` and `b"…"`, the parts are joined.
fn pass_line_end<'a>(text: &'a [u8], content: &mut Vec<u8>) -> &'a [u8] {
    let indent = text[1..].iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
    if let [b'b', b'"' | b'\'', rest @ ..] = &text[1 + indent..]
        && let [before @ .., b'"' | b'\''] | [before @ .., b'"' | b'\'', b'\r'] = &content[..]
    {
        content.truncate(before.len());
        return rest;
    }
    content.push(b'\n');
    &text[1..]
}

enum Escaped {
    Byte(u8),
    Character(char),
}

/// What the escape at the start of `text` stands for, and its length.
fn escape(text: &[u8]) -> Option<(Escaped, usize)> {
    let number = |start: usize, digits: usize, radix: u32| {
        let digit = |sum: u32, byte: &u8| Some(sum * radix + char::from(*byte).to_digit(radix)?);
        text.get(start..start + digits)?.iter().try_fold(0, digit)
    };
    let byte = |value: u32, length| Some((Escaped::Byte(value.try_into().ok()?), length));
    let character = |value, length| Some((Escaped::Character(char::from_u32(value)?), length));
    match text {
        [b'%', ..] => byte(number(1, 2, 16)?, 3),
        [_, b'x', ..] => byte(number(2, 2, 16)?, 4),
        [_, b'u', b'{', rest @ ..] => {
            let digits = rest.iter().take(7).position(|byte| *byte == b'}')?;
            character(number(3, digits, 16)?, digits + 4)
        }
        [_, b'u', ..] => character(number(2, 4, 16)?, 6),
        [_, b'U', ..] => character(number(2, 8, 16)?, 10),
        [_, b'0'..=b'7', ..] => {
            let digits =
                text[1..].iter().take(3).take_while(|it| matches!(it, b'0'..=b'7')).count();
            byte(number(1, digits, 8)?, digits + 1)
        }
        [_, b'n', ..] => byte(b'\n'.into(), 2),
        [_, b'r', ..] => byte(b'\r'.into(), 2),
        [_, b't', ..] => byte(b'\t'.into(), 2),
        [_, same @ (b'\\' | b'"' | b'\'' | b'/'), ..] => byte((*same).into(), 2),
        _ => None,
    }
}
