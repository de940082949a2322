//! The environment as tools see it: a working directory that moves, a base directory that
//! confines, whole files, and the commands left running.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};

use drydock_bridge::{Detach, Environment, Handle, Kind, ReadFile, Stat, WriteFile};

use crate::ToolError;

/// The largest file that a tool holds in memory.
const MAX_FILE_BYTES: usize = 32 << 20;
const WRITE_BYTES: usize = 2 << 20;
/// As many links as Linux follows.
const MAX_LINKS: usize = 40;

/// The task's environment, and what the tools of one run share.
pub struct Workspace {
    /// Runs commands and reaches files. Pass a path through [`Workspace::resolve`] first.
    pub environment: Environment,
    /// The agent's variables.
    pub variables: BTreeMap<String, String>,
    /// Where the task starts.
    pub(crate) workdir: String,
    base_dir: Option<String>,
    cwd: Mutex<String>,
    /// The model knows a command by its place here, which is the same in every run.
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
    ) -> Result<Self, ToolError> {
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

    /// `path` made absolute, or an error if it leads outside the base directory.
    pub async fn resolve(&self, path: &str) -> Result<String, ToolError> {
        match self.base_dir {
            Some(_) => self.real_path(path).await,
            None => Ok(join(&self.cwd(), path)),
        }
    }

    /// As [`Self::resolve`], with every link followed, even one that leads to nothing yet.
    pub(crate) async fn real_path(&self, path: &str) -> Result<String, ToolError> {
        let (mut known, mut missing, mut links) = (join(&self.cwd(), path), Vec::new(), 0);
        let found = loop {
            let stat = Stat { no_follow: true, ..Stat::new(&known) };
            match self.environment.call(stat).await? {
                Some(entry) => match entry.target {
                    Some(_) if links == MAX_LINKS => {
                        return Err(ToolError::new(format!("{path}: too many levels of links")));
                    }
                    Some(target) => {
                        (known, links) = (join(split(&entry.path).0, &target), links + 1);
                    }
                    None => break entry.path,
                },
                None => match split(&known) {
                    (_, ".." | "") => {
                        return Err(ToolError::new(format!("{path}: no such folder")));
                    }
                    (parent, name) => {
                        missing.push(name.to_owned());
                        known = parent.to_owned();
                    }
                },
            }
        };
        let real = missing.iter().rev().fold(found, |parent, name| join(&parent, name));
        match &self.base_dir {
            Some(base) if !Path::new(&real).starts_with(base) => {
                Err(ToolError::new(format!("{path} is outside the base directory {base}")))
            }
            _ => Ok(real),
        }
    }

    /// All of the file at a resolved path, if it is no larger than 32 MiB.
    pub async fn read(&self, path: &str) -> Result<Vec<u8>, ToolError> {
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
                let limit = MAX_FILE_BYTES >> 20;
                let message = format!("{path} is over this tool's {limit} MiB; use shell_command");
                return Err(ToolError::new(message));
            }
        }
    }

    /// Writes the file at a resolved path, and makes its folders. Without a `mode`, an existing
    /// file keeps its own.
    pub async fn write(
        &self,
        path: &str,
        content: &[u8],
        mode: Option<u32>,
    ) -> Result<(), ToolError> {
        for start in (0..content.len().max(1)).step_by(WRITE_BYTES) {
            let end = content.len().min(start + WRITE_BYTES);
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

    /// Remembers a command that is still running, and gives the model's number for it.
    pub(crate) fn hold(&self, handle: Handle) -> usize {
        let mut background = lock(&self.background);
        background.push(Some(handle));
        background.len()
    }

    pub(crate) fn held(&self, number: usize) -> Result<Handle, ToolError> {
        let background = lock(&self.background);
        match background.get(number.wrapping_sub(1)) {
            Some(Some(handle)) => Ok(*handle),
            Some(None) => Err(ToolError::new(format!("command {number} has already ended"))),
            None => Err(ToolError::new(format!("no command has the handle {number}"))),
        }
    }

    pub(crate) fn release(&self, number: usize) {
        lock(&self.background)[number - 1] = None;
    }

    /// Lets background commands outlive the agent, since a task may want a service left running.
    pub(crate) async fn leave_running(&self) {
        let handles = std::mem::take(&mut *lock(&self.background));
        for handle in handles.into_iter().flatten() {
            // It fails only if the command or the environment is already gone.
            _ = self.environment.call(Detach { handle }).await;
        }
    }
}

/// `path` as seen from `folder`.
pub(crate) fn join(folder: &str, path: &str) -> String {
    match (folder, path) {
        (_, "" | ".") => folder.into(),
        ("" | ".", _) => path.into(),
        _ if path.starts_with('/') => path.into(),
        _ => format!("{}/{path}", folder.trim_end_matches('/')),
    }
}

/// A path's folder and its last name.
pub(crate) fn split(path: &str) -> (&str, &str) {
    let trimmed = path.trim_end_matches('/');
    match trimmed.rsplit_once('/') {
        Some(("", name)) => ("/", name),
        Some(parts) => parts,
        None => (".", trimmed),
    }
}

/// Nothing here panics while it holds a lock, so poison carries no meaning.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
