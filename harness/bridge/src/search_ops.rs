//! The parameters and results of the searches. These types are the wire format. A search runs
//! inside the environment and needs no program in the image.
//!
//! The *root* is the `path` that a search is given. A search visits files in name order and
//! includes hidden ones. It follows no links, and skips `.git`, `/proc` and `/sys`.
//!
//! A glob supports `*`, `**`, `?`, `[abc]` and `{a,b}`. Without a `/`, as in `*.rs`, it matches
//! file names at any depth. With one, as in `src/*.rs`, it matches the path relative to the root.

use serde::{Deserialize, Serialize};

/// The most lines or paths that one search returns.
pub const MAX_SEARCH_RESULTS: usize = 10_000;

/// Searches text files for a regular expression, as ripgrep does.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grep {
    /// A file, or a folder to search below.
    pub path: String,
    /// The expression, in ripgrep's syntax. It matches within one line.
    pub pattern: String,
    /// A glob that files must match or, after `!`, must not.
    pub glob: Option<String>,
    /// One of ripgrep's file types, such as `py` or `rust`.
    pub file_type: Option<String>,
    /// Let upper and lower case match each other.
    pub ignore_case: bool,
    /// Also search what `.gitignore` and `.ignore` files exclude.
    pub include_ignored: bool,
    /// How many lines to give before and after each match.
    pub context: usize,
    /// Count each file's matching lines without giving them.
    pub count_only: bool,
    /// How many lines, or files if only counting, up to [`MAX_SEARCH_RESULTS`].
    pub limit: Option<usize>,
    /// The user to act as.
    pub user: Option<String>,
}

/// What a search found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found<T> {
    /// The results.
    pub items: Vec<T>,
    /// The search reached a limit, so some results are missing.
    pub truncated: bool,
    /// The search stopped after 20 seconds with files still to look at.
    pub timed_out: bool,
    /// How many files and folders could not be read, or held a line over 32 MiB.
    pub unreadable: u64,
}

/// The matches in one file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileMatches {
    /// The path relative to the root. It is empty if the root is the file itself.
    pub path: String,
    /// How many lines matched.
    pub count: u64,
    /// Those lines and their context.
    pub lines: Vec<MatchedLine>,
}

/// A line that matched, or one near it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MatchedLine {
    /// Its number, from 1.
    pub number: u64,
    /// Its text with no line ending. A long line is cut down to the part around the match.
    pub text: String,
    /// The line did not match, and is shown as context.
    pub context: bool,
}

/// Lists the files and links that match a glob, newest first. Paths are relative to the root.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Find {
    /// The folder to search below.
    pub path: String,
    /// The glob.
    pub glob: String,
    /// Also list what `.gitignore` and `.ignore` files exclude.
    pub include_ignored: bool,
    /// How many paths, up to [`MAX_SEARCH_RESULTS`].
    pub limit: Option<usize>,
    /// The user to act as.
    pub user: Option<String>,
}

/// Finds where a line of a file starts, so that a reader need not fetch all that comes before.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FindLine {
    /// The file.
    pub path: String,
    /// The line's number, from 1.
    pub line: u64,
    /// The user to act as.
    pub user: Option<String>,
}

/// Where a line starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineStart {
    /// The line asked for or, if the file is shorter, its last line; 0 in an empty file.
    pub line: u64,
    /// The offset of the line's first byte.
    pub offset: u64,
}
