//! Files that an option of a stock agent names, as `--ak config=settings.json` does. The adapter runs
//! in a container, so they are copied into its folder.

use std::path::Path;

use anyhow::Result;
use drydock_inputs::withheld::Options;

use crate::copy::copy_files;

const FOLDER: &str = "options";

/// Copies the files and folders that `options` name into `agent_folder`.
pub fn copy(options: &Options, agent_folder: &Path) -> Result<()> {
    for (name, value) in options {
        let Some((original, place)) = place_of(name, value) else { continue };
        let copy = agent_folder.join(place);
        if original.is_dir() {
            fs_err::create_dir_all(&copy)?;
            copy_files(original, &copy, |_| None)?;
        } else if original.is_file() {
            fs_err::create_dir_all(copy.with_file_name(""))?;
            fs_err::copy(original, copy)?;
        }
    }
    Ok(())
}

/// `options`, with each that was copied into `agent_folder` naming its copy.
pub fn point_at_copies(options: &Options, agent_folder: &Path) -> Options {
    let mut options = options.clone();
    for (name, value) in &mut options {
        if let Some((_, place)) = place_of(name, value)
            && agent_folder.join(&place).exists()
        {
            *value = place.into();
        }
    }
    options
}

/// If an option may name a file: that file, and where its copy goes in the agent's folder.
fn place_of<'a>(name: &str, value: &'a serde_json::Value) -> Option<(&'a Path, String)> {
    let names_a_file = ["config", "path", "load_trajectory"].contains(&name)
        || name.ends_with("_path")
        || name.ends_with("_file");
    let is_plain = name.chars().all(|character| character.is_alphanumeric() || character == '_');
    let original = Path::new(value.as_str().filter(|_| names_a_file && is_plain)?);
    let file_name = original.file_name().map_or("folder".into(), |it| it.to_string_lossy());
    Some((original, format!("{FOLDER}/{name}/{file_name}")))
}
