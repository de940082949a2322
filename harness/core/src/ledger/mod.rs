//! A challenge's ledger: an append-only file of what happened to it, in a folder that also holds the
//! code of every entry.

mod event;
mod tokens;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use uuid::Uuid;

pub use self::event::*;
pub use self::tokens::{Role, TokenHolder, Tokens};
use crate::results::FORMAT;

const FILE: &str = "ledger.jsonl";
/// Below the jobs folder: the ledgers of challenges whose own folders cannot be written.
const SPARE_FOLDER: &str = ".ledgers";

/// One thing that a participant sent, and what has become of it.
#[derive(Clone)]
pub struct LedgerEntry {
    /// What it is.
    pub sent: Sent,
    /// The index of the line of its arrival.
    pub arrived_in: usize,
    /// The index of the line of its withdrawal, if it is gone.
    pub withdrawn_in: Option<usize>,
    /// The number of the entry that has taken its name.
    pub replaced_by: Option<usize>,
}

/// A ruling that is in force.
#[derive(Clone)]
pub struct LedgerRuling {
    /// What it says.
    pub written: WrittenRuling,
    /// What it was made on.
    pub scope: RulingScope,
    /// When it was made.
    pub at: Timestamp,
    /// The index of its line.
    pub ruled_in: usize,
    /// It was made through the server, and not in the challenge's file.
    pub via_server: bool,
}

/// A ledger as it was read, with the lines that have been added to it since.
pub struct Ledger {
    /// Its folder, which need not exist yet.
    pub folder: PathBuf,
    /// Its identity.
    pub id: Uuid,
    /// Every line, earliest first.
    pub lines: Vec<LedgerLine>,
    /// Every entry, by its number.
    pub entries: Vec<LedgerEntry>,
    /// The rulings that have not been lifted.
    pub rulings: Vec<LedgerRuling>,
    /// How many of the lines are in the file.
    saved: usize,
    /// The file, locked, if lines may be saved.
    file: Option<fs_err::File>,
    is_writable: bool,
}

impl Ledger {
    /// The folder of the ledger of the challenge in `file`. For `cup.toml` it is `cup.ledger`.
    pub fn folder_of(file: &Path, jobs_dir: &Path) -> PathBuf {
        let beside = file.with_extension("ledger");
        let spare = jobs_dir.join(SPARE_FOLDER).join(beside.file_name().unwrap_or_default());
        let folder = file.with_file_name(".");
        let is_writable = || rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok();
        if beside.exists() || !spare.exists() && is_writable() { beside } else { spare }
    }

    /// Reads the ledger in `folder`, or begins one. Lines that are added to it are never saved.
    pub fn read(folder: &Path) -> Result<Self> {
        Ok(Self::parse(folder)?.0)
    }

    /// Like [`Self::read`], but it can be saved. Other writers wait until it is dropped.
    pub fn open(folder: &Path) -> Result<Self> {
        fs_err::create_dir_all(folder)?;
        let file = fs_err::OpenOptions::new().create(true).append(true).open(folder.join(FILE))?;
        file.file().lock().with_context(|| format!("cannot lock {}", folder.display()))?;
        let (ledger, whole_bytes) = Self::parse(folder)?;
        file.set_len(whole_bytes as u64)?;
        Ok(Self { file: Some(file), is_writable: true, ..ledger })
    }

    /// Also returns the length of the file's whole lines. A crash may have cut the last one short.
    fn parse(folder: &Path) -> Result<(Self, usize)> {
        let path = folder.join(FILE);
        let bytes = match fs_err::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        let mut ledger = Self {
            folder: folder.to_owned(),
            id: Uuid::new_v4(),
            lines: Vec::new(),
            entries: Vec::new(),
            rulings: Vec::new(),
            saved: 0,
            file: None,
            is_writable: false,
        };
        let whole = memchr::memrchr(b'\n', &bytes).map_or(0, |end| end + 1);
        for (number, line) in (1..).zip(bytes[..whole].split_inclusive(|byte| *byte == b'\n')) {
            let applied = serde_json::from_slice(line).map_err(Into::into);
            let applied = applied.and_then(|line| ledger.apply(line));
            applied.with_context(|| format!("{}:{number} cannot be read", path.display()))?;
        }
        ledger.saved = ledger.lines.len();
        if ledger.lines.is_empty() {
            ledger.add(LedgerEvent::Opened { format: FORMAT, id: ledger.id })?;
        }
        Ok((ledger, whole))
    }

