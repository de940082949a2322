//! What an agent changed in its task container: saving that, and making it again in a fresh one.
//!
//! The saved form is two sealed files: the list of changes, and the files' contents one after
//! another. So no name, mode or link of the agent's is ever made on this machine.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use drydock_core::secret::{Redactions, Sealer, Stream};
use drydock_core::{CHANGES_FOLDER, Cause, Failure};
use drydock_guest::{
    ApplyChanges, Change, ChangeKind, ListChanges, MAX_CHANGES, ReadParts, Running,
};
use drydock_sandbox::Sandbox;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

const INDEX_FILE: &str = "index.json";
const CONTENTS_FILE: &str = "contents.bin";
/// The most that is kept with a trial.
const MAX_KEPT_BYTES: u64 = 100 << 20;
const MAX_KEPT_CHANGES: usize = 50_000;
/// Of more than that, the smallest files are still read before the tests, which may change them.
const EARLY_BYTES: u64 = 16 << 20;
/// The most that is read afterwards, if the tests have to run again.
const LATE_BYTES: u64 = 4 << 30;
/// The most in one call to the guest.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_PARTS: usize = 500;

/// The changes that an agent had made when the tests began.
pub struct Changes {
    pub list: Vec<Change>,
    pub running: Running,
    stores: Vec<Store>,
}

#[derive(Serialize, Deserialize)]
struct Index {
    changes: Vec<Change>,
    running: Running,
}

/// The contents of some of the files.
struct Store {
    folder: PathBuf,
    /// Their places in the list, in the order of their contents.
    files: Vec<usize>,
    _scratch: Option<TempDir>,
}

impl Changes {
    /// Takes the changes from `sandbox`. They are kept in `trial_folder`, if there is one and they
    /// are within the limits.
    pub async fn save(sandbox: &Sandbox, trial_folder: Option<&Path>) -> Result<Self, Failure> {
        let first = sandbox.call_guest_for_files(ListChanges { offset: 0 }).await?;
        let mut index = Index { changes: first.changes, running: first.running };
        while index.changes.len() < first.total {
            let page = sandbox.call_guest(ListChanges { offset: index.changes.len() }).await?;
            index.changes.extend(page.changes);
        }
        let bytes = index.changes.iter().map(Change::size).fold(0, u64::saturating_add);
        let fits = bytes <= MAX_KEPT_BYTES && index.changes.len() <= MAX_KEPT_CHANGES;
        let store = match trial_folder.filter(|_| fits) {
            Some(folder) => Store::whole(folder.join(CHANGES_FOLDER), &index.changes),
            None => Store::smallest(&index.changes, files(&index.changes), EARLY_BYTES)?,
        };
        fs_err::create_dir_all(&store.folder)?;
        let sealer = Sealer::new();
        store.download(sandbox, &index.changes, sealer.as_ref().map(Sealer::file)).await?;
        let json = serde_json::to_vec(&index).map_err(anyhow::Error::from)?;
        let sealed = pass(json, &mut sealer.as_ref().map(Sealer::file), true);
        fs_err::write(store.folder.join(INDEX_FILE), sealed)?;
        sealer.map_or(Ok(()), |sealer| sealer.finish(&store.folder))?;
        Ok(Self { list: index.changes, running: index.running, stores: vec![store] })
    }

    /// Reads the changes that were kept in `trial_folder`, if any were.
    pub fn load(trial_folder: &Path) -> Result<Option<Self>> {
        let folder = trial_folder.join(CHANGES_FOLDER);
        let file = folder.join(INDEX_FILE);
        if !file.exists() {
            return Ok(None);
        }
        let json = pass(fs_err::read(&file)?, &mut unsealing(&folder)?, true);
        let Index { changes, running } = serde_json::from_slice(&json)
            .with_context(|| format!("{} is damaged", file.display()))?;
        Ok(Some(Self { stores: vec![Store::whole(folder, &changes)], list: changes, running }))
    }

    /// Whether there were more changes than the guest lists.
    pub fn is_cut_short(&self) -> bool {
        self.list.len() > MAX_CHANGES
    }

    /// Reads the files that [`Self::save`] left in `sandbox`.
    pub async fn fetch_rest(&mut self, sandbox: &Sandbox) -> Result<(), Failure> {
        let mut rest = files(&self.list);
        rest.retain(|file| self.stores.iter().all(|it| it.files.binary_search(file).is_err()));
        if !rest.is_empty() {
            let store = Store::smallest(&self.list, rest, LATE_BYTES)?;
            let sealer = Sealer::new();
            store.download(sandbox, &self.list, sealer.as_ref().map(Sealer::file)).await?;
            sealer.map_or(Ok(()), |sealer| sealer.finish(&store.folder))?;
            self.stores.push(store);
        }
        Ok(())
    }

    /// Makes those changes in `sandbox` that are `wanted`, by their places in the list. Returns
    /// examples of the paths that this removed.
    pub async fn apply(&self, sandbox: &Sandbox, wanted: &[bool]) -> Result<Vec<String>, Failure> {
        let mut batch =
            Batch { sandbox, call: ApplyChanges::default(), bytes: 0, removed: Vec::new() };
        for (change, _) in self.list.iter().zip(wanted).filter(|(_, is_wanted)| **is_wanted) {
            if !matches!(change.kind, ChangeKind::File { .. }) {
                batch.push(change, 0, Vec::new()).await?;
            }
        }
        for store in &self.stores {
            let mut contents = Contents::open(&store.folder)?;
            for &file in &store.files {
                for (offset, length) in parts(self.list[file].size()) {
                    let bytes = contents.take(length)?;
                    if wanted[file] {
                        batch.push(&self.list[file], offset, bytes).await?;
                    }
                }
            }
        }
        batch.send().await?;
        Ok(batch.removed)
    }
}

