//! Adds a layer to an image with `docker load`, which only unpacks it. A builder first copies the files
//! twice, and on some storage drivers compares the whole image after each step.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::engine::Layer;

/// Writes the archive for `docker load` to `file`. `parent` is what Docker says of the layer's parent.
///
/// The parent's layers are left out, since Docker's classic store does not read one that it has.
pub fn write_archive(layer: &Layer, parent: &Value, file: &Path) -> Result<()> {
    let (mut files, digest) = layer.archive()?;
    let mut layers = parent["RootFS"]["Layers"].as_array().context("it has no layers")?.clone();
    let mut paths = vec!["absent"; layers.len()];
    paths.push("layer.tar");
    layers.push(digest.into());
    let config = json!({
        "os": "linux",
        "architecture": parent["Architecture"],
        "created": jiff::Timestamp::now(),
        "config": layer.added_to(parent["Config"].clone()),
        "rootfs": {"type": "layers", "diff_ids": layers},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [layer.tag], "Layers": paths}]);

    let mut archive = tar::Builder::new(BufWriter::new(fs_err::File::create(file)?));
    for (name, content) in
        [("config.json", config), ("manifest.json", manifest), ("absent", json!({}))]
    {
        let content = content.to_string();
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, content.as_bytes())?;
    }
    archive.append_file("layer.tar", &mut files)?;
    Ok(archive.into_inner()?.flush()?)
}
