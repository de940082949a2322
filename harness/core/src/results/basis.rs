//! What a challenge's trial depends on. After an edit, this decides whether the trial is kept, graded
//! again or run again.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::plan::{Plan, PlannedTask};
use super::settings::Settings;
use crate::digest;
use crate::model::{HeaderTemplate, ModelConfig};

/// Hashes of the parts of a task that can change a result. Its metadata and its solution cannot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskParts {
    /// What the agent is asked.
    pub instruction: String,
    /// The agent's container, its limits, and what is kept of its work.
    pub environment: String,
    /// The tests and their settings.
    pub tests: String,
    /// It has steps. One step's tests decide whether the next is run, so they shape the work too.
    pub has_steps: bool,
}

/// Identifies all that a trial depends on, apart from the agent's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Basis {
    /// What shaped the agent's work. If this changes, the trial has to run again.
    pub work: u64,
    /// What graded that work. If only this changes, the saved work can be graded again.
    pub grading: u64,
}

/// The basis of those trials of a task whose records state none, as records of the first release do.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct AssumedBasis {
    /// It holds for the records with this task hash, as [`short_hash`] gives it.
    pub task_hash: u64,
    /// Their basis.
    pub basis: Basis,
}

/// A hash of 48 bits, which every reader of JSON can hold in a number.
pub fn short_hash(text: &str) -> u64 {
    u64::from_str_radix(&digest::of_bytes(text)[..12], 16).unwrap_or_default()
}

impl Settings {
    /// The settings that shape an agent's work, by their keys in a challenge's file. Stored trials are
    /// compared by this form, so a new setting must be left out while it has its default.
    fn for_work(&self, agent_image: Option<&str>) -> Value {
        json!({
            "timeout_multiplier": self.timeout_multiplier,
            "memory_headroom": self.memory_headroom,
            "network": self.network,
            "gateway_in_task": self.gateway_in_task,
            "[overrides]": self.overrides,
            "[agent]": [self.agent_limits, agent_image],
            "[model]": self.model.as_ref().map(what_an_agent_gets),
        })
    }

    /// Like [`Self::for_work`], for those that only the tests depend on.
    fn for_grading(&self) -> Value {
        json!({
            "verifier_network": self.verifier_network,
            "reward_range": self.reward_range,
            "reward_key": self.reward_key,
        })
    }
}

/// The model's settings, without its prices, the job's limit and the names of its keys.
fn what_an_agent_gets(model: &ModelConfig) -> ModelConfig {
    let mut model = ModelConfig {
        base_url: model.url().ok().map(|url| url.as_str().trim_end_matches('/').to_owned()),
        provider: model.known_provider(),
        api_key_name: None,
        job_cost_limit_usd: None,
        input_usd_per_mtok: None,
        cached_usd_per_mtok: None,
        output_usd_per_mtok: None,
        ..model.clone()
    };
    model.headers.retain(|_, it| HeaderTemplate::parse(it).is_ok_and(|it| it.variable.is_none()));
    model
}

impl Plan {
    /// The basis of a trial of a task with these parts, whose downloads have changed so many times.
    fn basis(&self, parts: &TaskParts, download_changes: u32) -> Basis {
        let TaskParts { instruction, environment, tests, has_steps } = parts;
        let work = json!([
            instruction,
            environment,
            has_steps.then_some(tests),
            self.settings.for_work(self.agent_image())
        ]);
        let grading = json!([tests, download_changes, self.settings.for_grading()]);
        Basis { work: short_hash(&work.to_string()), grading: short_hash(&grading.to_string()) }
    }

    fn basis_of(&self, task: &PlannedTask) -> Option<Basis> {
        Some(self.basis(task.parts.as_ref()?, task.download_changes))
    }

    /// Notes that the tests of the task `name` now download other bytes, so its trials' grades are stale.
    pub fn note_other_downloads(&mut self, name: &str) {
        let Some(index) = self.tasks.iter().position(|task| task.name == name) else { return };
        self.tasks[index].download_changes += 1;
        self.tasks[index].basis = self.basis_of(&self.tasks[index]);
    }

    /// The image that a challenge gives to its entries.
    fn agent_image(&self) -> Option<&str> {
        let of_entries = || self.entries.first()?.agent.image.as_deref();
        self.challenge.as_ref()?.agent_image.as_deref().or_else(of_entries)
    }

