//! SHA-256 hashes that identify agents, tasks and images. They are the same on every platform.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use sha2::{Digest, Sha256};

/// The hash of some bytes, in hexadecimal.
pub fn of_bytes(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// Hashes a folder: the paths and contents of its files, and the targets of its links. Modes, times
/// and empty folders do not affect the hash.
pub fn of_tree(root: &Path) -> Result<String> {
    of_entries(root, |_| true)
}

/// Hashes a task's own files. Other things in its folder, such as results and caches, do not affect
/// the hash.
pub fn of_task(root: &Path) -> Result<String> {
    const PARTS: [&str; 6] =
        ["task.toml", "instruction.md", "environment", "tests", "solution", "steps"];
    const IGNORED: [&str; 3] = [".DS_Store", "__pycache__", ".pytest_cache"];
    of_entries(root, |entry| {
        let is_among = |names: &[&str]| names.iter().any(|name| entry.file_name() == *name);
        if entry.depth() == 1 { is_among(&PARTS) } else { !is_among(&IGNORED) }
    })
}

fn of_entries(root: &Path, include: impl Fn(&walkdir::DirEntry) -> bool) -> Result<String> {
    let mut tree = Sha256::new();
    for entry in walk(root).filter_entry(include) {
        let entry = entry?;
        let mut content = Sha256::new();
        let kind = if entry.file_type().is_symlink() {
            content.update(fs_err::read_link(entry.path())?.as_os_str().as_bytes());
            b"link"
        } else if entry.file_type().is_file() {
            io::copy(&mut fs_err::File::open(entry.path())?, &mut content)?;
            b"file"
        } else {
            continue;
        };
        tree.update(entry.path().strip_prefix(root)?.as_os_str().as_bytes());
        tree.update([b"\0".as_slice(), kind, &content.finalize()].concat());
    }
    Ok(format!("{:x}", tree.finalize()))
}

/// Hashes a build context. Unlike in [`of_tree`], empty folders affect the hash, and so do the
/// permission bits in the mask `modes`.
pub fn of_context(root: &Path, modes: u32) -> Result<String> {
    let mut context = Sha256::new_with_prefix(of_tree(root)?);
    for entry in walk(root) {
        let entry = entry?;
        context.update(entry.file_name().as_bytes());
        context.update((entry.metadata()?.mode() & modes).to_be_bytes());
    }
    Ok(format!("{:x}", context.finalize()))
}

fn walk(root: &Path) -> walkdir::IntoIter {
    walkdir::WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter()
}
