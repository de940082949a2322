//! A parsed patch, and the error format that both parsers use.

/// What a patch does to one file.
pub(super) struct Change {
    pub action: Action,
    pub hunks: Vec<Hunk>,
    /// The file's mode afterwards, if the patch gives one.
    pub mode: Option<Mode>,
    /// Set if this change's header may really be the last lines of the hunk above it.
    pub doubt: Option<DoubtfulHeader>,
}

/// The lines `--- x` and `+++ y` where a hunk's counts do not show what they are. They either start
/// another file, or replace the line `-- x` with `++ y`.
pub(super) struct DoubtfulHeader {
    /// The line that they would remove: `-- x`.
    pub removed: String,
    /// The lines that the hunk above would gain.
    pub rest_of_hunk: Hunk,
}

impl Change {
    /// Takes in `next`, whose doubtful header has turned out to belong to the last hunk of `self`.
    pub(super) fn absorb(&mut self, next: Self) {
        if let (Some(hunk), Some(doubt)) = (self.hunks.last_mut(), next.doubt) {
            hunk.lines.extend(doubt.rest_of_hunk.lines);
        }
        self.hunks.extend(next.hunks);
    }
}

/// `Update` lists candidate paths, and applies to the first that exists. A diff from
/// `diff -u old new` does not say which of its two paths is to be changed.
pub(super) enum Action {
    Add(String),
    Delete(String),
    Update(Vec<String>),
    Rename { from: String, to: String },
    Copy { from: String, to: String },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Plain,
    Executable,
    Link,
}

/// One block of changed lines, with the context around them.
#[derive(Default)]
pub(super) struct Hunk {
    /// The index of its first old line, if the patch says. Only a hint.
    pub start: Option<usize>,
    /// Lines of the file that come before the hunk, such as the start of its function.
    pub anchors: Vec<String>,
    /// The patch says that the hunk belongs at the end of the file.
    pub at_end: bool,
    /// Each line includes its line ending, except the last line of a file that has none.
    pub lines: Vec<(Sign, String)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sign {
    Keep,
    Remove,
    Add,
}

impl Hunk {
    /// Adds a line to the hunk's body, or returns `false` if it is not such a line. An empty line
    /// counts as context, because editors strip the space from an empty context line.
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
    pub(super) fn old_lines(&self) -> Vec<&str> {
        let old = self.lines.iter().filter(|(sign, _)| *sign != Sign::Add);
        old.map(|(_, text)| text.as_str()).collect()
    }
}

/// An error message that quotes the patch's line at `index`.
pub(super) fn bad_line(index: usize, line: &str, cause: &str) -> String {
    format!("line {} of the patch, `{line:.120}`, {cause}", index + 1)
}
