//! The container's mounts.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

pub struct Mount {
    pub path: PathBuf,
    pub is_read_only: bool,
    /// It lays a writable layer over an image.
    pub is_overlay: bool,
}

/// The mounts in the order in which they were made.
pub fn list() -> Vec<Mount> {
    let table = std::fs::read("/proc/self/mounts").unwrap_or_default();
    let mount = |line: &[u8]| {
        let [_, path, kind, options, ..] = Vec::from_iter(line.split(|it| *it == b' '))[..] else {
            return None;
        };
        Some(Mount {
            path: unescape(path),
            is_read_only: options.split(|it| *it == b',').any(|option| option == b"ro"),
            is_overlay: matches!(kind, b"overlay" | b"fuse.fuse-overlayfs"),
        })
    };
    table.split(|it| *it == b'\n').filter_map(mount).collect()
}

/// The kernel writes a space as `\040`.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|it| *it == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(part.len().min(3));
        path.extend(str::from_utf8(digits).ok().and_then(|it| u8::from_str_radix(it, 8).ok()));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}
