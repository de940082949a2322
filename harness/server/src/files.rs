//! Lists a trial's files, and sends one in a form that a browser will not run.
//!
//! Files are sent as they are stored. So a secret that was sealed in one stays a marker.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use drydock_core::{CHANGED_FILES, ChangedFiles};
use serde::Serialize;
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use crate::error::ApiError;
use crate::folder::{folders_in, open_within, subfolder};

const MAX_ENTRIES: usize = 5000;
const MAX_CHANGED_FILES_BYTES: u64 = 32 << 20;
/// How much of a file shows whether it is text.
const SAMPLE_BYTES: usize = 4096;
const CHUNK_BYTES: usize = 64 << 10;
const TEXT: &str = "text/plain; charset=utf-8";
const BYTES: &str = "application/octet-stream";

#[derive(Default, Serialize)]
pub struct Listing {
    files: Vec<Entry>,
    /// The trial has more files than are listed.
    is_cut_short: bool,
    /// What its agent changed, if that was recorded.
    changed: Option<ChangedFiles>,
}

#[derive(Serialize)]
struct Entry {
    /// From the trial's folder.
    path: String,
    /// Only a regular file has one, and only such a file can be opened.
    size: Option<u64>,
    /// What it holds, if it is a symbolic link.
    target: Option<String>,
}

/// All but the folders below `trial`. If there are too many, the deepest are left out.
pub fn list(trial: &Path) -> Listing {
    let mut listing = Listing { changed: changed_files(trial), ..Listing::default() };
    let mut folders = VecDeque::from([trial.to_owned()]);
    let mut room = MAX_ENTRIES;
    while let Some(folder) = folders.pop_front() {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten().take(room) {
            room -= 1;
            let (Ok(found), path) = (entry.metadata(), entry.path()) else { continue };
            if found.is_dir() {
                folders.push_back(path);
                continue;
            }
            let text = |path: &Path| path.to_string_lossy().into_owned();
            listing.files.push(Entry {
                path: text(path.strip_prefix(trial).unwrap_or(&path)),
                size: found.is_file().then_some(found.len()),
                target: path.read_link().ok().as_deref().map(text),
            });
        }
    }
    listing.files.sort_by(|a, b| a.path.cmp(&b.path));
    Listing { is_cut_short: room == 0, ..listing }
}

/// A task of several steps has a list for each, and the latest has the changes of them all.
fn changed_files(trial: &Path) -> Option<ChangedFiles> {
    let steps = subfolder(trial, "steps").into_iter().flat_map(|it| folders_in(&it));
    let paths = steps.map(|step| format!("steps/{step}/{CHANGED_FILES}"));
    let lists = paths.chain([CHANGED_FILES.to_owned()]).flat_map(|path| open_within(trial, &path));
    let latest = lists.max_by_key(|file| file.metadata().and_then(|it| it.modified()).ok())?;
    serde_json::from_reader(BufReader::new(latest.take(MAX_CHANGED_FILES_BYTES))).ok()
}

/// Streams `file`, as far as it has been written by now.
pub fn send(file: File) -> Result<Response, ApiError> {
    let size = file.metadata()?.len();
    let mut sample = vec![0; SAMPLE_BYTES];
    let length = file.read_at(&mut sample, 0)?;
    let content = tokio::fs::File::from_std(file).take(size);
    let body = Body::from_stream(ReaderStream::with_capacity(content, CHUNK_BYTES));
    Ok(([(header::CONTENT_LENGTH, size)], inert(&sample[..length], body)).into_response())
}

/// An answer whose type goes by how its content begins, and never by a name. HTML and SVG are text.
pub fn inert(start: &[u8], body: Body) -> Response {
    let start = &start[..start.len().min(SAMPLE_BYTES)];
    let kind = match start {
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
        _ if start.contains(&0) => BYTES,
        _ => TEXT,
    };
    let disposition = if kind == BYTES { "attachment" } else { "inline" };
    ([(header::CONTENT_TYPE, kind), (header::CONTENT_DISPOSITION, disposition)], body)
        .into_response()
}
