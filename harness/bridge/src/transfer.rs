//! Files and folders between this machine and an environment, a piece at a time.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{Read as _, Write as _},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Component, Path, PathBuf},
};

use futures_util::{TryStreamExt, stream};

use crate::{
    Environment, Error, ErrorKind, Result,
    local::{decode_path, encode_path},
    ops::*,
};

const PIECE_BYTES: usize = 512 << 10;
const FILES_AT_ONCE: usize = 4;

/// How much downloads may still write. One allowance can be spent over several.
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
    /// Why.
    pub reason: String,
}

impl Environment {
    /// Copies a file to `remote`, or a folder's content into `remote`, as `user`. Links inside a
    /// folder stay links. Everything arrives readable by all, with its run bits.
    pub async fn upload(&self, local: &Path, remote: &str, user: Option<&str>) -> Result<()> {
        let found = stream::iter(walkdir::WalkDir::new(local).sort_by_file_name())
            .map_err(|error| own(local)(error.into()));
        let send = |found| self.upload_entry(found, local, remote, user.map(str::to_owned));
        found.try_for_each_concurrent(FILES_AT_ONCE, send).await
    }

    async fn upload_entry(
        &self,
        found: walkdir::DirEntry,
        local: &Path,
        remote: &str,
        user: Option<String>,
    ) -> Result<()> {
        let source = found.path();
        let path = match source.strip_prefix(local) {
            Ok(below) if found.depth() > 0 => format!("{remote}/{}", encode_path(below)),
            _ => remote.to_owned(),
        };
        if found.depth() > 0 && found.path_is_symlink() {
            let target = source.read_link().map_err(own(source))?;
            self.call(Symlink { path, target: encode_path(&target), user }).await
        } else if source.is_dir() {
            self.call(MakeDir { path, mode: None, user }).await
        } else if source.is_file() {
            self.upload_file(source, WriteFile { path, user, ..WriteFile::default() }).await
        } else {
            Ok(())
        }
    }

    async fn upload_file(&self, source: &Path, mut write: WriteFile) -> Result<()> {
        let file = File::open(source).map_err(own(source))?;
        write.mode = Some(plain_mode(file.metadata().map_err(own(source))?.permissions().mode()));
        loop {
            let mut data = Vec::new();
            let length = (&file).take(PIECE_BYTES as u64).read_to_end(&mut data);
            let last = length.map_err(own(source))? < PIECE_BYTES;
            self.call(WriteFile { data: data.into(), ..write.clone() }).await?;
            if last {
                return Ok(());
            }
            write.append = true;
        }
    }

    /// Copies a file to `local`, or a folder's content into `local`, as `user`, leaving out the
    /// paths below it that `wanted` refuses.
    ///
    /// The environment is not trusted. Nothing is written outside `local` or over what is there;
    /// modes become 644 or 755; devices, and links that leave the folder, are skipped.
    pub async fn download(
        &self,
        remote: &str,
        local: &Path,
        user: Option<&str>,
        allowance: &mut Allowance,
        wanted: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<Vec<Skipped>> {
        let user = user.map(str::to_owned);
        let mut download = Download { from: self, user, allowance, skipped: Vec::new() };
        let stat = Stat { user: download.user.clone(), ..Stat::new(remote) };
        match download.ask(remote, stat).await? {
            Some(Some(root)) if root.kind == Kind::Dir => {
                download.folder(remote, local, wanted).await?
            }
            Some(Some(root)) => {
                download.created(
                    remote,
                    local,
                    local.parent().map_or(Ok(()), fs::create_dir_all),
                )?;
                download.file(remote, local, &root).await?;
            }
            Some(None) => download.skip(remote, "it does not exist"),
            None => {}
        }
        Ok(download.skipped)
    }
}

struct Download<'a> {
    from: &'a Environment,
    user: Option<String>,
    allowance: &'a mut Allowance,
    skipped: Vec<Skipped>,
}

