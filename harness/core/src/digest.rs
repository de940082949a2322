//! SHA-256 identities, the same on every platform.

use std::{
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
};

use anyhow::Result;
use sha2::{Digest, Sha256};

/// The hash of some bytes, in hexadecimal.
pub fn of_bytes(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// The hash of a folder: the paths and contents of its files, and where its links point.
/// Modes, times and empty folders do not count.
pub fn of_tree(root: &Path) -> Result<String> {
    of_part(root, |_| true)
}

/// The hash of a task. What else its folder collects, such as results, does not change it.
pub fn of_task(root: &Path) -> Result<String> {
    const PARTS: [&str; 6] =
        ["task.toml", "instruction.md", "environment", "tests", "solution", "steps"];
    const LITTER: [&str; 3] = [".DS_Store", "__pycache__", ".pytest_cache"];
    of_part(root, |entry| {
        let is_among = |names: &[&str]| names.iter().any(|name| entry.file_name() == *name);
        if entry.depth() == 1 { is_among(&PARTS) } else { !is_among(&LITTER) }
    })
}

fn of_part(root: &Path, counts: impl Fn(&walkdir::DirEntry) -> bool) -> Result<String> {
    let mut tree = Sha256::new();
    for entry in walkdir::WalkDir::new(root)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(counts)
    {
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

/// The hash of a build context, where empty folders and these bits of the `modes` do count.
pub fn of_context(root: &Path, modes: u32) -> Result<String> {
    let mut context = Sha256::new_with_prefix(of_tree(root)?);
    for entry in walkdir::WalkDir::new(root).min_depth(1).sort_by_file_name() {
        let entry = entry?;
        context.update(entry.file_name().as_bytes());
        context.update((entry.metadata()?.mode() & modes).to_be_bytes());
    }
    Ok(format!("{:x}", context.finalize()))
}
