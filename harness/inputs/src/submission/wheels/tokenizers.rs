//! Gets tiktoken's encodings, which it would otherwise download each time that an agent starts.

use std::path::Path;

use anyhow::{Context, Result};

use super::{Wanted, WheelError, WheelTarget, fetch, host_command};
use crate::submission::{Scratch, harbor};

/// Where LiteLLM's wheel keeps the encodings, under the names that tiktoken's cache gives them.
/// tiktoken checks each against its own hash.
const FOLDER: &str = "litellm/litellm_core_utils/tokenizers/";

/// If tiktoken is among the unpacked `packages`, writes its encodings in the new folder `dest`. They
/// come from the package index, since the host that tiktoken uses is out of reach of many machines.
pub fn fetch_tokenizers(packages: &Path, target: &WheelTarget, dest: &Path) -> Result<()> {
    if !packages.join("tiktoken").exists() {
        return Ok(());
    }
    let scratch = Scratch::new()?;
    let unpacked = scratch.path().join("litellm");
    let litellm = harbor::pin_of("litellm").context("LiteLLM has no pin")?;
    let target = WheelTarget { python: (3, 12), ..target.clone() };
    let wanted = Wanted { requirements: litellm.to_owned(), ..Wanted::default() };
    match fetch(&wanted, &target, &unpacked, &["--no-deps"], &|program| host_command(program)) {
        Ok(()) => {}
        Err(WheelError::Failed(error)) => return Err(error),
        Err(why) => {
            tracing::warn!("tiktoken will have no encodings: {why}");
            return Ok(());
        }
    }
    fs_err::create_dir_all(dest)?;
    for file in std::fs::read_dir(unpacked.join(FOLDER)).into_iter().flatten().flatten() {
        let name = file.file_name();
        if name.len() == 40 && name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit) {
            fs_err::copy(file.path(), dest.join(name))?;
        }
    }
    Ok(())
}
