//! Copies a folder on this machine, and rewrites its files on the way.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use drydock_bridge::Rewrite;
use drydock_core::secret::Stream;

/// Passes a file through `stream`, which seals or unseals it.
pub fn rewrite(mut stream: Stream) -> Rewrite {
    Box::new(move |chunk, is_last| stream.push(chunk, is_last))
}

/// Copies the folders and regular files in `from` to `to`. No link is followed or copied, and a file
/// that is in `to` already stays.
pub fn copy_files(
    from: &Path,
    to: &Path,
    rewriter: impl Fn(&Path) -> Option<Rewrite>,
) -> Result<()> {
    let mut buffer = vec![0; 256 << 10];
    for entry in walkdir::WalkDir::new(from).min_depth(1) {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            fs_err::create_dir_all(&copy)?;
        }
        if !entry.file_type().is_file() || copy.symlink_metadata().is_ok() {
            continue;
        }
        let mut source = fs_err::File::open(entry.path())?;
        let mut file = fs_err::File::create_new(&copy)?;
        let mut permissions = file.metadata()?.permissions();
        permissions.set_mode(permissions.mode() | source.metadata()?.permissions().mode() & 0o111);
        file.set_permissions(permissions)?;
        let mut rewrite = rewriter(&copy);
        loop {
            let length = source.read(&mut buffer)?;
            match &mut rewrite {
                Some(rewrite) => file.write_all(&rewrite(&buffer[..length], length == 0))?,
                None => file.write_all(&buffer[..length])?,
            }
            if length == 0 {
                break;
            }
        }
    }
    Ok(())
}
