//! SHA-256 hashes that identify agents, tasks and images. They are the same on every platform.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};

/// The files and folders of a task that trials use.
pub const TASK_PARTS: [&str; 6] =
    ["task.toml", "instruction.md", "environment", "tests", "solution", "steps"];

/// Left out of a task's hash, wherever they are.
const TASK_CLUTTER: [&str; 3] = [".DS_Store", "__pycache__", ".pytest_cache"];

const COMPOSE_FILE: &str = "docker-compose.yaml";

/// The hash of some bytes, in hexadecimal.
pub fn of_bytes(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// The hash of a file's content, in hexadecimal.
pub fn of_file(path: &Path) -> Result<String> {
    Ok(format!("{:x}", read(path)?.finalize()))
}

/// Hashes a folder: the paths and contents of its files, and the targets of its links. Modes, times
/// and empty folders do not affect the hash.
pub fn of_tree(root: &Path) -> Result<String> {
    let mut tree = Sha256::new();
    for entry in walk(root) {
        let entry = entry?;
        add(&mut tree, entry.path().strip_prefix(root)?, entry.path())?;
    }
    Ok(format!("{:x}", tree.finalize()))
}

/// Hashes a task's own files. Other things in its folder, such as results and caches, do not affect
/// the hash. A part behind a link, as in `tests -> ../shared`, counts as a copy of it would.
pub fn of_task(root: &Path) -> Result<String> {
    of_task_parts(root, &TASK_PARTS)
}

/// Like [`of_task`], for some of the [`TASK_PARTS`].
pub fn of_task_parts(root: &Path, parts: &[&str]) -> Result<String> {
    let root = fs_err::canonicalize(root)?;
    let mut tree = Sha256::new();
    add_task_folder(&mut tree, &root, Path::new(""), parts)?;
    Ok(format!("{:x}", tree.finalize()))
}

/// Adds the content of `folder`, which is relative to `task`.
fn add_task_folder(tree: &mut Sha256, task: &Path, folder: &Path, parts: &[&str]) -> Result<()> {
    let is_top = folder.as_os_str().is_empty();
    let included = walk(&task.join(folder)).filter_entry(|entry| {
        let is_among = |names: &[&str]| names.iter().any(|name| entry.file_name() == *name);
        if is_top && entry.depth() == 1 { is_among(parts) } else { !is_among(&TASK_CLUTTER) }
    });
    for entry in included {
        let entry = entry?;
        let name = entry.path().strip_prefix(task)?;
        let target =
            if entry.path_is_symlink() { followed_target(task, name, parts) } else { None };
        match target {
            Some(target) if target.is_dir() => add_task_folder(tree, task, name, parts)?,
            Some(target) => add(tree, name, &target)?,
            None => add(tree, name, entry.path())?,
        }
    }
    Ok(())
}

/// What the link `name` in `task` leads to, if that may shape a trial and is not hashed already.
///
/// A link is followed where drydock or Compose opens a path on this machine. Other links reach the
/// container as links. Folders are opened at most three levels down, so a loop of links ends.
fn followed_target(task: &Path, name: &Path, parts: &[&str]) -> Option<PathBuf> {
    let link = task.join(name);
    let target = link.canonicalize().ok()?;
    if parts.iter().any(|part| target.starts_with(task.join(part))) {
        return None;
    }
    let depth = name.iter().count();
    let is_part = depth == 1 || (name.starts_with("steps") && depth <= 3);
    let is_followed = if target.is_dir() {
        // A folder beside a Compose file may be a service's build context.
        let has_services = || link.with_file_name(COMPOSE_FILE).is_file();
        is_part || (depth == 2 && has_services() && !task.starts_with(&target))
    } else {
        // Compose may be told to open any file. But an absolute link, such as one to
        // `/usr/bin/python3`, usually means the container's file and not this machine's.
        let is_opened = is_part || name.ends_with("Dockerfile") || name.ends_with(COMPOSE_FILE);
        target.is_file() && (is_opened || link.read_link().ok()?.is_relative())
    };
    is_followed.then_some(target)
}

/// Adds the file or link at `path` under the name `name`. Anything else adds nothing.
fn add(tree: &mut Sha256, name: &Path, path: &Path) -> Result<()> {
    let file_type = fs_err::symlink_metadata(path)?.file_type();
    let (kind, content) = if file_type.is_symlink() {
        (b"link", Sha256::new_with_prefix(fs_err::read_link(path)?.as_os_str().as_bytes()))
    } else if file_type.is_file() {
        (b"file", read(path)?)
    } else {
        return Ok(());
    };
    tree.update(name.as_os_str().as_bytes());
    tree.update([b"\0".as_slice(), kind, &content.finalize()].concat());
    Ok(())
}

fn read(file: &Path) -> io::Result<Sha256> {
    let mut content = Sha256::new();
    io::copy(&mut fs_err::File::open(file)?, &mut content)?;
    Ok(content)
}

/// Hashes a build context. Unlike in [`of_tree`], empty folders affect the hash, and so do the
/// permission bits in the mask `modes`.
pub fn of_context(root: &Path, modes: u32) -> Result<String> {
    let mut context = Sha256::new_with_prefix(of_tree(root)?);
    for entry in walk(root) {
        let entry = entry?;
        context.update(entry.file_name().as_bytes());
        context.update((entry.metadata()?.mode() & modes).to_be_bytes());
    }
    Ok(format!("{:x}", context.finalize()))
}

fn walk(root: &Path) -> walkdir::IntoIter {
    walkdir::WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use tempfile::TempDir;

    use super::*;

    /// A folder with these files, and with the links that are written `link -> target`.
    fn tree(entries: &[&str]) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        for entry in entries {
            let (name, target) = entry.split_once(" -> ").unwrap_or((entry, ""));
            let path = folder.path().join(name);
            fs_err::create_dir_all(path.parent().unwrap()).unwrap();
            if target.is_empty() { fs_err::write(path, "old") } else { symlink(target, path) }
                .unwrap();
        }
        folder
    }

    #[test]
    fn an_edit_behind_a_link_changes_a_tasks_hash() {
        for links in [
            &["t/tests -> ../shared"][..],
            &["t/instruction.md -> ../shared/x"],
            &["t/environment/Dockerfile -> ../../shared/x"],
            &["t/environment/db -> ../../shared", "t/environment/docker-compose.yaml"],
            &["t/tests/test.sh -> ../../shared/x"],
            &["t/steps -> ../steps", "steps/one -> ../one", "one/tests -> ../shared"],
            &["t/tests -> checks", "t/checks -> ../shared"],
        ] {
            let folder = tree(&[links, &["shared/x"]].concat());
            let before = of_task(&folder.path().join("t")).unwrap();
            fs_err::write(folder.path().join("shared/x"), "new").unwrap();
            assert_ne!(of_task(&folder.path().join("t")).unwrap(), before, "{links:?}");
        }
    }

    #[test]
    fn other_links_count_as_links() {
        let folder = tree(&[
            "t/tests/test.sh",
            "t/tests/same -> test.sh",
            "t/tests/top -> ../..",
            "t/tests/shell -> /bin/sh",
            "t/steps/one/tests -> ../../tests",
            "t/solution -> nowhere",
            "t/environment -> environment",
        ]);
        let task = folder.path().join("t");
        assert_eq!(of_task(&task).unwrap(), of_tree(&task).unwrap());
    }

    #[test]
    fn a_loop_of_links_ends() {
        let folder = tree(&["t/steps -> ..", "again -> ."]);
        of_task(&folder.path().join("t")).unwrap();
    }

    #[test]
    fn an_edit_in_a_linked_build_context_changes_its_hash() {
        let folder = tree(&["environment -> shared", "shared/x"]);
        let hash = || of_context(&folder.path().join("environment"), 0).unwrap();
        let before = hash();
        fs_err::write(folder.path().join("shared/x"), "new").unwrap();
        assert_ne!(hash(), before);
    }
}
