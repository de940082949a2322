//! Searches, built on ripgrep's libraries. Each one blocks, and has limits on its time and output.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use globset::{GlobBuilder, GlobMatcher};
use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::types::TypesBuilder;
use ignore::{DirEntry, WalkBuilder};

use super::files;
use crate::search_ops::*;
use crate::{Error, ErrorKind, Result, path_encoding};

const TIME_LIMIT: Duration = Duration::from_secs(20);
const MAX_LINE_BYTES: usize = 32 << 20;
const EXCERPT_BYTES: usize = 400;
/// A search also stops at this many bytes of results, so that they always fit in one message.
const MAX_RESULT_BYTES: usize = 1 << 20;

pub(super) fn grep(workdir: &Path, grep: Grep) -> Result<Found<FileMatches>> {
    let root = files::with_path(workdir, &grep.path, |root| root.metadata().map(|_| root))?;
    let mut matcher = RegexMatcherBuilder::new();
    matcher.case_insensitive(grep.ignore_case).multi_line(true).crlf(true);
    let matcher = matcher.build(&grep.pattern).map_err(invalid)?;
    let glob = grep.glob.as_deref().map(Glob::new).transpose()?;
    let mut walker = walker(&root, grep.include_ignored);
    if let Some(name) = &grep.file_type {
        walker.types(TypesBuilder::new().add_defaults().select(name).build().map_err(invalid)?);
    }
    let context = if grep.count_only { 0 } else { grep.context.min(MAX_SEARCH_RESULTS) };
    let mut searcher = SearcherBuilder::new();
    searcher.line_terminator(LineTerminator::crlf());
    searcher.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(MAX_LINE_BYTES));
    let mut searcher = searcher.before_context(context).after_context(context).build();

    let mut budget = ResultBudget::new(grep.limit);
    let deadline = Instant::now() + TIME_LIMIT;
    let mut items = Vec::new();
    let found = visit(&walker, &root, glob.as_ref(), deadline, |entry, path| {
        if entry.depth() > 0 && entry.path_is_symlink() {
            return Ok(true);
        }
        let file = files::open_regular(entry.path(), File::options().read(true))?;
        let mut matches = FileMatches { path: path_encoding::encode(path), ..Default::default() };
        let line_budget = if grep.count_only { None } else { Some(&mut budget) };
        let sink = Collector { matcher: &matcher, matches: &mut matches, budget: line_budget };
        let searched = searcher.search_reader(&matcher, TimedFile { file, deadline }, sink);
        if !matches.lines.is_empty() || (matches.count > 0 && budget.take(matches.path.len())) {
            items.push(matches);
        }
        searched.map(|()| !budget.exhausted)
    });
    Ok(Found { items, truncated: budget.exhausted, ..found })
}

pub(super) fn find(workdir: &Path, find: Find) -> Result<Found<String>> {
    let root = files::with_path(workdir, &find.path, |root| fs::read_dir(&root).map(|_| root))?;
    let glob = Glob::new(&find.glob)?;
    let mut budget = ResultBudget::new(find.limit);
    let walker = walker(&root, find.include_ignored);
    let deadline = Instant::now() + TIME_LIMIT;
    let mut newest = BinaryHeap::new();
    let found = visit(&walker, &root, Some(&glob), deadline, |entry, path| {
        let modified = entry.path().symlink_metadata()?.modified()?;
        newest.push((Reverse(modified), path_encoding::encode(path)));
        if newest.len() > budget.results + 1 {
            newest.pop();
        }
        Ok(true)
    });
    let paths = newest.into_sorted_vec().into_iter().map(|(_, path)| path);
    let items = paths.take_while(|path| budget.take(path.len())).collect();
    Ok(Found { items, truncated: budget.exhausted, ..found })
}

pub(super) fn find_line(workdir: &Path, find: FindLine) -> Result<LineStart> {
    files::with_path(workdir, &find.path, |path| {
        let file = files::open_regular(&path, File::options().read(true))?;
        let timed = TimedFile { file, deadline: Instant::now() + TIME_LIMIT };
        let mut reader = BufReader::with_capacity(256 << 10, timed);
        let mut start = LineStart { line: 0, offset: 0 };
        let mut offset = 0;
        while start.line < find.line && !reader.fill_buf()?.is_empty() {
            start = LineStart { line: start.line + 1, offset };
            if start.line < find.line {
                offset += reader.skip_until(b'\n')? as u64;
            }
        }
        Ok(start)
    })
}

fn walker(root: &Path, include_ignored: bool) -> WalkBuilder {
    let skipped = [PathBuf::from("/proc"), PathBuf::from("/sys")];
    let mut walker = WalkBuilder::new(root);
    walker.standard_filters(!include_ignored).hidden(false).git_global(false);
    walker.sort_by_file_name(Ord::cmp).filter_entry(move |entry| {
        entry.file_name() != ".git" && !skipped.iter().any(|path| path == entry.path())
    });
    walker
}

