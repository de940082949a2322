//! Stages a patch's changes in memory, then writes them all or puts everything back.

use std::collections::{BTreeMap, HashSet};

use drydock_bridge::{Kind, Remove, Stat, Symlink};

use super::change::{Action, Change, Hunk, Mode};
use super::matching::{self, normalized};
use crate::blocking::blocking;
use crate::error::bail;
use crate::workspace::{join, split};
use crate::{ToolError, Workspace};

/// A file, or a link whose content is its target.
#[derive(Clone, Default, PartialEq)]
struct Node {
    content: Vec<u8>,
    /// `None` leaves a new file's permissions to the environment.
    permissions: Option<u32>,
    is_link: bool,
}

/// What is at a path, or `None` if there is no file.
type State = Option<Node>;

/// One path before and after the patch.
struct StagedPath {
    before: State,
    after: State,
}

pub(super) struct Transaction<'a> {
    workspace: &'a Workspace,
    /// Keyed by real path, so that two names for one file share an entry.
    paths: BTreeMap<String, StagedPath>,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(workspace: &'a Workspace) -> Self {
        Self { workspace, paths: BTreeMap::new() }
    }

    /// Applies the changes in memory, and returns a line that describes each.
    pub(super) async fn stage_all(
        &mut self,
        changes: Vec<Change>,
    ) -> Result<Vec<String>, ToolError> {
        let mut report = Vec::new();
        let mut changes = changes.into_iter().peekable();
        while let Some(mut change) = changes.next() {
            if changes.peek().is_some_and(|next| next.doubt.is_some()) {
                // A doubtful `--- x` removes the line `-- x` if the file has such a line.
                let lines = self.lines_like_headers(&change).await?;
                let is_more_of_it = |next: &Change| {
                    let removed = next.doubt.as_ref().map(|doubt| doubt.removed.as_bytes());
                    removed.is_some_and(|line| lines.contains(normalized(line)))
                };
                while let Some(next) = changes.next_if(is_more_of_it) {
                    change.absorb(next);
                }
            }
            report.push(self.stage(change).await?);
        }
        Ok(report)
    }

    /// The lines that start with `--` in the file that `change` reads.
    async fn lines_like_headers(&mut self, change: &Change) -> Result<HashSet<Vec<u8>>, ToolError> {
        let mut node = None;
        match &change.action {
            Action::Add(_) | Action::Delete(_) => {}
            Action::Rename { from, .. } => node = self.staged(from, false).await?.after.clone(),
            Action::Copy { from, .. } => node = self.staged(from, false).await?.before.clone(),
            Action::Update(names) => {
                for name in names {
                    node = self.staged(name, change.mode != Some(Mode::Link)).await?.after.clone();
                    if node.is_some() {
                        break;
                    }
                }
            }
        }
        let content = node.unwrap_or_default().content;
        blocking(move || {
            let text = String::from_utf8_lossy(&content);
            let lines = text.lines().map(|line| normalized(line.as_bytes()));
            Ok::<_, ToolError>(
                lines.filter(|line| line.starts_with(b"--")).map(Vec::from).collect(),
            )
        })
        .await
    }

    async fn stage(&mut self, change: Change) -> Result<String, ToolError> {
        let Change { action, hunks, mode, .. } = change;
        let missing = |name: &str| format!("{name}: there is no such file");
        match &action {
            Action::Add(name) => {
                self.create(name, patched(name, Node::default(), hunks, mode).await?).await?;
                Ok(format!("Added {name}"))
            }
            Action::Delete(name) => {
                let node = self.staged(name, false).await?.after.take().ok_or(missing(name))?;
                if !hunks.is_empty() && !patched(name, node, hunks, mode).await?.content.is_empty()
                {
                    bail!("{name} has more than the patch deletes");
                }
                Ok(format!("Deleted {name}"))
            }
            Action::Update(names) => {
                if hunks.is_empty() && mode.is_none() {
                    bail!("{}: the patch has no hunk for it", names[0]);
                }
                for name in names {
                    let staged = self.staged(name, mode != Some(Mode::Link)).await?;
                    if let Some(node) = staged.after.take() {
                        staged.after = Some(patched(name, node, hunks, mode).await?);
                        return Ok(format!("Updated {name}"));
                    }
                }
                Err(missing(&names.join(" or ")).into())
            }
            Action::Rename { from, to } => {
                let node = self.staged(from, false).await?.after.take().ok_or(missing(from))?;
                self.create(to, patched(from, node, hunks, mode).await?).await?;
                Ok(format!("Renamed {from} to {to}"))
            }
            Action::Copy { from, to } => {
                let node = self.staged(from, false).await?.before.clone().ok_or(missing(from))?;
                self.create(to, patched(from, node, hunks, mode).await?).await?;
                Ok(format!("Copied {from} to {to}"))
            }
        }
    }

    async fn create(&mut self, name: &str, node: Node) -> Result<(), ToolError> {
        match self.staged(name, false).await?.after.replace(node) {
            Some(_) => bail!("{name} already exists; update it instead"),
            None => Ok(()),
        }
    }

    /// The entry for `name`, which is loaded on first use. With `follow`, a link leads to the entry
    /// of its target.
    async fn staged(&mut self, name: &str, follow: bool) -> Result<&mut StagedPath, ToolError> {
        let path = match split(name) {
            (_, "" | "." | "..") => bail!("`{name}` names no file"),
            _ if follow => self.workspace.real_path(name).await?,
            (folder, last) => join(&self.workspace.real_path(folder).await?, last),
        };
        let before = if self.paths.contains_key(&path) { None } else { self.load(&path).await? };
        Ok(self.paths.entry(path).or_insert_with(|| StagedPath { after: before.clone(), before }))
    }

    async fn load(&self, path: &str) -> Result<State, ToolError> {
        let stat = Stat { no_follow: true, ..Stat::new(path) };
        // Treat a folder as absent, since this patch may delete all its files. If it does not,
        // writing over the folder fails.
        let found = self.workspace.environment.call(stat).await?;
        let Some(entry) = found.filter(|entry| entry.kind != Kind::Dir) else { return Ok(None) };
        if let Some(target) = entry.target {
            return Ok(Some(Node { content: target.into(), permissions: None, is_link: true }));
        }
        let content = self.workspace.read(path).await?;
        Ok(Some(Node { content, permissions: Some(entry.mode), is_link: false }))
    }

    /// Writes the staged changes. If a write fails, the earlier ones are undone.
    pub(super) async fn commit(self) -> Result<(), ToolError> {
        let mut steps: Vec<_> = self.paths.iter().filter(|(_, s)| s.before != s.after).collect();
        // Removals go first, since a folder may take a file's place or a file a folder's.
        steps.sort_by_key(|(_, staged)| staged.after.is_some());
        for (done, (path, staged)) in steps.iter().enumerate() {
            let Err(error) = self.put(path, &staged.before, &staged.after).await else { continue };
            let mut not_restored = Vec::new();
            for (path, staged) in steps[..=done].iter().rev() {
                let now = self.load(path).await.unwrap_or_else(|_| staged.after.clone());
                if now != staged.before && self.put(path, &now, &staged.before).await.is_err() {
                    not_restored.push(path.as_str());
                }
            }
            if error.fatal {
                return Err(error);
            } else if not_restored.is_empty() {
                bail!("no file was changed: {error}");
            }
            bail!("{error}; and could not put back {}", not_restored.join(", "));
        }
        Ok(())
    }

    /// Turns what is at `path` from `old` into `new`.
    async fn put(&self, path: &str, old: &State, new: &State) -> Result<(), ToolError> {
        let environment = &self.workspace.environment;
        let remove =
            |path: &str| environment.call(Remove { path: path.into(), ..Remove::default() });
        let Some(new) = new else {
            remove(path).await?;
            // As git does, remove the folders that this leaves empty.
            let inside = format!("{}/", self.workspace.cwd());
            let mut folder = split(path).0;
            while folder.starts_with(&inside)
                && self.workspace.resolve(split(folder).0).await.is_ok()
                && remove(folder).await.is_ok()
            {
                folder = split(folder).0;
            }
            return Ok(());
        };
        if new.is_link {
            let target = String::from_utf8_lossy(&new.content).trim_end_matches('\n').into();
            return Ok(environment.call(Symlink { path: path.into(), target, user: None }).await?);
        }
        if old.as_ref().is_some_and(|old| old.is_link) {
            remove(path).await?;
        }
        // Only a file's owner may set its permissions, so leave them alone if they are right.
        let unchanged = old.as_ref().is_some_and(|old| old.permissions == new.permissions);
        self.workspace.write(path, &new.content, new.permissions.filter(|_| !unchanged)).await
    }
}

async fn patched(
    name: &str,
    node: Node,
    hunks: Vec<Hunk>,
    mode: Option<Mode>,
) -> Result<Node, ToolError> {
    let content = blocking(move || matching::apply(&node.content, &hunks)).await;
    let content = content.map_err(|cause| format!("{name}: {cause}"))?;
    let permissions = match (mode, node.permissions) {
        (Some(Mode::Executable), None) => Some(0o755),
        // Whoever may read the file may now execute it.
        (Some(Mode::Executable), Some(bits)) => Some(bits | (bits & 0o444) >> 2),
        (Some(Mode::Plain), Some(bits)) => Some(bits & !0o111),
        (_, permissions) => permissions,
    };
    Ok(Node { content, permissions, is_link: node.is_link || mode == Some(Mode::Link) })
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn hunks_are_not_placed_on_the_async_thread() {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.max_blocking_threads(1).build().unwrap();
        let _entered = runtime.enter();
        // While the only blocking thread is taken, work that needs it cannot end.
        let (_taken, released) = std::sync::mpsc::channel::<()>();
        runtime.spawn_blocking(move || released.recv());
        assert!(patched("f", Node::default(), Vec::new(), None).now_or_never().is_none());
    }
}
