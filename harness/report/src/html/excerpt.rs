//! The two ends of a text that may be of any size.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use drydock_core::OrLog;
use rustix::fs::{Mode, OFlags, open, openat};

/// `text`, without its middle if it is over `limit` bytes.
pub fn of_text(text: String, limit: usize) -> String {
    if text.len() <= limit {
        return text;
    }
    let (bytes, half) = (text.as_bytes(), limit / 2);
    join(&bytes[..half], (bytes.len() - 2 * half) as u64, &bytes[bytes.len() - half..])
}

/// Like [`of_text`] for the file `folder/name`, if that is a regular file and not empty. A
/// container wrote this folder, so links are not followed and pipes are not waited on.
pub fn of_file(folder: &Path, name: &str, limit: usize) -> Option<String> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let folder = open(folder, flags | OFlags::DIRECTORY, Mode::empty()).ok()?;
    let file = File::from(openat(folder, name, flags, Mode::empty()).ok()?);
    let size = file.metadata().ok().filter(|found| found.is_file() && found.len() > 0)?.len();
    let read = |offset, length: u64| {
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, offset).or_log("reading a trial's log").map(|()| bytes)
    };
    if size <= limit as u64 {
        return Some(String::from_utf8_lossy(&read(0, size)?).into_owned());
    }
    let half = limit as u64 / 2;
    Some(join(&read(0, half)?, size - 2 * half, &read(size - half, half)?))
}

fn join(head: &[u8], left_out: u64, tail: &[u8]) -> String {
    let (head, tail) = (String::from_utf8_lossy(head), String::from_utf8_lossy(tail));
    // The cuts may have split a character.
    let (head, tail) = (head.trim_end_matches('\u{fffd}'), tail.trim_start_matches('\u{fffd}'));
    format!("{head}\n[… {left_out} bytes left out …]\n{tail}")
}
