//! The parameters and results of every operation. These types are the wire format.
//!
//! Relative paths start at the environment's working directory. A `user` is a name or a number,
//! with an optional `:group`; without one, the environment's default user acts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Data;

/// The most output kept of one stream of one command.
pub const MAX_OUTPUT_BYTES: usize = 10 << 20;
/// The longest command. Linux gives a new process 2 MiB for its arguments and variables.
pub const MAX_COMMAND_BYTES: usize = 3 << 19;
/// The most that one [`ReadFile`] returns.
pub const MAX_READ_BYTES: usize = 4 << 20;
/// The most entries that one [`Walk`] returns.
pub const MAX_WALK_ENTRIES: usize = 50_000;

/// Names a live process.
pub type Handle = u64;

/// Runs a command and waits for its shell to exit. Children of the shell live on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Exec {
    /// What `bash -c` runs, or `sh -c` where there is no bash.
    pub command: String,
    /// A program and its arguments, run with no shell, in place of `command`.
    pub argv: Vec<String>,
    /// Where it starts.
    pub cwd: Option<String>,
    /// Variables on top of the environment's.
    pub env: BTreeMap<String, String>,
    /// After this long its processes get TERM, and a second later KILL.
    pub timeout_ms: Option<u64>,
    /// At the timeout, leave it running and return its [`Output::handle`].
    pub background_on_timeout: bool,
    /// Who runs it.
    pub user: Option<String>,
    /// Its standard input.
    pub stdin: Data,
    /// Send its standard error down its standard output, in the order written.
    pub merge_stderr: bool,
    /// Keep less of each stream than [`MAX_OUTPUT_BYTES`].
    pub max_output_bytes: Option<usize>,
}

impl Exec {
    /// `command` with every default.
    pub fn new(command: impl Into<String>) -> Self {
        Self { command: command.into(), ..Self::default() }
    }
}

/// What a process printed since it was last asked, and how it ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Output {
    /// The exit code, 128 + N after signal N, or `None` while it runs.
    pub exit_code: Option<i32>,
    /// Its standard output.
    pub stdout: Data,
    /// Its standard error.
    pub stderr: Data,
    /// How many bytes of standard output there were before any cut.
    pub stdout_bytes: u64,
    /// How many bytes of standard error there were before any cut.
    pub stderr_bytes: u64,
    /// A stream's middle was replaced by a line that says how much is missing.
    pub truncated: bool,
    /// It was ended by its timeout.
    pub timed_out: bool,
    /// It failed, and the kernel killed a process for want of memory while it ran.
    pub out_of_memory: bool,
    /// Set while it runs. A handle is spent once its exit code has been returned.
    pub handle: Option<Handle>,
}

/// Starts a process whose input stays open and whose output is never cut: it waits for [`Read`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Spawn(pub Exec);

/// Waits for a live process to print or to exit, and takes its output so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    /// The process.
    pub handle: Handle,
    /// Return after this long, even with nothing.
    pub timeout_ms: Option<u64>,
    /// Wait for the exit or the timeout, rather than for the first output.
    #[serde(default)]
    pub until_exit: bool,
}

/// Writes to a spawned process's standard input.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Write {
    /// The process.
    pub handle: Handle,
    /// What to write.
    #[serde(default)]
    pub data: Data,
    /// Close its input afterwards.
    #[serde(default)]
    pub close: bool,
}

/// Ends a live process and all that it started, and takes its last output.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kill {
    /// The process.
    pub handle: Handle,
}

/// Gives up a handle and leaves its process running. Handles still held when the agent stops are
/// killed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Detach {
    /// The process.
    pub handle: Handle,
}

/// Describes a path, or answers `None` if there is nothing there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stat {
    /// The path.
    pub path: String,
    /// Describe a symbolic link itself.
    #[serde(default)]
    pub no_follow: bool,
    /// Who looks.
    pub user: Option<String>,
}

impl Stat {
    /// `path` with every default.
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

/// A file, folder or link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// From [`Stat`], the absolute path with links resolved; from [`Walk`], the path below the
    /// root. A byte B that is not UTF-8 is spelled U+10FF00 + B, which every path accepts.
    pub path: String,
    /// What it is.
    pub kind: Kind,
    /// Its length in bytes.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// Its inode number.
    pub inode: u64,
    /// When its content last changed, in Unix nanoseconds.
    pub modified_ns: i64,
    /// When its content or attributes last changed. A program cannot set this.
    pub changed_ns: i64,
    /// The environment's clock just before it was examined.
    pub observed_ns: i64,
    /// Where a link points.
    pub target: Option<String>,
}

/// What an [`Entry`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A regular file.
    File,
    /// A folder.
    Dir,
    /// A symbolic link.
    Symlink,
    /// A device, socket or named pipe.
    Other,
}

/// Reads a range of a regular file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    /// The file.
    pub path: String,
    /// The first byte.
    #[serde(default)]
    pub offset: u64,
    /// How many bytes, up to [`MAX_READ_BYTES`].
    pub length: Option<usize>,
    /// Who reads.
    pub user: Option<String>,
}

/// A range of a file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Chunk {
    /// The bytes.
    pub data: Data,
    /// Nothing follows them.
    pub eof: bool,
}

/// Writes a regular file, making it and its folders if need be.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WriteFile {
    /// The file.
    pub path: String,
    /// Its content.
    pub data: Data,
    /// Add to its end, which is how a large file goes up in pieces.
    #[serde(default)]
    pub append: bool,
    /// Its permission bits. Without them an existing file keeps its own.
    pub mode: Option<u32>,
    /// Who writes.
    pub user: Option<String>,
}

/// Makes a folder and its parents. One that exists is no error.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MakeDir {
    /// The folder.
    pub path: String,
    /// Its permission bits.
    pub mode: Option<u32>,
    /// Who makes it.
    pub user: Option<String>,
}

/// Makes a symbolic link, in place of any file or link there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Symlink {
    /// The link.
    pub path: String,
    /// Where it points.
    pub target: String,
    /// Who makes it.
    pub user: Option<String>,
}

/// Moves a path within one filesystem.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rename {
    /// The old path.
    pub from: String,
    /// The new path.
    pub to: String,
    /// Who moves it.
    pub user: Option<String>,
}

/// Removes a path without following links. One that is missing is no error.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Remove {
    /// The path.
    pub path: String,
    /// Remove a folder with all that is in it.
    #[serde(default)]
    pub recursive: bool,
    /// Who removes it.
    pub user: Option<String>,
}

/// Lists what is below a folder: by name, parents first, without following links.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Walk {
    /// The folder.
    pub path: String,
    /// How far down; 1 is the folder's own entries.
    pub depth: Option<usize>,
    /// Names of folders to list but not enter.
    #[serde(default)]
    pub skip: Vec<String>,
    /// How many entries, up to [`MAX_WALK_ENTRIES`].
    pub limit: Option<usize>,
    /// Who looks.
    pub user: Option<String>,
}

/// What a [`Walk`] found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    /// The entries.
    pub entries: Vec<Entry>,
    /// There were more.
    pub truncated: bool,
}
