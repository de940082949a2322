//! A job's own copy of the code that it runs. `resume` reads the copy, so it does not matter what
//! has become of the original.
//!
//! The copy is `.agents/HASH/files`. Its credentials are sealed, as those in artifacts are.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use drydock_core::secret::{self, Redactions, Sealer};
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
    let root =
        if let Kind::Submitted(submission) = &agent.kind { Some(submission.root()) } else { None };
    let config = agent.config_text.as_ref().map(|text| text.expose().as_str());
    if root.is_none() && config.is_none() {
        return Ok(());
    }
    KeptAgent::store(&job.join(FOLDER).join(&agent.entry.hash), root, config)
}

/// Makes the folder `kept` with `fill`, in one step, unless it exists.
fn write_once(kept: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if kept.exists() {
        return Ok(());
    }
    // A drydock that was killed may have left half a copy.
    let partial = kept.with_extension("partial");
    if partial.exists() {
        fs_err::remove_dir_all(&partial)?;
    }
    fs_err::create_dir_all(partial.join(FILES))?;
    fill(&partial)?;
    Ok(fs_err::rename(partial, kept)?)
}

/// The copy that a job or a challenge's ledger has of one agent.
pub struct KeptAgent {
    pub folder: PathBuf,
    /// What was taken out of its files, if anything was.
    redactions: Option<Redactions>,
}

impl KeptAgent {
    /// Copies the files in `root`, and baseagent's `config`, to the folder `kept`, unless that exists.
    pub fn store(kept: &Path, root: Option<&Path>, config: Option<&str>) -> Result<()> {
        write_once(kept, |partial| {
            let files = partial.join(FILES);
            let sealer = Sealer::new();
            if let Some(root) = root {
                copy_files(root, &files, |_| Some(rewrite(sealer.as_ref()?.file())))?;
            }
            if let Some(text) = config.map(str::as_bytes) {
                let sealed = sealer.as_ref().map_or(text.to_vec(), |it| it.file().push(text, true));
                fs_err::write(files.join(BASEAGENT_CONFIG), sealed)?;
            }
            sealer.map_or(Ok(()), |sealer| sealer.finish(partial))
        })
    }

    /// Finds the copy of the agent with this hash in the folder of `job`.
    pub fn find(job: &Path, hash: &str) -> Result<Option<Self>> {
        Self::at(job.join(FOLDER).join(hash))
    }

    /// The copy in `folder`, if there is one.
    pub fn at(folder: PathBuf) -> Result<Option<Self>> {
        if !folder.is_dir() {
            return Ok(None);
        }
        Ok(Some(Self { redactions: Redactions::load(&folder)?, folder }))
    }

    /// Copies it, as it is sealed, to the folder `kept`, unless that exists.
    pub fn copy_to(&self, kept: &Path) -> Result<()> {
        write_once(kept, |partial| copy_files(&self.folder, partial, |_| None))
    }

    /// The name and the fingerprint of each key that was taken out of its files.
    pub fn needed_keys(&self) -> impl Iterator<Item = (&str, &str)> {
        self.redactions.iter().flat_map(Redactions::needed)
    }

    /// Whether this process has yet to come across one of those keys.
    pub fn lacks_a_key(&self) -> bool {
        self.needed_keys().any(|(name, fingerprint)| secret::find(name, fingerprint).is_none())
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
