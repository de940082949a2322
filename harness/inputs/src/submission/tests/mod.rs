//! Loads real folders and ZIPs, through the module's public interface.

mod archives;
mod folders;
mod leaving_out;
mod packing;
mod programs;
mod projects;
mod properties;
mod python;
mod repositories;

use std::io::{Cursor, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use drydock_core::{Rules, digest};
use tempfile::TempDir;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::*;

const AGENT: (&str, &str) = ("agent.py", "class Agent: ...\n");

type Loaded = Result<Submission, LoadError>;

fn folder_of(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name.as_ref());
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, content).unwrap();
    }
    folder
}

fn zip_of(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        zip.start_file(name.as_ref(), SimpleFileOptions::default()).unwrap();
        zip.write_all(content.as_ref()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn load_path(path: impl AsRef<Path>, rules: &Rules) -> Loaded {
    Submission::load(path.as_ref().to_str().unwrap(), rules, None)
}

fn load_folder(files: &[(&str, &str)]) -> Loaded {
    load_path(folder_of(files), &Rules::default())
}

fn load_zip(bytes: &[u8]) -> Loaded {
    load_path(folder_of(&[("entry.zip", bytes)]).path().join("entry.zip"), &Rules::default())
}

fn rules(table: &str) -> Rules {
    toml::from_str(table).unwrap()
}

#[track_caller]
fn refusal<T: std::fmt::Debug>(result: Result<T, LoadError>) -> Refusal {
    match result {
        Err(LoadError::Refused(refusal)) => refusal,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

/// The paths of the staged files, in order.
fn staged(submission: &Submission) -> Vec<String> {
    let walk = walkdir::WalkDir::new(submission.root()).sort_by_file_name().into_iter().flatten();
    walk.filter(|found| !found.file_type().is_dir())
        .map(|found| found.path().strip_prefix(submission.root()).unwrap().display().to_string())
        .collect()
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs_err::metadata(path).unwrap().permissions().mode() & 0o7777
}

/// Text that Deflate shrinks by about half.
fn noise(length: usize) -> String {
    (0..length / 64).map(|number| digest::of_bytes(number.to_le_bytes())).collect()
}

#[test]
fn a_rule_that_is_left_out_keeps_the_default_of_its_kind() {
    assert_eq!(rules("[python]\n[program]"), Rules::default());
    let changed = rules("program.max_files = 3");
    assert_eq!((changed.program.max_files, changed.program.max_zip_bytes), (3, 64 << 20));
    assert_eq!(rules(&toml::to_string(&Rules::own()).unwrap()), Rules::own());
    assert!(toml::from_str::<Rules>("python.max_file = 3").is_err());
    assert!(toml::from_str::<Rules>("image = []").is_err());
}

#[test]
fn a_refusal_shows_its_code_and_cannot_drive_a_terminal() {
    let refusal = refusal(load_zip(&zip_of(&[AGENT, ("a\x1b[2J\nb", "")])));
    assert_eq!(
        refusal.to_string(),
        r"a\u{1b}[2J\nb has a control character in its name (unsafe_path)"
    );
}

#[test]
fn a_wrong_source_is_a_failure_and_not_a_refusal() {
    let folder = folder_of(&[AGENT]);
    for name in ["missing", "agent.py"] {
        let result = load_path(folder.path().join(name), &Rules::default());
        assert!(matches!(result, Err(LoadError::Failed(_))), "{result:?}");
    }
}
