//! The private copy of a submission, and the limits on what goes into it.

use std::collections::HashSet;
use std::fs::Permissions;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use drydock_core::{SizeLimits, text};

use super::left_out::LeftOut;
use super::refusal::{Code, LoadError, excerpt, refuse, size};
use super::scratch::Scratch;

const ARCHIVE_ENDINGS: [&str; 4] = [".zip", ".jar", ".whl", ".egg"];

/// These two limits fit every common file system, and leave room for the snapshot's own path.
const MAX_NAME_BYTES: usize = 255;
pub const MAX_PATH_BYTES: usize = 800;

/// The largest file that drydock itself parses, such as `agent.toml`.
pub const MAX_TEXT_BYTES: u64 = 1 << 20;

/// A file of a submission that has yet to be copied.
pub struct Entry {
    /// Relative, with `/` between its parts, as [`clean_path`] gives it.
    pub path: String,
    pub size: u64,
    pub executable: bool,
}

/// Normalizes a path: `\` becomes `/`, and empty and `.` parts are removed. Refuses a path that
/// could lead outside the root.
pub fn clean_path(name: &str) -> Result<String, LoadError> {
    let parts: Vec<_> = name.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
    let is_drive = |part: &&str| matches!(part.as_bytes(), [b'a'..=b'z' | b'A'..=b'Z', b':']);
    if name.starts_with(['/', '\\']) || parts.first().is_some_and(is_drive) {
        refuse!(AbsolutePath, "{} is an absolute path", excerpt(name));
    }
    if parts.contains(&"..") {
        refuse!(ParentPath, "{} has `..` in its path", excerpt(name));
    }
    Ok(parts.join("/"))
}

/// The refusal for what is neither a file nor a folder.
pub fn not_a_file(path: &str, is_link: bool) -> LoadError {
    let path = excerpt(path);
    if is_link {
        Code::SymlinkEntry.because(format!("{path} is a symbolic link; put a copy in its place"))
    } else {
        Code::SpecialFile.because(format!("{path} is a pipe, a socket or a device; remove it"))
    }
}

/// Checks a submission's list of files against the limits, before any is copied.
pub fn check_entries<'a>(
    entries: impl Iterator<Item = &'a Entry> + Clone,
    limits: &SizeLimits,
) -> Result<(), LoadError> {
    if entries.clone().count() > limits.max_files {
        refuse!(TooManyFiles, "it has more than {}", text::count(limits.max_files, "file"));
    }
    let mut paths = HashSet::new();
    for entry in entries.clone() {
        check_path(&entry.path, limits)?;
        if !paths.insert(entry.path.as_str()) {
            return Err(duplicate(&entry.path));
        }
    }
    let folders_of = |path: &'a str| path.match_indices('/').map(|(end, _)| &path[..end]);
    let mut folders = entries.clone().flat_map(|entry| folders_of(&entry.path));
    if let Some(both) = folders.find(|folder| paths.contains(folder)) {
        return Err(duplicate(both));
    }
    let total = entries.clone().map(|entry| entry.size).fold(0, u64::saturating_add);
    if total > limits.max_unpacked_bytes
        && let Some(largest) = entries.max_by_key(|entry| entry.size)
    {
        let limit = size(limits.max_unpacked_bytes);
        let excess = format!("its files come to {} and the limit is {limit}", size(total));
        refuse!(UncompressedSizeTooLarge, "{excess}; the largest is {}", excerpt(&largest.path));
    }
    Ok(())
}

/// Checks one path against the limits.
pub fn check_path(path: &str, limits: &SizeLimits) -> Result<(), LoadError> {
    let SizeLimits { max_depth, max_name_length, .. } = *limits;
    let too_long =
        |name: &str| name.chars().count() > max_name_length || name.len() > MAX_NAME_BYTES;
    let lowercase = path.to_lowercase();
    let is_archive = ARCHIVE_ENDINGS.iter().any(|ending| lowercase.ends_with(ending));
    let (code, fault) = if path.is_empty() {
        refuse!(UnsafePath, "one of its files has no name");
    } else if path.contains(char::is_control) {
        (Code::UnsafePath, "has a control character in its name".to_owned())
    } else if path.split('/').count() > max_depth {
        (Code::PathTooDeep, format!("is more than {max_depth} levels deep"))
    } else if path.split('/').any(too_long) {
        let limit = format!("{max_name_length} characters or {MAX_NAME_BYTES} bytes");
        (Code::FilenameTooLong, format!("has a name of more than {limit}"))
    } else if path.len() > MAX_PATH_BYTES {
        (Code::FilenameTooLong, format!("is a path of more than {MAX_PATH_BYTES} bytes"))
    } else if is_archive && !limits.allow_nested_archives {
        (Code::NestedArchive, "is an archive; unpack it or take it out".to_owned())
    } else {
        return Ok(());
    };
    Err(code.because(format!("{} {fault}", excerpt(path))))
}

