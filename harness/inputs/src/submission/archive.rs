//! A submission that is a ZIP. Nothing that the ZIP says of itself is believed.

use std::{
    cell::Cell,
    collections::HashSet,
    fmt::Display,
    io::{self, Cursor, Read, Seek, SeekFrom},
    path::Path,
};

use rustix::fs::FileType;
use zip::{CompressionMethod, ZipArchive};

use super::{
    Code, Intake, LoadError, left_out,
    refusal::{excerpt, size},
    snapshot::{self, Entry, Snapshot},
};
use drydock_core::rules::SizeLimits;

/// How much may be read to find and list the entries: enough for some 100,000 of them.
const DIRECTORY_BYTES: u64 = 16 << 20;

/// A file in the ZIP.
struct Member {
    entry: Entry,
    index: usize,
    packed_size: u64,
    file_type: FileType,
    encrypted: bool,
    method: CompressionMethod,
}

/// Unpacks the ZIP at `path`, but for a wrapping folder and what is left out.
pub fn stage(path: &Path, intake: &Intake) -> Result<Snapshot, LoadError> {
    let rules = intake.rules;
    let length = fs_err::metadata(path)?.len();
    let largest = rules.python.max_zip_bytes.max(rules.program.max_zip_bytes);
    admit_length(length, largest)?;
    let mut bytes = Vec::new();
    fs_err::File::open(path)?.take(length).read_to_end(&mut bytes)?;
    if bytes.is_empty() {
        return Err(Code::EmptyZip.because("the file is empty"));
    }

    let ration = Cell::new(DIRECTORY_BYTES);
    let mut zip = ZipArchive::new(Rationed { bytes: Cursor::new(&bytes), ration: &ration })
        .map_err(|_| Code::InvalidZip.because("it is not a ZIP, or it is damaged or cut short"))?;
    ration.set(DIRECTORY_BYTES + length);
    refuse_hidden_entries(&bytes, &zip)?;
    let mut members = list(&mut zip)?;
    if members.is_empty() {
        return Err(Code::EmptyZip.because("the ZIP holds no files"));
    }

    unwrap(&mut members, intake);
    let paths: HashSet<_> = members.iter().map(|member| member.entry.path.clone()).collect();
    let has = |path: &str| paths.contains(path);
    members.retain(|member| !left_out::covers(&member.entry.path, has));
    let entries = members.iter().map(|member| &member.entry);
    let Some(limits) = intake.limits(has) else {
        return Err(intake.no_entry_point(entries.map(|entry| entry.path.as_str())));
    };
    admit_length(length, limits.max_zip_bytes)?;
    snapshot::admit(entries, limits)?;
    members.iter().try_for_each(|member| member.admit(limits))?;

    let snapshot = Snapshot::new()?;
    for Member { entry, index, .. } in &members {
        let content = zip.by_index(*index).map_err(|error| damaged(&entry.path, error))?;
        snapshot.add(entry, content, |error| damaged(&entry.path, error))?;
    }
    Ok(snapshot)
}

fn admit_length(length: u64, limit: u64) -> Result<(), LoadError> {
    if length > limit {
        let (length, limit) = (size(length), size(limit));
        return Err(Code::ZipTooLarge.because(format!("the ZIP is {length}; the limit is {limit}")));
    }
    Ok(())
}

fn damaged(what: &str, error: impl Display) -> LoadError {
    Code::InvalidZip.because(format!("{} is damaged: {error}", excerpt(what)))
}

/// The zip crate shows only the last of several entries with one name, and only as many as the
/// ZIP claims to have. Another program may show the rest, so the directory is walked here too.
fn refuse_hidden_entries(bytes: &[u8], zip: &ZipArchive<Rationed>) -> Result<(), LoadError> {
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

fn list(zip: &mut ZipArchive<Rationed>) -> Result<Vec<Member>, LoadError> {
    let mut members = Vec::new();
    for index in 0..zip.len() {
        let file = zip.by_index_raw(index).map_err(|error| damaged("the ZIP", error))?;
        // Finder writes UTF-8 without saying so, which would be decoded as code page 437.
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
            packed_size: file.compressed_size(),
            file_type,
            encrypted: file.encrypted(),
            method: file.compression(),
        });
    }
    Ok(members)
}

/// If the agent sits in a folder with nothing but litter beside it, makes that folder the root.
fn unwrap(members: &mut Vec<Member>, intake: &Intake) {
    let paths: HashSet<_> = members.iter().map(|member| member.entry.path.as_str()).collect();
    let mut tops = paths
        .iter()
        .filter_map(|path| path.split('/').next())
        .filter(|top| !left_out::by_name(top));
    let Some(top) = tops.next().filter(|first| tops.all(|top| top == *first)) else { return };
    let wrapper = format!("{top}/");
    if intake.limits(|path| paths.contains(format!("{wrapper}{path}").as_str())).is_some() {
        members.retain(|member| member.entry.path.starts_with(&wrapper));
        for member in members {
            member.entry.path.drain(..wrapper.len());
        }
    }
}

impl Member {
    fn admit(&self, limits: &SizeLimits) -> Result<(), LoadError> {
        let path = excerpt(&self.entry.path);
        // Many programs leave the type out.
        if !matches!(self.file_type, FileType::RegularFile | FileType::Unknown) {
            Err(snapshot::not_a_file(&path, self.file_type.is_symlink()))
        } else if self.encrypted {
            Err(Code::EncryptedEntry.because(format!("{path} is encrypted; use no password")))
        } else if !matches!(self.method, CompressionMethod::Stored | CompressionMethod::Deflated) {
            Err(Code::InvalidZip.because(format!("{path} is compressed, but not with Deflate")))
        } else if !limits.allows_ratio(self.entry.size, self.packed_size) {
            Err(Code::CompressionRatioTooHigh.because(format!(
                "{path} unpacks to more than {} times its packed size",
                limits.max_ratio
            )))
        } else {
            Ok(())
        }
    }
}

/// A reader that gives out once its ration is used. A crafted ZIP can otherwise have the same
/// bytes read without end, through false directories or entries that overlap.
struct Rationed<'a> {
    bytes: Cursor<&'a [u8]>,
    ration: &'a Cell<u64>,
}

impl Read for Rationed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ration.get() == 0 {
            return Err(io::Error::other("its entries overlap"));
        }
        let length = self.bytes.read(buffer)?;
        self.ration.update(|ration| ration.saturating_sub(length as u64));
        Ok(length)
    }
}

impl Seek for Rationed<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.bytes.seek(position)
    }
}