    /// Gives each task of a challenge its basis. If the job continues or regrades an `earlier` one,
    /// each task also takes over what the earlier plan knew of it.
    pub fn set_basis(&mut self, earlier: Option<&Plan>) {
        let mut tasks = std::mem::take(&mut self.tasks);
        let names = Vec::from_iter(tasks.iter().map(|task| task.name.clone()));
        let dropped =
            earlier.iter().flat_map(|plan| &plan.challenge).flat_map(|it| &it.dropped_tasks);
        let mut unclaimed =
            Vec::from_iter(earlier.iter().flat_map(|plan| &plan.tasks).chain(dropped));
        let taken: HashSet<_> = unclaimed.iter().map(|old| old.name_in_trials()).collect();
        for task in &mut tasks {
            let is_renamed = |old: &&PlannedTask| {
                !names.contains(&old.name) && (old.hash == task.hash || old.parts == task.parts)
            };
            let found = unclaimed.iter().position(|old| old.name == task.name);
            let old = found.or_else(|| unclaimed.iter().position(is_renamed));
            let old = old.map(|index| unclaimed.remove(index));
            task.download_changes = old.map_or(0, |old| old.download_changes);
            task.basis = self.basis_of(task);
            let numbered = (2..).map(|number| format!("{}~{number}", task.name));
            let free =
                [task.name.clone()].into_iter().chain(numbered).find(|it| !taken.contains(&**it));
            let prefix = old.map(|old| old.name_in_trials().to_owned()).or(free);
            task.trial_prefix = prefix.filter(|prefix| *prefix != task.name);
            if let (Some(old), Some(earlier)) = (old, earlier) {
                self.take_over(task, old, earlier);
            }
        }
        self.tasks = tasks;
        let Some(earlier) = earlier else { return };
        let mut dropped = Vec::new();
        for old in unclaimed.into_iter().filter(|old| old.basis.is_some()) {
            dropped.push(old.clone());
            self.take_over(&mut old.clone(), old, earlier);
        }
        self.challenge.iter_mut().for_each(|roster| roster.dropped_tasks.clone_from(&dropped));
    }

    /// Gives `task` what the `earlier` plan knew of it as `old`.
    fn take_over(&mut self, task: &mut PlannedTask, old: &PlannedTask, earlier: &Plan) {
        task.assumed_basis = old.assumed_basis.or_else(|| earlier.assume_basis(old, task));
        task.end_leftovers = old.end_leftovers;
        task.idle_reward = old.idle_reward;
        if let (Some(roster), Some(old_roster)) = (&mut self.challenge, &earlier.challenge)
            && old.basis.or(task.assumed_basis.map(|it| it.basis)) == task.basis
        {
            let keys = old_roster.reward_keys.get(&old.name);
            roster.reward_keys.extend(keys.map(|keys| (task.name.clone(), keys.clone())));
            let downloads = old_roster.downloads.get(&old.name);
            roster.downloads.extend(downloads.map(|pinned| (task.name.clone(), pinned.clone())));
        }
    }

    /// If this plan's task `old` has no basis, works one out. `new` is the task as it is now.
    fn assume_basis(&self, old: &PlannedTask, new: &PlannedTask) -> Option<AssumedBasis> {
        if old.basis.is_some() {
            return None;
        }
        // If the task has changed, nothing says in which part.
        let parts = new.parts.clone().filter(|_| old.hash == new.hash).unwrap_or_default();
        Some(AssumedBasis { task_hash: short_hash(&old.hash), basis: self.basis(&parts, 0) })
    }

    /// Says what differs from the `earlier` plan of the same job, a line for each change.
    pub fn changes_since(&self, earlier: &Plan) -> Vec<String> {
        let mut changes = Vec::new();
        for task in &self.tasks {
            let is_same = |old: &&PlannedTask| old.name_in_trials() == task.name_in_trials();
            let name = &task.name;
            let Some(old) = earlier.tasks.iter().find(is_same) else {
                changes.push(format!("the task {name} was added"));
                continue;
            };
            if old.download_changes != task.download_changes {
                changes.push(format!("the tests of the task {name} download other bytes"));
            }
            if old.name != *name {
                changes.push(format!("the task {} is now named {name}", old.name));
            }
            changes.extend(change_in(old, task).map(|what| format!("the task {name} has {what}")));
        }
        for old in &earlier.tasks {
            if self.tasks.iter().all(|task| task.name_in_trials() != old.name_in_trials()) {
                changes.push(format!("the task {} was dropped", old.name));
            }
        }
        let settings =
            |plan: &Plan| [plan.settings.for_work(plan.agent_image()), plan.settings.for_grading()];
        for (new, old) in settings(self).iter().zip(settings(earlier)) {
            let keys = new.as_object().into_iter().flatten();
            let changed = keys.filter(|(key, value)| old[key] != **value);
            changes.extend(changed.map(|(key, _)| format!("{key} has changed")));
        }
        if self.attempts != earlier.attempts {
            changes.push(format!("attempts went from {} to {}", earlier.attempts, self.attempts));
        }
        changes
    }
}

fn change_in(old: &PlannedTask, new: &PlannedTask) -> Option<String> {
    if old.hash == new.hash {
        return None;
    }
    let (Some(old), Some(new)) = (&old.parts, &new.parts) else {
        return Some("other files".to_owned());
    };
    let parts = [
        (old.instruction != new.instruction, "another instruction"),
        (old.environment != new.environment, "another environment"),
        (old.tests != new.tests, "other tests"),
    ];
    let changed = Vec::from_iter(parts.iter().filter(|(differs, _)| *differs).map(|(_, it)| *it));
    Some(match changed.is_empty() {
        true => "a change that no trial depends on".to_owned(),
        false => changed.join(" and "),
    })
}
