//! What a batch does once, before any phase: it loads the tasks, and enters in the ledger what has
//! come and gone.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use drydock_core::text::count;
use drydock_core::{JobResults, Ledger, LedgerEvent, LedgerLine, ModelConfig, Plan};
use drydock_gateway::{Gateway, check_model};
use drydock_inputs::challenge::{self, Challenge, Intake, KnownTrials, Season};
use drydock_inputs::task::Task;
use drydock_inputs::variables::VariableSources;
use jiff::Timestamp;

use super::jobs::{self, JobPlace};
use super::plan::load_tasks;
use crate::agent::KeptAgent;
use crate::request::{Batch, Consent, RunOptions};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Run,
    /// Like `Run`, for a server, which may have had no upload yet.
    Host,
    /// The ledger is only read.
    Preview,
    /// No key is needed.
    BuildImages,
}

pub struct Prepared {
    pub batch: Batch,
    pub purpose: Purpose,
    pub season: Season,
    /// The tasks of each phase that the batch covers.
    pub tasks: Vec<Vec<Task>>,
    pub variables: VariableSources,
    /// A gateway to the challenge's model, which shows that its key is there.
    pub gateway: Option<Gateway>,
    /// The name of the first phase's job, unless that is to be named after the time.
    pub first_job: Option<String>,
    /// What this batch has added to the ledger, in words.
    pub news: Vec<String>,
}

impl Prepared {
    pub fn new(batch: Batch, purpose: Purpose, options: &RunOptions) -> Result<Self> {
        let challenge = Challenge::load(&batch.challenge)?;
        let in_file = || batch.challenge.display().to_string();
        check_model_of(&challenge).with_context(in_file)?;
        if purpose == Purpose::Host {
            check_hostable(&challenge).with_context(in_file)?;
        }
        let phases =
            count_phases(&challenge, batch.phase.as_deref(), purpose).with_context(in_file)?;
        let (tasks, variables) = load_phases(&challenge, phases, purpose, options)?;
        // This also makes the key known as a secret, before any code that may hold it is stored.
        let gateway =
            challenge.settings().model.map(|it| Gateway::new(it, &|name| variables.key(name), 0.0));
        let gateway = match purpose {
            Purpose::BuildImages => None,
            Purpose::Run | Purpose::Host | Purpose::Preview => gateway.transpose()?,
        };

        let jobs_dir = &batch.destination.jobs_dir;
        let folder = Ledger::folder_of(&batch.challenge, jobs_dir);
        let mut ledger = if purpose == Purpose::Preview {
            Ledger::read(&folder)?
        } else {
            Ledger::open(&folder)?
        };
        let first_job = jobs::first_job(&ledger, jobs_dir, batch.destination.job_name.as_deref());
        let jobs = jobs::existing(&challenge, &ledger, jobs_dir, first_job.as_deref())?;
        match (&jobs[0], ledger.jobs().next_back()) {
            (Some((folder, _)), _) if batch.destination.job_name.is_none() && purpose != Purpose::Host => {
                options.events.preparing(format!("going on with {}", folder.display()));
            }
            (None, Some(last)) => options.events.warn(format!(
                "this is a new job in {}, which pays for every trial afresh; the challenge's last was {}",
                jobs_dir.display(),
                last.first_job
            )),
            _ => {}
        }
        if ledger.entries.is_empty() {
            warn_of_orphans(&batch.challenge, &folder, options);
        }
        let older = if ledger.entries.is_empty() {
            jobs::from_before_ledgers(&challenge, jobs_dir)
        } else {
            Vec::new()
        };
        for (folder, plan) in older.iter().chain(jobs.iter().flatten()) {
            import(&challenge, folder, plan, &mut ledger)?;
        }
        let known_lines = ledger.lines.len();
        let mut intake = Intake::take(&challenge, &mut ledger, jobs_dir, options.offline)?;
        let is_missing = intake.is_empty() && matches!(purpose, Purpose::Run | Purpose::Preview);
        ensure!(!is_missing, "there is no submission in {}", challenge.submissions.display());
        if ledger.is_writable() {
            for (hash, submission) in intake.fresh.drain() {
                KeptAgent::store(
                    &Ledger::code_folder(&folder).join(hash),
                    Some(submission.root()),
                    None,
                )?;
            }
        }
        ledger.save()?;
        intake.remember(&ledger);

        let known = known_trials(&tasks, &jobs);
        let mut season = Season::new(challenge, ledger, intake, &known)?;
        season.ledger.save()?;
        season.ledger.unlock();
        season.warnings().into_iter().for_each(|warning| options.events.warn(warning));
        let news = describe(&season.ledger.lines[known_lines..]);
        Ok(Self { batch, purpose, season, tasks, variables, gateway, first_job, news })
    }

