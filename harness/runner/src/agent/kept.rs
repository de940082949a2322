//! A job's own copy of the code that it runs. `resume` reads the copy, so it does not matter what
//! has become of the original.
//!
//! The copy is `.agents/HASH/files`. Its credentials are sealed, as those in artifacts are.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use drydock_core::secret::{Redactions, Sealer};
use drydock_inputs::submission::Scratch;

use super::definition::{Agent, Kind};
use crate::copy::{copy_files, rewrite};

/// The dot keeps it from tools that take each folder of a job for a trial.
const FOLDER: &str = ".agents";
const FILES: &str = "files";
/// The copy of the file that baseagent's `--ak config=FILE` names.
pub const BASEAGENT_CONFIG: &str = "baseagent.toml";

/// Copies `agent`'s files into the folder of `job`, unless they are there already.
pub fn keep(agent: &Agent, job: &Path) -> Result<()> {
    let kept = job.join(FOLDER).join(&agent.entry.hash);
    let has_files = matches!(agent.kind, Kind::Submitted(_)) || agent.config_text.is_some();
    if !has_files || kept.exists() {
        return Ok(());
    }
    // A drydock that was killed may have left half a copy.
    let partial = kept.with_extension("partial");
    if partial.exists() {
        fs_err::remove_dir_all(&partial)?;
    }
    let files = partial.join(FILES);
    fs_err::create_dir_all(&files)?;
    let sealer = Sealer::new();
    if let Kind::Submitted(submission) = &agent.kind {
        copy_files(submission.root(), &files, |_| Some(rewrite(sealer.as_ref()?.file())))?;
    }
    if let Some(text) = &agent.config_text {
        let text = text.expose().as_bytes();
        let sealed = sealer.as_ref().map_or(text.to_vec(), |it| it.file().push(text, true));
        fs_err::write(files.join(BASEAGENT_CONFIG), sealed)?;
    }
    sealer.map_or(Ok(()), |sealer| sealer.finish(&partial))?;
    Ok(fs_err::rename(partial, kept)?)
}

/// The copy that a job has of one agent.
pub struct KeptAgent {
    pub folder: PathBuf,
    /// What was taken out of its files, if anything was.
    pub redactions: Option<Redactions>,
}

impl KeptAgent {
    /// Finds the copy of the agent with this hash in the folder of `job`.
    pub fn find(job: &Path, hash: &str) -> Result<Option<Self>> {
        let folder = job.join(FOLDER).join(hash);
        if !folder.is_dir() {
            return Ok(None);
        }
        Ok(Some(Self { redactions: Redactions::load(&folder)?, folder }))
    }

    /// The folder of that copy's files, in which any credentials are still sealed.
    pub fn sealed_files(job: &Path, hash: &str) -> Option<PathBuf> {
        Some(job.join(FOLDER).join(hash).join(FILES)).filter(|files| files.is_dir())
    }

    /// Writes the files, with their true bytes, into `scratch`, and returns their folder. It is
    /// named after the hash, which makes it load with nothing left out.
    pub fn unpack(&self, scratch: &Scratch) -> Result<PathBuf> {
        let unsealer = self.redactions.as_ref().map(Redactions::unsealer).transpose()?;
        let unpacked = scratch.path().join(self.folder.file_name().unwrap_or_default());
        fs_err::create_dir(&unpacked)?;
        let copied = copy_files(&self.folder.join(FILES), &unpacked, |_| {
            Some(rewrite(unsealer.as_ref()?.file()))
        });
        copied.with_context(|| format!("cannot read {}", self.folder.display()))?;
        Ok(unpacked)
    }
}
