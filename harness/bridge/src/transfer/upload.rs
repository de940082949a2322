//! Copies from this machine into an environment.

use std::fs::File;
use std::io::Read as _;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use futures_util::{TryStreamExt, stream};
use walkdir::{DirEntry, WalkDir};

use super::{CHUNK_BYTES, Changes, Rewrite, local_error, safe_mode};
use crate::ops::*;
use crate::{Environment, Result, path_encoding};

const CONCURRENT_UPLOADS: usize = 4;

impl Environment {
    /// Copies a file to `remote`, or a folder's content into `remote`, as `user`. Links inside a
    /// folder stay links. Files get mode 755 if they are executable, and 644 otherwise.
    pub async fn upload(&self, local: &Path, remote: &str, user: Option<&str>) -> Result<()> {
        self.upload_changed(local, remote, user, Changes::NONE).await
    }

    /// Like [`Self::upload`], with `changes` made on the way.
    pub async fn upload_changed(
        &self,
        local: &Path,
        remote: &str,
        user: Option<&str>,
        changes: Changes<'_>,
    ) -> Result<()> {
        let entries = stream::iter(WalkDir::new(local).sort_by_file_name())
            .map_err(|error| local_error(local)(error.into()));
        let send = |entry: DirEntry| {
            let path = match (entry.depth(), entry.path().strip_prefix(local)) {
                (1.., Ok(rest)) => {
                    format!("{remote}/{}", path_encoding::encode(&(changes.names)(rest)))
                }
                _ => remote.to_owned(),
            };
            self.upload_entry(entry, path, user, changes)
        };
        entries.try_for_each_concurrent(CONCURRENT_UPLOADS, send).await
    }

    async fn upload_entry(
        &self,
        entry: DirEntry,
        path: String,
        user: Option<&str>,
        changes: Changes<'_>,
    ) -> Result<()> {
        let source = entry.path();
        let user = user.map(str::to_owned);
        if entry.depth() > 0 && entry.path_is_symlink() {
            let target = (changes.names)(&source.read_link().map_err(local_error(source))?);
            self.call(Symlink { path, target: path_encoding::encode(&target), user }).await
        } else if source.is_dir() {
            self.call(MakeDir { path, mode: None, user }).await
        } else if source.is_file() {
            let write = WriteFile { path, user, ..WriteFile::default() };
            self.upload_file(source, write, (changes.content)(source)).await
        } else {
            Ok(())
        }
    }

    async fn upload_file(
        &self,
        source: &Path,
        mut write: WriteFile,
        mut rewrite: Option<Rewrite>,
    ) -> Result<()> {
        let file = File::open(source).map_err(local_error(source))?;
        write.mode = Some(safe_mode(file.metadata().map_err(local_error(source))?.mode()));
        loop {
            let mut data = Vec::new();
            let length = (&file).take(CHUNK_BYTES as u64).read_to_end(&mut data);
            let last = length.map_err(local_error(source))? < CHUNK_BYTES;
            if let Some(rewrite) = &mut rewrite {
                data = rewrite(&data, last);
            }
            // A rewritten chunk may be far larger than the one that was read.
            while data.len() > CHUNK_BYTES {
                let rest = data.split_off(CHUNK_BYTES);
                self.call(WriteFile { data: data.into(), ..write.clone() }).await?;
                write.append = true;
                data = rest;
            }
            self.call(WriteFile { data: data.into(), ..write.clone() }).await?;
            if last {
                return Ok(());
            }
            write.append = true;
        }
    }
}
