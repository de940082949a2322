//! Finds and checks every submission to a challenge. One that is rejected, or cannot be checked, is
//! still listed, and does not stop the others.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use drydock_core::{AgentSpec, Entry, IntakeResult, Listing, Roster, Verdict};

use super::config::Challenge;
use super::{arrival, rulings};
use crate::files::visible_entries;
use crate::submission::{LoadError, Refusal, Submission};

/// A submission that passed the rules and is to be run.
pub struct Entrant {
    /// How the plan lists it.
    pub entry: Entry,
    /// Its code.
    pub submission: Submission,
}

/// Returns the roster of all submissions, and one entrant for each distinct piece of code that is
/// to be run. `file` is the challenge's own path. `earlier` is the roster of the job's previous run,
/// if there was one.
pub fn intake(
    challenge: &Challenge,
    file: &Path,
    earlier: Option<&Roster>,
) -> Result<(Roster, Vec<Entrant>)> {
    let before = earlier.map_or(&[][..], |roster| &roster.submissions);
    let found = find_submissions(&challenge.submissions, before)?;
    ensure!(!found.is_empty(), "there is no submission in {}", challenge.submissions.display());
    let mut checked = Vec::new();
    for (participant, path) in found {
        let absolute = std::path::absolute(&path)?;
        let submission = path.strip_prefix(&challenge.submissions)?.to_string_lossy().into_owned();
        let loaded = Submission::load_handed_in(&absolute, &challenge.rules);
        let admission = match &loaded {
            Ok(submission) => IntakeResult::Hash(submission.hash.clone()),
            Err(LoadError::Refused(Refusal { code, message })) => {
                IntakeResult::Rejected(format!("{code}: {message}"))
            }
            Err(LoadError::Failed(error)) => {
                let old = before.iter().find(|old| old.submission == submission);
                IntakeResult::Unchecked {
                    reason: format!("{error:#}"),
                    last_hash: old.and_then(Listing::last_hash).map(str::to_owned),
                    fingerprint: arrival::fingerprint(&path),
                }
            }
        };
        let mut listing = Listing {
            participant,
            submission,
            admission,
            ruling: None,
            is_suspect: false,
            findings: Vec::new(),
        };
        listing.ruling = rulings::find(&challenge.rulings, &listing, before);
        let place = arrival::place(&listing, &path, before);
        checked.push((place, listing, absolute.to_string_lossy().into_owned(), loaded.ok()));
    }
    checked.sort_by_key(|(place, ..)| *place);

    let mut submissions = Vec::new();
    let mut entrants = Vec::<Entrant>::new();
    for (_, listing, source, loaded) in checked {
        if let Some(loaded) = loaded
            && listing.ruled(Verdict::Disqualified).is_none()
            && entrants.iter().all(|entrant| entrant.entry.hash != loaded.hash)
        {
            let agent =
                AgentSpec { source, image: challenge.agent.image.clone(), ..AgentSpec::default() };
            let name = listing.submission.clone();
            let entry = Entry { name, hash: loaded.hash.clone(), agent, tasks: None };
            entrants.push(Entrant { entry, submission: loaded });
        }
        submissions.push(listing);
    }
    rulings::check(&challenge.rulings, &submissions).with_context(|| file.display().to_string())?;
    let roster = Roster {
        reward_keys: Default::default(),
        downloads: Default::default(),
        name: challenge.name.clone(),
        file: fs_err::canonicalize(file)?,
        rules: challenge.rules.clone(),
        hold_on: challenge.hold_on.clone(),
        arrivals: arrival::history(earlier, &submissions),
        trial_rulings: Default::default(),
        submissions,
    };
    Ok((roster, entrants))
}

/// Each submission's participant and path, sorted by path. An entry of `folder` is one submission,
/// unless it is a folder of ZIPs: then each ZIP is one.
fn find_submissions(folder: &Path, before: &[Listing]) -> Result<Vec<(String, PathBuf)>> {
    let is_zip = |path: &PathBuf| {
        path.is_file() && path.extension().is_some_and(|it| it.eq_ignore_ascii_case("zip"))
    };
    let mut found = Vec::new();
    for path in visible_entries(folder)? {
        let name = if path.is_dir() { path.file_name() } else { path.file_stem() };
        let name = name.unwrap_or_default().to_string_lossy().into_owned();
        let is_agent = ["agent.py", "agent.toml"].iter().any(|file| path.join(file).exists());
        let is_clutter = ["readme", "thumbs", "desktop"].contains(&name.to_lowercase().as_str());
        let zips: Vec<_> = match visible_entries(&path.join(".")) {
            Ok(entries) => {
                let names = entries.iter().filter(|it| is_zip(it)).filter_map(|it| it.file_name());
                names.map(|name| path.join(name)).collect()
            }
            Err(_) if path.is_file() => Vec::new(),
            // The ZIPs of a folder that cannot be read stay listed. Loading them reports the cause.
            Err(_) => {
                let earlier = before.iter().map(|old| folder.join(&old.submission));
                earlier.filter(|zip| zip.parent() == Some(&path)).collect()
            }
        };
        if !is_agent && !zips.is_empty() {
            found.extend(zips.into_iter().map(|zip| (name.clone(), zip)));
        } else if path.is_dir() || is_zip(&path) || !is_clutter {
            found.push((name, path));
        }
    }
    Ok(found)
}