    /// Where the job of the phase after the `earlier` ones is, or goes.
    pub fn job_after(&self, earlier: &[JobResults]) -> JobPlace {
        let made =
            earlier.first().and_then(|job| job.path.file_name()).map(|it| it.to_string_lossy());
        let first_job = made.as_deref().or(self.first_job.as_deref());
        let Season { challenge, ledger, .. } = &self.season;
        JobPlace::of(challenge, ledger, &self.batch.destination.jobs_dir, first_job, earlier.len())
    }
}

/// Checks all that a batch needs but its submissions and an engine: the file, the tasks and the key.
pub fn check_setup(file: &Path, options: &RunOptions) -> Result<Challenge> {
    let challenge = Challenge::load(file)?;
    let checked = check_model_of(&challenge).and_then(|()| check_hostable(&challenge));
    checked.with_context(|| file.display().to_string())?;
    let opened = challenge.phase_at(Timestamp::now()) + 1;
    let (_, variables) = load_phases(&challenge, opened, Purpose::Preview, options)?;
    if let Some(model) = challenge.settings().model {
        Gateway::new(model, &|name| variables.key(name), 0.0)?;
    }
    Ok(challenge)
}

fn check_hostable(challenge: &Challenge) -> Result<()> {
    ensure!(
        !challenge.rules.allows_any_image(),
        "with images = [\"*\"] the server would fetch from any address that a team names; list the images"
    );
    Ok(())
}

fn check_model_of(challenge: &Challenge) -> Result<()> {
    let Some(model) = challenge.settings().model else { return Ok(()) };
    // A participant's budget needs a price, as any other limit in dollars does.
    let budget = challenge.scoring(&challenge.phases[0]).participant_usd;
    check_model(&ModelConfig { job_cost_limit_usd: model.job_cost_limit_usd.or(budget), ..model })
}

/// How many phases the batch covers: those that have opened, or those up to the one that is `named`.
fn count_phases(challenge: &Challenge, named: Option<&str>, purpose: Purpose) -> Result<usize> {
    let phases = &challenge.phases;
    let open = challenge.phase_at(Timestamp::now()) + 1;
    let Some(named) = named else { return Ok(open) };
    let Some(index) = phases.iter().position(|phase| phase.name.as_deref() == Some(named)) else {
        let names = Vec::from_iter(phases.iter().filter_map(|phase| phase.name.as_deref()));
        ensure!(!names.is_empty(), "it has no [[phases]], so leave out --phase");
        bail!("it has no phase {named:?}; its phases are {}", names.join(", "));
    };
    let runs = matches!(purpose, Purpose::Run | Purpose::Host);
    if let Some(opens) = phases[index].opens.filter(|_| index >= open && runs) {
        bail!("the phase {named:?} opens at {opens}; until then it can only have a --dry-run");
    }
    Ok(index + 1)
}

