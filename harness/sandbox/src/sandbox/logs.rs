//! Copies logs out of a container, without the credentials in them, and back into one.

use std::path::{Path, PathBuf};

use drydock_bridge::{Allowance, Changes, Error, Kind, MakeDir, Rewrite, Stat};
use drydock_core::secret::{self, LogRedactor};
use drydock_core::{Cause, Failure, OrLog};

use super::running::{Sandbox, TRANSFER_TIMEOUT};
use super::spec::ROOT;

const ALLOWANCE: Allowance = Allowance { bytes: 100 << 20, entries: 2_000 };

impl Sandbox {
    /// Waits for an upload, a download or a listing of [`Self::environment`], with a deadline.
    pub async fn transfer<T>(
        &self,
        transfer: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Failure> {
        let answer = self.with_deadline(TRANSFER_TIMEOUT, transfer).await?;
        answer.map_err(|refusal| Cause::ContainerBroken.because(refusal.message))
    }

    /// Saves a folder of logs, up to 100 MiB and 2,000 entries. A file that has a credential in its
    /// name is left out.
    pub async fn download_logs(&self, remote: &str, local: &Path) -> Result<(), Failure> {
        let mut allowance = ALLOWANCE;
        let wanted = |path: &str| secret::redact(path) == path;
        let changes = Changes { content: &redact_log, names: &redact_path };
        let environment = &self.environment;
        let download = environment.download_changed(
            remote,
            local,
            Some(ROOT),
            &mut allowance,
            &wanted,
            changes,
        );
        self.transfer(download).await.map(drop)
    }

    /// Copies those files of the folder `local` into `remote` that are not there yet, as `user`.
    ///
    /// An agent may have prepared `remote`, so nothing is replaced, and nothing is written through a
    /// link. If the container refuses a file, it and the rest are left out.
    pub async fn upload_logs(&self, local: &Path, remote: &str, user: &str) -> Result<(), Failure> {
        let upload = async {
            let mut pending = vec![(local.to_owned(), remote.to_owned())];
            while let Some((local, remote)) = pending.pop() {
                let Ok(kind) = local.symlink_metadata().map(|it| it.file_type()) else { continue };
                let stat = Stat { no_follow: true, user: Some(ROOT.into()), ..Stat::new(&remote) };
                let is_free = match self.environment.call(stat).await? {
                    None => true,
                    Some(found) if found.kind == Kind::Dir && found.path == remote => false,
                    Some(_) => continue,
                };
                if kind.is_file() && is_free {
                    self.environment.upload(&local, &remote, Some(user)).await?;
                } else if kind.is_dir() {
                    if is_free {
                        let user = Some(user.to_owned());
                        self.environment
                            .call(MakeDir { path: remote.clone(), mode: None, user })
                            .await?;
                    }
                    for entry in local.read_dir().into_iter().flatten().flatten() {
                        let name = entry.file_name();
                        pending
                            .push((entry.path(), format!("{remote}/{}", name.to_string_lossy())));
                    }
                }
            }
            Ok(())
        };
        self.with_deadline(TRANSFER_TIMEOUT, upload).await?.or_log("copying logs into a container");
        Ok(())
    }
}

/// Redacts the log that is being written at `path`, if there is anything to redact.
pub fn redact_log(path: &Path) -> Option<Rewrite> {
    let mut redactor = LogRedactor::for_file(path)?;
    Some(Box::new(move |chunk, is_last| redactor.push(chunk, is_last)))
}

fn redact_path(path: &Path) -> PathBuf {
    let text = path.to_string_lossy();
    let redacted = secret::redact(&text);
    if redacted == text { path.to_owned() } else { PathBuf::from(&*redacted) }
}
