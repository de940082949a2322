//! Copies files and folders between this machine and an environment, in chunks.

mod download;
mod read_ahead;
mod upload;

use std::io;
use std::path::{Path, PathBuf};

pub use self::download::{Allowance, Downloaded, Skipped};
use crate::{Error, ErrorKind};

const CHUNK_BYTES: usize = 512 << 10;

/// Changes one file's content on its way. It gets each chunk and whether that is the last, and
/// returns what to write.
pub type Rewrite = Box<dyn FnMut(&[u8], bool) -> Vec<u8> + Send>;

/// Gives the [`Rewrite`] for the file that has this path on this machine, if it needs one.
pub type Rewriter<'a> = &'a (dyn Fn(&Path) -> Option<Rewrite> + Sync);

/// Changes a relative path, or a link's target, on its way.
pub type Renamer<'a> = &'a (dyn Fn(&Path) -> PathBuf + Sync);

/// How files change on their way.
#[derive(Clone, Copy)]
pub struct Changes<'a> {
    /// Changes what they hold.
    pub content: Rewriter<'a>,
    /// Changes their names, and the targets of links.
    pub names: Renamer<'a>,
}

impl Changes<'_> {
    /// Nothing changes.
    pub const NONE: Self = Self { content: &|_| None, names: &Path::to_owned };
}

/// 755 for an executable, and 644 for anything else.
fn safe_mode(mode: u32) -> u32 {
    if mode & 0o111 == 0 { 0o644 } else { 0o755 }
}

/// Marks an error about `path` as a fault of this machine.
fn local_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error { kind: ErrorKind::Own, ..Error::io(path.display(), &error) }
}
