//! Artifacts: out of the task container, into the trial's folder, and on to a separate verifier.

use std::path::{Path, PathBuf};

use drydock_bridge::{Allowance, Stat};
use drydock_core::Failure;
use drydock_inputs::task::Artifact;
use drydock_sandbox::{ROOT, Sandbox};
use globset::{Glob, GlobSet};

/// The limit on all the artifacts of one step together.
const ALLOWANCE: Allowance = Allowance { bytes: 1 << 30, entries: 50_000 };

/// Saves the artifacts that exist in `folder`, and returns what it had to leave out of them.
pub async fn collect(
    sandbox: &Sandbox,
    artifacts: &[Artifact],
    folder: &Path,
) -> Result<Vec<String>, Failure> {
    let mut allowance = ALLOWANCE;
    let mut left_out = Vec::new();
    for artifact in artifacts {
        let stat = Stat { user: Some(ROOT.into()), ..Stat::new(&artifact.source) };
        if sandbox.try_call(stat, std::time::Duration::ZERO).await? == Ok(None) {
            continue;
        }
        let patterns = artifact.exclude.iter().flat_map(|pattern| {
            Glob::new(&format!("**/{}", pattern.trim_start_matches("./").trim_end_matches('/')))
        });
        let excluded = GlobSet::new(patterns).map_err(anyhow::Error::from)?;
        let wanted = |path: &str| !excluded.is_match(path);
        let local = saved_at(artifact, folder);
        let skipped = sandbox.download(&artifact.source, &local, &mut allowance, &wanted).await?;
        left_out.extend(skipped.iter().map(|it| format!("{}: {}", it.path, it.reason)));
    }
    Ok(left_out)
}

/// Puts each saved artifact back at its own path.
pub async fn restore(
    sandbox: &Sandbox,
    artifacts: &[Artifact],
    folder: &Path,
) -> Result<(), Failure> {
    for artifact in artifacts {
        let saved = saved_at(artifact, folder);
        if saved.is_dir() {
            sandbox.reset_folder(&artifact.source).await?;
        }
        if saved.exists() {
            sandbox.upload(&saved, &artifact.source).await?;
        }
    }
    Ok(())
}

fn saved_at(artifact: &Artifact, folder: &Path) -> PathBuf {
    let source = artifact.source.trim_start_matches('/');
    folder.join("artifacts").join(artifact.destination.as_deref().unwrap_or(source))
}
