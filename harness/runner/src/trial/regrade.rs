//! Grades an earlier trial's saved artifacts with the task's tests as they are now.

use std::path::Path;

use anyhow::Result;

use super::Trial;
use drydock_core::{results::{Flag, TrialRecord, TimeSpan, VerifierMode}, score::Status};

impl Trial<'_> {
    pub async fn regrade(mut self, earlier: &TrialRecord, saved: &Path) -> Result<()> {
        let gradable = self.task.is_regradable()
            && earlier.verifier_mode == VerifierMode::Separate
            && earlier.status != Status::SandboxLost;
        copy_folder(saved, self.folder, if gradable { &["verifier"] } else { &[] })?;
        let now = std::mem::replace(self.record, earlier.clone());
        if !gradable {
            let why =
                "only the work of a trial of one step with a separate verifier is saved".to_owned();
            self.record.flags.insert(Flag::NotRegraded, vec![why]);
            return Ok(());
        }
        *self.record = TrialRecord {
            hashes: now.hashes,
            verifier_network: now.verifier_network,
            status: now.status,
            reward: None,
            rewards: Default::default(),
            ..earlier.clone()
        };
        let began = self.enter("grading");
        if let Some(fresh) = self.start_verifier(0).await? {
            let verdict = self.grade_artifacts(&self.task.steps[0], &fresh, self.folder).await?;
            self.note_verdict(self.within_range(verdict));
        }
        self.record.phases.verifier = Some(TimeSpan::since(began));
        Ok(())
    }
}

/// Copies a folder but for some of its own entries. Links stay links.
fn copy_folder(from: &Path, to: &Path, but: &[&str]) -> Result<()> {
    let wanted = |entry: &walkdir::DirEntry| {
        entry.depth() != 1 || !but.iter().any(|name| entry.file_name() == *name)
    };
    for entry in walkdir::WalkDir::new(from).into_iter().filter_entry(wanted) {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            fs_err::create_dir_all(copy)?;
        } else if entry.file_type().is_symlink() {
            fs_err::os::unix::fs::symlink(fs_err::read_link(entry.path())?, copy)?;
        } else {
            fs_err::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}
