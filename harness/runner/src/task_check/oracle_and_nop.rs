//! Runs `oracle` and `nop` on tasks, and judges each task by their rewards.

use std::path::Path;

use anyhow::Result;
use drydock_core::{
    AgentSpec, JobFolder, JobResults, RewardRule, Settings, Status, TrialRecord, VerifierMode,
    list_rewards, why,
};
use drydock_inputs::task::lint::{Finding, Severity};
use drydock_inputs::task::{RewardStrategy, Task};

use super::same_downloads::{self, Answers};
use crate::agent::Agent;
use crate::connection::Connection;
use crate::job::{Job, JobInputs};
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

    /// Runs one built-in agent on `tasks`.
    pub async fn job(
        &self,
        agent: &str,
        tasks: &[Task],
        end_leftovers: bool,
    ) -> Result<JobResults> {
        let spec = AgentSpec { source: agent.to_owned(), ..AgentSpec::default() };
        let agent = Agent::load(spec, &Default::default())?;
        let settings = Settings { end_leftovers, ..self.settings.clone() };
        let inputs = plan_run(agent, tasks.to_vec(), self.attempts, settings, Default::default())?;
        self.run_inputs(inputs).await
    }

    /// Runs a job of the check, in a new folder.
    pub async fn run_inputs(&self, inputs: JobInputs) -> Result<JobResults> {
        let folder = JobFolder::create(self.jobs_dir, None)?;
        let job = run_job(Job::new(inputs, 0.0)?, folder, self.connection.clone(), drop);
        Ok(log::in_job(job).await?.results)
    }

    /// Whether the check was cancelled, or `job` stopped itself before all its trials had run.
    pub fn was_cut_short(&self, job: &JobResults) -> bool {
        self.connection.options.cancel.is_cancelled() || job.records().count() < job.trials.len()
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

    /// The keys that the tests write for the solution, in each step.
    pub fn reward_keys(&self, task: &Task) -> Vec<Vec<String>> {
        let needed = self.oracle_with_leftovers.as_ref().filter(|_| self.needs_leftovers(task));
        reward_keys(needed.unwrap_or(&self.oracle), task)
    }

    /// What the download cache gave to `task`'s tests.
    pub fn downloads(&self, task: &Task) -> Result<Answers> {
        let mut all = Answers::new();
        for job in self.all() {
            for record in records(job, task) {
                all.extend(same_downloads::answers(job, record)?);
            }
        }
        Ok(all)
    }

    /// The reward that a challenge gives for doing nothing.
    pub fn idle_reward(&self, task: &Task) -> f64 {
        let key = self.nop.plan.settings.reward_key.as_deref();
        let rule = RewardRule { key, expected: &self.reward_keys(task) };
        let reward = |record: &TrialRecord| {
            let steps = record.rewards_by_step();
            match task.reward_strategy {
                RewardStrategy::Mean => rule.of_steps(&steps),
                RewardStrategy::Final => rule.of_step(steps.len().checked_sub(1)?, steps.last()?),
            }
        };
        let mut graded = records(&self.nop, task).filter(|it| it.status == Status::Graded);
        graded.find_map(reward).unwrap_or(0.0)
    }

    /// What a challenge holds against the numbers that `task`'s tests write, if anything.
    pub fn unclear_reward(&self, task: &Task) -> Option<String> {
        // `nop` may write other keys than the solution, as long as they give it a single reward.
        let nop_is_clear = !records(&self.nop, task).any(TrialRecord::lacks_single_reward);
        let nop = (!nop_is_clear).then_some(&self.nop);
        let mut jobs = [&self.oracle].into_iter().chain(&self.oracle_with_leftovers).chain(nop);
        jobs.find_map(|job| unclear_reward(job, task))
    }

    /// The first thing that is wrong with `task`, if anything is.
    pub fn judge(&self, task: &Task) -> Option<Finding> {
        let oracle = if self.needs_leftovers(task) { None } else { self.judge_oracle(task) };
        let found = oracle.or_else(|| self.judge_nop(task));
        let Some(unclear) = self.unclear_reward(task) else { return found };
        if self.all().flat_map(|job| records(job, task)).any(TrialRecord::lacks_single_reward) {
            return Some(Finding::error(unclear));
        }
        // The keys happen to be equal for `oracle` and for `nop`, but a partial solution parts them.
        found.filter(|it| it.severity == Severity::Error).or(Some(Finding::warning(unclear)))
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
        let advice = match first.downloads.used_record() {
            true => "; if a download was wrong when it was recorded, run `drydock fetch --refresh`",
            false => "",
        };
        Some(Finding::error(format!("{verdict}: {why}{advice}{}", see_folder(&self.oracle, first))))
    }

    fn judge_nop(&self, task: &Task) -> Option<Finding> {
        let all = || records(&self.nop, task);
        let first = all().next()?;
        let see = |record| see_folder(&self.nop, record);
        let explain = |record| why(record).unwrap_or_default() + &see(record);
        Some(if let Some(record) = all().find(|record| !record.status.is_settled()) {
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

/// The keys that `task`'s tests wrote in each step of its first graded trial in `job`.
pub fn reward_keys(job: &JobResults, task: &Task) -> Vec<Vec<String>> {
    let graded = records(job, task).find(|record| record.status == Status::Graded);
    let steps = graded.map(TrialRecord::rewards_by_step).unwrap_or_default();
    steps.into_iter().map(|step| step.named.into_keys().collect()).collect()
}

/// Says so if `task`'s tests wrote several numbers in `job`, and nothing tells which is the reward.
pub fn unclear_reward(job: &JobResults, task: &Task) -> Option<String> {
    let rule = RewardRule { key: job.plan.settings.reward_key.as_deref(), expected: &[] };
    records(job, task).find_map(|record| {
        let mut steps = record.rewards_by_step();
        if task.reward_strategy == RewardStrategy::Final {
            steps.drain(..steps.len().saturating_sub(1));
        }
        let step = steps.into_iter().find(|step| !rule.is_decisive(step))?;
        Some(format!(
            "no single reward: for {} the tests write {}; have them write a key `reward`, or \
             choose one with --reward-key (reward_key in a challenge){}",
            record.agent,
            list_rewards(&step.named),
            see_folder(job, record)
        ))
    })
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
