//! Finds where hunks belong in a file, and applies them.

use std::borrow::Cow;

use crate::nearest;

const BOM: &[u8] = "\u{FEFF}".as_bytes();

#[derive(Default)]
pub(super) struct Hunk {
    /// The index of its first old line, if the patch says. Only a hint.
    pub start: Option<usize>,
    /// Lines that come before it, such as the start of its function.
    pub anchors: Vec<String>,
    pub at_end: bool,
    /// Each with its line ending, unless it is the last of a file that has none.
    pub lines: Vec<(Sign, String)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sign {
    Keep,
    Remove,
    Add,
}

impl Hunk {
    /// Takes a line of a hunk's body, or answers `false`. Editors strip the space from an empty
    /// line of context, so an empty line is one.
    pub(super) fn push(&mut self, line: &str) -> bool {
        let (sign, text) = match line.split_at_checked(1) {
            Some((" ", text)) => (Sign::Keep, text),
            Some(("-", text)) => (Sign::Remove, text),
            Some(("+", text)) => (Sign::Add, text),
            Some(("\\", text)) if text.starts_with(' ') => {
                return self.lines.last_mut().and_then(|(_, last)| last.pop()).is_some();
            }
            _ if matches!(line, "" | "\r") => (Sign::Keep, line),
            _ => return false,
        };
        self.lines.push((sign, format!("{text}\n")));
        true
    }

    /// The lines that the file must have.
    fn old(&self) -> Vec<&str> {
        let old = self.lines.iter().filter(|(sign, _)| *sign != Sign::Add);
        old.map(|(_, text)| text.as_str()).collect()
    }
}

/// A file's lines, and the edits made to them so far.
struct Draft<'a> {
    lines: Vec<&'a [u8]>,
    removed: Vec<bool>,
    /// What goes before each line, and last what goes at the end.
    added: Vec<Vec<u8>>,
    /// Where the previous hunk ended, and how far it was from where it said.
    cursor: usize,
    drift: isize,
}

/// `content` with `hunks` applied. Lines that no hunk changes keep their bytes.
pub(super) fn apply(content: &[u8], hunks: &[Hunk]) -> Result<Vec<u8>, String> {
    let lines: Vec<_> = content.split_inclusive(|byte| *byte == b'\n').collect();
    let (removed, added) = (vec![false; lines.len()], vec![Vec::new(); lines.len() + 1]);
    let mut draft = Draft { lines, removed, added, cursor: 0, drift: 0 };
    for (index, hunk) in hunks.iter().enumerate() {
        let Some((start, exact)) = draft.locate(hunk) else {
            let nearest = nearest::passage(content, &hunk.old().concat());
            return Err(format!("hunk {} does not match the file.{nearest}", index + 1));
        };
        draft.edit(hunk, start, exact);
    }
    Ok(draft.finish())
}

impl Draft<'_> {
    /// Where a hunk starts, and whether it matches byte for byte. Failing that, line endings,
    /// trailing spaces and a byte order mark may differ; indentation never may.
    fn locate(&self, hunk: &Hunk) -> Option<(usize, bool)> {
        let (old, length) = (hunk.old(), self.lines.len());
        let mut anchored = None;
        for anchor in &hunk.anchors {
            let found = (anchored.unwrap_or(self.cursor)..length)
                .find(|&index| loose(self.lines[index]).trim_start().starts_with(anchor));
            anchored = found.or(anchored);
        }
        let hint = hunk.start.map(|start| start.saturating_add_signed(self.drift));
        let hint = if hunk.at_end { Some(length) } else { hint };
        if old.is_empty() {
            let start = hint.or(anchored.map(|index| index + 1)).unwrap_or(length);
            // With no old lines to go by, new ones follow the file's endings if it has one kind.
            let has = |crlf| self.lines.iter().any(|line| is_crlf(line) == Some(crlf));
            let exact = has(true) == has(false) || hunk.lines.iter().any(|(_, t)| t.contains('\r'));
            return Some((start.min(length), exact));
        }
        let after = anchored.unwrap_or(self.cursor);
        [true, false].into_iter().find_map(|exact| {
            let same = |(index, text): (usize, &&str)| match self.lines[index] {
                _ if self.removed[index] => false,
                line if exact => line == text.as_bytes(),
                line => loose(line) == loose(text.as_bytes()),
            };
            let starts = 0..(length + 1).saturating_sub(old.len());
            let matching = starts.filter(|&start| (start..).zip(&old).all(same));
            let best = matching.min_by_key(|&at| (at < after, at.abs_diff(hint.unwrap_or(after))));
            best.map(|start| (start, exact))
        })
    }

    fn edit(&mut self, hunk: &Hunk, start: usize, exact: bool) {
        let (ending, mut index) = (self.ending_near(start), start);
        for (sign, text) in &hunk.lines {
            if *sign != Sign::Add {
                self.removed[index] = *sign == Sign::Remove;
                index += 1;
            } else if let Some(bare) = text.strip_suffix('\n').filter(|_| !exact) {
                let bare = bare.strip_suffix('\r').unwrap_or(bare);
                self.added[index].extend([bare.as_bytes(), ending].concat());
            } else {
                self.added[index].extend(text.as_bytes());
            }
        }
        if !exact {
            self.keep_the_edges(hunk, start, index);
        }
        self.cursor = index;
        self.drift = hunk.start.map_or(0, |said| (start as isize).saturating_sub_unsigned(said));
    }

    /// Keeps a byte order mark and the lack of a last line ending, which the hunk did not know of.
    fn keep_the_edges(&mut self, hunk: &Hunk, start: usize, end: usize) {
        if let Some(bare) = self.lines.first().and_then(|line| line.strip_prefix(BOM))
            && start == 0
            && !hunk.lines.iter().any(|(_, text)| text.as_bytes().starts_with(BOM))
        {
            self.lines[0] = bare;
            self.added[0].splice(..0, BOM.iter().copied());
        }
        let unaware = hunk.lines.iter().all(|(_, text)| text.ends_with('\n'));
        let unended = self.lines.last().is_some_and(|line| !line.ends_with(b"\n"));
        if unaware && unended && end == self.lines.len() {
            self.added[end].pop_if(|byte| *byte == b'\n');
            self.added[end].pop_if(|byte| *byte == b'\r');
        }
    }

    fn ending_near(&self, index: usize) -> &'static [u8] {
        let mut earlier = self.lines.iter().take(index + 1).rev();
        if earlier.find_map(|line| is_crlf(line)) == Some(true) { b"\r\n" } else { b"\n" }
    }

    fn finish(self) -> Vec<u8> {
        let (mut content, ending) = (Vec::new(), self.ending_near(self.lines.len()));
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

/// `None` for a line with no ending.
fn is_crlf(line: &[u8]) -> Option<bool> {
    line.strip_suffix(b"\n").map(|rest| rest.ends_with(b"\r"))
}

/// A line as `read_file` shows it.
fn loose(line: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(line.strip_prefix(BOM).unwrap_or(line).trim_ascii_end())
}
