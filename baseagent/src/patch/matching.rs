//! Finds where hunks belong in a file, and applies them.

use std::collections::BTreeSet;

use super::anchors::Anchors;
use super::change::{Hunk, Sign};
use super::search::{Expected, Search};
use crate::suggest;

const BOM: &[u8] = "\u{FEFF}".as_bytes();

/// A file's lines, and the edits made to them so far.
struct EditedFile<'a> {
    lines: Vec<&'a [u8]>,
    removed: BTreeSet<usize>,
    /// The bytes to insert before each line. One more element holds those for the end of the file.
    added: Vec<Vec<u8>>,
    /// The index of the line after the previous hunk.
    cursor: usize,
    /// How many lines the previous hunk was from the position that its header gave.
    drift: isize,
    /// Whether all the lines that have an ending have the same one.
    has_one_ending: bool,
    exact: Search<'a>,
    loose: Search<'a>,
    /// The lines as the model sees them.
    shown: &'a [&'a [u8]],
    /// Made when the first hunk has an anchor.
    anchors: Option<Anchors<'a>>,
}

/// `content` with `hunks` applied. Lines that no hunk changes keep their bytes.
pub(super) fn apply(content: &[u8], hunks: &[Hunk]) -> Result<Vec<u8>, String> {
    let lines: Vec<_> = content.split_inclusive(|byte| *byte == b'\n').collect();
    // `read_file` shows bytes that are not UTF-8 as U+FFFD, so that is what a hunk has for them.
    let text = String::from_utf8_lossy(content);
    let shown: Vec<_> = text.split_inclusive('\n').map(str::as_bytes).collect();
    let longest = hunks.iter().map(|hunk| hunk.lines.len()).max().unwrap_or(0);
    let has_ending = |crlf| lines.iter().any(|line| is_crlf(line) == Some(crlf));
    let mut file = EditedFile {
        lines: lines.clone(),
        removed: BTreeSet::new(),
        added: vec![Vec::new(); lines.len() + 1],
        cursor: 0,
        drift: 0,
        has_one_ending: has_ending(true) != has_ending(false),
        exact: Search::new(&lines, |line| line, longest),
        loose: Search::new(&shown, normalized, longest),
        shown: &shown,
        anchors: None,
    };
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
    fn locate(&mut self, hunk: &Hunk) -> Option<(usize, bool)> {
        let old = hunk.old_lines();
        let length = self.lines.len();
        let mut anchor_index = None;
        for anchor in &hunk.anchors {
            let lines = self.shown.iter().map(|line| normalized(line));
            let anchors = self.anchors.get_or_insert_with(|| Anchors::new(lines));
            let found = anchors.find(anchor, anchor_index.unwrap_or(self.cursor));
            anchor_index = found.or(anchor_index);
        }
        let hint = hunk.start.map(|start| start.saturating_add_signed(self.drift));
        let hint = if hunk.at_end { Some(length) } else { hint };
        if old.is_empty() {
            let start = hint.or(anchor_index.map(|index| index + 1)).unwrap_or(length);
            // The hunk has no old lines to compare. Its new lines take the file's line endings, if
            // the file uses only one kind.
            let exact = !self.has_one_ending || hunk.lines.iter().any(|(_, t)| t.contains('\r'));
            return Some((start.min(length), exact));
        }
        let from = anchor_index.unwrap_or(self.cursor);
        let expected = Expected { from, near: hint.unwrap_or(from) };
        if let Some(start) = self.exact.find(&old, expected, &self.removed) {
            return Some((start, true));
        }
        self.loose.find(&old, expected, &self.removed).map(|start| (start, false))
    }

    fn edit(&mut self, hunk: &Hunk, start: usize, exact: bool) {
        let ending = self.ending_near(start);
        let mut index = start;
        for (sign, text) in &hunk.lines {
            if *sign != Sign::Add {
                if *sign == Sign::Remove {
                    self.removed.insert(index);
                }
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
            let kept = self.lines.get(index).filter(|_| !self.removed.contains(&index));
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
pub(super) fn normalized(line: &[u8]) -> &[u8] {
    line.strip_prefix(BOM).unwrap_or(line).trim_ascii_end()
}
