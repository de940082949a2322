//! Fuzzes the listing that a container gives for a folder that drydock downloads.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use drydock_bridge::{
    Allowance, Backend, Chunk, Entry, Environment, Error, ErrorKind, Kind, Listing, ReadFile,
    ReadFiles, Reply, Request, Result,
};
use futures_util::future::BoxFuture;

use crate::support::{block_on, entry};

const ALLOWANCE: Allowance = Allowance { bytes: 200, entries: 12 };
/// The download goes this many levels down in a temporary folder. A listing with more `..` than
/// that is skipped, so even a download that escapes stays inside the temporary folder.
const DEPTH: usize = 4;

/// Checks that no file or link leads outside the folder, that the allowance holds, and that no
/// listing makes the download fail.
///
/// Each line is a kind (`d`, `f`, `l` or any other), a path and, after a space, a link's target.
pub fn check(listing: &[u8]) {
    let listing = String::from_utf8_lossy(listing);
    if listing.matches("..").count() > DEPTH {
        return;
    }
    let temporary = tempfile::tempdir().expect("a temporary folder");
    let root = temporary.path().canonicalize().expect("a real path");
    let local = root.join(["n"; DEPTH].join("/")).join("local");
    let rooted = |path: &str| match path.starts_with('/') {
        true => format!("{}{path}", root.display()),
        false => path.to_owned(),
    };
    let entries = listing.lines().filter_map(|line| {
        let (kind, rest) = line.split_at_checked(1)?;
        let kinds = [("d", Kind::Dir), ("f", Kind::File), ("l", Kind::Symlink)];
        let kind = kinds.iter().find(|(name, _)| *name == kind).map_or(Kind::Other, |it| it.1);
        let mut paths = rest.splitn(2, ' ').map(rooted);
        Some(entry(paths.next()?, kind, 0o7777 >> (line.len() % 12), paths.next()))
    });
    let (container, remote) = (Environment::new(Container(entries.collect())), rooted("/app"));
    let mut left = ALLOWANCE;
    block_on(container.download(&remote, &local, None, &mut left, &|_| true))
        .expect("only a lost container or the host's disk fails a download");
    let (bytes, entries) = check_and_count(&root, &local);
    assert_eq!(bytes, ALLOWANCE.bytes - left.bytes);
    assert!(entries <= ALLOWANCE.entries - left.entries);
}

/// Checks all that is under `root`, and counts the bytes and entries in `local`.
fn check_and_count(root: &Path, local: &Path) -> (u64, usize) {
    let (mut bytes, mut entries) = (0, 0);
    for found in walkdir::WalkDir::new(root) {
        let path = &found.expect("a readable folder").into_path();
        if local.starts_with(path) {
            continue;
        }
        assert!(path.starts_with(local), "{path:?} is outside");
        entries += 1;
        let metadata = path.symlink_metadata().expect("a listed path");
        if metadata.is_file() {
            bytes += metadata.len();
            assert_eq!(metadata.permissions().mode() & 0o7022, 0, "the mode of {path:?}");
        } else if let Ok(target) = fs::read_link(path) {
            // A link may lead to nothing yet, so take as much of its target as exists.
            let target = path.with_file_name(target);
            let reached = target.ancestors().find_map(|start| start.canonicalize().ok());
            assert!(reached.is_some_and(|it| it.starts_with(local)), "{path:?} points outside");
        }
    }
    (bytes, entries)
}

/// A container whose folder has these entries. The last letter of a file's name decides how it
/// reads: `e` gives empty chunks for ever, `z` gives data for ever, and `x` fails.
struct Container(Vec<Entry>);

impl Backend for Container {
    fn request(&self, request: Request) -> BoxFuture<'_, Result<Reply>> {
        let read = |path: &str| match path.chars().last() {
            Some('e') => Some(Chunk::default()),
            Some('z') => Some(Chunk { data: "z".repeat(70).into(), eof: false }),
            Some('x') => None,
            _ => Some(Chunk { data: "content".into(), eof: true }),
        };
        let refused = || Error::new(ErrorKind::PermissionDenied, "refused");
        Box::pin(std::future::ready(match request {
            Request::Stat(stat) => Ok(Reply::Stat(Some(entry(stat.path, Kind::Dir, 0, None)))),
            Request::Walk(_) => {
                Ok(Reply::Walk(Listing { entries: self.0.clone(), truncated: false }))
            }
            Request::ReadFiles(ReadFiles { paths, .. }) => {
                Ok(Reply::ReadFiles(paths.iter().map_while(|path| read(path)).collect()))
            }
            Request::ReadFile(ReadFile { path, .. }) => {
                read(&path).map(Reply::ReadFile).ok_or_else(refused)
            }
            _ => Err(refused()),
        }))
    }
}