/// Calls `on_file` with each file or link that matches `glob`, and its path relative to `root`,
/// until `on_file` returns `false`. The caller fills in the result's `items` and `truncated`.
fn visit<T>(
    walker: &WalkBuilder,
    root: &Path,
    glob: Option<&Glob>,
    deadline: Instant,
    mut on_file: impl FnMut(&DirEntry, &Path) -> io::Result<bool>,
) -> Found<T> {
    let mut unreadable = 0;
    for entry in walker.build().take_while(|_| Instant::now() < deadline) {
        let Ok(entry) = entry else {
            unreadable += 1;
            continue;
        };
        let path = entry.path().strip_prefix(root).unwrap_or(entry.path());
        let searchable = entry.file_type().is_some_and(|kind| kind.is_file() || kind.is_symlink());
        let wanted = match entry.depth() {
            0 => root.is_file(),
            _ => searchable && glob.is_none_or(|glob| glob.matches(path)),
        };
        if wanted {
            match on_file(&entry, path) {
                Ok(true) => {}
                Ok(false) => break,
                Err(_) => unreadable += 1,
            }
        }
    }
    Found { items: Vec::new(), truncated: false, timed_out: Instant::now() >= deadline, unreadable }
}

struct Glob {
    matcher: GlobMatcher,
    negated: bool,
}

impl Glob {
    fn new(text: &str) -> Result<Self> {
        let (negated, text) = text.strip_prefix('!').map_or((false, text), |rest| (true, rest));
        let prefix = if text.contains('/') { "" } else { "**/" };
        let rooted = format!("{prefix}{}", text.trim_start_matches("./"));
        let glob = GlobBuilder::new(&rooted).literal_separator(true).empty_alternates(true).build();
        Ok(Self { matcher: glob.map_err(invalid)?.compile_matcher(), negated })
    }

    fn matches(&self, path: &Path) -> bool {
        self.matcher.is_match(path) != self.negated
    }
}

/// How many more results, and bytes of results, a search may return.
struct ResultBudget {
    results: usize,
    bytes: usize,
    exhausted: bool,
}

impl ResultBudget {
    fn new(limit: Option<usize>) -> Self {
        let results = limit.map_or(MAX_SEARCH_RESULTS, |limit| limit.min(MAX_SEARCH_RESULTS));
        Self { results, bytes: MAX_RESULT_BYTES, exhausted: false }
    }

    /// Counts one result of this size, and returns whether it fits.
    fn take(&mut self, bytes: usize) -> bool {
        match (self.results.checked_sub(1), self.bytes.checked_sub(bytes)) {
            (Some(results), Some(bytes)) => (self.results, self.bytes) = (results, bytes),
            _ => self.exhausted = true,
        }
        !self.exhausted
    }
}

/// Collects one file's matches. Without a budget it only counts them.
struct Collector<'a> {
    matcher: &'a RegexMatcher,
    matches: &'a mut FileMatches,
    budget: Option<&'a mut ResultBudget>,
}

impl Collector<'_> {
    fn keep(&mut self, number: Option<u64>, line: &[u8], context: bool) -> bool {
        let Some(budget) = &mut self.budget else { return true };
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let text = excerpt(self.matcher, line.strip_suffix(b"\r").unwrap_or(line));
        let fits = budget.take(self.matches.path.len() + text.len());
        if fits {
            self.matches.lines.push(MatchedLine { number: number.unwrap_or(0), text, context });
        }
        fits
    }
}

impl Sink for Collector<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        self.matches.count += 1;
        Ok(self.keep(line.line_number(), line.bytes(), false))
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        Ok(self.keep(line.line_number(), line.bytes(), true))
    }
}

/// The line as text. A long line is cut down to the part around its first match.
fn excerpt(matcher: &RegexMatcher, line: &[u8]) -> String {
    if line.len() <= EXCERPT_BYTES {
        return String::from_utf8_lossy(line).into_owned();
    }
    let first_match = matcher.find(line).ok().flatten().map_or(0, |found| found.start());
    let start = first_match.saturating_sub(EXCERPT_BYTES / 4);
    let end = line.len().min(start + EXCERPT_BYTES);
    let text = String::from_utf8_lossy(&line[start..end]);
    let dots = |cut| if cut { "[...]" } else { "" };
    [dots(start > 0), text.trim_matches('\u{FFFD}'), dots(end < line.len())].concat()
}

/// A file whose reads fail after a deadline, so that one huge file cannot outlast the time limit.
struct TimedFile {
    file: File,
    deadline: Instant,
}

impl io::Read for TimedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() >= self.deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.file.read(buffer)
    }
}

fn invalid(error: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format_args!("{:.1000}", error.to_string()))
}
