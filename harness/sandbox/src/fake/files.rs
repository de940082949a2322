//! A fake container's files, which are kept in a temporary folder.

use std::path::{Component, Path, PathBuf};

use drydock_bridge::{
    Backend, Defaults, Error, ErrorKind, Local, MakeDir, ReadFile, ReadFiles, Remove, Reply,
    Request, Result, Stat, Walk, WriteFile,
};
use drydock_guest::Configure;
use futures_util::future::BoxFuture;
use tempfile::TempDir;

/// Carries out file operations with the folder as `/`, and as this process's user.
///
/// No path can lead out of the folder, because `..` is refused and no link can be made.
pub(super) struct Files {
    root: TempDir,
    workdir: PathBuf,
    local: Local,
}

impl Files {
    pub(super) fn new(configure: &Configure) -> anyhow::Result<Self> {
        let root = tempfile::tempdir()?;
        let workdir = PathBuf::from(&configure.defaults.workdir);
        let files = Self { root, workdir, local: Local::new(Defaults::default())? };
        for folder in &configure.folders {
            fs_err::create_dir_all(files.host_path(folder)?)?;
        }
        Ok(files)
    }

    /// Deletes the folder, once no operation that could make it again is in flight.
    pub(super) async fn remove(self) {
        self.local.settle().await;
    }

    fn host_path(&self, path: &str) -> Result<String> {
        let path = self.workdir.join(path);
        if path.components().any(|part| part == Component::ParentDir) {
            return Err(Error::new(ErrorKind::Invalid, "the fake engine refuses `..` in a path"));
        }
        let relative: &Path = path.strip_prefix("/").unwrap_or(&path);
        Ok(self.root.path().join(relative).display().to_string())
    }
}

impl Backend for Files {
    fn request(&self, mut request: Request) -> BoxFuture<'_, Result<Reply>> {
        Box::pin(async move {
            let (paths, user) = match &mut request {
                Request::Stat(Stat { path, user, .. })
                | Request::ReadFile(ReadFile { path, user, .. })
                | Request::WriteFile(WriteFile { path, user, .. })
                | Request::MakeDir(MakeDir { path, user, .. })
                | Request::Remove(Remove { path, user, .. })
                | Request::Walk(Walk { path, user, .. }) => (std::slice::from_mut(path), user),
                Request::ReadFiles(ReadFiles { paths, user, .. }) => (&mut paths[..], user),
                _ => {
                    return Err(Error::new(
                        ErrorKind::Invalid,
                        "the fake engine lacks this operation",
                    ));
                }
            };
            for path in paths {
                *path = self.host_path(path)?;
            }
            *user = None;
            self.local.request(request).await
        })
    }
}

#[cfg(test)]
mod tests {
    use drydock_bridge::{Environment, Exec, Symlink};

    use super::*;

    #[tokio::test]
    async fn no_operation_reaches_outside_the_folder() {
        let outside = tempfile::tempdir().unwrap();
        let target = outside.path().join("file").display().to_string();
        let files = Files::new(&Configure::default()).unwrap();
        let root = files.root.path().to_owned();
        let files = Environment::new(files);
        let write = |path: String| files.call(WriteFile { path, ..WriteFile::default() });

        for slashes in ["", "/"] {
            write(format!("{slashes}{target}")).await.unwrap();
        }
        assert!(root.join(&target[1..]).is_file());
        let sibling = outside.path().file_name().unwrap().to_str().unwrap();
        write(format!("/../{sibling}/file")).await.unwrap_err();
        files.call(Exec::new(format!("touch {target}"))).await.unwrap_err();
        files.call(Symlink { path: "/link".into(), target, user: None }).await.unwrap_err();
        assert_eq!(outside.path().read_dir().unwrap().count(), 0);
    }
}
