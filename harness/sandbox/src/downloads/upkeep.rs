//! Lists, checks and prunes the cache.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::record::Record;
use super::store::{FILES, Listed, PARTIAL, RECORDS, Store, read_record};

/// What the download cache holds.
#[derive(Serialize)]
pub struct CacheContents {
    /// Its folder.
    pub path: PathBuf,
    /// The size of its files.
    pub bytes: u64,
    /// The size past which it takes no more.
    pub limit_bytes: u64,
    /// Its records, by their tasks' names.
    pub records: Vec<RecordSummary>,
}

/// One task's record.
#[derive(Serialize)]
pub struct RecordSummary {
    /// The task's name when it was recorded.
    pub task: String,
    /// The task's hash and the processor.
    pub id: String,
    /// The hash of the rebuilt images that it is for, unless it is the task's original record.
    pub images: Option<String>,
    /// How many answers it has.
    pub answers: usize,
    /// Their size. Tasks share files, so the cache may be smaller than its records together.
    pub bytes: u64,
    /// The whole days since a job last used it.
    pub unused_days: u64,
}

/// What [`prune_cache`] removed.
pub struct Pruned {
    /// How many records.
    pub records: usize,
    /// How much space that freed.
    pub bytes: u64,
}

/// Lists the user's download cache.
pub fn list_cache() -> Result<CacheContents> {
    let store = Store::of_user()?;
    let mut records = Vec::new();
    for (listed, record) in records_in(&store) {
        let record = record?;
        let id = listed.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        if !record.answers.is_empty() {
            records.push(RecordSummary {
                answers: record.answers.len(),
                bytes: record.answers.values().map(|answer| answer.bytes).sum(),
                unused_days: listed.age.as_secs() / 86_400,
                images: record.images.into_iter().find(|images| id.ends_with(images)),
                task: record.task,
                id,
            });
        }
    }
    records.sort_by(|a, b| a.task.cmp(&b.task));
    let bytes = store.list(FILES).iter().map(|file| file.bytes).sum();
    Ok(CacheContents { path: store.root, bytes, limit_bytes: store.limit_bytes, records })
}

/// Checks the hash of every file that a record names. Returns a line for each fault.
pub fn verify_cache() -> Result<Vec<String>> {
    let store = Store::of_user()?;
    let mut intact = BTreeSet::new();
    let mut faults = Vec::new();
    for (_, record) in records_in(&store) {
        let Ok(record) = record.map_err(|error| faults.push(format!("{error:#}"))) else {
            continue;
        };
        for (key, answer) in record.answers {
            if intact.contains(&answer.sha256) || store.is_intact(&answer.sha256) {
                intact.insert(answer.sha256);
            } else {
                faults.push(format!(
                    "{}: the copy of {} is missing or damaged; `drydock fetch` on the task repairs it",
                    record.task, key.url
                ));
            }
        }
    }
    Ok(faults)
}

/// Removes the records that no job has used for `unused`, and every file that no record names.
pub fn prune_cache(unused: Duration) -> Result<Pruned> {
    let store = Store::of_user()?;
    let _lock = store.lock_for_removal()?;
    let mut pruned = Pruned { records: 0, bytes: 0 };
    let mut needed = BTreeSet::new();
    for (listed, record) in records_in(&store) {
        if listed.age >= unused {
            fs_err::remove_file(listed.path)?;
            pruned.records += 1;
        } else {
            // A record that cannot be read may name any file, so then none is removed.
            needed.extend(record?.answers.values().map(|it| store.file_path(&it.sha256)));
        }
    }
    for file in store.list(FILES).into_iter().chain(store.list(PARTIAL)) {
        if !needed.contains(&file.path) {
            fs_err::remove_file(file.path)?;
            pruned.bytes += file.bytes;
        }
    }
    Ok(pruned)
}

fn records_in(store: &Store) -> impl Iterator<Item = (Listed, Result<Record>)> {
    let is_record = |listed: &Listed| listed.path.extension().is_some_and(|it| it == "json");
    store.list(RECORDS).into_iter().filter(is_record).map(|listed| {
        let record = read_record(&listed.path);
        (listed, record)
    })
}
