//! Takes in one upload: it becomes a file in its team's folder of versions, and a line of the ledger. A
//! batch then finds what it would have entered itself, but with the server's time of arrival.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use drydock_core::text::printable;
use drydock_core::{Exclusion, Ledger, LedgerEvent, OrLog, Sent, digest};
use jiff::Timestamp;
use tempfile::{NamedTempFile, TempPath};
use walkdir::WalkDir;

use super::config::Challenge;
use super::folder::{UPLOADS, is_agent, is_litter};
use super::intake::COLLISION;
use super::teams::{Denial, Teams};
use crate::submission::{
    Code, GZIP_MAGIC, Image, Kind, LoadError, Refusal, Runtime, Submission, git_url_in,
};

/// What a team may send in 24 hours to a phase that has no quota, so that it cannot fill the disk at once.
const MAX_DAILY_ENTRIES: usize = 100;
const MAX_DAILY_GIB: u64 = 2;
const MAX_NAME_BYTES: usize = 100;
/// Where the first header of a tar file has [`TAR_MAGIC`].
const TAR_MAGIC_AT: usize = 257;
const TAR_MAGIC: &[u8] = b"ustar";

/// Refuses a name that cannot be the name of a team's folder of versions.
pub fn check_team_name(challenge: &Challenge, name: &str) -> Result<()> {
    ensure!(!name.is_empty() && name.trim() == name, "{name:?} is empty, or has a space at an end");
    ensure!(name.len() <= MAX_NAME_BYTES, "a name may have at most {MAX_NAME_BYTES} bytes");
    let is_plain = printable(name) == name && !name.contains(['/', '\\', '\n', '\t']);
    ensure!(is_plain, "{name:?} has a slash, a backslash or a control character");
    ensure!(
        !name.starts_with('.') && !is_litter(name),
        "a batch would skip a folder named {name:?}"
    );
    let folder = challenge.submissions.join(name);
    ensure!(
        !folder.is_file() && !is_agent(&folder),
        "the submission {name:?} stands where this team's uploads go; the organizer has to move it \
         into a folder of that name, as \"{name}/first\""
    );
    Ok(())
}

/// Removes the uploads that a server had not entered when it was killed.
pub fn clear_uploads(challenge: &Challenge) -> Result<()> {
    let folder = challenge.submissions.join(UPLOADS);
    if folder.exists() {
        fs_err::remove_dir_all(&folder)?;
    }
    Ok(fs_err::create_dir_all(folder)?)
}

/// What became of an upload that was not denied.
pub struct Receipt {
    /// Its number in the ledger.
    pub entry: usize,
    /// The team had not sent this code before.
    pub is_new: bool,
    /// The challenge, with the entry in it.
    pub teams: Teams,
}

/// An archive on its way in. Its file is removed unless it is entered.
pub struct Upload {
    file: NamedTempFile,
    can_build: bool,
}

impl Upload {
    /// Makes an empty file. It is in the submissions folder, so that one rename puts it in place. Unless
    /// the server `can_build` images, an agent that needs one is refused, since its phase could never end.
    pub fn begin(challenge: &Challenge, can_build: bool) -> Result<Self> {
        let folder = challenge.submissions.join(UPLOADS);
        fs_err::create_dir_all(&folder)?;
        Ok(Self { file: NamedTempFile::new_in(folder)?, can_build })
    }

    /// The file to write the archive to.
    pub fn file(&self) -> &std::fs::File {
        self.file.as_file()
    }

    /// Checks the archive against the rules, and enters it as sent by `team` at `arrived_at`. Once this
    /// has returned, the file and the line in the ledger in `ledger_folder` are on the disk.
    pub fn enter(
        self,
        challenge: Arc<Challenge>,
        ledger_folder: &Path,
        team: &str,
        arrived_at: Timestamp,
    ) -> Result<Receipt, Denial> {
        check_team_name(&challenge, team).map_err(|why| Denial::Conflict(why.to_string()))?;
        let can_build = self.can_build;
        let (file, ending) = self.with_ending()?;
        let (hash, bytes) = check(&file, &challenge, can_build)?;
        let open_phase = challenge.phase_taking_entries(arrived_at);

        let teams = Teams::new(challenge, Ledger::open(ledger_folder)?);
        let is_same = |entry: &&usize| {
            let known = &teams.ledger.entries[**entry];
            let stands = known.withdrawn_in.is_none() && teams.places[**entry].exclusion.is_none();
            // Each phase that takes entries has its own.
            let is_of_phase = open_phase.is_none_or(|phase| teams.phase_of(**entry) == phase);
            stands && is_of_phase && known.sent.hash.as_ref() == Some(&hash)
        };
        if let Some(&entry) = teams.entries_of(team).iter().rfind(is_same) {
            return Ok(Receipt { entry, is_new: false, teams: teams.saved()? });
        }
        let mut hashes = teams.ledger.entries.iter().filter_map(|it| it.sent.hash.as_ref());
        if hashes.any(|other| *other != hash && other.get(..16) == hash.get(..16)) {
            let message = COLLISION.to_owned();
            return Err(Denial::Rejected(Refusal { code: Code::HashCollision, message }));
        }

        let (submission, path) = free_name(&teams, team, &file, ending)?;
        let sent = Sent {
            participant: team.to_owned(),
            submission,
            arrived_at,
            hash: Some(hash),
            problem: None,
            fingerprint: None,
            git: None,
            bytes: Some(bytes),
        };
        let entry = teams.ledger.entries.len();
        let teams = teams.with(arrived_at, LedgerEvent::Arrived { entry, sent })?;
        check_place(&teams, team, entry)?;

        // The file comes first. If the server is killed before it has saved the line, the file is entered
        // when the team sends it again, or else by the next batch.
        put_in_place(file, &path)?;
        let undo = |_: &_| _ = fs_err::remove_file(&path).or_log("taking back an upload");
        Ok(Receipt { entry, is_new: true, teams: teams.saved().inspect_err(undo)? })
    }

