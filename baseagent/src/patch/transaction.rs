//! Stages a patch's changes in memory, then writes them all or puts everything back.

use std::collections::BTreeMap;

use drydock_bridge::{Kind, Remove, Stat, Symlink};

use super::{Action, Change, Mode, hunk};
use crate::{
    ToolError, Workspace,
    workspace::{join, split},
};

/// A file, or a link whose content is its target.
#[derive(Clone, Default, PartialEq)]
struct Node {
    content: Vec<u8>,
    /// `None` leaves a new file's permissions to the environment.
    permissions: Option<u32>,
    is_link: bool,
}

struct Slot {
    before: Option<Node>,
    after: Option<Node>,
}

pub(super) struct Transaction<'a> {
    workspace: &'a Workspace,
    /// By real path, so that two names for one file share a slot.
    slots: BTreeMap<String, Slot>,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(workspace: &'a Workspace) -> Self {
        Self { workspace, slots: BTreeMap::new() }
    }

    /// Works out one change, and describes it.
    pub(super) async fn stage(&mut self, change: &Change) -> Result<String, ToolError> {
        let missing = |name: &str| ToolError::new(format!("{name}: there is no such file"));
        match &change.action {
            Action::Add(name) => {
                self.create(name, patched(name, Node::default(), change)?).await?;
                Ok(format!("Added {name}"))
            }
            Action::Delete(name) => {
                let node = self.slot(name, false).await?.after.take().ok_or(missing(name))?;
                if !change.hunks.is_empty() && !patched(name, node, change)?.content.is_empty() {
                    return Err(ToolError::new(format!("{name} has more than the patch deletes")));
                }
                Ok(format!("Deleted {name}"))
            }
            Action::Update(names) => {
                for name in names {
                    if change.hunks.is_empty() && change.mode.is_none() {
                        return Err(ToolError::new(format!(
                            "{name}: the patch has no hunk for it"
                        )));
                    }
                    let slot = self.slot(name, change.mode != Some(Mode::Link)).await?;
                    if let Some(node) = slot.after.take() {
                        slot.after = Some(patched(name, node, change)?);
                        return Ok(format!("Updated {name}"));
                    }
                }
                Err(missing(&names.join(" or ")))
            }
            Action::Rename { from, to } => {
                let node = self.slot(from, false).await?.after.take().ok_or(missing(from))?;
                self.create(to, patched(from, node, change)?).await?;
                Ok(format!("Renamed {from} to {to}"))
            }
            Action::Copy { from, to } => {
                let node = self.slot(from, false).await?.before.clone().ok_or(missing(from))?;
                self.create(to, patched(from, node, change)?).await?;
                Ok(format!("Copied {from} to {to}"))
            }
        }
    }

    async fn create(&mut self, name: &str, node: Node) -> Result<(), ToolError> {
        match self.slot(name, false).await?.after.replace(node) {
            Some(_) => Err(ToolError::new(format!("{name} already exists; update it instead"))),
            None => Ok(()),
        }
    }

    /// The slot of `name` itself or, with `follow`, of what it links to.
    async fn slot(&mut self, name: &str, follow: bool) -> Result<&mut Slot, ToolError> {
        let path = match split(name) {
            (_, "" | "." | "..") => return Err(ToolError::new(format!("`{name}` names no file"))),
            _ if follow => self.workspace.real_path(name).await?,
            (folder, last) => join(&self.workspace.real_path(folder).await?, last),
        };
        let before = if self.slots.contains_key(&path) { None } else { self.load(&path).await? };
        Ok(self.slots.entry(path).or_insert_with(|| Slot { after: before.clone(), before }))
    }

    async fn load(&self, path: &str) -> Result<Option<Node>, ToolError> {
        let stat = Stat { no_follow: true, ..Stat::new(path) };
        // A folder may be emptied by this same patch. If not, writing over it fails.
        let found = self.workspace.environment.call(stat).await?;
        let Some(entry) = found.filter(|entry| entry.kind != Kind::Dir) else { return Ok(None) };
        Ok(Some(match entry.target {
            Some(target) => Node { content: target.into(), permissions: None, is_link: true },
            None => {
                let content = self.workspace.read(path).await?;
                Node { content, permissions: Some(entry.mode), is_link: false }
            }
        }))
    }

    pub(super) async fn commit(self) -> Result<(), ToolError> {
        let mut steps: Vec<_> = self.slots.iter().filter(|(_, s)| s.before != s.after).collect();
        // Removals go first, since a folder may take a file's place or a file a folder's.
        steps.sort_by_key(|(_, slot)| slot.after.is_some());
        for (done, (path, slot)) in steps.iter().enumerate() {
            let Err(error) = self.put(path, &slot.before, &slot.after).await else { continue };
            let mut stuck = Vec::new();
            for (path, slot) in steps[..=done].iter().rev() {
                let now = self.load(path).await.unwrap_or_else(|_| slot.after.clone());
                if now != slot.before && self.put(path, &now, &slot.before).await.is_err() {
                    stuck.push(path.as_str());
                }
            }
            return Err(match stuck.join(", ").as_str() {
                _ if error.fatal => error,
                "" => ToolError::new(format!("no file was changed: {error}")),
                stuck => ToolError::new(format!("{error}; and could not put back {stuck}")),
            });
        }
        Ok(())
    }

    /// Turns what is at `path` from `old` into `new`.
    async fn put(
        &self,
        path: &str,
        old: &Option<Node>,
        new: &Option<Node>,
    ) -> Result<(), ToolError> {
        let environment = &self.workspace.environment;
        let remove =
            |path: &str| environment.call(Remove { path: path.into(), ..Remove::default() });
        let Some(new) = new else {
            remove(path).await?;
            // As git does, remove the folders that this leaves empty.
            let (inside, mut folder) = (format!("{}/", self.workspace.cwd()), split(path).0);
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

fn patched(name: &str, node: Node, change: &Change) -> Result<Node, ToolError> {
    let content = hunk::apply(&node.content, &change.hunks)
        .map_err(|cause| ToolError::new(format!("{name}: {cause}")))?;
    let permissions = match (change.mode, node.permissions) {
        (Some(Mode::Executable), None) => Some(0o755),
        (Some(Mode::Executable), Some(bits)) => Some(bits | (bits & 0o444) >> 2),
        (Some(Mode::Plain), Some(bits)) => Some(bits & !0o111),
        (_, permissions) => permissions,
    };
    Ok(Node { content, permissions, is_link: node.is_link || change.mode == Some(Mode::Link) })
}
