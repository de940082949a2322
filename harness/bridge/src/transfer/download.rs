//! Copies from an environment, which is not trusted, to this machine.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write as _};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::pin::pin;

use futures_util::StreamExt;

use super::read_ahead::{RemoteFile, read_ahead};
use super::{CHUNK_BYTES, Changes, Renamer, local_error, safe_mode};
use crate::ops::*;
use crate::{Environment, ErrorKind, Operation, Result, path_encoding};

const NOT_REGULAR: &str = "it is not a regular file";

/// Chooses what a download includes, by relative path.
type Filter<'a> = &'a (dyn Fn(&str) -> bool + Sync);

/// What a download found. The paths of entries are relative to what was downloaded, so that its own
/// entry has an empty one.
#[derive(Debug, Default)]
pub struct Downloaded {
    /// What was copied, as it is in the environment.
    pub entries: Vec<Entry>,
    /// The links that were not copied, because they point outside the folder.
    pub outward_links: Vec<Entry>,
    /// Whatever else was left out or cut short.
    pub skipped: Vec<Skipped>,
}

/// How much more may be downloaded. Several downloads can share one allowance.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// Bytes of file content.
    pub bytes: u64,
    /// Files, folders and links.
    pub entries: usize,
}

/// Something that a download left out or cut short.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped {
    /// Its path in the environment.
    pub path: String,
    /// Why it was left out or cut short.
    pub reason: String,
}

impl Environment {
    /// Copies a file to `local`, or a folder's content into `local`, as `user`. `wanted` gets each
    /// path relative to `remote`, and returns false to leave it out.
    ///
    /// The environment is not trusted. Nothing is written outside `local`, and no existing file is
    /// overwritten. Modes become 644 or 755. Devices, and links that point outside the folder, are
    /// skipped.
    pub async fn download(
        &self,
        remote: &str,
        local: &Path,
        user: Option<&str>,
        allowance: &mut Allowance,
        wanted: Filter<'_>,
    ) -> Result<Vec<Skipped>> {
        let changes = Changes::NONE;
        let found = self.download_changed(remote, local, user, allowance, wanted, changes).await?;
        let links = found.outward_links.iter().map(|link| Skipped {
            path: format!("{remote}/{}", link.path),
            reason: "the link points outside the folder".to_owned(),
        });
        Ok(found.skipped.iter().cloned().chain(links).collect())
    }

    /// Like [`Self::download`], with `changes` made before anything is written. The allowance counts
    /// the bytes as they were.
    pub async fn download_changed(
        &self,
        remote: &str,
        local: &Path,
        user: Option<&str>,
        allowance: &mut Allowance,
        wanted: Filter<'_>,
        changes: Changes<'_>,
    ) -> Result<Downloaded> {
        let user = user.map(str::to_owned);
        let mut download =
            Download { environment: self, user, allowance, changes, found: Downloaded::default() };
        let stat = Stat { user: download.user.clone(), ..Stat::new(remote) };
        match download.call_or_skip(remote, stat).await? {
            Some(Some(root)) if root.kind == Kind::Dir => {
                download.found.entries.push(Entry { path: String::new(), ..root });
                download.folder(remote, local, wanted).await?
            }
            Some(Some(root)) if root.kind == Kind::File => {
                let result = local.parent().map_or(Ok(()), fs::create_dir_all);
                download.check_created(remote, local, result)?;
                let entry = Entry { path: String::new(), ..root };
                let (path, local) = (remote.into(), local.into());
                download.file(RemoteFile { path, local, entry, start: None }).await?;
            }
            Some(Some(_)) => download.skip(remote, NOT_REGULAR),
            Some(None) => download.skip(remote, "it does not exist"),
            None => {}
        }
        Ok(download.found)
    }
}

struct Download<'a> {
    environment: &'a Environment,
    user: Option<String>,
    allowance: &'a mut Allowance,
    changes: Changes<'a>,
    found: Downloaded,
}

