//! The order in which a challenge's submissions arrived, which decides who gets the credit for
//! identical code.
//!
//! A submission keeps its place while its code stays the same. One that could not be checked has no
//! hash to compare, so a fingerprint of its files stands in. Without that, a participant could hold
//! an early place and later fill it with a copy of someone else's code.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use drydock_core::{Arrival, IntakeResult, Listing, Roster, Verdict, digest};
use walkdir::WalkDir;

/// A submission's place in line. Earlier places sort first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// It keeps this index of the previous run's roster.
    Kept(usize),
    /// Its code was replaced before the previous run, which could not check the new code.
    Replaced(usize),
    /// It is new in this run.
    New,
}

/// The place of `listing`, whose files are at `path`. `before` is the previous run's roster.
pub fn place(listing: &Listing, path: &Path, before: &[Listing]) -> Place {
    let Some(index) = before.iter().position(|old| old.submission == listing.submission) else {
        return Place::New;
    };
    let old = &before[index];
    if old.admission == listing.admission
        || (old.last_hash().is_some() && old.last_hash() == listing.last_hash())
    {
        return Place::Kept(index);
    }
    match &old.admission {
        IntakeResult::Unchecked { fingerprint, last_hash, .. } if fits(fingerprint, path) => {
            if last_hash.is_none() {
                Place::Kept(index)
            } else {
                Place::Replaced(index)
            }
        }
        _ => Place::New,
    }
}

/// All the code that the job has admitted, earliest first: that of its `earlier` run, and then what
/// is new among `listings`. A duplicate is left out, since it is not its participant's work.
pub fn history(earlier: Option<&Roster>, listings: &[Listing]) -> Vec<Arrival> {
    let originals = |listings: &[Listing]| {
        let mut credited = HashSet::new();
        let mut arrivals = Vec::new();
        for listing in listings {
            let Some(hash) = listing.last_hash().filter(|it| !credited.contains(it)) else {
                continue;
            };
            if listing.ruled(Verdict::Disqualified).is_none() {
                credited.insert(hash);
            }
            let Listing { participant, submission, .. } = listing;
            arrivals.push(Arrival {
                participant: participant.clone(),
                submission: submission.clone(),
                hash: hash.to_owned(),
            });
        }
        arrivals
    };
    let mut arrivals = Vec::new();
    if let Some(roster) = earlier {
        // A job that an older drydock began has listings, but no arrivals.
        arrivals.extend(roster.arrivals.iter().cloned().chain(originals(&roster.submissions)));
    }
    arrivals.extend(originals(listings));
    let mut seen = HashSet::new();
    arrivals.retain(|arrival| seen.insert(arrival.clone()));
    arrivals
}

/// Identifies the files at `path` without copying them: by their content or, if that cannot be read,
/// by their names, sizes and times.
pub fn fingerprint(path: &Path) -> String {
    of_content(path).unwrap_or_else(|_| of_metadata(path))
}

fn fits(fingerprint: &str, path: &Path) -> bool {
    of_metadata(path) == fingerprint || of_content(path).is_ok_and(|it| it == fingerprint)
}

fn of_content(path: &Path) -> Result<String> {
    if path.is_file() { digest::of_file(path) } else { digest::of_tree(path) }
}

fn of_metadata(path: &Path) -> String {
    let mut files = Vec::new();
    for found in WalkDir::new(path).sort_by_file_name().into_iter().flatten() {
        if let Some(file) = found.path().metadata().ok().filter(|it| it.is_file()) {
            let name = found.path().strip_prefix(path).unwrap_or(path).display();
            files.push(format!("{name}\0{} {}.{}\0", file.len(), file.mtime(), file.mtime_nsec()));
        }
    }
    digest::of_bytes(files.concat())
}
