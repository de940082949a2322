//! A part of a text file as numbered lines.

use std::borrow::Cow;

use drydock_bridge::Chunk;

use super::range::Range;
use crate::Output;

/// As many whole lines as fit from `chunk`, which starts at the range's first line.
pub(super) fn lines(chunk: &Chunk, range: Range) -> Output {
    let data = chunk.data.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&chunk.data);
    if data.is_empty() {
        return Output::default().with_footer("the file is empty");
    }
    let mut text = String::new();
    let mut notes = Vec::new();
    let mut shown = 0;
    let mut more = !chunk.eof;
    let (mut crlf, mut lossy) = (false, false);
    for line in data.split_inclusive(|byte| *byte == b'\n') {
        let number = range.first + shown;
        let bare = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n"));
        let decoded = String::from_utf8_lossy(bare.unwrap_or(line));
        let mut row = format!("{number}\t{decoded}\n");
        let fits = (bare.is_some() || chunk.eof) && text.len() + row.len() <= range.bytes;
        if shown == range.count || (!fits && shown > 0) {
            more = true;
            break;
        }
        if fits {
            crlf |= line.ends_with(b"\r\n");
            lossy |= matches!(decoded, Cow::Owned(_));
        } else {
            row.truncate((0..=range.bytes).rfind(|end| row.is_char_boundary(*end)).unwrap_or(0));
            notes.push(format!("line {number} is too long and was cut: use shell_command on it"));
        }
        text += &row;
        shown += 1;
    }
    notes.extend(crlf.then(|| "lines end in CRLF".into()));
    notes.extend(lossy.then(|| "bytes that are not UTF-8 are shown as \u{FFFD}".into()));
    notes.extend(more.then(|| format!("continue with offset={}", range.first + shown)));
    Output::new(text).with_footer(notes.join("; "))
}
