//! Screens a phase's submissions for near-copies and stored answers, and notes which of them that holds.
//!
//! What can be told from one entry alone is kept in the ledger's cache, so a batch reads only new code.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use drydock_core::{Finding, Listing, OrLog, VERSION, Verdict, digest, in_parallel, write_whole};
use drydock_screening::answers::Answers;
use drydock_screening::copies::{self, Field, Fingerprint, Templates};

use super::season::Season;
use super::{findings, screened_files};
use crate::task::Task;

/// Code that the challenge has seen, and can still read.
struct Code<'a> {
    hash: &'a str,
    participant: &'a str,
    /// What to call it where it is the original.
    name: String,
    folder: PathBuf,
    /// The index of its listing, if it is in this phase.
    listing: Option<usize>,
}

/// What screening learns from one entry alone.
type Examined = (Fingerprint, Vec<Finding>);

/// Screens the `listings` of the phase at index `phase` against all earlier code, and against `tasks`.
pub fn screen(
    season: &Season,
    phase: usize,
    listings: &mut [Listing],
    tasks: &[Task],
) -> Result<()> {
    let code = readable_code(season, listings);
    let (fingerprints, mut found): (Vec<_>, Vec<_>) =
        examine_all(season, phase, &code, tasks)?.into_iter().unzip();
    let copies = near_copies(&code, fingerprints, season.challenge.copy_threshold)?;
    for (found, copy) in found.iter_mut().zip(copies) {
        found.splice(0..0, copy);
    }
    for (code, findings) in code.iter().zip(found) {
        let Some(index) = code.listing else { continue };
        listings[index].is_suspect = !findings.is_empty();
        listings[index].findings = findings;
    }
    Ok(())
}

/// The code to compare, in the order of its arrival. Code that was withdrawn or sent to another phase
/// keeps its author's credit. As with duplicates, a disqualified submission gets none.
fn readable_code<'a>(season: &'a Season, listings: &[Listing]) -> Vec<Code<'a>> {
    let may_run =
        |it: &Listing| it.is_in_the_running() && it.ruled(Verdict::Disqualified).is_none();
    let listed = listings.iter().enumerate().rev().filter(|(_, listing)| may_run(listing));
    let listed: HashMap<_, _> =
        listed.filter_map(|(index, it)| Some((it.hash()?, index))).collect();
    let mut authors = Vec::from_iter(&season.authors);
    authors.sort_by_key(|(_, number)| **number);
    let locate = |(hash, number): (&'a String, &usize)| {
        let entry = &season.ledger.entries[*number];
        let listing = listed.get(&**hash).copied();
        let name = match (listing, entry.withdrawn_in) {
            (Some(index), _) => listings[index].submission.clone(),
            (None, None) => entry.sent.submission.clone(),
            (None, Some(_)) => format!("an earlier version of {}", entry.sent.submission),
        };
        let folder = season.intake.files_of(hash, &season.ledger)?;
        Some(Code { hash, participant: &season.senders[*number], name, folder, listing })
    };
    authors.into_iter().filter_map(locate).collect()
}

fn examine_all(
    season: &Season,
    phase: usize,
    code: &[Code],
    tasks: &[Task],
) -> Result<Vec<Examined>> {
    let template_files = screened_files::of_templates(&season.challenge.templates)?;
    let of_templates = template_files.iter().map(|file| digest::of_bytes(&file.content));
    let of_tasks = tasks.iter().map(|task| format!("{}\0{}", task.name, task.hash));
    let key = digest::of_bytes(String::from_iter(of_templates.chain(of_tasks)) + VERSION);
    let cache = season.ledger.cache_folder().join(format!("screening-{phase}"));
    let remembered = in_parallel(code, |code| recall(&cache.join(code.hash), &key));
    if remembered.iter().all(Option::is_some) {
        return Ok(remembered.into_iter().flatten().collect());
    }

    let answers = Answers::new(tasks.iter().map(screened_files::of_task), &template_files)?;
    let mut templates = Templates::default();
    templates.add(&template_files);
    let examine = |code: &&Code| {
        let files = screened_files::of_entry(&code.folder)
            .with_context(|| format!("cannot screen {}", code.name))?;
        let found = Vec::from_iter(answers.search(&files).into_iter().map(findings::of_answers));
        let examined = (Fingerprint::of(&files, &templates), found);
        if season.ledger.is_writable() {
            remember(&cache, code.hash, &key, &examined).or_log("remembering what screening found");
        }
        anyhow::Ok(examined)
    };
    let new = code.iter().zip(&remembered).filter(|(_, known)| known.is_none());
    let mut new = in_parallel(&Vec::from_iter(new.map(|(code, _)| code)), examine).into_iter();
    remembered.into_iter().filter_map(|known| known.map(Ok).or_else(|| new.next())).collect()
}

/// Writes a line with `key` and the findings, and then the fingerprint.
fn remember(cache: &Path, hash: &str, key: &str, (fingerprint, found): &Examined) -> Result<()> {
    let head = serde_json::to_string(&(key, found))? + "\n";
    fs_err::create_dir_all(cache)?;
    write_whole(&cache.join(hash), [head.into_bytes(), fingerprint.to_bytes()].concat())
}

fn recall(file: &Path, key: &str) -> Option<Examined> {
    let bytes = std::fs::read(file).ok()?;
    let (head, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n')? + 1);
    let (stored_key, found): (String, _) = serde_json::from_slice(head).ok()?;
    (stored_key == key).then(|| (Fingerprint::from_bytes(rest), found))
}

/// For each piece of `code`, the finding that it is a near-copy, if it is one.
fn near_copies(
    code: &[Code],
    fingerprints: Vec<Fingerprint>,
    threshold: f64,
) -> Result<Vec<Option<Finding>>> {
    let mut numbers = HashMap::new();
    let entries = code.iter().zip(fingerprints).enumerate().map(|(index, (code, fingerprint))| {
        let participant = *numbers.entry(code.participant).or_insert(index);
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
        Ok(Some(findings::of_copy(&copy, original.name.clone(), passages)))
    };
    in_parallel(&Vec::from_iter(0..code.len()), judge).into_iter().collect()
}
