//! Reads the files that Harbor's users write in YAML, JSON or TOML.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use drydock_core::text;
use serde::de::DeserializeOwned;
use serde_json::Value;

const MAX_BYTES: u64 = 16 << 20;

/// Reads a file whose top is a table. Its extension says which format it has, and YAML is the default.
pub fn read(path: &Path) -> Result<Value> {
    let shown = path.display();
    ensure!(fs_err::metadata(path)?.len() <= MAX_BYTES, "{shown} is over 16 MiB");
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let document = match extension.to_str() {
        Some("toml") => text::read_toml(path)?,
        Some("json") => {
            serde_json::from_str(&text::read(path)?).map_err(|error| anyhow!("{shown}: {error}"))?
        }
        _ => {
            // A snippet quotes the file's lines, which may hold a key.
            let options = serde_saphyr::options! { with_snippet: false, leading_zero_numbers_as_strings: true };
            serde_saphyr::from_str_with_options::<Value>(&text::read(path)?, options)
                .map_err(|error| anyhow!("{shown}: {error}"))?
        }
    };
    ensure!(!Value::is_null(&document), "{shown} is empty");
    ensure!(document.is_object(), "{shown} must hold keys and their values");
    Ok(document)
}

/// Turns part of a document into a `T`. An error names the key and, for a typo, the one likely meant.
pub fn parse<T: DeserializeOwned>(document: &Value) -> Result<T> {
    serde_path_to_error::deserialize(document).map_err(|error| {
        let message = text::with_suggestion(&error.inner().to_string());
        match error.path().iter().len() {
            0 => anyhow!(message),
            _ => anyhow!("{}: {message}", error.path()),
        }
    })
}