impl Download<'_> {
    fn skip(&mut self, path: &str, reason: impl ToString) {
        // The environment chooses this text and every entry may have one, so its length is limited.
        let reason = format!("{:.500}", reason.to_string());
        self.found.skipped.push(Skipped { path: path.to_owned(), reason });
    }

    /// Calls the environment. If it refuses, `path` is recorded as skipped and the result is
    /// `None`. Only a closed environment is an error.
    async fn call_or_skip<O: Operation>(&mut self, path: &str, op: O) -> Result<Option<O::Output>> {
        let answer = self.environment.call(op).await;
        self.skip_if_refused(path, answer)
    }

    fn skip_if_refused<T>(&mut self, path: &str, answer: Result<T>) -> Result<Option<T>> {
        match answer {
            Err(error) if error.kind != ErrorKind::Closed => {
                self.skip(path, error);
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }

    /// Checks the `result` of creating `local`. The environment chose the name, so a bad name is
    /// only recorded as skipped. Any other failure is this machine's fault, and is an error.
    fn check_created<T>(
        &mut self,
        path: &str,
        local: &Path,
        result: io::Result<T>,
    ) -> Result<Option<T>> {
        match result {
            Err(error) if is_bad_name(&error) => {
                self.skip(path, error);
                Ok(None)
            }
            result => result.map(Some).map_err(local_error(local)),
        }
    }

    async fn folder(&mut self, remote: &str, local: &Path, wanted: Filter<'_>) -> Result<()> {
        if self.check_created(remote, local, fs::create_dir_all(local))?.is_none() {
            return Ok(());
        }
        let limit = self.allowance.entries;
        let listing = self.environment.list(remote, self.user.as_deref(), limit, wanted).await;
        let listing = self.skip_if_refused(remote, listing)?.unwrap_or_default();
        self.allowance.entries -= listing.entries.len();
        let rename = self.changes.names;
        // Rebuilding a path drops a trailing `/` or `/.`, which `Path` ignores but the kernel does
        // not.
        let rebuilt = |path: &Path| PathBuf::from_iter(path.components());
        let originals = listing.entries.iter().map(|it| rebuilt(&path_encoding::decode(&it.path)));
        let originals = Vec::from_iter(originals);
        let merged =
            HashSet::<_>::from_iter(originals.iter().flat_map(|it| merged_folder(it, rename)));
        // An entry's parent must be a folder that this download made, so no path goes through a
        // link.
        let mut folders = HashSet::from([PathBuf::new()]);
        let mut files = Vec::new();
        for (entry, original) in listing.entries.into_iter().zip(&originals) {
            let relative = rebuilt(&rename(original));
            let path = format!("{remote}/{}", entry.path);
            let has_name = matches!(relative.components().next_back(), Some(Component::Normal(_)));
            let has_parent = relative.parent().is_some_and(|parent| folders.contains(parent));
            if !has_name || !has_parent || merged.contains(&relative) {
                if entry.kind != Kind::Dir {
                    self.skip(&path, "its folder could not be saved");
                }
                continue;
            }
            let local = local.join(&relative);
            match (entry.kind, &entry.target) {
                (Kind::Dir, _) => {
                    if self.check_created(&path, &local, fs::create_dir(&local))?.is_some() {
                        folders.insert(relative);
                        self.found.entries.push(entry);
                    }
                }
                (Kind::Symlink, Some(target)) => {
                    let target = path_encoding::decode(target);
                    // It must stay inside both as it is written here and as it was.
                    let inside = safe_target(Path::new(remote), original, &target)
                        .and_then(|_| safe_target(Path::new(remote), &relative, &rename(&target)));
                    let Some(target) = inside else {
                        self.found.outward_links.push(entry);
                        continue;
                    };
                    if self.check_created(&path, &local, symlink(target, &local))?.is_some() {
                        self.found.entries.push(entry);
                    }
                }
                (Kind::File, _) => files.push(RemoteFile { path, local, entry, start: None }),
                _ => self.skip(&path, NOT_REGULAR),
            }
        }
        let mut files = pin!(read_ahead(self.environment.clone(), files, self.user.clone()));
        while let Some(file) = files.next().await {
            self.file(file).await?;
        }
        if listing.truncated {
            self.skip(remote, "it holds too many entries; the rest are left out");
        }
        Ok(())
    }

    async fn file(&mut self, file: RemoteFile) -> Result<()> {
        let RemoteFile { ref path, ref local, entry, mut start } = file;
        let mut options = File::options();
        let made = options.write(true).create_new(true).mode(safe_mode(entry.mode)).open(local);
        let Some(mut file) = self.check_created(path, local, made)? else { return Ok(()) };
        self.found.entries.push(entry);
        let mut rewrite = (self.changes.content)(local);
        let mut write = |chunk: &[u8], is_last| match &mut rewrite {
            Some(rewrite) => file.write_all(&rewrite(chunk, is_last)),
            None => file.write_all(chunk),
        };
        // One byte past the allowance shows that a file is too large.
        let length = self.allowance.bytes.saturating_add(1).min(CHUNK_BYTES as u64) as usize;
        let user = self.user.clone();
        let mut read = ReadFile { path: path.into(), offset: 0, length: Some(length), user };
        loop {
            let chunk = match start.take() {
                None => self.call_or_skip(path, read.clone()).await?,
                start => start,
            };
            let Some(Chunk { data, eof }) = chunk else { break };
            let kept = (data.len() as u64).min(self.allowance.bytes);
            write(&data[..kept as usize], false).map_err(local_error(local))?;
            self.allowance.bytes -= kept;
            read.offset += kept;
            if kept < data.len() as u64 {
                self.skip(path, format!("it is too large; only {} bytes are kept", read.offset));
                break;
            }
            if eof || data.is_empty() {
                break;
            }
        }
        write(&[], true).map_err(local_error(local))
    }
}

/// If `rename` replaces text that runs across a `/` of `path`, the folder in which that text begins,
/// by its new path. Making that folder would put a piece of the text on this machine.
fn merged_folder(path: &Path, rename: Renamer<'_>) -> Option<PathBuf> {
    let (renamed, parent) = (rename(path), rename(path.parent()?));
    let is_replaced = |folder: &&Path| !renamed.starts_with(folder);
    parent.ancestors().take_while(is_replaced).last().map(Path::to_owned)
}

/// The target of `link` as a relative path, or `None` if it could point outside `root`. `link` is
/// relative to `root`.
///
/// `..` is allowed only at the start, as in `../b`. In `b/..`, `b` might itself be a link, and then
/// its parent could be anywhere.
fn safe_target(root: &Path, link: &Path, target: &Path) -> Option<PathBuf> {
    let depth = link.components().count() - 1;
    let target = match target.strip_prefix(root) {
        Ok(rest) if target.is_absolute() => Path::new(&"../".repeat(depth)).join(".").join(rest),
        _ => target.to_owned(),
    };
    let parts = || target.components().filter(|part| *part != Component::CurDir);
    let levels_up = parts().take_while(|part| *part == Component::ParentDir).count();
    let only_descends = parts().skip(levels_up).all(|part| matches!(part, Component::Normal(_)));
    (only_descends && levels_up <= depth).then_some(target)
}

/// Whether creating a file failed because its name is taken, or is not valid on this filesystem.
fn is_bad_name(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    let kinds = [AlreadyExists, InvalidFilename, InvalidInput, NotFound, NotADirectory];
    kinds.contains(&error.kind())
        || matches!(error.raw_os_error(), Some(libc::EILSEQ | libc::ELOOP))
}

#[cfg(test)]
mod tests {
    use futures_util::future::BoxFuture;

    use super::*;
    use crate::{Backend, Defaults, Error, Local, Reply, Request};

    /// A fake folder with one file: its name, and the result of reading it.
    struct OneFileFolder(&'static str, Result<Chunk>);

    impl Backend for OneFileFolder {
        fn request(&self, request: Request) -> BoxFuture<'_, Result<Reply>> {
            let entry = |kind| {
                let (size, mode, inode, modified_ns, changed_ns, observed_ns) = Default::default();
                let (path, target) = (self.0.into(), None);
                Entry {
                    path,
                    kind,
                    size,
                    mode,
                    inode,
                    modified_ns,
                    changed_ns,
                    observed_ns,
                    target,
                }
            };
            Box::pin(std::future::ready(match request {
                Request::Stat(_) => Ok(Reply::Stat(Some(entry(Kind::Dir)))),
                Request::Walk(_) => {
                    Ok(Reply::Walk(Listing { entries: vec![entry(Kind::File)], truncated: false }))
                }
                Request::ReadFiles(_) => self.1.clone().map(|it| Reply::ReadFiles(vec![it])),
                _ => self.1.clone().map(Reply::ReadFile),
            }))
        }
    }

    async fn download(folder: OneFileFolder, local: &Path) -> Vec<Skipped> {
        let mut allowance = Allowance { bytes: 10, entries: 10 };
        let environment = Environment::new(folder);
        environment.download("/app", local, None, &mut allowance, &|_| true).await.unwrap()
    }

    #[tokio::test]
    async fn a_file_listed_with_a_trailing_slash_is_no_fault_of_the_host() {
        for name in ["a/", "a//", "a/."] {
            let local = tempfile::tempdir().unwrap();
            let content = Ok(Chunk { data: "x".into(), eof: true });
            assert_eq!(download(OneFileFolder(name, content), local.path()).await, []);
            assert_eq!(fs::read(local.path().join("a")).unwrap(), b"x");
        }
    }

    #[tokio::test]
    async fn only_the_start_of_a_long_refusal_is_kept() {
        let local = tempfile::tempdir().unwrap();
        let refusal = Err(Error::new(ErrorKind::Io, "x".repeat(1 << 20)));
        let skipped = download(OneFileFolder("a", refusal), local.path()).await;
        assert_eq!(skipped, [Skipped { path: "/app/a".into(), reason: "x".repeat(500) }]);
    }

    #[tokio::test]
    async fn files_of_every_size_arrive_whole_around_one_that_has_vanished() {
        let (remote, local) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let sizes = [0, 1, 2000, (64 << 10) - 1, 64 << 10, (64 << 10) + 1, 600 << 10];
        let size = |number: usize| if number < 70 { sizes[number % sizes.len()] } else { number };
        let content = |number| Vec::from_iter((number..).take(size(number)).map(|it| it as u8));
        for number in 0..500 {
            fs::write(remote.path().join(format!("{number:03}")), content(number)).unwrap();
        }
        let vanishing = remote.path().join("200");
        let wanted = |path: &str| path != "200" || fs::remove_file(&vanishing).is_ok();
        let environment = Environment::new(Local::new(Defaults::default()).unwrap());
        let mut allowance = Allowance { bytes: u64::MAX, entries: 500 };
        let folder = remote.path().to_str().unwrap();
        let skipped = environment.download(folder, local.path(), None, &mut allowance, &wanted);

        let [skipped] = &skipped.await.unwrap()[..] else { panic!("one file has vanished") };
        assert!(skipped.reason.contains("200: No such file"), "{skipped:?}");
        for number in (0..500).filter(|number| *number != 200) {
            let copy = fs::read(local.path().join(format!("{number:03}"))).unwrap();
            assert!(copy == content(number), "file {number} differs");
        }
    }

    #[test]
    fn only_links_that_stay_inside_are_kept() {
        let check =
            |link, target| safe_target(Path::new("/app"), Path::new(link), Path::new(target));
        assert_eq!(check("a/link", "../b"), Some("../b".into()));
        assert_eq!(check("a/link", "/app/b"), Some(".././b".into()));
        for target in ["../../b", "/etc/passwd", "/app/../etc", "b/../../..", "b/..", "/apple"] {
            assert_eq!(check("a/link", target), None, "{target}");
        }
    }
}
