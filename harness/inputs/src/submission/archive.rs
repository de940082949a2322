//! Unpacks a submission that is a ZIP. The sizes and counts that the ZIP declares are not trusted.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::Path;

use drydock_core::{Rules, SizeLimits};
use rustix::fs::FileType;
use zip::{CompressionMethod, ZipArchive};

use super::entry_point::EntryPoint;
use super::ignored;
use super::refusal::{Code, LoadError, excerpt, refuse, size};
use super::snapshot::{self, Entry, Snapshot};

/// How much may be read to find and list the entries: enough for some 100,000 of them.
const DIRECTORY_BYTES: u64 = 16 << 20;

/// A file in an archive.
pub struct Member<Details> {
    pub entry: Entry,
    /// Its position in the archive.
    pub index: usize,
    /// What only this kind of archive says of it.
    pub details: Details,
}

struct ZipDetails {
    packed_size: u64,
    file_type: FileType,
    encrypted: bool,
    method: CompressionMethod,
}

/// Unpacks the ZIP at `path`, without its ignored files or a folder that wraps the agent.
pub fn unpack(path: &Path, entry_point: &EntryPoint) -> Result<Snapshot, LoadError> {
    let bytes = read(path, entry_point.rules)?;
    let length = bytes.len() as u64;
    let budget = Cell::new(DIRECTORY_BYTES);
    let mut zip = ZipArchive::new(LimitedReader { bytes: Cursor::new(&bytes), budget: &budget })
        .inspect_err(|error| tracing::debug!("cannot open {}: {error}", path.display()))
        .map_err(|_| Code::InvalidZip.because("it is not a ZIP, or it is damaged or cut short"))?;
    budget.set(DIRECTORY_BYTES + length);
    refuse_hidden_entries(&bytes, &zip)?;
    let mut members = list(&mut zip)?;
    if members.is_empty() {
        refuse!(EmptyZip, "the ZIP holds no files");
    }

    let limits = select(&mut members, length, entry_point)?;
    members.iter().try_for_each(|member| member.check(limits))?;

    let snapshot = Snapshot::new()?;
    for Member { entry, index, .. } in &members {
        let content = zip.by_index(*index).map_err(|error| damaged(&entry.path, error))?;
        snapshot.add(entry, content, |error| damaged(&entry.path, error))?;
    }
    Ok(snapshot)
}

fn check_length(length: u64, limit: u64) -> Result<(), LoadError> {
    if length > limit {
        refuse!(ZipTooLarge, "the archive is {}; the limit is {}", size(length), size(limit));
    }
    Ok(())
}

fn damaged(what: &str, error: impl Display) -> LoadError {
    Code::InvalidZip.because(format!("{} is damaged: {error}", excerpt(what)))
}

/// The zip crate lists only the last of several entries with one name, and only as many entries as
/// the ZIP declares. Another program may unpack the others, so this reads the central directory
/// itself and refuses a ZIP that has any.
fn refuse_hidden_entries(bytes: &[u8], zip: &ZipArchive<LimitedReader>) -> Result<(), LoadError> {
    let mut rest =
        usize::try_from(zip.central_directory_start()).ok().and_then(|at| bytes.get(at..));
    let mut names = HashSet::new();
    while let Some((record, tail)) = rest.and_then(<[u8]>::split_first_chunk::<46>)
        && record.starts_with(b"PK\x01\x02")
    {
        let [name, extra, comment] =
            [28, 30, 32].map(|at| usize::from(u16::from_le_bytes([record[at], record[at + 1]])));
        rest = tail.get(name + extra + comment..);
        let name = tail.get(..name).unwrap_or_default();
        if !names.insert(name) {
            return Err(snapshot::duplicate(&String::from_utf8_lossy(name)));
        }
    }
    if names.len() != zip.len() {
        return Err(damaged("the ZIP", "it has more entries than it claims"));
    }
    Ok(())
}

fn list(zip: &mut ZipArchive<LimitedReader>) -> Result<Vec<Member<ZipDetails>>, LoadError> {
    let mut members = Vec::new();
    for index in 0..zip.len() {
        let file = zip.by_index_raw(index).map_err(|error| damaged("the ZIP", error))?;
        // Finder writes UTF-8 names without the UTF-8 flag, and `name` would read them as CP437.
        let name = str::from_utf8(file.name_raw()).unwrap_or(file.name());
        let path = snapshot::clean_path(name)?;
        let mode = file.unix_mode().unwrap_or_default();
        let file_type = FileType::from_raw_mode(mode as _);
        if name.ends_with(['/', '\\']) || (file_type.is_dir() && file.size() == 0) {
            continue;
        }
        members.push(Member {
            entry: Entry { path, size: file.size(), executable: mode & 0o111 != 0 },
            index,
            details: ZipDetails {
                packed_size: file.compressed_size(),
                file_type,
                encrypted: file.encrypted(),
                method: file.compression(),
            },
        });
    }
    Ok(members)
}

