//! The environment as tools see it: the current directory, the base directory that confines file
//! tools, reads and writes of whole files, and the commands that run in the background.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use drydock_bridge::{Detach, Environment, Handle, Kind, ReadFile, Stat, WriteFile};

use crate::ToolError;
use crate::error::{Result, bail};

/// The largest file that a tool holds in memory.
const MAX_FILE_BYTES: usize = 32 << 20;
const WRITE_CHUNK_BYTES: usize = 2 << 20;
/// As many links as Linux follows.
const MAX_LINKS: usize = 40;

/// Environment variables, by name.
pub(crate) type Variables = BTreeMap<String, String>;

/// The task's environment, and what the tools of one run share.
pub struct Workspace {
    /// Runs commands and reaches files. Pass a path through [`Workspace::resolve`] first.
    pub environment: Environment,
    /// The agent's variables.
    pub variables: BTreeMap<String, String>,
    /// The task's working directory, which is the first value of `cwd`.
    pub(crate) workdir: String,
    base_dir: Option<String>,
    cwd: Mutex<String>,
    /// Background commands, with `None` for those that ended. The model refers to one by its
    /// position here, counting from 1. Unlike a bridge handle, that number is the same in every
    /// run.
    background: Mutex<Vec<Option<Handle>>>,
}

impl Workspace {
    /// Opens a workspace whose working directory starts at `workdir`. With a `base_dir`, which may
    /// be relative to `workdir`, [`Self::resolve`] refuses every path outside that folder. Both
    /// folders must exist.
    pub async fn open(
        environment: Environment,
        variables: BTreeMap<String, String>,
        workdir: &str,
        base_dir: Option<&str>,
    ) -> Result<Self> {
        let folder = async |role: &str, path: &str| match environment.call(Stat::new(path)).await? {
            Some(entry) if entry.kind == Kind::Dir => Ok(entry.path),
            _ => Err(ToolError::new(format!("{role} {path} is not a folder in the environment"))),
        };
        let workdir = folder("the working directory", workdir).await?;
        let base_dir = match base_dir {
            Some(path) => Some(folder("tools.base_dir", &join(&workdir, path)).await?),
            None => None,
        };
        let cwd = Mutex::new(workdir.clone());
        Ok(Self { environment, variables, workdir, base_dir, cwd, background: Mutex::default() })
    }

    /// Where commands and relative paths start. A `cd` in `shell_command` moves it.
    pub fn cwd(&self) -> String {
        lock(&self.cwd).clone()
    }

    pub(crate) fn set_cwd(&self, cwd: &str) {
        *lock(&self.cwd) = cwd.into();
    }

    /// Makes `path` absolute. Fails if it leads outside the base directory.
    pub async fn resolve(&self, path: &str) -> Result<String> {
        if self.base_dir.is_some() {
            return self.real_path(path).await;
        }
        Ok(join(&self.cwd(), path))
    }

    /// Like [`Self::resolve`], but follows every link, even one whose target does not exist yet.
    pub(crate) async fn real_path(&self, path: &str) -> Result<String> {
        let mut current = join(&self.cwd(), path);
        // The names at the end of the path that do not exist, last first.
        let mut missing = Vec::new();
        let mut links = 0;
        let existing = loop {
            let stat = Stat { no_follow: true, ..Stat::new(&current) };
            let Some(entry) = self.environment.call(stat).await? else {
                let (parent, name) = split(&current);
                if matches!(name, ".." | "") {
                    bail!("{path}: no such folder");
                }
                missing.push(name.to_owned());
                current = parent.to_owned();
                continue;
            };
            let Some(target) = entry.target else { break entry.path };
            if links == MAX_LINKS {
                bail!("{path}: too many levels of links");
            }
            links += 1;
            current = join(split(&entry.path).0, &target);
        };
        let real = missing.iter().rev().fold(existing, |parent, name| join(&parent, name));
        match &self.base_dir {
            Some(base) if !Path::new(&real).starts_with(base) => {
                bail!("{path} is outside the base directory {base}")
            }
            _ => Ok(real),
        }
    }

    /// Reads the whole file at a resolved path. Fails if the file is larger than 32 MiB.
    pub async fn read(&self, path: &str) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        loop {
            let offset = content.len() as u64;
            let read = ReadFile { path: path.into(), offset, ..ReadFile::default() };
            let chunk = self.environment.call(read).await?;
            content.extend_from_slice(&chunk.data);
            if chunk.eof {
                return Ok(content);
            }
            if content.len() >= MAX_FILE_BYTES || chunk.data.is_empty() {
                bail!("{path} is over this tool's {} MiB; use shell_command", MAX_FILE_BYTES >> 20);
            }
        }
    }

    /// Writes the file at a resolved path, and makes its folders. Without a `mode`, an existing
    /// file keeps its own.
    pub async fn write(&self, path: &str, content: &[u8], mode: Option<u32>) -> Result<()> {
        for start in (0..content.len().max(1)).step_by(WRITE_CHUNK_BYTES) {
            let end = content.len().min(start + WRITE_CHUNK_BYTES);
            let write = WriteFile {
                path: path.into(),
                data: content[start..end].into(),
                append: start > 0,
                mode: mode.filter(|_| end == content.len()),
                user: None,
            };
            self.environment.call(write).await?;
        }
        Ok(())
    }

    /// Records a command that is still running, and returns the number that the model uses for it.
    pub(crate) fn add_background(&self, handle: Handle) -> usize {
        let mut background = lock(&self.background);
        background.push(Some(handle));
        background.len()
    }

    pub(crate) fn background_handle(&self, number: usize) -> Result<Handle> {
        match lock(&self.background).get(number.wrapping_sub(1)) {
            Some(Some(handle)) => Ok(*handle),
            Some(None) => bail!("command {number} has already ended"),
            None => bail!("no command has the handle {number}"),
        }
    }

    pub(crate) fn remove_background(&self, number: usize) {
        lock(&self.background)[number - 1] = None;
    }

    /// Lets background commands outlive the agent, since a task may want a service left running.
    pub(crate) async fn detach_background(&self) {
        let handles = std::mem::take(&mut *lock(&self.background));
        for handle in handles.into_iter().flatten() {
            // It fails only if the command or the environment is already gone.
            _ = self.environment.call(Detach { handle }).await;
        }
    }
}

/// Joins `path` to `folder`. An absolute `path` replaces the folder.
pub(crate) fn join(folder: &str, path: &str) -> String {
    match (folder, path) {
        (_, "" | ".") => folder.into(),
        ("" | ".", _) => path.into(),
        _ if path.starts_with('/') => path.into(),
        _ => format!("{}/{path}", folder.trim_end_matches('/')),
    }
}

/// Splits a path into its parent folder and its last component.
pub(crate) fn split(path: &str) -> (&str, &str) {
    let trimmed = path.trim_end_matches('/');
    match trimmed.rsplit_once('/') {
        Some(("", name)) => ("/", name),
        Some(parts) => parts,
        None => (".", trimmed),
    }
}

/// Locks `mutex` and ignores poisoning: nothing in this crate panics while it holds a lock.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
