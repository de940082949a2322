//! Keeps an agent's work out of `/tests` and `/logs/verifier`, where a shared verifier runs, and the
//! task's own files in them.
//!
//! What the image or its entrypoint put there is copied to this machine before the agent's turn.
//! Afterwards an inode's change time, which no process can set, shows what has to be put back.

use std::collections::{BTreeMap, HashSet};

use drydock_bridge::{
    Allowance, Changes, Entry, Kind, Listing, MakeDir, Stat, Symlink, local_path,
};
use drydock_core::{Cause, Failure};
use drydock_guest::Clear;
use drydock_inputs::submission::Scratch;
use drydock_inputs::task::Step;
use drydock_sandbox::{ROOT, Sandbox};

use super::attributes::{self, Attributes, path_of};
use super::verifier::{LOGS, TESTS};

const MAX_ENTRIES: usize = 200_000;
/// A file past this is still there for the tests, unless the agent changes it.
const COPIED: Allowance = Allowance { bytes: 1 << 30, entries: 50_000 };

/// The two folders as the task made them. `None` stands for one that was missing or empty.
#[derive(Default)]
pub struct Protected {
    tests: Option<Snapshot>,
    logs: Option<Snapshot>,
}

impl Protected {
    /// Call this just before the agent's turn.
    pub async fn save(sandbox: &Sandbox, step: &Step) -> Result<Self, Failure> {
        // In a task with steps, Harbor empties both folders before every shared verifier.
        if step.separate.is_some() || step.name.is_some() {
            return Ok(Self::default());
        }
        let (tests, logs) =
            tokio::try_join!(Snapshot::take(sandbox, TESTS), Snapshot::take(sandbox, LOGS))?;
        Ok(Self { tests, logs })
    }

    /// Undoes all that happened to `/logs/verifier` since [`Self::save`], if the tests run here.
    pub async fn restore_logs(&self, sandbox: &Sandbox, step: &Step) -> Result<(), Failure> {
        if step.separate.is_some() {
            return Ok(());
        }
        if kind_of(sandbox, "/logs").await?.is_some_and(|kind| kind != Kind::Dir) {
            remove(sandbox, "/logs".to_owned()).await?;
        }
        let Some(snapshot) = &self.logs else { return sandbox.reset_folder(LOGS).await };
        snapshot.restore(sandbox, step, LOGS).await?;
        make_dir(sandbox, LOGS, 0o777).await
    }

    /// Does the same for `/tests`.
    pub async fn restore_tests(&self, sandbox: &Sandbox, step: &Step) -> Result<(), Failure> {
        match &self.tests {
            _ if step.separate.is_some() => return Ok(()),
            Some(snapshot) => snapshot.restore(sandbox, step, TESTS).await?,
            None => sandbox.reset_folder(TESTS).await?,
        }
        // Tests that run the agent's code as another user count on it not being able to edit them.
        make_dir(sandbox, TESTS, self.tests.as_ref().map_or(0o755, |snapshot| snapshot.mode)).await
    }
}

/// A folder at one moment.
struct Snapshot {
    mode: u32,
    /// Its entries, with parents first.
    entries: Vec<Entry>,
    copy: Scratch,
}

impl Snapshot {
    async fn take(sandbox: &Sandbox, folder: &str) -> Result<Option<Self>, Failure> {
        let root = sandbox.call(Stat { user: Some(ROOT.into()), ..Stat::new(folder) }).await?;
        let Some(root) = root.filter(|root| root.kind == Kind::Dir) else { return Ok(None) };
        let Listing { entries, truncated } = list(sandbox, folder).await?;
        if truncated {
            let why = format!("its image has more than {MAX_ENTRIES} entries in {folder}");
            return Err(Cause::ImageCannotRun.because(why));
        }
        if entries.is_empty() {
            return Ok(None);
        }
        // Only whole files are copied, so that no part of one can be put back.
        let mut allowance = COPIED;
        let mut room = COPIED.bytes;
        let fits = |entry: &&Entry| room.checked_sub(entry.size).map(|rest| room = rest).is_some();
        let wanted: HashSet<_> = entries.iter().filter(fits).map(|it| it.path.as_str()).collect();
        let wanted = |path: &str| wanted.contains(path);
        let copy = Scratch::new()?;
        let download = sandbox.environment.download_changed(
            folder,
            copy.path(),
            Some(ROOT),
            &mut allowance,
            &wanted,
            Changes::NONE,
        );
        sandbox.transfer(download).await?;
        Ok(Some(Self { mode: root.mode, entries, copy }))
    }

    async fn restore(&self, sandbox: &Sandbox, step: &Step, folder: &str) -> Result<(), Failure> {
        let mut missing: BTreeMap<_, _> = self.entries.iter().map(|it| (&*it.path, it)).collect();
        let mut now = Listing { entries: Vec::new(), truncated: true };
        if kind_of(sandbox, folder).await? == Some(Kind::Dir) {
            now = list(sandbox, folder).await?;
        }
        if now.truncated {
            sandbox.reset_folder(folder).await?;
            now.entries.clear();
        }
        let mut kept = HashSet::from([""]);
        for entry in &now.entries {
            if !kept.contains(entry.path.rsplit_once('/').map_or("", |(parent, _)| parent)) {
                continue;
            }
            if missing.get(&*entry.path).is_some_and(|before| is_unchanged(before, entry)) {
                missing.remove(&*entry.path);
                kept.insert(&entry.path);
            } else {
                remove(sandbox, path_of(folder, entry)).await?;
            }
        }
        let mut put_back = Vec::new();
        for entry in missing.into_values() {
            let path = path_of(folder, entry);
            let copy = self.copy.path().join(local_path(&entry.path));
            match (entry.kind, entry.target.clone()) {
                (Kind::Dir, _) => make_dir(sandbox, &path, 0o755).await?,
                (Kind::File, _) if copy.is_file() => sandbox.upload(&copy, &path).await?,
                (Kind::Symlink, Some(target)) => {
                    sandbox.call(Symlink { path, target, user: Some(ROOT.into()) }).await?
                }
                _ => continue,
            }
            put_back.push(Attributes::of(folder, entry));
        }
        attributes::apply(sandbox, step, &put_back).await
    }
}

fn is_unchanged(before: &Entry, now: &Entry) -> bool {
    // A folder's change time moves with its entries, which are compared one by one.
    let is_same_inode = (before.inode, before.changed_ns) == (now.inode, now.changed_ns);
    (before.kind, before.mode) == (now.kind, now.mode) && (now.kind == Kind::Dir || is_same_inode)
}

async fn list(sandbox: &Sandbox, folder: &str) -> Result<Listing, Failure> {
    sandbox.transfer(sandbox.environment.list(folder, Some(ROOT), MAX_ENTRIES, &|_| true)).await
}

async fn kind_of(sandbox: &Sandbox, path: &str) -> Result<Option<Kind>, Failure> {
    let stat = Stat { no_follow: true, user: Some(ROOT.into()), ..Stat::new(path) };
    Ok(sandbox.call(stat).await?.map(|found| found.kind))
}

async fn make_dir(sandbox: &Sandbox, path: &str, mode: u32) -> Result<(), Failure> {
    sandbox.call(MakeDir { path: path.into(), mode: Some(mode), user: Some(ROOT.into()) }).await
}

async fn remove(sandbox: &Sandbox, path: String) -> Result<(), Failure> {
    sandbox.call_guest_for_files(Clear { path }).await
}
