//! Finds where hunks belong in a file, and applies them.

use std::borrow::Cow;

use super::change::{Hunk, Sign};
use crate::suggest;

const BOM: &[u8] = "\u{FEFF}".as_bytes();

/// A file's lines, and the edits made to them so far.
struct EditedFile<'a> {
    lines: Vec<&'a [u8]>,
    removed: Vec<bool>,
    /// The bytes to insert before each line. One more element holds those for the end of the file.
    added: Vec<Vec<u8>>,
    /// The index of the line after the previous hunk.
    cursor: usize,
    /// How many lines the previous hunk was from the position that its header gave.
    drift: isize,
}

/// `content` with `hunks` applied. Lines that no hunk changes keep their bytes.
pub(super) fn apply(content: &[u8], hunks: &[Hunk]) -> Result<Vec<u8>, String> {
    let lines: Vec<_> = content.split_inclusive(|byte| *byte == b'\n').collect();
    let removed = vec![false; lines.len()];
    let added = vec![Vec::new(); lines.len() + 1];
    let mut file = EditedFile { lines, removed, added, cursor: 0, drift: 0 };
    for (index, hunk) in hunks.iter().enumerate() {
        let Some((start, exact)) = file.locate(hunk) else {
            let nearest = suggest::nearest_text(content, &hunk.old_lines().concat());
            return Err(format!("hunk {} does not match the file.{nearest}", index + 1));
        };
        file.edit(hunk, start, exact);
    }
    Ok(file.finish())
}

impl EditedFile<'_> {
    /// Finds where a hunk starts, and whether it matches byte for byte. If there is no exact match,
    /// line endings, trailing spaces and a byte order mark may differ. Indentation never may.
    fn locate(&self, hunk: &Hunk) -> Option<(usize, bool)> {
        let old = hunk.old_lines();
        let length = self.lines.len();
        let mut anchor_index = None;
        for anchor in &hunk.anchors {
            let found = (anchor_index.unwrap_or(self.cursor)..length)
                .find(|&index| normalized(self.lines[index]).trim_start().starts_with(anchor));
            anchor_index = found.or(anchor_index);
        }
        let hint = hunk.start.map(|start| start.saturating_add_signed(self.drift));
        let hint = if hunk.at_end { Some(length) } else { hint };
        if old.is_empty() {
            let start = hint.or(anchor_index.map(|index| index + 1)).unwrap_or(length);
            // The hunk has no old lines to compare. Its new lines take the file's line endings, if
            // the file uses only one kind.
            let has = |crlf| self.lines.iter().any(|line| is_crlf(line) == Some(crlf));
            let exact = has(true) == has(false) || hunk.lines.iter().any(|(_, t)| t.contains('\r'));
            return Some((start.min(length), exact));
        }
        let after = anchor_index.unwrap_or(self.cursor);
        [true, false].into_iter().find_map(|exact| {
            let same = |(index, text): (usize, &&str)| match self.lines[index] {
                _ if self.removed[index] => false,
                line if exact => line == text.as_bytes(),
                line => normalized(line) == normalized(text.as_bytes()),
            };
            let starts = 0..(length + 1).saturating_sub(old.len());
            let matching = starts.filter(|&start| (start..).zip(&old).all(same));
            let best = matching.min_by_key(|&at| (at < after, at.abs_diff(hint.unwrap_or(after))));
            best.map(|start| (start, exact))
        })
    }

    fn edit(&mut self, hunk: &Hunk, start: usize, exact: bool) {
        let ending = self.ending_near(start);
        let mut index = start;
        for (sign, text) in &hunk.lines {
            if *sign != Sign::Add {
                self.removed[index] = *sign == Sign::Remove;
                index += 1;
            } else if !exact && let Some(bare) = text.strip_suffix('\n') {
                let bare = bare.strip_suffix('\r').unwrap_or(bare);
                self.added[index].extend([bare.as_bytes(), ending].concat());
            } else {
                self.added[index].extend(text.as_bytes());
            }
        }
        if !exact {
            self.keep_bom_and_file_end(hunk, start, index);
        }
        self.cursor = index;
        self.drift =
            hunk.start.map_or(0, |stated| (start as isize).saturating_sub_unsigned(stated));
    }

    /// Keeps the file's byte order mark and its lack of a final newline, where the hunk does not
    /// mention them.
    fn keep_bom_and_file_end(&mut self, hunk: &Hunk, start: usize, end: usize) {
        if let Some(bare) = self.lines.first().and_then(|line| line.strip_prefix(BOM))
            && start == 0
            && !hunk.lines.iter().any(|(_, text)| text.as_bytes().starts_with(BOM))
        {
            self.lines[0] = bare;
            self.added[0].splice(..0, BOM.iter().copied());
        }
        let hunk_has_final_newline = hunk.lines.iter().all(|(_, text)| text.ends_with('\n'));
        let file_lacks_final_newline = self.lines.last().is_some_and(|line| !line.ends_with(b"\n"));
        if hunk_has_final_newline && file_lacks_final_newline && end == self.lines.len() {
            self.added[end].pop_if(|byte| *byte == b'\n');
            self.added[end].pop_if(|byte| *byte == b'\r');
        }
    }

    fn ending_near(&self, index: usize) -> &'static [u8] {
        let mut earlier = self.lines.iter().take(index + 1).rev();
        if earlier.find_map(|line| is_crlf(line)) == Some(true) { b"\r\n" } else { b"\n" }
    }

    fn finish(self) -> Vec<u8> {
        let ending = self.ending_near(self.lines.len());
        let mut content = Vec::new();
        for (index, added) in self.added.iter().enumerate() {
            let kept = self.lines.get(index).filter(|_| !self.removed[index]);
            for piece in [added.as_slice(), kept.copied().unwrap_or_default()] {
                let mid_line = !content.is_empty() && content != BOM && !content.ends_with(b"\n");
                if mid_line && !piece.is_empty() {
                    content.extend(ending);
                }
                content.extend(piece);
            }
        }
        content
    }
}

/// Whether a line ends with CRLF, or `None` if it has no ending.
fn is_crlf(line: &[u8]) -> Option<bool> {
    line.strip_suffix(b"\n").map(|rest| rest.ends_with(b"\r"))
}

/// A line without its byte order mark and trailing whitespace, which the model cannot see in
/// `read_file`.
fn normalized(line: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(line.strip_prefix(BOM).unwrap_or(line).trim_ascii_end())
}
