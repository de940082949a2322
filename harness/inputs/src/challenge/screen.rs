//! Screens a challenge's submissions for near-copies and stored answers, and notes in the roster
//! which of them that holds.

use std::collections::HashMap;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Context, Result};
use drydock_core::{Arrival, Finding, Roster, Verdict};
use drydock_screening::answers::Answers;
use drydock_screening::copies::{self, Field, Fingerprint, Templates};

use super::config::Challenge;
use super::intake::Entrant;
use super::{findings, screened_files};
use crate::task::Task;

/// This bounds memory, since each thread holds the files of one or two submissions.
const MAX_THREADS: usize = 4;

/// Code that the job has seen, and can still read.
struct Code<'a> {
    arrival: &'a Arrival,
    folder: PathBuf,
    /// The index of its listing, unless it has been replaced or withdrawn.
    listing: Option<usize>,
}

/// Screens `entrants` against one another and against `tasks`.
///
/// `kept` finds the job's copy of the code with a hash. Code that was replaced or withdrawn is read
/// from there, so that its author keeps the credit for it.
pub fn screen(
    challenge: &Challenge,
    roster: &mut Roster,
    entrants: &[Entrant],
    tasks: &[Task],
    kept: impl Fn(&str) -> Option<PathBuf>,
) -> Result<()> {
    let template_files = screened_files::of_templates(&challenge.templates)?;
    let answers = Answers::new(tasks.iter().map(screened_files::of_task), &template_files)?;
    let mut templates = Templates::default();
    templates.add(&template_files);

    let code = readable_code(roster, entrants, kept);
    let examine = |code: &Code| {
        let files = screened_files::of_entry(&code.folder)
            .with_context(|| format!("cannot screen {}", code.arrival.submission))?;
        let found = if code.listing.is_some() { answers.search(&files) } else { Vec::new() };
        let found = Vec::from_iter(found.into_iter().map(findings::of_answers));
        Ok((Fingerprint::of(&files, &templates), found))
    };
    let (fingerprints, mut found): (Vec<_>, Vec<_>) =
        in_parallel(&code, examine)?.into_iter().unzip();
    let copies = near_copies(&code, fingerprints, challenge.copy_threshold)?;
    for (found, copy) in found.iter_mut().zip(copies) {
        found.splice(0..0, copy);
    }

    let listings = Vec::from_iter(code.iter().map(|code| code.listing));
    for (listing, findings) in listings.into_iter().zip(found) {
        let Some(index) = listing else { continue };
        roster.submissions[index].is_suspect = !findings.is_empty();
        roster.submissions[index].findings = findings;
    }
    Ok(())
}

/// The code to compare, in the order of its arrival. As with duplicates, a disqualified submission
/// gets no credit for being first.
fn readable_code<'a>(
    roster: &'a Roster,
    entrants: &[Entrant],
    kept: impl Fn(&str) -> Option<PathBuf>,
) -> Vec<Code<'a>> {
    let entrants: HashMap<_, _> = entrants.iter().map(|it| (&it.entry.name, it)).collect();
    let listings = roster.submissions.iter().enumerate();
    let listings: HashMap<_, _> = listings.map(|(index, it)| (&it.submission, index)).collect();
    let locate = |arrival: &'a Arrival| {
        let listing = listings.get(&arrival.submission).copied();
        if listing.is_some_and(|it| roster.submissions[it].ruled(Verdict::Disqualified).is_some()) {
            return None;
        }
        Some(match entrants.get(&arrival.submission).filter(|it| it.entry.hash == arrival.hash) {
            Some(entrant) => Code { arrival, folder: entrant.submission.root().into(), listing },
            None => Code { arrival, folder: kept(&arrival.hash)?, listing: None },
        })
    };
    roster.arrivals.iter().filter_map(locate).collect()
}

/// For each piece of `code`, the finding that it is a near-copy, if it is one.
fn near_copies(
    code: &[Code],
    fingerprints: Vec<Fingerprint>,
    threshold: f64,
) -> Result<Vec<Option<Finding>>> {
    let mut numbers = HashMap::new();
    let entries = code.iter().zip(fingerprints).enumerate().map(|(index, (code, fingerprint))| {
        let participant = *numbers.entry(&code.arrival.participant).or_insert(index);
        copies::Entry { participant, fingerprint }
    });
    let field = Field::new(entries.collect());
    let judge = |&index: &usize| {
        let copy = code[index].listing.and_then(|_| field.original_of(index, threshold));
        let Some(copy) = copy else { return Ok(None) };
        let original = &code[copy.original];
        let files = screened_files::of_entry(&code[index].folder)?;
        let originals = screened_files::of_entry(&original.folder)?;
        let passages = copies::passages(&field, &copy, &files, &originals);
        let name = match original.listing {
            Some(_) => original.arrival.submission.clone(),
            None => format!("an earlier version of {}", original.arrival.submission),
        };
        Ok(Some(findings::of_copy(&copy, name, passages)))
    };
    in_parallel(&Vec::from_iter(0..code.len()), judge)
}

/// Maps `items` on a few threads, and keeps their order.
fn in_parallel<T: Sync, U: Send>(
    items: &[T],
    map: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let next = AtomicUsize::new(0);
    let work = || {
        let take = || {
            let index = next.fetch_add(1, Ordering::Relaxed);
            Some((index, map(items.get(index)?)))
        };
        Vec::from_iter(std::iter::from_fn(take))
    };
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
    let mut done: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        let joined = workers.into_iter().map(|worker| worker.join());
        joined.flat_map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}
