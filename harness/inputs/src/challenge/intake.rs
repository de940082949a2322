//! Checks every submission to a challenge, and enters in the ledger what has come and gone. One that is
//! rejected, or cannot be checked, is still listed, and does not stop the others.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use drydock_core::{
    Entry, IntakeResult, Ledger, LedgerEvent, OrLog, Sent, Tokens, VERSION, digest, secret,
    write_whole,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::config::Challenge;
use super::file_state::{self, FileState};
use super::folder::{self, Found};
use crate::submission::{Code, LoadError, Refusal, Submission, git_url_in};

/// In the ledger's cache: what each submission came to, by a stamp of its files and of the rules.
const CHECKED_FILE: &str = "intake.json";
/// Submissions that arrive within this time of one another, as in one copy of a folder, go by name.
const TOGETHER: SignedDuration = SignedDuration::from_secs(1);

pub(super) const COLLISION: &str =
    "other code has a hash with the same first 16 digits; change any byte";

/// A submission that passed the rules and is to be run.
pub struct Entrant {
    /// How the plan lists it.
    pub entry: Entry,
    /// Its code.
    pub submission: Submission,
}

/// What is in the submissions folder now.
#[derive(Default)]
pub struct Intake {
    /// Whether each submission passed the rules, by its number in the ledger.
    pub(super) present: BTreeMap<usize, IntakeResult>,
    /// For an entry whose file can no longer be read, the number that the unreadable file has.
    pub(super) unreadable: BTreeMap<usize, usize>,
    /// The paths of what is no submission.
    pub(super) ignored: Vec<String>,
    /// The code that had to be read, by its hash. All other code is in the ledger's folder.
    pub fresh: HashMap<String, Submission>,
    checked: BTreeMap<String, IntakeResult>,
}

/// A submission, once it has been checked.
struct Checked {
    found: Found,
    admission: IntakeResult,
    git: Option<String>,
    arrived_at: Timestamp,
}

impl Intake {
    /// Reads the challenge's submissions, and adds what has changed to `ledger`, in memory. Nothing in
    /// `jobs_dir` is a submission.
    pub fn take(
        challenge: &Challenge,
        ledger: &mut Ledger,
        jobs_dir: &Path,
        offline: bool,
    ) -> Result<Self> {
        let now = Timestamp::now();
        let standing = ledger.entries.iter().filter(|entry| entry.withdrawn_in.is_none());
        let known = Vec::from_iter(standing.map(|entry| &*entry.sent.submission));
        let mut listed = folder::list(&challenge.submissions, &known, &[&ledger.folder, jobs_dir])?;
        // A server makes a folder for each team's uploads, which is no entry once they are gone.
        if Tokens::file_in(&ledger.folder).exists() {
            listed.found.retain(|it| !it.path.read_dir().is_ok_and(|mut it| it.next().is_none()));
        }

        let cache = fs_err::read(ledger.cache_folder().join(CHECKED_FILE)).unwrap_or_default();
        let cache: HashMap<String, IntakeResult> =
            serde_json::from_slice(&cache).unwrap_or_default();
        let is_look = |event: &_| {
            matches!(event, LedgerEvent::Arrived { .. } | LedgerEvent::Withdrawn { .. })
        };
        let last_look = ledger.lines.iter().rfind(|line| is_look(&line.event)).map(|line| line.at);
        let mut intake = Self { ignored: listed.ignored, ..Self::default() };
        let mut checked = Vec::new();
        for found in listed.found {
            let state = FileState::of(&found.path);
            let git = git_url_in(&found.path).map(|url| secret::without_login(&url));
            let key =
                json!([VERSION, challenge.rules, found.name, git.as_ref().unwrap_or(&state.stamp)]);
            let key = digest::of_bytes(key.to_string());
            let is_usable = |it: &&IntakeResult| match it {
                IntakeResult::Hash(hash) => Ledger::code_folder(&ledger.folder).join(hash).is_dir(),
                _ => true,
            };
            let admission = match cache.get(&key).filter(is_usable) {
                Some(admission) => admission.clone(),
                None => intake.load(challenge, &found.path, offline && git.is_some())?,
            };
            if !matches!(admission, IntakeResult::Unchecked { .. }) {
                intake.checked.insert(key, admission.clone());
            }
            let arrived_at = state.arrival(challenge.arrival, last_look);
            checked.push(Checked { found, admission, git, arrived_at });
        }
        reject_collisions(&mut checked, ledger);
        intake.enter(checked, ledger, now)?;
        Ok(intake)
    }

    /// Whether the folder holds no submission.
    pub fn is_empty(&self) -> bool {
        self.present.is_empty()
    }

    fn load(
        &mut self,
        challenge: &Challenge,
        path: &Path,
        is_out_of_reach: bool,
    ) -> Result<IntakeResult> {
        let loaded = match is_out_of_reach {
            true => Err(anyhow!("its git URL cannot be fetched offline").into()),
            false => Submission::load_handed_in(&std::path::absolute(path)?, &challenge.rules),
        };
        Ok(match loaded {
            Ok(submission) => {
                let hash = submission.hash.clone();
                self.fresh.entry(hash.clone()).or_insert(submission);
                IntakeResult::Hash(hash)
            }
            Err(LoadError::Refused(Refusal { code, message })) => {
                IntakeResult::Rejected(format!("{code}: {message}"))
            }
            Err(LoadError::Failed(error)) => IntakeResult::Unchecked {
                reason: secret::redact(&format!("{error:#}")).into_owned(),
                last_hash: None,
                fingerprint: file_state::fingerprint(path),
            },
        })
    }

