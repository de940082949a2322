//! The parameters and results of every operation. These types are the wire format.
//!
//! Relative paths start at the environment's working directory. A `user` is a name or a number,
//! with an optional `:group`. If it is `None`, the operation runs as the environment's default
//! user.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Data;

/// The most bytes kept from each of a command's two output streams.
pub const MAX_OUTPUT_BYTES: usize = 10 << 20;
/// The longest command. Linux gives a new process 2 MiB for its arguments and variables.
pub const MAX_COMMAND_BYTES: usize = 3 << 19;
/// The most that one [`ReadFile`] or [`ReadFiles`] returns.
pub const MAX_READ_BYTES: usize = 4 << 20;
/// The most files that one [`ReadFiles`] reads.
pub const MAX_READ_FILES: usize = 1000;
/// The most entries that one [`Walk`] returns.
pub const MAX_WALK_ENTRIES: usize = 50_000;

/// Identifies a running process.
pub type Handle = u64;

/// Runs a command and waits for its shell to exit. Background children keep running.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Exec {
    /// What `bash -c` runs, or `sh -c` where there is no bash.
    pub command: String,
    /// A program and its arguments, run with no shell, in place of `command`.
    pub argv: Vec<String>,
    /// The working directory.
    pub cwd: Option<String>,
    /// Environment variables, which add to or override the default ones.
    pub env: BTreeMap<String, String>,
    /// The timeout. When it passes, the command's processes get TERM, and KILL a second later.
    pub timeout_ms: Option<u64>,
    /// At the timeout, leave the command running and return its [`Output::handle`].
    pub background_on_timeout: bool,
    /// The user to run as.
    pub user: Option<String>,
    /// The command's standard input.
    pub stdin: Data,
    /// Merge standard error into standard output, in the order written.
    pub merge_stderr: bool,
    /// A limit for each output stream, up to [`MAX_OUTPUT_BYTES`].
    pub max_output_bytes: Option<usize>,
    /// Send both streams to a new file at this path, as `> FILE 2>&1` does. When the command exits,
    /// what it wrote there is its standard output, even if the file has been removed since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_file: Option<String>,
}

impl Exec {
    /// A shell command with the default options.
    pub fn new(command: impl Into<String>) -> Self {
        Self { command: command.into(), ..Self::default() }
    }
}

/// What a process has printed since the previous `Output`, and how it ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Output {
    /// The exit code, 128 + N after signal N, or `None` while it runs.
    pub exit_code: Option<i32>,
    /// Its standard output.
    pub stdout: Data,
    /// Its standard error.
    pub stderr: Data,
    /// The length of standard output before truncation.
    pub stdout_bytes: u64,
    /// The length of standard error before truncation.
    pub stderr_bytes: u64,
    /// A stream's middle was replaced by a line that says how much is missing.
    pub truncated: bool,
    /// The process was killed because its timeout passed.
    pub timed_out: bool,
    /// The command failed, and the kernel's out-of-memory killer ended a process while it ran.
    pub out_of_memory: bool,
    /// Set while the process runs. A handle is invalid once its exit code has been returned.
    pub handle: Option<Handle>,
}

/// Starts a process and keeps its input open for [`Write`]. Its output is never truncated: the
/// process pauses until [`Read`] takes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Spawn(pub Exec);

/// Waits for a running process to print or to exit, and returns its new output.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    /// The process.
    pub handle: Handle,
    /// Return after this long, even if there is no output.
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

/// Kills a process and everything that it started, and returns its remaining output.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kill {
    /// The process.
    pub handle: Handle,
}

/// Releases a handle and leaves its process running. When the agent stops, processes whose handles
/// it still holds are killed.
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
    /// Describe a symbolic link itself, not its target.
    #[serde(default)]
    pub no_follow: bool,
    /// The user to act as.
    pub user: Option<String>,
}

impl Stat {
    /// Describes `path` as the default user, following links.
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

/// A file, folder or link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// From [`Stat`], the absolute path with links resolved. From [`Walk`], the path relative to
    /// the listed folder.
    ///
    /// A byte that is not valid UTF-8 is written as the character U+10FF00 plus the byte, so 0xE9
    /// becomes U+10FFE9. Every operation accepts paths in this form.
    pub path: String,
    /// Whether it is a file, a folder or a link.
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
    /// The environment's clock just before the entry was examined, in Unix nanoseconds.
    pub observed_ns: i64,
    /// Where a link points.
    pub target: Option<String>,
}

/// The type of an [`Entry`].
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
    /// The offset of the first byte to read.
    #[serde(default)]
    pub offset: u64,
    /// How many bytes, up to [`MAX_READ_BYTES`].
    pub length: Option<usize>,
    /// The user to act as.
    pub user: Option<String>,
}

/// Reads the start of several regular files, in order. The answer ends early at a file that cannot
/// be read, or that would take it past [`MAX_READ_FILES`] or [`MAX_READ_BYTES`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadFiles {
    /// The files.
    pub paths: Vec<String>,
    /// How many bytes of each, up to [`MAX_READ_BYTES`].
    pub length: Option<usize>,
    /// The user to act as.
    pub user: Option<String>,
}

/// A range of a file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Chunk {
    /// The bytes.
    pub data: Data,
    /// The range reaches the end of the file.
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
    /// Append to the file. Use this to send a large file in chunks.
    #[serde(default)]
    pub append: bool,
    /// Its permission bits. Without them an existing file keeps its own.
    pub mode: Option<u32>,
    /// The user to act as.
    pub user: Option<String>,
}

/// Makes a folder and its parents. It is not an error if the folder exists.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MakeDir {
    /// The folder.
    pub path: String,
    /// Its permission bits.
    pub mode: Option<u32>,
    /// The user to act as.
    pub user: Option<String>,
}

/// Makes a symbolic link, replacing any file or link at that path.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Symlink {
    /// The link.
    pub path: String,
    /// Where it points.
    pub target: String,
    /// The user to act as.
    pub user: Option<String>,
}

/// Changes a path's owner, time and permission bits, in that order. A link is not followed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SetAttributes {
    /// The path.
    pub path: String,
    /// Its new owner, written like a `user`.
    pub owner: Option<String>,
    /// When its content last changed, in Unix nanoseconds.
    pub modified_ns: Option<i64>,
    /// Its permission bits. A link has none.
    pub mode: Option<u32>,
    /// The user to act as.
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
    /// The user to act as.
    pub user: Option<String>,
}

/// Removes a path without following links. It is not an error if the path is missing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Remove {
    /// The path.
    pub path: String,
    /// Remove a folder with all that is in it.
    #[serde(default)]
    pub recursive: bool,
    /// The user to act as.
    pub user: Option<String>,
}

/// Lists a folder recursively, sorted by name with parents first. Links are not followed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Walk {
    /// The folder.
    pub path: String,
    /// The maximum depth. 1 lists only the folder's own entries.
    pub depth: Option<usize>,
    /// Names of folders to list but not enter.
    #[serde(default)]
    pub skip: Vec<String>,
    /// How many entries, up to [`MAX_WALK_ENTRIES`].
    pub limit: Option<usize>,
    /// The user to act as.
    pub user: Option<String>,
}

/// Continues a [`Walk`] that was truncated.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WalkFrom {
    /// The walk.
    pub walk: Walk,
    /// Entries that come before this relative path are left out.
    pub from: String,
}

/// What a [`Walk`] found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    /// The entries.
    pub entries: Vec<Entry>,
    /// The listing reached a limit, so some entries are missing.
    pub truncated: bool,
}