    /// Gives the file the ending of its kind of archive, since that decides how it is unpacked.
    fn with_ending(self) -> Result<(TempPath, &'static str)> {
        self.file().sync_all()?;
        let mut head = Vec::new();
        self.file.reopen()?.take(512).read_to_end(&mut head)?;
        let is_tar = head.get(TAR_MAGIC_AT..).is_some_and(|it| it.starts_with(TAR_MAGIC));
        let ending = match () {
            () if head.starts_with(&GZIP_MAGIC) => "tar.gz",
            () if is_tar && !head.starts_with(b"PK\x03\x04") => "tar",
            () => "zip",
        };
        let named = PathBuf::from(format!("{}.{ending}", self.file.path().display()));
        self.file.persist(&named)?;
        Ok((TempPath::try_from_path(named)?, ending))
    }
}

/// The hash of the code in `file`, if it meets the rules, and the room that it takes packed and unpacked.
fn check(file: &Path, challenge: &Challenge, can_build: bool) -> Result<(String, u64), Denial> {
    // Loading it would fetch from that URL, whatever the file is called.
    if git_url_in(file).is_some() {
        let message = "it holds a git URL, and the server fetches none; send an archive".to_owned();
        return Err(Denial::Rejected(Refusal { code: Code::InvalidZip, message }));
    }
    match Submission::load_handed_in(file, &challenge.rules) {
        Ok(submission) if !can_build && needs_a_build(&submission) => {
            Err(Denial::Invalid(format!(
                "this server builds no images, so an agent can have no Dockerfile, and no Python but 3.{}",
                Runtime::BASE_PYTHON
            )))
        }
        Ok(submission) => {
            let found = [file, submission.root()].into_iter().flat_map(WalkDir::new).flatten();
            let files = found.filter_map(|it| it.metadata().ok()).filter(|it| it.is_file());
            Ok((submission.hash.clone(), files.map(|it| it.len()).sum()))
        }
        Err(LoadError::Refused(refusal)) => Err(Denial::Rejected(refusal)),
        Err(LoadError::Failed(error)) => Err(error.into()),
    }
}

fn needs_a_build(submission: &Submission) -> bool {
    matches!(submission.kind, Kind::Program { image: Image::Dockerfile, .. })
        || submission.runtime.pythons.first().is_some_and(|minor| *minor != Runtime::BASE_PYTHON)
}

/// The team's next name, such as `ada/v3.zip`, and its path. No other file is ever replaced.
fn free_name(teams: &Teams, team: &str, file: &Path, ending: &str) -> Result<(String, PathBuf)> {
    let own = teams.entries_of(team);
    let mut version = own.len();
    loop {
        version += 1;
        let name = format!("{team}/v{version}.{ending}");
        let path = teams.challenge.submissions.join(&name);
        let was_used = own.iter().any(|it| teams.ledger.entries[*it].sent.submission == name);
        let is_free = path.symlink_metadata().is_err()
            || path.is_file() && digest::of_file(&path)? == digest::of_file(file)?;
        if is_free && !was_used {
            return Ok((name, path));
        }
    }
}

/// Refuses the last `entry` of `teams` if it is late, or more than its team may send.
fn check_place(teams: &Teams, team: &str, entry: usize) -> Result<(), Denial> {
    let arrived_at = teams.ledger.entries[entry].sent.arrived_at;
    if let Some(Exclusion::Late(deadline)) = teams.places[entry].exclusion {
        return Err(Denial::Late(deadline));
    }
    let Some(quota) = teams.quota(team, arrived_at) else {
        return check_room(teams, team, arrived_at);
    };
    let counted = teams.counted_on_day(team, teams.phase_of(entry), arrived_at);
    if counted.len() > quota.limit as usize && counted.contains(&entry) {
        return Err(Denial::OverQuota(quota));
    }
    Ok(())
}

fn check_room(teams: &Teams, team: &str, now: Timestamp) -> Result<(), Denial> {
    let sent = teams.entries_of(team).iter().map(|entry| &teams.ledger.entries[*entry].sent);
    let recent = sent.filter(|sent| now.duration_since(sent.arrived_at).as_hours() < 24);
    let sizes = Vec::from_iter(recent.filter_map(|sent| sent.bytes));
    if sizes.len() > MAX_DAILY_ENTRIES {
        return Err(Denial::NoRoom(format!("{MAX_DAILY_ENTRIES} entries")));
    } else if sizes.len() > 1 && sizes.iter().sum::<u64>() > MAX_DAILY_GIB << 30 {
        return Err(Denial::NoRoom(format!("{MAX_DAILY_GIB} GiB, packed and unpacked,")));
    }
    Ok(())
}

fn put_in_place(file: TempPath, path: &Path) -> Result<()> {
    fs_err::create_dir_all(path.with_file_name(""))?;
    file.persist(path).with_context(|| format!("cannot write {}", path.display()))?;
    for folder in path.ancestors().skip(1).take(2) {
        fs_err::File::open(folder)?.sync_all()?;
    }
    Ok(())
}