    /// Brings the ledger in line with the folder. Withdrawals come before arrivals.
    fn enter(&mut self, checked: Vec<Checked>, ledger: &mut Ledger, now: Timestamp) -> Result<()> {
        let mut standing = BTreeMap::<String, Vec<usize>>::new();
        for (number, entry) in ledger.entries.iter().enumerate() {
            if entry.withdrawn_in.is_none() {
                standing.entry(entry.sent.submission.clone()).or_default().push(number);
            }
        }
        let same_as = |it: &Checked| {
            let is_same = |number: &usize| it.is(&ledger.entries[*number].sent);
            standing.get(&it.found.name)?.iter().copied().find(is_same)
        };
        let (known, new): (Vec<_>, Vec<_>) = checked
            .into_iter()
            .map(|it| (same_as(&it), it))
            .partition(|(number, _)| number.is_some());
        let new = in_order_of_arrival(new.into_iter().map(|(_, it)| it).collect());
        let first_new = ledger.entries.len();
        let known = known.into_iter().filter_map(|(number, it)| Some((number?, it)));
        let all = Vec::from_iter(known.chain((first_new..).zip(new)));

        let mut staying = HashSet::new();
        let mut successors = HashMap::new();
        for (number, Checked { found, admission, .. }) in &all {
            let mut admission = admission.clone();
            let mut listed_as = *number;
            // What cannot be read may well be the code that was there before.
            if let IntakeResult::Unchecked { last_hash, .. } = &mut admission {
                let before = standing.get(&found.name).into_iter().flatten();
                for &old in before.filter(|old| ledger.entries[**old].sent.hash.is_some()) {
                    last_hash.clone_from(&ledger.entries[old].sent.hash);
                    listed_as = old;
                    self.unreadable.insert(old, *number);
                }
            }
            staying.extend([*number, listed_as]);
            successors.insert(&found.name, *number);
            self.present.insert(listed_as, admission);
        }
        for (name, numbers) in &standing {
            for &entry in numbers.iter().filter(|number| !staying.contains(number)) {
                let replaced_by = successors.get(name).copied();
                ledger.add_at(now, LedgerEvent::Withdrawn { entry, replaced_by })?;
            }
        }
        for (entry, checked) in all {
            match (ledger.entries.get(entry), &checked.admission) {
                (None, _) => {
                    ledger.add_at(now, LedgerEvent::Arrived { entry, sent: checked.into_sent() })?
                }
                (Some(old), IntakeResult::Hash(hash)) if old.sent.hash.is_none() => {
                    ledger.add_at(now, LedgerEvent::Checked { entry, hash: hash.clone() })?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Remembers what the submissions came to, so that the next batch reads only those that change.
    pub fn remember(&self, ledger: &Ledger) {
        let write = || {
            fs_err::create_dir_all(ledger.cache_folder())?;
            write_whole(
                &ledger.cache_folder().join(CHECKED_FILE),
                serde_json::to_vec(&self.checked)?,
            )
        };
        if ledger.is_writable() {
            write().or_log("remembering the submissions that were checked");
        }
    }

    /// The folder with the files of the code with this hash. Any credentials in them may be sealed.
    pub(super) fn files_of(&self, hash: &str, ledger: &Ledger) -> Option<PathBuf> {
        let kept = || {
            Some(Ledger::code_folder(&ledger.folder).join(hash).join("files"))
                .filter(|it| it.is_dir())
        };
        self.fresh.get(hash).map(|submission| submission.root().to_owned()).or_else(kept)
    }
}

impl Checked {
    /// Whether it is what the ledger has under its name.
    fn is(&self, sent: &Sent) -> bool {
        match (&sent.hash, &sent.fingerprint) {
            (Some(hash), _) => self.admission == IntakeResult::Hash(hash.clone()),
            (None, Some(fingerprint)) => file_state::fits(fingerprint, &self.found.path),
            (None, None) => false,
        }
    }

    fn into_sent(self) -> Sent {
        let Self { found: Found { participant, name, path }, admission, git, arrived_at } = self;
        let (hash, problem, fingerprint) = match admission {
            IntakeResult::Hash(hash) => (Some(hash), None, None),
            IntakeResult::Rejected(why) => (None, Some(why), Some(file_state::fingerprint(&path))),
            IntakeResult::Unchecked { reason, fingerprint, .. } => {
                (None, Some(reason), Some(fingerprint))
            }
        };
        Sent {
            participant,
            submission: name,
            arrived_at,
            hash,
            problem,
            fingerprint,
            git,
            bytes: None,
        }
    }
}

/// Rejects code whose hash begins as other code's does, since trials are named by that beginning.
fn reject_collisions(checked: &mut [Checked], ledger: &Ledger) {
    let known = ledger.entries.iter().filter_map(|entry| entry.sent.hash.clone());
    let mut hashes: HashMap<_, _> = known.map(|hash| (format!("{hash:.16}"), hash)).collect();
    for Checked { admission, .. } in checked {
        if let IntakeResult::Hash(hash) = admission
            && hashes.entry(format!("{hash:.16}")).or_insert(hash.clone()) != hash
        {
            *admission = IntakeResult::Rejected(format!("{}: {COLLISION}", Code::HashCollision));
        }
    }
}

fn in_order_of_arrival(mut new: Vec<Checked>) -> Vec<Checked> {
    new.sort_by_key(|it| it.arrived_at);
    let mut rest = &mut new[..];
    while let Some(first) = rest.first().map(|it| it.arrived_at) {
        let count = rest.partition_point(|it| it.arrived_at.duration_since(first) < TOGETHER);
        let together;
        (together, rest) = rest.split_at_mut(count);
        together.sort_by(|a, b| a.found.path.cmp(&b.found.path));
    }
    new
}
