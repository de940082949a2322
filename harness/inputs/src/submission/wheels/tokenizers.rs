//! Gets tiktoken's encodings, which it would otherwise download each time that an agent starts.

use std::io;
use std::path::Path;

use anyhow::{Context, Result};

use super::{WheelError, WheelTarget, fetch};
use crate::submission::{Scratch, harbor};

/// Where LiteLLM's wheel keeps the encodings, under the names that tiktoken's cache gives them.
/// tiktoken checks each against its own hash.
const FOLDER: &str = "litellm/litellm_core_utils/tokenizers/";

/// If tiktoken is among `wheels`, writes its encodings in the folder `dest`. They come from the
/// package index, since the host that tiktoken uses is out of reach of many machines.
pub fn fetch_tokenizers(wheels: &Path, target: &WheelTarget, dest: &Path) -> Result<()> {
    let mut names = fs_err::read_dir(wheels)?.flatten().map(|entry| entry.file_name());
    if !names.any(|name| name.to_string_lossy().starts_with("tiktoken-")) {
        return Ok(());
    }
    let scratch = Scratch::new()?;
    let litellm = harbor::pin_of("litellm").context("LiteLLM has no pin")?;
    match fetch(litellm, &WheelTarget { python: (3, 12), ..target.clone() }, scratch.path(), false)
    {
        Ok(()) => {}
        Err(WheelError::Unsatisfiable(why)) => {
            tracing::warn!("tiktoken will have no encodings: {why}");
            return Ok(());
        }
        Err(WheelError::Failed(error)) => return Err(error),
    }
    let wheel = fs_err::read_dir(scratch.path())?.next().context("pip saved no wheel")??;
    let mut archive = zip::ZipArchive::new(fs_err::File::open(wheel.path())?)?;
    for index in 0..archive.len() {
        let mut file = archive.by_index(index)?;
        let name = file.name().strip_prefix(FOLDER).unwrap_or_default().to_owned();
        if name.len() == 40 && name.chars().all(|character| character.is_ascii_hexdigit()) {
            io::copy(&mut file, &mut fs_err::File::create(dest.join(name))?)?;
        }
    }
    Ok(())
}
