//! Reads the start of a download's files in batches, so that small files do not each wait for a
//! round trip.

use std::path::PathBuf;

use futures_util::{Stream, StreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use crate::{Chunk, Entry, Environment, ReadFiles};

/// How much of each file is read ahead.
const START_BYTES: usize = 64 << 10;
/// A batch ends at this many files or bytes.
const BATCH_FILES: usize = 128;
const BATCH_BYTES: u64 = 512 << 10;
/// With more than one, the environment goes on reading while this machine writes.
const BATCHES_AT_ONCE: usize = 4;

/// A regular file to download.
pub(super) struct RemoteFile {
    pub(super) path: String,
    pub(super) local: PathBuf,
    pub(super) entry: Entry,
    /// Its first bytes, if they have been read.
    pub(super) start: Option<Chunk>,
}

/// Gives all of `files`, in order, each with its start if that could be read. Whoever reads the
/// others learns why not.
pub(super) fn read_ahead(
    environment: Environment,
    files: Vec<RemoteFile>,
    user: Option<String>,
) -> impl Stream<Item = RemoteFile> {
    let reads = stream::iter(batches(files)).map(move |mut batch| {
        let paths = batch.iter().map(|file| file.path.clone()).collect();
        let read = ReadFiles { paths, length: Some(START_BYTES), user: user.clone() };
        let environment = environment.clone();
        // In a task of its own, the call goes on while the stream is not polled.
        let starts =
            AbortOnDropHandle::new(tokio::spawn(async move { environment.call(read).await }));
        async move {
            let starts = starts.await.into_iter().flatten().flatten();
            for (file, start) in batch.iter_mut().zip(starts) {
                file.start = Some(start);
            }
            batch
        }
    });
    reads.buffered(BATCHES_AT_ONCE).flat_map(stream::iter)
}

fn batches(files: Vec<RemoteFile>) -> Vec<Vec<RemoteFile>> {
    let mut batches: Vec<Vec<RemoteFile>> = Vec::new();
    let mut bytes = 0;
    for file in files {
        let size = file.entry.size.min(START_BYTES as u64);
        bytes += size;
        match batches.last_mut() {
            Some(batch) if batch.len() < BATCH_FILES && bytes <= BATCH_BYTES => batch.push(file),
            _ => {
                batches.push(vec![file]);
                bytes = size;
            }
        }
    }
    batches
}
