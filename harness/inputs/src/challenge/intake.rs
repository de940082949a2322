//! Checks every submission in the folder. A bad one is listed, and stops nothing.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Challenge;
use crate::submission::{LoadError, Submission};
use drydock_core::{
    results::{AgentSpec, Entry, IntakeResult, Listing, Roster, Ruling, Verdict},
    text,
};

/// A submission that passed the rules and is to be run.
pub struct Entrant {
    /// How the plan lists it.
    pub entry: Entry,
    /// Its code.
    pub submission: Submission,
}

/// The roster, and one agent for each distinct submission that is to be run. `before` is the
/// roster of an earlier run of the same job.
pub fn intake(
    challenge: &Challenge,
    file: &Path,
    before: &[Listing],
) -> Result<(Roster, Vec<Entrant>)> {
    let found = find(&challenge.submissions)?;
    ensure!(!found.is_empty(), "there is no submission in {}", challenge.submissions.display());
    let mut checked = Vec::new();
    for (participant, path) in found {
        let source = std::path::absolute(&path)?.to_string_lossy().into_owned();
        let loaded = Submission::load(&source, &challenge.rules, None);
        let admission = match &loaded {
            Ok(submission) => IntakeResult::Hash(submission.hash.clone()),
            Err(LoadError::Refused(refusal)) => IntakeResult::Rejected(format!(
                "{}: {}",
                drydock_core::text::word(refusal.code),
                refusal.message
            )),
            Err(LoadError::Failed(error)) => {
                IntakeResult::Rejected(format!("unreadable: {error:#}"))
            }
        };
        let submission = path.strip_prefix(&challenge.submissions)?.to_string_lossy().into_owned();
        let mut listing = Listing { participant, submission, admission, ruling: None };
        listing.ruling = ruling(challenge, &listing, before);
        checked.push((listing, source, loaded.ok()));
    }
    // What was there before stays ahead, so that a later copy cannot pass for the original.
    checked.sort_by_key(|(listing, ..)| {
        let unchanged = |old: &Listing| {
            old.submission == listing.submission && old.admission == listing.admission
        };
        before.iter().position(unchanged).unwrap_or(usize::MAX)
    });

    let (mut submissions, mut agents) = (Vec::new(), Vec::<Entrant>::new());
    for (listing, source, loaded) in checked {
        if let Some(loaded) = loaded.filter(|_| listing.ruled(Verdict::Disqualified).is_none())
            && agents.iter().all(|agent| agent.entry.hash != loaded.hash)
        {
            let spec =
                AgentSpec { source, image: challenge.agent.image.clone(), ..AgentSpec::default() };
            let entry = Entry {
                name: listing.submission.clone(),
                hash: loaded.hash.clone(),
                agent: spec,
                tasks: None,
            };
            agents.push(Entrant { entry, submission: loaded });
        }
        submissions.push(listing);
    }
    check_rulings(challenge, &submissions).with_context(|| file.display().to_string())?;
    let Challenge { name, rules, hold_on, .. } = challenge;
    let roster = Roster {
        name: name.clone(),
        file: fs_err::canonicalize(file)?,
        rules: rules.clone(),
        hold_on: hold_on.clone(),
        submissions,
    };
    Ok((roster, agents))
}

/// Each participant's name with each of their submissions, by name.
fn find(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let is_zip = |path: &PathBuf| {
        path.is_file() && path.extension().is_some_and(|it| it.eq_ignore_ascii_case("zip"))
    };
    let mut found = Vec::new();
    for path in visible(folder)? {
        let name = if path.is_dir() { path.file_name() } else { path.file_stem() };
        let name = name.unwrap_or_default().to_string_lossy().into_owned();
        let is_agent = ["agent.py", "agent.toml"].iter().any(|file| path.join(file).exists());
        let zips: Vec<_> = visible(&path).unwrap_or_default().into_iter().filter(is_zip).collect();
        if !is_agent && !zips.is_empty() {
            found.extend(zips.into_iter().map(|zip| (name.clone(), zip)));
        } else if path.is_dir()
            || is_zip(&path)
            || !["readme", "thumbs", "desktop"].contains(&name.to_lowercase().as_str())
        {
            found.push((name, path));
        }
    }
    Ok(found)
}

fn visible(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".")
            && entry.file_name() != "__MACOSX"
        {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

impl super::Ruling {
    fn covers(&self, listing: &Listing) -> bool {
        let named = |name: &String| {
            listing.submission == *name
                || listing.submission == format!("{}/{name}", listing.participant)
        };
        self.participant == listing.participant && self.submission.as_ref().is_none_or(named)
    }
}

/// The last ruling that covers a listing. One that was made earlier keeps the hash it was made on.
fn ruling(challenge: &Challenge, listing: &Listing, before: &[Listing]) -> Option<Ruling> {
    let written = challenge.rulings.iter().rfind(|ruling| ruling.covers(listing))?;
    let mut earlier = before
        .iter()
        .filter(|old| written.covers(old))
        .filter_map(|old| Some((old, old.ruling.as_ref()?)));
    let same =
        |ruling: &Ruling| ruling.verdict == written.verdict && ruling.reason == written.reason;
    let hash = match earlier
        .clone()
        .find(|(old, ruling)| old.submission == listing.submission && same(ruling))
    {
        Some((_, ruling)) => ruling.hash.clone(),
        None if earlier.any(|(_, ruling)| same(ruling)) => None,
        None => listing.hash().map(str::to_owned),
    };
    Some(Ruling { verdict: written.verdict, reason: written.reason.clone(), hash })
}

/// A misspelled ruling would leave a cheat on the leaderboard.
fn check_rulings(challenge: &Challenge, listings: &[Listing]) -> Result<()> {
    for ruling in &challenge.rulings {
        let meant = text::closest(
            &ruling.participant,
            listings.iter().map(|listing| listing.participant.as_str()),
        );
        let meant = meant
            .filter(|name| *name != ruling.participant)
            .map(|name| format!("; did you mean {name:?}?"));
        ensure!(
            listings.iter().any(|listing| ruling.covers(listing)),
            "the ruling on {:?} matches no submission{}",
            ruling.submission.as_ref().unwrap_or(&ruling.participant),
            meant.unwrap_or_default()
        );
    }
    Ok(())
}