impl Store {
    fn whole(folder: PathBuf, list: &[Change]) -> Self {
        Self { folder, files: files(list), _scratch: None }
    }

    /// A temporary store for as many of `files` as fit in `room`.
    fn smallest(list: &[Change], mut files: Vec<usize>, mut room: u64) -> Result<Self> {
        files.sort_by_key(|file| list[*file].size());
        files.retain(|file| room.checked_sub(list[*file].size()).map(|left| room = left).is_some());
        files.sort_unstable();
        let scratch = tempfile::tempdir()?;
        Ok(Self { folder: scratch.path().to_owned(), files, _scratch: Some(scratch) })
    }

    async fn download(
        &self,
        sandbox: &Sandbox,
        list: &[Change],
        mut seal: Option<Stream>,
    ) -> Result<(), Failure> {
        let mut output = fs_err::File::create(self.folder.join(CONTENTS_FILE))?;
        let mut reads = vec![(ReadParts::default(), 0)];
        for Change { path, kind, .. } in self.files.iter().map(|file| &list[*file]) {
            let ChangeKind::File { size: size @ 1.. } = *kind else { continue };
            for (offset, length) in parts(size) {
                match reads.last_mut() {
                    Some((read, bytes))
                        if *bytes < BATCH_BYTES && read.parts.len() < BATCH_PARTS =>
                    {
                        read.parts.push((path.clone(), offset, length));
                        *bytes += length;
                    }
                    _ => reads
                        .push((ReadParts { parts: vec![(path.clone(), offset, length)] }, length)),
                }
            }
        }
        for (read, length) in reads.into_iter().filter(|(_, length)| *length > 0) {
            let data = sandbox.call_guest(read).await?;
            if data.len() != length {
                return Err(Cause::ContainerBroken.because("its files could not be read"));
            }
            output.write_all(&pass(data.0, &mut seal, false))?;
        }
        Ok(output.write_all(&pass(Vec::new(), &mut seal, true))?)
    }
}

/// Reads a store's contents with their true bytes.
struct Contents {
    file: fs_err::File,
    unseal: Option<Stream>,
    ready: VecDeque<u8>,
}

impl Contents {
    fn open(folder: &Path) -> Result<Self> {
        let file = fs_err::File::open(folder.join(CONTENTS_FILE))?;
        Ok(Self { file, unseal: unsealing(folder)?, ready: VecDeque::new() })
    }

    fn take(&mut self, length: usize) -> Result<Vec<u8>> {
        while self.ready.len() < length {
            let mut chunk = Vec::new();
            let is_last = (&mut self.file).take(BATCH_BYTES as u64).read_to_end(&mut chunk)? == 0;
            self.ready.extend(pass(chunk, &mut self.unseal, is_last));
            let path = self.file.path().display();
            ensure!(!is_last || self.ready.len() >= length, "{path} is damaged: it is too short");
        }
        let mut bytes = vec![0; length];
        self.ready.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

/// Changes on their way into a container.
struct Batch<'a> {
    sandbox: &'a Sandbox,
    call: ApplyChanges,
    bytes: usize,
    removed: Vec<String>,
}

impl Batch<'_> {
    async fn push(&mut self, change: &Change, offset: u64, bytes: Vec<u8>) -> Result<(), Failure> {
        self.bytes += bytes.len();
        self.call.parts.push((change.clone(), offset, bytes.into()));
        if self.bytes >= BATCH_BYTES || self.call.parts.len() >= BATCH_PARTS {
            self.send().await?;
        }
        Ok(())
    }

    async fn send(&mut self) -> Result<(), Failure> {
        self.bytes = 0;
        let applied = self.sandbox.call_guest_for_files(std::mem::take(&mut self.call)).await?;
        if applied.failures > 0 {
            tracing::warn!("{} changes could not be made in a fresh container", applied.failures);
        }
        self.removed.extend(applied.removed);
        Ok(())
    }
}

fn files(list: &[Change]) -> Vec<usize> {
    (0..list.len()).filter(|place| matches!(list[*place].kind, ChangeKind::File { .. })).collect()
}

/// The offset and the length of each part of a file. An empty file has one.
fn parts(size: u64) -> impl Iterator<Item = (u64, usize)> {
    let offsets = (0..size.max(1)).step_by(BATCH_BYTES);
    offsets.map(move |offset| (offset, (size - offset).min(BATCH_BYTES as u64) as usize))
}

fn unsealing(folder: &Path) -> Result<Option<Stream>> {
    let unsealer = Redactions::load(folder)?.as_ref().map(Redactions::unsealer).transpose()?;
    Ok(unsealer.map(|unsealer| unsealer.file()))
}

fn pass(bytes: Vec<u8>, stream: &mut Option<Stream>, is_last: bool) -> Vec<u8> {
    match stream {
        Some(stream) => stream.push(&bytes, is_last),
        None => bytes,
    }
}
