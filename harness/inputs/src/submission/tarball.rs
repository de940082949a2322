//! Unpacks a submission that is a tarball. It is read twice: to list its files, and to copy them.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use flate2::read::MultiGzDecoder;
use tar::{Archive, EntryType};

use super::archive::{self, Member};
use super::entry_point::EntryPoint;
use super::refusal::{Code, LoadError, excerpt, refuse, size};
use super::snapshot::{self, Entry, Snapshot};

const ENDINGS: [&str; 3] = [".tar.gz", ".tgz", ".tar"];
pub const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// How much a tarball may unpack to beyond the limit on its files: headers, and ignored files.
const OVERHEAD_BYTES: u64 = 64 << 20;

/// The name of the file at `path` without its ending, if that is a tarball's.
pub fn stem(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_string_lossy();
    let without = |ending: &str| {
        let (stem, end) = name.split_at_checked(name.len().checked_sub(ending.len())?)?;
        end.eq_ignore_ascii_case(ending).then(|| stem.to_owned())
    };
    ENDINGS.into_iter().find_map(without)
}

/// Unpacks the tarball at `path`, without its ignored files or a folder that wraps the agent.
pub fn unpack(path: &Path, entry_point: &EntryPoint) -> Result<Snapshot, LoadError> {
    let rules = entry_point.rules;
    let bytes = archive::read(path, rules)?;
    let length = bytes.len() as u64;
    let largest = rules.python.max_unpacked_bytes.max(rules.program.max_unpacked_bytes);
    let limit = largest.saturating_add(OVERHEAD_BYTES);

    let mut members = list(open(&bytes, limit), limit)?;
    if members.is_empty() {
        refuse!(EmptyZip, "the tarball holds no files");
    }
    let limits = archive::select(&mut members, length, entry_point)?;
    if let Some(Member { entry, details: kind, .. }) =
        members.iter().find(|it| !it.details.is_file())
    {
        return Err(snapshot::not_a_file(&entry.path, kind.is_symlink() || kind.is_hard_link()));
    }
    if !limits.allows_ratio(members.iter().map(|member| member.entry.size).sum(), length) {
        refuse!(
            CompressionRatioTooHigh,
            "it unpacks to more than {} times its size",
            limits.max_ratio
        );
    }

    let snapshot = Snapshot::new()?;
    let wanted: HashMap<_, _> =
        members.iter().map(|member| (member.index, &member.entry)).collect();
    for (index, content) in open(&bytes, limit).entries().map_err(damaged)?.enumerate() {
        if let Some(entry) = wanted.get(&index) {
            snapshot.add(entry, content.map_err(damaged)?, damaged)?;
        }
    }
    Ok(snapshot)
}

fn open(bytes: &[u8], limit: u64) -> Archive<impl Read> {
    let content: Box<dyn Read> = match bytes.starts_with(&GZIP_MAGIC) {
        true => Box::new(MultiGzDecoder::new(bytes)),
        false => Box::new(bytes),
    };
    Archive::new(content.take(limit))
}

fn list(mut archive: Archive<impl Read>, limit: u64) -> Result<Vec<Member<EntryType>>, LoadError> {
    let too_large = || {
        Code::UncompressedSizeTooLarge.because(format!("it unpacks to more than {}", size(limit)))
    };
    let mut members = Vec::new();
    let mut unpacked = 0;
    for (index, file) in archive.entries().map_err(damaged)?.enumerate() {
        let file = file.map_err(damaged)?;
        unpacked = file.raw_file_position().saturating_add(file.size());
        if unpacked >= limit {
            return Err(too_large());
        }
        let kind = file.header().entry_type();
        let name = file.path_bytes();
        let Ok(name) = str::from_utf8(&name) else {
            refuse!(UnsafePath, "{} is not UTF-8", excerpt(&String::from_utf8_lossy(&name)));
        };
        let path = snapshot::clean_path(name)?;
        if !kind.is_dir() && !kind.is_pax_global_extensions() {
            let executable = file.header().mode().map_err(damaged)? & 0o111 != 0;
            members.push(Member {
                entry: Entry { path, size: file.size(), executable },
                index,
                details: kind,
            });
        }
    }
    // Only the end shows whether the file is whole, and gzip's checksum comes last.
    let rest = std::io::copy(&mut archive.into_inner(), &mut std::io::sink()).map_err(damaged)?;
    if rest == 0 && !members.is_empty() {
        return Err(damaged("it is cut short"));
    }
    if unpacked.saturating_add(rest) >= limit { Err(too_large()) } else { Ok(members) }
}

fn damaged(error: impl Display) -> LoadError {
    Code::InvalidTarball.because(format!("it is not a tarball, or it is damaged: {error}"))
}
