//! Packs an agent's folder into a ZIP to submit. The same files always give the same bytes.

use std::fs::Permissions;
use std::io::{Cursor, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use drydock_core::{Rules, SizeLimits};
use walkdir::WalkDir;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipArchive, ZipWriter};

use super::cargo;
use super::entry_point::EntryPoint;
use super::folder::{Origin, ignore_rules};
use super::kind::Kind;
use super::left_out::{LeftOut, Reason};
use super::load::Submission;
use super::refusal::LoadError;

/// Every ZIP that drydock packs has this comment. Only such a file is ever overwritten.
const ZIP_COMMENT: &str = "drydock agent pack";

/// A ZIP that was written, and that the rules accept.
#[derive(Debug)]
pub struct Packed {
    /// Where the ZIP is.
    pub path: PathBuf,
    /// The submission's hash. It is the hash of the files, and not of the ZIP's bytes.
    pub hash: String,
    /// The paths of the files in the ZIP.
    pub files: Vec<String>,
    /// What was left out of the folder.
    pub left_out: Vec<LeftOut>,
    /// What its files ask for that drydock does not do.
    pub warnings: Vec<String>,
}

/// Packs `folder` into `output`. By default, `my-agent` becomes `my-agent.zip` beside it. A Rust
/// agent is built first, for `target` if one is given.
pub fn pack(
    folder: &Path,
    output: Option<&Path>,
    target: Option<&str>,
    rules: &Rules,
) -> Result<Packed, LoadError> {
    let path = destination(folder, output)?;
    let mut left_out = Vec::new();
    let submission = match cargo::build(folder, target)? {
        Some(built) => {
            let entry_point = EntryPoint { rules, class: None };
            let real = fs_err::canonicalize(folder)?;
            let settings = real.join(cargo::SETTINGS);
            if settings.exists() && ignore_rules(&real, &entry_point)?.ignores(&settings, false) {
                fs_err::remove_file(built.path().join(cargo::SETTINGS))?;
                left_out.push(LeftOut { path: cargo::SETTINGS.into(), reason: Reason::GitIgnored });
            }
            Submission::load_from(utf8(built.path())?, &entry_point, Origin::Chosen)?
        }
        None => Submission::load(utf8(folder)?, rules, None)?,
    };
    left_out.extend_from_slice(submission.left_out());
    let limits = match submission.kind {
        Kind::Python { .. } => &rules.python,
        Kind::Program { .. } => &rules.program,
    };

    let mode = Permissions::from_mode(0o666);
    let mut draft = tempfile::Builder::new().permissions(mode).tempfile_in(parent(&path))?;
    let (bytes, files) = zip_tree(submission.root(), limits)?;
    draft.write_all(&bytes)?;
    let hash = Submission::load(utf8(draft.path())?, rules, None)?.hash;
    draft.persist(&path).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(Packed { path, hash, files, left_out, warnings: submission.runtime.warnings })
}

fn destination(folder: &Path, output: Option<&Path>) -> Result<PathBuf> {
    ensure!(folder.is_dir(), "{} is not a folder", folder.display());
    let real = fs_err::canonicalize(folder)?;
    let path = output.map(Path::to_owned).unwrap_or_else(|| {
        let named = if folder.file_name().is_some() { folder } else { &real };
        let mut name = named.file_name().unwrap_or_default().to_owned();
        name.push(".zip");
        named.with_file_name(name)
    });
    let shown = path.display();
    let place = parent(&path);
    ensure!(place.is_dir(), "there is no folder {} to write the ZIP in", place.display());
    ensure!(
        !fs_err::canonicalize(place)?.starts_with(&real),
        "{shown} is within the agent's folder and would become part of it; choose a place outside"
    );
    ensure!(
        path.symlink_metadata().is_err() || was_packed_by_drydock(&path),
        "{shown} already exists and drydock did not pack it; move it, or name another with -o"
    );
    Ok(path)
}

fn was_packed_by_drydock(path: &Path) -> bool {
    let open = || ZipArchive::new(fs_err::File::open(path)?);
    path.is_file() && open().is_ok_and(|zip| zip.comment() == ZIP_COMMENT.as_bytes())
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

fn utf8(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("the path {} is not UTF-8", path.display()))
}

/// Returns the bytes of the ZIP, and the paths of its files.
fn zip_tree(root: &Path, limits: &SizeLimits) -> Result<(Vec<u8>, Vec<String>)> {
    let mut files = Vec::new();
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.set_comment(ZIP_COMMENT);
    for found in WalkDir::new(root).sort_by_file_name() {
        let found = found?;
        if found.file_type().is_file() {
            let name = utf8(found.path().strip_prefix(root)?)?;
            let content = fs_err::read(found.path())?;
            let options = SimpleFileOptions::default()
                .last_modified_time(DateTime::default())
                .unix_permissions(found.metadata()?.permissions().mode());
            let zip_alone = |method| {
                let mut single = ZipWriter::new(Cursor::new(Vec::new()));
                single.start_file(name, options.compression_method(method))?;
                single.write_all(&content)?;
                single.finish_into_readable()
            };
            let mut single = zip_alone(CompressionMethod::Deflated)?;
            // A file that compresses past `max_ratio` would be refused, so store it uncompressed.
            if !limits.allows_ratio(content.len() as u64, single.by_index(0)?.compressed_size()) {
                single = zip_alone(CompressionMethod::Stored)?;
            }
            zip.merge_archive(single)?;
            files.push(name.to_owned());
        }
    }
    Ok((zip.finish()?.into_inner(), files))
}