impl Download<'_> {
    fn skip(&mut self, path: &str, reason: impl ToString) {
        // The environment words its own refusals, and one is kept for every entry.
        let reason = format!("{:.500}", reason.to_string());
        self.skipped.push(Skipped { path: path.to_owned(), reason });
    }

    /// Calls the environment. What it refuses is skipped; only its loss is an error.
    async fn ask<O: crate::Operation>(&mut self, path: &str, call: O) -> Result<Option<O::Output>> {
        match self.from.call(call).await {
            Err(error) if error.kind != ErrorKind::Closed => {
                self.skip(path, error);
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }

    /// A name that is taken, or that this filesystem refuses, is the environment's fault.
    fn created<T>(
        &mut self,
        path: &str,
        local: &Path,
        made: std::io::Result<T>,
    ) -> Result<Option<T>> {
        use std::io::ErrorKind::*;
        match made {
            Err(error)
                if matches!(
                    error.kind(),
                    AlreadyExists | InvalidFilename | InvalidInput | NotFound | NotADirectory
                ) || matches!(error.raw_os_error(), Some(libc::EILSEQ | libc::ELOOP)) =>
            {
                self.skip(path, error);
                Ok(None)
            }
            made => made.map(Some).map_err(own(local)),
        }
    }

    async fn folder(
        &mut self,
        remote: &str,
        local: &Path,
        wanted: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<()> {
        if self.created(remote, local, fs::create_dir_all(local))?.is_none() {
            return Ok(());
        }
        let walk = Walk { path: remote.to_owned(), user: self.user.clone(), ..Walk::default() };
        let listing = self.ask(remote, walk).await?.unwrap_or_default();
        // Only folders made here may hold entries, so no path passes through a link.
        let mut folders = HashSet::from([PathBuf::new()]);
        let mut complete = !listing.truncated;
        for entry in listing.entries.iter().filter(|entry| wanted(&entry.path)) {
            // `Path` overlooks a trailing `/` or `/.`, and the kernel does not.
            let below: PathBuf = decode_path(&entry.path).components().collect();
            let plain = matches!(below.components().next_back(), Some(Component::Normal(_)));
            if !plain || !below.parent().is_some_and(|parent| folders.contains(parent)) {
                continue;
            }
            if self.allowance.entries == 0 {
                complete = false;
                break;
            }
            self.allowance.entries -= 1;
            let (path, local) = (format!("{remote}/{}", entry.path), local.join(&below));
            match (entry.kind, &entry.target) {
                (Kind::Dir, _) => {
                    let made = self.created(&path, &local, fs::create_dir(&local))?;
                    folders.extend(made.map(|()| below));
                }
                (Kind::Symlink, Some(target)) => {
                    match inside(Path::new(remote), &below, &decode_path(target)) {
                        Some(target) => {
                            self.created(
                                &path,
                                &local,
                                std::os::unix::fs::symlink(target, &local),
                            )?;
                        }
                        None => self.skip(&path, "the link points outside the folder"),
                    }
                }
                _ => self.file(&path, &local, entry).await?,
            }
        }
        if !complete {
            self.skip(remote, "it holds too many entries; the rest are left out");
        }
        Ok(())
    }

    async fn file(&mut self, path: &str, local: &Path, entry: &Entry) -> Result<()> {
        if entry.kind != Kind::File {
            self.skip(path, "it is not a regular file");
            return Ok(());
        }
        let mut options = File::options();
        let made = options.write(true).create_new(true).mode(plain_mode(entry.mode)).open(local);
        let Some(mut file) = self.created(path, local, made)? else { return Ok(()) };
        let (length, user) = (Some(PIECE_BYTES), self.user.clone());
        let mut read = ReadFile { path: path.to_owned(), offset: 0, length, user };
        while let Some(Chunk { data, eof }) = self.ask(path, read.clone()).await? {
            let kept = (data.len() as u64).min(self.allowance.bytes);
            file.write_all(&data[..kept as usize]).map_err(own(local))?;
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
        Ok(())
    }
}

/// The target of the link at `below`, made relative, if it stays under `root`.
///
/// `..` may only lead: after a name that is itself a link it could climb anywhere.
fn inside(root: &Path, below: &Path, target: &Path) -> Option<PathBuf> {
    let depth = below.components().count() - 1;
    let target = match target.strip_prefix(root) {
        Ok(rest) if target.is_absolute() => Path::new(&"../".repeat(depth)).join(".").join(rest),
        _ => target.to_owned(),
    };
    let parts = || target.components().filter(|part| *part != Component::CurDir);
    let climbs = parts().take_while(|part| *part == Component::ParentDir).count();
    let plain = parts().skip(climbs).all(|part| matches!(part, Component::Normal(_)));
    (plain && climbs <= depth).then_some(target)
}

fn plain_mode(mode: u32) -> u32 {
    if mode & 0o111 == 0 { 0o644 } else { 0o755 }
}

fn own(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error { kind: ErrorKind::Own, ..Error::io(path.display(), &error) }
}

#[cfg(test)]
mod tests {
    use futures_util::future::BoxFuture;

    use super::*;
    use crate::{Backend, Reply, Request};

    /// A folder that lists one file by this name, and answers a read of it with this.
    struct Lists(&'static str, Result<Chunk>);

    impl Backend for Lists {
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
                _ => self.1.clone().map(Reply::ReadFile),
            }))
        }
    }

    async fn download(folder: Lists, local: &Path) -> Vec<Skipped> {
        let mut allowance = Allowance { bytes: 10, entries: 10 };
        let environment = Environment::new(folder);
        environment.download("/app", local, None, &mut allowance, &|_| true).await.unwrap()
    }

    #[tokio::test]
    async fn a_file_listed_with_a_trailing_slash_is_no_fault_of_the_host() {
        for name in ["a/", "a//", "a/."] {
            let local = tempfile::tempdir().unwrap();
            let content = Ok(Chunk { data: "x".into(), eof: true });
            assert_eq!(download(Lists(name, content), local.path()).await, []);
            assert_eq!(fs::read(local.path().join("a")).unwrap(), b"x");
        }
    }

    #[tokio::test]
    async fn only_the_start_of_a_long_refusal_is_kept() {
        let local = tempfile::tempdir().unwrap();
        let refusal = Err(Error::new(ErrorKind::Io, "x".repeat(1 << 20)));
        let skipped = download(Lists("a", refusal), local.path()).await;
        assert_eq!(skipped, [Skipped { path: "/app/a".into(), reason: "x".repeat(500) }]);
    }

    #[test]
    fn only_links_that_stay_inside_are_kept() {
        let check = |link, target| inside(Path::new("/app"), Path::new(link), Path::new(target));
        assert_eq!(check("a/link", "../b"), Some("../b".into()));
        assert_eq!(check("a/link", "/app/b"), Some(".././b".into()));
        for target in ["../../b", "/etc/passwd", "/app/../etc", "b/../../..", "b/..", "/apple"] {
            assert_eq!(check("a/link", target), None, "{target}");
        }
    }
}