    /// Adds a line, in memory.
    pub fn add(&mut self, event: LedgerEvent) -> Result<()> {
        self.add_at(Timestamp::now(), event)
    }

    /// Like [`Self::add`], for something that was seen `at` an earlier time.
    pub fn add_at(&mut self, at: Timestamp, event: LedgerEvent) -> Result<()> {
        self.apply(LedgerLine { at, event })
    }

    fn apply(&mut self, line: LedgerLine) -> Result<()> {
        let index = self.lines.len();
        let count = self.entries.len();
        let known = |entry: usize| {
            ensure!(entry < count, "no entry has the number {entry}");
            Ok(entry)
        };
        match line.event.clone() {
            LedgerEvent::Opened { format, id } => {
                ensure!(format <= FORMAT, "it has format {format}, which needs a newer drydock");
                self.id = id;
            }
            LedgerEvent::Arrived { entry, sent } => {
                ensure!(entry == count, "the next entry's number is {count}, and not {entry}");
                let (withdrawn_in, replaced_by) = (None, None);
                self.entries.push(LedgerEntry {
                    sent,
                    arrived_in: index,
                    withdrawn_in,
                    replaced_by,
                });
            }
            LedgerEvent::Checked { entry, hash } => {
                self.entries[known(entry)?].sent.hash = Some(hash)
            }
            LedgerEvent::Withdrawn { entry, replaced_by } => {
                let entry = &mut self.entries[known(entry)?];
                entry.withdrawn_in = Some(index);
                entry.replaced_by = replaced_by;
            }
            LedgerEvent::Ruled { ruling, scope, via_server } => {
                scope
                    .entries
                    .iter()
                    .chain(&scope.spared)
                    .try_for_each(|it| known(*it).map(drop))?;
                let (at, ruled_in) = (line.at, index);
                self.rulings.push(LedgerRuling {
                    written: ruling,
                    scope,
                    at,
                    ruled_in,
                    via_server,
                });
            }
            LedgerEvent::RulingLifted { ruling } => self.rulings.retain(|it| it.written != ruling),
            LedgerEvent::Chosen { entry, .. } => _ = entry.map(known).transpose()?,
            LedgerEvent::JobStarted(_)
            | LedgerEvent::Changed { .. }
            | LedgerEvent::Redoing { .. } => {}
        }
        self.lines.push(line);
        Ok(())
    }

    /// Whether it was [opened](Self::open), so that its folder may be written.
    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    /// Lets other writers in. No further line is saved.
    pub fn unlock(&mut self) {
        self.file = None;
    }

    /// Writes the new lines to the disk, unless the ledger was only [read](Self::read).
    pub fn save(&mut self) -> Result<()> {
        let Some(file) = self.file.as_mut().filter(|_| self.saved < self.lines.len()) else {
            return Ok(());
        };
        let mut text = String::new();
        for line in &self.lines[self.saved..] {
            text += &(serde_json::to_string(line)? + "\n");
        }
        // A full disk may take some of the lines, which would then count although this failed.
        let length = file.metadata()?.len();
        let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_data());
        written.inspect_err(|_| _ = file.set_len(length))?;
        self.saved = self.lines.len();
        Ok(())
    }

    /// The jobs that have begun, earliest first.
    pub fn jobs(&self) -> impl DoubleEndedIterator<Item = &JobStart> {
        self.lines.iter().filter_map(|line| match &line.event {
            LedgerEvent::JobStarted(start) => Some(start),
            _ => None,
        })
    }

    /// The file of the ledger in `folder`.
    pub fn file_in(folder: &Path) -> PathBuf {
        folder.join(FILE)
    }

    /// The folder with the code of the entries, each in a folder that is named after its hash.
    pub fn code_folder(folder: &Path) -> PathBuf {
        folder.join("code")
    }

    /// The folder for what can be worked out again.
    pub fn cache_folder(&self) -> PathBuf {
        self.folder.join("cache")
    }
}