/// Drops the ignored files of an archive, and a folder that wraps the agent. Checks the rest, and the
/// archive's `length`, against the limits for that kind of agent, and returns those limits.
pub fn select<'a, Details>(
    members: &mut Vec<Member<Details>>,
    length: u64,
    entry_point: &'a EntryPoint,
) -> Result<&'a SizeLimits, LoadError> {
    if let Some(wrapper) = wrapping_folder(members.iter().map(|member| &member.entry), entry_point)
    {
        members.retain(|member| member.entry.path.starts_with(&wrapper));
        for member in members.iter_mut() {
            member.entry.path = snapshot::clean_path(&member.entry.path[wrapper.len()..])?;
        }
    }
    let paths: HashSet<_> = members.iter().map(|member| member.entry.path.clone()).collect();
    let has = |path: &str| paths.contains(path);
    members.retain(|member| !ignored::by_path(&member.entry.path, has));
    let entries = members.iter().map(|member| &member.entry);
    let Some(limits) = entry_point.limits(has) else {
        return Err(entry_point.missing(entries.map(|entry| entry.path.as_str())));
    };
    check_length(length, limits.max_zip_bytes)?;
    snapshot::check_entries(entries, limits)?;
    Ok(limits)
}

/// The one folder that the agent is inside, with its `/`, if everything beside that folder is ignored.
fn wrapping_folder<'a>(
    entries: impl Iterator<Item = &'a Entry>,
    entry_point: &EntryPoint,
) -> Option<String> {
    let paths: HashSet<_> = entries.map(|entry| entry.path.as_str()).collect();
    let top_names = paths.iter().filter_map(|path| path.split('/').next());
    let top_names: HashSet<_> = top_names.filter(|name| !ignored::by_name(name)).collect();
    let [top] = Vec::from_iter(top_names)[..] else { return None };
    let wrapper = format!("{top}/");
    entry_point.limits(|path| paths.contains(format!("{wrapper}{path}").as_str()))?;
    Some(wrapper)
}

/// Reads an archive into memory, unless it is too large for any kind of agent.
pub fn read(path: &Path, rules: &Rules) -> Result<Vec<u8>, LoadError> {
    let length = fs_err::metadata(path)?.len();
    check_length(length, rules.python.max_zip_bytes.max(rules.program.max_zip_bytes))?;
    let mut bytes = Vec::new();
    fs_err::File::open(path)?.take(length).read_to_end(&mut bytes)?;
    if bytes.is_empty() {
        refuse!(EmptyZip, "the file is empty");
    }
    Ok(bytes)
}

impl Member<ZipDetails> {
    fn check(&self, limits: &SizeLimits) -> Result<(), LoadError> {
        let path = excerpt(&self.entry.path);
        let ZipDetails { packed_size, file_type, encrypted, method } = self.details;
        // The type is `Unknown` if the program that made the ZIP stored none, which is common.
        if !matches!(file_type, FileType::RegularFile | FileType::Unknown) {
            return Err(snapshot::not_a_file(&path, file_type.is_symlink()));
        } else if encrypted {
            refuse!(EncryptedEntry, "{path} is encrypted; use no password");
        } else if !matches!(method, CompressionMethod::Stored | CompressionMethod::Deflated) {
            refuse!(InvalidZip, "{path} is compressed, but not with Deflate");
        } else if !limits.allows_ratio(self.entry.size, packed_size) {
            let limit = format!("{} times its packed size", limits.max_ratio);
            refuse!(CompressionRatioTooHigh, "{path} unpacks to more than {limit}");
        }
        Ok(())
    }
}

/// A reader that fails once it has read `budget` bytes, counting bytes that are read again. With
/// false directories or overlapping entries, a crafted ZIP could otherwise be read without end.
struct LimitedReader<'a> {
    bytes: Cursor<&'a [u8]>,
    budget: &'a Cell<u64>,
}

impl Read for LimitedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.budget.get() == 0 {
            return Err(io::Error::other("its entries overlap"));
        }
        let length = self.bytes.read(buffer)?;
        self.budget.update(|budget| budget.saturating_sub(length as u64));
        Ok(length)
    }
}

impl Seek for LimitedReader<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.bytes.seek(position)
    }
}
