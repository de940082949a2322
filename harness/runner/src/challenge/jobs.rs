//! The job folders of a challenge. The first phase has the job's name, and each later one has that name
//! with its own after it, as in `results/cup` and `results/cup-final`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use drydock_core::{JobFolder, JobResults, JobStart, Ledger, LedgerEvent, Plan};
use drydock_inputs::challenge::Challenge;

use super::forecast::Forecast;
use super::prepare::{Prepared, Purpose};

/// Where a phase's job is, or goes.
pub struct JobPlace {
    jobs_dir: PathBuf,
    /// `None` if it is to be named after the time.
    name: Option<String>,
}

impl JobPlace {
    /// The place of the phase at `index`, if the first phase's job is `first_job`.
    pub fn of(
        challenge: &Challenge,
        ledger: &Ledger,
        jobs_dir: &Path,
        first_job: Option<&str>,
        index: usize,
    ) -> Self {
        let name = first_job.map(|first_job| {
            let phase = &challenge.phases[index].name;
            let later =
                || ledger.jobs().rev().filter(|it| it.first_job == first_job && it.position > 0);
            let was_renamed = |job: &&JobStart| {
                job.position == index && challenge.phases.iter().all(|it| it.name != job.phase)
            };
            match (
                later().find(|job| job.phase == *phase).or_else(|| later().find(was_renamed)),
                phase,
            ) {
                (Some(job), _) if index > 0 => job.job.clone(),
                (_, Some(phase)) if index > 0 => format!("{first_job}-{phase}"),
                _ => first_job.to_owned(),
            }
        });
        Self { jobs_dir: jobs_dir.to_owned(), name }
    }

    /// The job's folder. If it has no name yet, this is a folder that no job has.
    pub fn path(&self) -> PathBuf {
        self.jobs_dir.join(self.name.as_deref().unwrap_or(".new"))
    }

    pub fn existing(&self) -> Option<PathBuf> {
        Some(self.path()).filter(|path| JobResults::is_at(path))
    }

    pub fn create(&self) -> Result<JobFolder> {
        JobFolder::create(&self.jobs_dir, self.name.as_deref())
    }
}

/// The name of the first phase's job. Any phase's job may be `named`. If none is, it is the challenge's
/// latest job in `jobs_dir`.
pub fn first_job(ledger: &Ledger, jobs_dir: &Path, named: Option<&str>) -> Option<String> {
    let is_there =
        |job: &&JobStart| Plan::load(&jobs_dir.join(&job.job)).is_ok_and(|it| it.id == job.id);
    let is_meant = |job: &&JobStart| named.map_or(job.position == 0, |name| job.job == name);
    let known = ledger.jobs().rev().filter(is_meant).find(is_there);
    known.map(|job| &*job.first_job).or(named).map(str::to_owned)
}

/// For each phase, the folder and the plan of its job, if that has begun.
pub fn existing(
    challenge: &Challenge,
    ledger: &Ledger,
    jobs_dir: &Path,
    first_job: Option<&str>,
) -> Result<Vec<Option<(PathBuf, Plan)>>> {
    let mut jobs = Vec::new();
    for index in 0..challenge.phases.len() {
        let Some(folder) = JobPlace::of(challenge, ledger, jobs_dir, first_job, index).existing()
        else {
            jobs.push(None);
            continue;
        };
        let plan = Plan::load(&folder)?;
        let is_ours = plan.challenge.as_ref().is_some_and(|roster| {
            roster.ledger == Some(ledger.id)
                || roster.name == challenge.name
                || is_file_of(challenge, &roster.file)
        });
        let what =
            if plan.challenge.is_some() { "another challenge's job" } else { "no challenge's job" };
        ensure!(
            is_ours,
            "{} exists already, and is {what}; pick another --job-name",
            folder.display()
        );
        jobs.push(Some((folder, plan)));
    }
    Ok(jobs)
}

fn is_file_of(challenge: &Challenge, file: &Path) -> bool {
    challenge.file.canonicalize().is_ok_and(|own| own == file)
}

/// The challenge's jobs in `jobs_dir` that a drydock without ledgers began, earliest first.
pub fn from_before_ledgers(challenge: &Challenge, jobs_dir: &Path) -> Vec<(PathBuf, Plan)> {
    let folders =
        std::fs::read_dir(jobs_dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut jobs =
        Vec::from_iter(folders.filter_map(|folder| Some((Plan::load(&folder).ok()?, folder))));
    jobs.retain(|(plan, _)| {
        plan.challenge
            .as_ref()
            .is_some_and(|it| it.ledger.is_none() && is_file_of(challenge, &it.file))
    });
    jobs.sort_by_key(|(plan, _)| plan.started_at);
    jobs.into_iter().map(|(plan, folder)| (folder, plan)).collect()
}

/// Enters in the ledger that the job in `folder` begins, or what has changed for it and is to be redone.
pub fn enter(
    prepared: &Prepared,
    plan: &Plan,
    folder: &Path,
    earlier: &[JobResults],
    changes: Vec<String>,
    forecast: &Forecast,
) -> Result<()> {
    let name_of =
        |folder: &Path| folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let job = name_of(folder);
    let phase = prepared.season.challenge.phases[earlier.len()].name.clone();
    let mut ledger = Ledger::open(&prepared.season.ledger.folder)?;
    if !ledger.jobs().any(|known| known.id == plan.id && known.job == job && known.phase == phase) {
        ledger.add(LedgerEvent::JobStarted(JobStart {
            job: job.clone(),
            id: plan.id,
            first_job: name_of(earlier.first().map_or(folder, |first| &first.path)),
            phase,
            position: earlier.len(),
        }))?;
    }
    for change in changes {
        ledger.add(LedgerEvent::Changed { job: job.clone(), change })?;
    }
    // A server's batch may only go on with what the one before set out to do, and has nothing to add.
    let is_told = ledger.lines.iter().rev().find_map(|line| match &line.event {
        LedgerEvent::Redoing { job: other, .. } if *other == job => Some(true),
        LedgerEvent::Changed { .. } | LedgerEvent::Ruled { .. } => Some(false),
        _ => None,
    });
    let Forecast { regrades, reruns, appeals, .. } = *forecast;
    if regrades + reruns + appeals > 0
        && !(prepared.purpose == Purpose::Host && is_told == Some(true))
    {
        ledger.add(LedgerEvent::Redoing { job, regrades, reruns, appeals })?;
    }
    ledger.save()
}
