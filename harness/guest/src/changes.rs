//! The guest's methods for what an agent has changed in a container, and for what the tests then do.

use drydock_bridge::Data;
use serde::{Deserialize, Serialize};

/// The most changes that the guest lists.
pub const MAX_CHANGES: usize = 400_000;

/// Notes how the container is now. Later changes are the agent's.
#[derive(Serialize, Deserialize)]
pub struct TrackChanges {
    /// Paths for which [`Change::is_new`] has to be known.
    pub expected: Vec<String>,
    /// Folders to leave out.
    pub skipped: Vec<String>,
}

/// Lists the changes since [`TrackChanges`], with folders before their entries.
#[derive(Serialize, Deserialize)]
pub struct ListChanges {
    /// How many are known already. The guest looks for changes when this is 0.
    pub offset: usize,
}

/// One part of the list of changes.
#[derive(Default, Serialize, Deserialize)]
pub struct ChangePage {
    /// The next changes.
    pub changes: Vec<Change>,
    /// The length of the whole list.
    pub total: usize,
    /// What runs now that did not before.
    pub running: Running,
}

/// What has started since [`TrackChanges`], and is still running.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Running {
    /// The command lines of up to 20 processes.
    pub processes: Vec<String>,
    /// Something listens on a new socket.
    pub has_service: bool,
}

/// A path that is not as it was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    /// Its absolute path.
    pub path: String,
    /// What it is now.
    pub kind: ChangeKind,
    /// Its permission bits.
    pub mode: u32,
    /// The ids of its user and its group.
    pub owner: (u32, u32),
    /// Its modification time, in seconds and nanoseconds.
    pub modified: (i64, u32),
    /// Nothing was at this path before. Otherwise something was, or that is not known.
    pub is_new: bool,
}

impl Change {
    /// The number of bytes that it holds.
    pub fn size(&self) -> u64 {
        if let ChangeKind::File { size } = self.kind { size } else { 0 }
    }
}

/// What a changed path is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// A regular file.
    File {
        /// Its length.
        size: u64,
    },
    /// A folder.
    Folder {
        /// The entries that it has lost.
        removed: Removed,
    },
    /// A symbolic link.
    Link {
        /// What it holds.
        target: String,
    },
    /// A named pipe.
    Pipe,
}

/// The entries that a folder has lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Removed {
    /// Exactly these.
    Names(Vec<String>),
    /// Its earlier entries are not known, and these are what it has now.
    AllBut(Vec<String>),
}

/// Reads parts of files, and returns them joined. A file that has shrunk is filled up with zeros.
#[derive(Default, Serialize, Deserialize)]
pub struct ReadParts {
    /// The path, the offset and the length of each.
    pub parts: Vec<(String, u64, usize)>,
}

/// Makes changes that were listed in another container.
#[derive(Default, Serialize, Deserialize)]
pub struct ApplyChanges {
    /// Each change, with an offset and the bytes that a file has there.
    pub parts: Vec<(Change, u64, Data)>,
}

/// What came of [`ApplyChanges`].
#[derive(Default, Serialize, Deserialize)]
pub struct Applied {
    /// How many changes could not be made.
    pub failures: usize,
    /// Up to 20 of the paths that were removed.
    pub removed: Vec<String>,
}

/// Stops the processes that have no terminal until [`WatchTests`], so that they cannot touch the
/// tests unseen. What the others write there meanwhile is found when the watch begins.
#[derive(Serialize, Deserialize)]
pub struct PauseProcesses {}

/// Begins to watch which of the listed changes are opened, and what happens to the tests' files.
#[derive(Serialize, Deserialize)]
pub struct WatchTests {}

/// Ends the watch, and says what it saw.
#[derive(Serialize, Deserialize)]
pub struct EndWatch {}

/// What happened while the tests ran. Numbers are places in the list of changes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TestActivity {
    /// The kernel could not report everything, so any change may have been opened.
    pub has_gaps: bool,
    /// The changed files that were opened or run, in the order of their first use.
    pub opened: Vec<usize>,
    /// How many of those came before the first test file, other than `test.sh`.
    pub opened_before_tests: Option<usize>,
    /// Where each changed link led as the tests began, if it led anywhere.
    pub links: Vec<(usize, Option<String>)>,
    /// How often a reward file was opened, made, replaced or removed.
    pub reward_accesses: usize,
    /// A test file was opened after the last time that a reward was written.
    pub tests_followed_reward: bool,
    /// The entries of `/tests` that were written, made or removed.
    pub test_writes: Vec<String>,
}
