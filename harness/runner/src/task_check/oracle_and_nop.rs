//! Runs `oracle` and `nop` on tasks, and judges each task by their rewards.

use std::path::Path;

use anyhow::Result;
use drydock_core::{AgentSpec, JobFolder, JobResults, Settings, TrialRecord, VerifierMode, why};
use drydock_inputs::task::Task;
use drydock_inputs::task::lint::Finding;

use crate::agent::Agent;
use crate::connection::Connection;
use crate::job::Job;
use crate::load::plan_run;
use crate::log;
use crate::schedule::run_job;

/// How to run the check.
pub struct Check<'a> {
    pub attempts: u32,
    pub settings: Settings,
    pub pass_reward: f64,
    pub jobs_dir: &'a Path,
    pub connection: &'a Connection,
}

/// The jobs that the check ran.
pub struct CheckJobs {
    pass_reward: f64,
    oracle: JobResults,
    /// A solution may start a server that the tests need. So if `oracle` fails a task when its
    /// leftover processes are ended, it runs again with them left alone.
    oracle_with_leftovers: Option<JobResults>,
    nop: JobResults,
}

impl Check<'_> {
    pub async fn run(&self, tasks: &[Task]) -> Result<CheckJobs> {
        let end_leftovers = self.settings.end_leftovers;
        let oracle = self.job("oracle", tasks, end_leftovers).await?;
        let may_need_leftovers = |task: &&Task| {
            end_leftovers
                && task.verifier_mode() == VerifierMode::Shared
                && !passes(&oracle, task, self.pass_reward)
        };
        let again: Vec<_> = tasks.iter().filter(may_need_leftovers).cloned().collect();
        let mut oracle_with_leftovers = None;
        if !again.is_empty() {
            oracle_with_leftovers = Some(self.job("oracle", &again, false).await?);
        }
        let nop = self.job("nop", tasks, end_leftovers).await?;
        Ok(CheckJobs { pass_reward: self.pass_reward, oracle, oracle_with_leftovers, nop })
    }

    async fn job(&self, agent: &str, tasks: &[Task], end_leftovers: bool) -> Result<JobResults> {
        let spec = AgentSpec { source: agent.to_owned(), ..AgentSpec::default() };
        let agent = Agent::load(spec, &Default::default())?;
        let settings = Settings { end_leftovers, ..self.settings.clone() };
        let inputs = plan_run(agent, tasks.to_vec(), self.attempts, settings, Default::default())?;
        let folder = JobFolder::create(self.jobs_dir, None)?;
        let job = run_job(Job::new(inputs, 0.0)?, folder, self.connection.clone(), drop);
        Ok(log::in_job(job).await?.results)
    }
}

impl CheckJobs {
    pub fn all(&self) -> impl Iterator<Item = &JobResults> {
        [&self.oracle].into_iter().chain(&self.oracle_with_leftovers).chain([&self.nop])
    }

    /// Removes the jobs' folders, when they show nothing worth a look.
    pub fn remove(&self) -> Result<()> {
        Ok(self.all().try_for_each(|job| fs_err::remove_dir_all(&job.path))?)
    }

    /// Whether `oracle` passes `task` only with its leftover processes still running.
    pub fn needs_leftovers(&self, task: &Task) -> bool {
        self.oracle_with_leftovers.iter().any(|job| passes(job, task, self.pass_reward))
    }

    /// The reward for doing nothing.
    pub fn idle_reward(&self, task: &Task) -> f64 {
        records(&self.nop, task).find_map(TrialRecord::points).unwrap_or(0.0)
    }

    /// The first thing that is wrong with `task`, if anything is.
    pub fn judge(&self, task: &Task) -> Option<Finding> {
        let oracle = if self.needs_leftovers(task) { None } else { self.judge_oracle(task) };
        oracle.or_else(|| self.judge_nop(task))
    }

    fn judge_oracle(&self, task: &Task) -> Option<Finding> {
        let pass_reward = self.pass_reward;
        let (passed, failed): (Vec<_>, Vec<_>) =
            records(&self.oracle, task).partition(|record| record.reward >= Some(pass_reward));
        let first = failed.first()?;
        let verdict = match passed.len() {
            0 => "oracle does not pass".to_owned(),
            passes => format!("flaky: oracle passes {passes} of {} times", passes + failed.len()),
        };
        let why = why(first).unwrap_or_else(|| format!("its reward is under {pass_reward}"));
        Some(Finding::error(format!("{verdict}: {why}{}", see_folder(&self.oracle, first))))
    }

    fn judge_nop(&self, task: &Task) -> Option<Finding> {
        let all = || records(&self.nop, task);
        let first = all().next()?;
        let see = |record| see_folder(&self.nop, record);
        let explain = |record| why(record).unwrap_or_default() + &see(record);
        Some(if let Some(record) = all().find(|record| record.points().is_none()) {
            Finding::error(format!("nop could not be run: {}", explain(record)))
        } else if let Some(record) = all().find(|record| record.points() != first.points()) {
            Finding::error(format!("flaky: nop's reward varies{}", see(record)))
        } else if first.reward >= Some(self.pass_reward) {
            Finding::error(format!("nop passes, so the tests ask for nothing{}", see(first)))
        } else if first.reward.is_none() {
            let why = explain(first);
            Finding::warning(format!("nop gets no reward at all, rather than 0: {why}"))
        } else {
            let reward = first.reward.filter(|reward| *reward > 0.0)?;
            Finding::warning(format!("nop earns {reward} for doing nothing{}", see(first)))
        })
    }
}

fn records<'a>(job: &'a JobResults, task: &'a Task) -> impl Iterator<Item = &'a TrialRecord> {
    job.records().filter(|record| record.task == task.name)
}

fn passes(job: &JobResults, task: &Task, pass_reward: f64) -> bool {
    records(job, task).any(|record| record.reward >= Some(pass_reward))
}

fn see_folder(job: &JobResults, record: &TrialRecord) -> String {
    format!("\nsee {}", job.path.join(&record.name).display())
}
