//! The files of the driver, the Python program that loads a submission's `Agent` class and connects
//! it to the bridge.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use drydock_inputs::submission::{Kind, Submission};
use include_dir::{Dir, include_dir};

static DRIVER: Dir = include_dir!("$CARGO_MANIFEST_DIR/../driver");
/// The driver's folder for the files that make the agent's project look installed.
const PROJECT: &str = "project";

pub struct File<'a> {
    /// Its path in the driver's folder.
    pub path: PathBuf,
    pub content: &'a [u8],
    /// Its permission bits, if they are not the usual ones.
    pub mode: Option<u32>,
}

/// The driver as `submission` needs it. A program needs none.
pub fn files(submission: &Submission) -> Vec<File<'_>> {
    let mut files = Vec::new();
    let mut folders = vec![&DRIVER];
    while let (Kind::Python { .. }, Some(folder)) = (&submission.kind, folders.pop()) {
        folders.extend(folder.dirs());
        for file in folder.files() {
            files.push(File { path: file.path().to_owned(), content: file.contents(), mode: None });
        }
    }
    for (path, text) in &submission.runtime.site_files {
        let mode = text.starts_with("#!").then_some(0o755);
        files.push(File { path: Path::new(PROJECT).join(path), content: text.as_bytes(), mode });
    }
    files
}

/// Writes the [`files`] in a folder of this machine.
pub fn write(submission: &Submission, folder: &Path) -> io::Result<()> {
    for File { path, content, mode } in files(submission) {
        let path = folder.join(path);
        fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
        fs_err::write(&path, content)?;
        if let Some(mode) = mode {
            fs_err::set_permissions(&path, Permissions::from_mode(mode))?;
        }
    }
    Ok(())
}