pub fn duplicate(path: &str) -> LoadError {
    Code::DuplicatePath.because(format!("{} is there twice", excerpt(path)))
}

/// A temporary folder that only this user can enter. The modes within it do not depend on the
/// umask, since another user reads the files in the container.
#[derive(Debug)]
pub struct Snapshot {
    root: PathBuf,
    /// What its source has and it does not, if the source is a folder.
    pub left_out: Vec<LeftOut>,
    _parent: Scratch,
}

impl Snapshot {
    pub fn new() -> io::Result<Self> {
        let parent = Scratch::new()?;
        let root = parent.path().join("agent");
        make_folders(&root)?;
        Ok(Self { root, left_out: Vec::new(), _parent: parent })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn has(&self, path: &str) -> bool {
        self.root.join(path).is_file()
    }

    /// Copies an entry that was checked, and never more than its declared size. If `content` fails
    /// or has another size, `unreadable` makes the error.
    pub fn add(
        &self,
        entry: &Entry,
        mut content: impl Read,
        unreadable: impl Fn(io::Error) -> LoadError,
    ) -> Result<(), LoadError> {
        let path = self.root.join(&entry.path);
        let created = make_folders(path.parent().unwrap_or(&self.root))
            .and_then(|()| fs_err::File::create_new(&path));
        let mut file = created.map_err(|error| match error.kind() {
            // The file system treats two of the names as one, as macOS does with `A` and `a`.
            ErrorKind::AlreadyExists => duplicate(&entry.path),
            _ => error.into(),
        })?;
        let wrong_size = || unreadable(io::Error::other("its size is not the stated one"));
        let mut buffer = vec![0; 64 << 10];
        let mut remaining = entry.size;
        while let length @ 1.. = content.read(&mut buffer).map_err(&unreadable)? {
            remaining = remaining.checked_sub(length as u64).ok_or_else(wrong_size)?;
            file.write_all(&buffer[..length])?;
        }
        if remaining > 0 {
            return Err(wrong_size());
        }
        Ok(set_mode(&path, entry.executable)?)
    }

    /// Parses one of the submission's text files with `read`. A parse error becomes a refusal with
    /// `code`.
    pub fn parse<T>(
        &self,
        path: &str,
        code: Code,
        read: impl FnOnce(&Path) -> anyhow::Result<T>,
    ) -> Result<T, LoadError> {
        self.parse_up_to(MAX_TEXT_BYTES, path, code, read)
    }

    /// Like [`Self::parse`], for a file that may have up to `limit` bytes.
    pub fn parse_up_to<T>(
        &self,
        limit: u64,
        path: &str,
        code: Code,
        read: impl FnOnce(&Path) -> anyhow::Result<T>,
    ) -> Result<T, LoadError> {
        let file = self.root.join(path);
        if fs_err::metadata(&file)?.len() > limit {
            return Err(code.because(format!("{path} is larger than {}", size(limit))));
        }
        read(&file).map_err(|error| match error.downcast::<io::Error>() {
            Ok(error) => error.into(),
            Err(fault) => code.because(fault.to_string().replace(&*file.to_string_lossy(), path)),
        })
    }
}

/// Gives a file mode 755 or 644. A snapshot has no other modes.
pub fn set_mode(path: &Path, executable: bool) -> io::Result<()> {
    fs_err::set_permissions(path, Permissions::from_mode(if executable { 0o755 } else { 0o644 }))
}

fn make_folders(folder: &Path) -> io::Result<()> {
    let missing: Vec<_> = folder.ancestors().take_while(|folder| !folder.is_dir()).collect();
    missing.into_iter().rev().try_for_each(|folder| {
        fs_err::create_dir(folder)?;
        set_mode(folder, true)
    })
}
