//! Lists the folders that users fill by hand.

use std::path::{Path, PathBuf};

/// The entries of `folder`, sorted, without hidden ones or the `__MACOSX` of Finder's ZIPs.
pub fn visible_entries(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let name = entry?.file_name();
        if !name.as_encoded_bytes().starts_with(b".") && name != "__MACOSX" {
            paths.push(folder.join(name));
        }
    }
    paths.sort();
    Ok(paths)
}
