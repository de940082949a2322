//! Writes `changed-files.json`, from which `drydock view` shows what an agent changed.
//!
//! It is small and redacted, and nothing is graded from it. [`super::changes`] keeps the exact bytes.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drydock_core::{CHANGED_FILES, ChangedFile, ChangedFiles, FileChange, OrLog, secret};
use drydock_guest::{Change, ChangeKind, ListChanges, ReadParts, Removed};
use drydock_sandbox::Sandbox;

/// No more of the guest's list than this is asked for.
const MAX_CHANGES: usize = 50_000;
const MAX_FILES: usize = 1000;
/// A larger file is listed without its text. Half of one could hold half of a credential.
const MAX_FILE_BYTES: u64 = 64 << 10;
const MAX_TOTAL_BYTES: u64 = 512 << 10;
/// An agent can make the listing slow, and the tests wait for it.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Tools fill these folders. What is in them is listed last, and without its text.
const GENERATED: [&str; 8] = [
    "/.git/",
    "/.cache/",
    "/.venv/",
    "/__pycache__/",
    "/node_modules/",
    "/site-packages/",
    "/dist-packages/",
    "/var/lib/",
];

/// Saves the list in `folder`. The guest is asked for it, unless it is `known`. A trial goes on without it.
pub async fn save(sandbox: &Sandbox, known: Option<&[Change]>, folder: &Path) {
    let work = async {
        let changed = match known {
            Some(changes) => describe(sandbox, changes).await?,
            None => describe(sandbox, &list(sandbox).await?).await?,
        };
        anyhow::Ok(fs_err::write(folder.join(CHANGED_FILES), serde_json::to_vec(&changed)?)?)
    };
    let saved = tokio::time::timeout(TIMEOUT, work).await.context("it took too long");
    saved.and_then(|saved| saved).or_log("listing the files that the agent changed");
}

async fn list(sandbox: &Sandbox) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    loop {
        let page = sandbox.call_guest(ListChanges { offset: changes.len() }).await?;
        let is_empty = page.changes.is_empty();
        changes.extend(page.changes);
        if is_empty || changes.len() >= page.total.min(MAX_CHANGES) {
            return Ok(changes);
        }
    }
}

async fn describe(sandbox: &Sandbox, changes: &[Change]) -> Result<ChangedFiles> {
    let mut files = Vec::from_iter(changes.iter().flat_map(files_of).take(MAX_CHANGES));
    let is_generated = |path: &str| GENERATED.iter().any(|folder| path.contains(folder));
    files.sort_by_cached_key(|ChangedFile { path, .. }| {
        (is_generated(path), !Path::new(path).starts_with(&sandbox.workdir), path.clone())
    });
    let left_out = files.len().saturating_sub(MAX_FILES);
    files.truncate(MAX_FILES);

    let mut room = MAX_TOTAL_BYTES;
    let mut wanted = Vec::new();
    for file in files.iter_mut().filter(|file| !is_generated(&file.path)) {
        if let Some(size) = file.size.filter(|size| *size <= MAX_FILE_BYTES.min(room)) {
            room -= size;
            wanted.push((file, size as usize));
        }
    }
    let parts = wanted.iter().filter(|(_, size)| *size > 0);
    let parts = Vec::from_iter(parts.map(|(file, size)| (file.path.clone(), 0, *size)));
    let bytes = if parts.is_empty() {
        Vec::new()
    } else {
        sandbox.call_guest(ReadParts { parts }).await?.0
    };
    ensure!(bytes.len() as u64 == MAX_TOTAL_BYTES - room, "the guest sent other bytes");
    let mut rest = bytes.as_slice();
    for (file, size) in wanted {
        let content;
        (content, rest) = rest.split_at(size);
        file.text = str::from_utf8(content).ok().filter(|it| !it.contains('\0')).map(String::from);
    }

    for ChangedFile { path, target, text, .. } in &mut files {
        for text in [path].into_iter().chain(target).chain(text) {
            *text = secret::redact(text).into_owned();
        }
    }
    Ok(ChangedFiles { files, left_out })
}

/// The lines for one change. A folder has a line only for each entry that it is known to have lost.
fn files_of(Change { path, kind, is_new, .. }: &Change) -> Vec<ChangedFile> {
    let file = |path, change| ChangedFile { path, change, size: None, target: None, text: None };
    let own = file(path.clone(), if *is_new { FileChange::Added } else { FileChange::Written });
    match kind {
        ChangeKind::File { size } => vec![ChangedFile { size: Some(*size), ..own }],
        ChangeKind::Link { target } => vec![ChangedFile { target: Some(target.clone()), ..own }],
        ChangeKind::Pipe => vec![own],
        ChangeKind::Folder { removed: Removed::Names(names) } => {
            let folder = path.trim_end_matches('/');
            names.iter().map(|name| file(format!("{folder}/{name}"), FileChange::Removed)).collect()
        }
        ChangeKind::Folder { removed: Removed::AllBut(_) } => Vec::new(),
    }
}