/// Loads the tasks of the first `phases`. A preview also tries those of the rest, which need not be on
/// this machine yet.
fn load_phases(
    challenge: &Challenge,
    phases: usize,
    purpose: Purpose,
    options: &RunOptions,
) -> Result<(Vec<Vec<Task>>, VariableSources)> {
    let (first, variables) = load_tasks(challenge, &challenge.phases[0], options)?;
    let mut tasks = vec![first];
    for phase in &challenge.phases[1..phases] {
        tasks.push(load_tasks(challenge, phase, options)?.0);
    }
    let nothing_runs = RunOptions { consent: Consent::Allow, ..options.clone() };
    for phase in challenge.phases[phases..].iter().filter(|_| purpose == Purpose::Preview) {
        if let Err(error) = load_tasks(challenge, phase, &nothing_runs) {
            options.events.warn(format!("a phase that has yet to open could not run: {error:#}"));
        }
    }
    Ok((tasks, variables))
}

/// Warns of a ledger beside `file` that has no challenge's file, as when that has been renamed.
fn warn_of_orphans(file: &Path, own: &Path, options: &RunOptions) {
    let beside = std::fs::read_dir(file.with_file_name(".")).into_iter().flatten().flatten();
    for path in beside.map(|entry| file.with_file_name(entry.file_name())) {
        let has_file = || path.with_extension(file.extension().unwrap_or_default()).exists();
        if path.extension().is_some_and(|it| it == "ledger") && !has_file() {
            let (path, own) = (path.display(), own.display());
            options.events.warn(format!(
                "no challenge's file has the ledger {path}; if it is this one's, move it to {own}"
            ));
        }
    }
}

/// Enters what the job in `folder` knows and the ledger does not, with the code that the job has kept.
fn import(challenge: &Challenge, folder: &Path, plan: &Plan, ledger: &mut Ledger) -> Result<()> {
    let known = ledger.entries.len();
    challenge::import(challenge, plan, ledger)?;
    let hashes = ledger.entries[known..].iter().filter_map(|entry| entry.sent.hash.as_ref());
    for hash in hashes.filter(|_| ledger.is_writable()) {
        if let Some(kept) = KeptAgent::find(folder, hash)? {
            kept.copy_to(&Ledger::code_folder(&ledger.folder).join(hash))?;
        }
    }
    Ok(())
}

/// What each phase's job holds so far. `tasks` and `jobs` are by phase.
pub fn known_trials(tasks: &[Vec<Task>], jobs: &[Option<(PathBuf, Plan)>]) -> Vec<KnownTrials> {
    let of_phase = |(index, job): (usize, &Option<(PathBuf, Plan)>)| {
        let mut known = KnownTrials::default();
        known.tasks.extend(tasks.get(index).into_iter().flatten().map(|task| task.name.clone()));
        let Some((_, plan)) = job else { return known };
        known.tasks.extend(plan.tasks.iter().map(|task| task.name_in_trials().to_owned()));
        let listings = plan.challenge.iter().flat_map(|roster| &roster.submissions);
        for listing in listings.filter(|listing| listing.is_in_the_running()) {
            let hash = listing.last_hash().map(str::to_owned);
            known.has_run.extend(hash.clone().filter(|_| !listing.is_held_back()));
            known.has_entered.extend(hash);
        }
        known
    };
    jobs.iter().enumerate().map(of_phase).collect()
}

fn describe(lines: &[LedgerLine]) -> Vec<String> {
    let tally = |noun: &str, verb: &str, is_one: fn(&LedgerEvent) -> bool| {
        let number = lines.iter().filter(|line| is_one(&line.event)).count();
        (number > 0).then(|| format!("{} {verb}", count(number, noun)))
    };
    let tallies = [
        tally("submission", "arrived", |it| matches!(it, LedgerEvent::Arrived { .. })),
        tally("submission", "withdrawn or replaced", |it| {
            matches!(it, LedgerEvent::Withdrawn { .. })
        }),
        tally("ruling", "made", |it| matches!(it, LedgerEvent::Ruled { .. })),
        tally("choice", "made or changed", |it| matches!(it, LedgerEvent::Chosen { .. })),
        tally("ruling", "lifted", |it| matches!(it, LedgerEvent::RulingLifted { .. })),
    ];
    tallies.into_iter().flatten().collect()
}
