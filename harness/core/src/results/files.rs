//! Reads and writes the JSON files of jobs and trials.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The version of the stored formats. A later release reads every earlier one.
pub const FORMAT: u32 = 1;
pub const CONFIG: &str = "config.json";
pub const RESULT: &str = "result.json";

/// Reads the `drydock` key of a file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Stored<'a> {
        #[serde(borrow)]
        drydock: &'a serde_json::value::RawValue,
    }
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let bytes = fs_err::read(path)?;
    let read = || {
        let ours = serde_json::from_slice::<Stored>(&bytes)?.drydock.get();
        let Version { format } = serde_json::from_str(ours)?;
        ensure!(format <= FORMAT, "it has format {format}, which needs a newer drydock");
        Ok(serde_json::from_str(ours)?)
    };
    read().with_context(|| format!("cannot read {} as drydock's", path.display()))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_whole(path, serde_json::to_string_pretty(value)? + "\n")
}

/// Replaces a file in one step, so that no reader sees half of it.
pub fn write_whole(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let partial = partial(path);
    let written = fs_err::write(&partial, content).and_then(|()| fs_err::rename(&partial, path));
    // The partial file may not exist, and the error to report is the first one.
    Ok(written.inspect_err(|_| _ = fs_err::remove_file(&partial))?)
}

/// Where [`write_whole`] writes a file before it renames it.
pub fn partial(path: &Path) -> PathBuf {
    path.with_extension("partial")
}
