//! Parses unified diffs: git's, `diff -u`'s, and a model's, whose numbers are often wrong.

use super::change::{Change, DoubtfulHeader, Hunk, Sign, bad_line};
use super::headers::Headers;

/// The numbers in a hunk header, `@@ -start,old +_,new @@`.
pub(super) struct Ranges {
    /// The index of the first old line, counting from 0.
    pub start: usize,
    /// How many old and new lines the hunk has.
    counts: (usize, usize),
}

pub(super) fn parse(lines: &[&str]) -> Result<Vec<Change>, String> {
    let mut files: Vec<(Headers, Vec<Hunk>)> = Vec::new();
    let mut index = 0;
    let mut doubt = None;
    while let Some(&line) = lines.get(index) {
        let bad = |cause| bad_line(index, line, cause);
        let in_headers = files.last().is_some_and(|(_, hunks)| hunks.is_empty());
        if let Some(names) = line.strip_prefix("diff --git ") {
            files.push((Headers::git(names), Vec::new()));
        } else if let Some((old, new)) = file_names(&lines[index..]) {
            if !in_headers {
                files.push(Default::default());
            }
            let last = files.len() - 1;
            files[last].0.read_names(old, new);
            files[last].0.doubt = doubt.take();
            index += 1;
        } else if line.starts_with("@@") {
            let (_, hunks) = files.last_mut().ok_or_else(|| bad("has no `---` and `+++` above"))?;
            let parsed = parse_hunk(lines, index)?;
            hunks.push(parsed.hunk);
            doubt = parsed.doubt;
            index = parsed.end - 1;
        } else if line.starts_with("Binary files ") || line == "GIT binary patch" {
            return Err(bad("is a change to a binary file; make that with shell_command"));
        } else if in_headers && let Some((headers, _)) = files.last_mut() {
            headers.read_extended(line).map_err(bad)?;
        }
        index += 1;
    }
    files.into_iter().map(|(headers, hunks)| headers.into_change(hunks)).collect()
}

/// The names in the `---` and `+++` lines that `rest` starts with, if they have git's `a/` and `b/`
/// or an `@@` follows. Within a hunk, [`read_as`] decides whether such lines are a header.
fn file_names<'a>(rest: &[&'a str]) -> Option<(&'a str, &'a str)> {
    let [old, new, next, ..] = rest else { return None };
    let (old, new) = (old.strip_prefix("--- ")?, new.strip_prefix("+++ ")?);
    (next.starts_with("@@") || (old.starts_with("a/") && new.starts_with("b/")))
        .then_some((old, new))
}

pub(super) fn ranges(header: &str) -> Option<Ranges> {
    let range = |text: &str| {
        let (start, count) = text.split_once(',').unwrap_or((text, "1"));
        Some((start.parse::<usize>().ok()?, count.parse::<usize>().ok()?))
    };
    let mut words = header.split_whitespace().skip(1);
    let (start, old) = range(words.next()?.strip_prefix('-')?)?;
    let (_, new) = range(words.next()?.strip_prefix('+')?)?;
    // With no old lines, the number is that of the line before.
    Some(Ranges { start: start.saturating_sub(usize::from(old > 0)), counts: (old, new) })
}

/// What a line that follows some of a hunk's lines is.
#[derive(PartialEq)]
enum Reading {
    Body,
    Header,
    /// Only the file can tell. See [`DoubtfulHeader`].
    Doubtful,
}

/// Tells a file's header from a removed `-- x` and an added `++ y`, which look the same. `counts`
/// has the old and new lines of the hunk that come before `rest`.
fn read_as(rest: &[&str], counts: (usize, usize), ranges: Option<&Ranges>) -> Reading {
    let Some((old, new)) = file_names(rest) else { return Reading::Body };
    let stated = ranges.map(|ranges| ranges.counts);
    if stated == Some(counts) {
        return Reading::Header;
    }
    let mut headers = Headers::default();
    headers.read_names(old, new);
    let next = rest[2..].iter().find(|line| !line.is_empty());
    let hunk_follows = next.is_some_and(|line| line.starts_with("@@"));
    if counts == (0, 0) || !hunk_follows || !headers.names_a_file() {
        return Reading::Body;
    }
    // Counts that include both lines do not settle it alone, since a model is often off by one.
    if stated == Some((counts.0 + 1, counts.1 + 1)) && !headers.has_related_names() {
        return Reading::Body;
    }
    Reading::Doubtful
}

struct ParsedHunk {
    hunk: Hunk,
    /// The index of the line after it.
    end: usize,
    /// Set if the lines at `end` may be its own.
    doubt: Option<DoubtfulHeader>,
}

/// Parses the hunk whose header is at index `header`. A model's counts are often wrong, so the body
/// decides the length. The counts only help to tell the body from what follows it.
fn parse_hunk(lines: &[&str], header: usize) -> Result<ParsedHunk, String> {
    let ranges = ranges(lines[header]);
    let mut hunk = Hunk { start: ranges.as_ref().map(|ranges| ranges.start), ..Hunk::default() };
    let mut end = header + 1;
    // The old and new lines read so far.
    let mut counts = (0, 0);
    let complete = |counts| ranges.as_ref().is_some_and(|ranges| ranges.counts == counts);
    // A file's hunks end at the next file's header, or at the line `-- ` that `git format-patch`
    // puts before its version.
    let ends_file = |index: usize, counts| {
        read_as(&lines[index..], counts, ranges.as_ref()) != Reading::Body
            || (lines[index] == "-- " && complete(counts))
    };
    while end < lines.len() && !ends_file(end, counts) && hunk.push(lines[end]) {
        if !lines[end].starts_with('\\')
            && let Some((sign, _)) = hunk.lines.last()
        {
            counts.0 += usize::from(*sign != Sign::Add);
            counts.1 += usize::from(*sign != Sign::Remove);
        }
        end += 1;
    }
    let is_doubtful = read_as(&lines[end..], counts, ranges.as_ref()) == Reading::Doubtful;
    let mut rest_of_hunk = Hunk::default();
    // Trailing empty lines are context only if the header's counts include them.
    for _ in lines[header + 1..end].iter().rev().take_while(|line| line.is_empty()) {
        if !complete(counts) {
            rest_of_hunk.lines.extend(hunk.lines.pop());
            counts = (counts.0 - 1, counts.1 - 1);
        }
    }
    // If more `+` or `-` lines follow, the hunk has a malformed line. Ignoring them would silently
    // apply half of the hunk.
    let starts_section = |index: &usize| {
        ["@@", "diff ", "```"].iter().any(|start| lines[*index].starts_with(start))
            || file_names(&lines[*index..]).is_some()
    };
    let mut skipped = (end..lines.len()).take_while(|index| !starts_section(index));
    if !complete(counts) && skipped.any(|index| lines[index].starts_with(['+', '-'])) {
        return Err(bad_line(end, lines[end], "must start with a space, `-` or `+`"));
    }
    if hunk.lines.is_empty() {
        return Err(bad_line(header, lines[header], "starts a hunk that has no lines"));
    }
    let doubt = is_doubtful.then(|| {
        rest_of_hunk.push(lines[end]);
        rest_of_hunk.push(lines[end + 1]);
        DoubtfulHeader { removed: lines[end][1..].into(), rest_of_hunk }
    });
    Ok(ParsedHunk { hunk, end, doubt })
}
