//! What a job is to run: the `drydock` key of its `config.json`.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::basis::{AssumedBasis, Basis, TaskParts};
use super::files::FORMAT;
use super::metrics::Metric;
use super::roster::{Listing, Roster};
use super::settings::{PinnedPath, Settings, is_default};
use crate::Variables;
use crate::contest::Slot;
use crate::model::ModelConfig;
use crate::placement::Placement;
use crate::score::RewardRule;

/// Everything that a job is to run. It is enough to resume the job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    /// The version of the stored format.
    pub format: u32,
    /// The job's identity.
    pub id: Uuid,
    /// When the job first started.
    pub started_at: Timestamp,
    /// How many times each agent attempts each task.
    pub attempts: u32,
    /// The settings that all trials share.
    pub settings: Settings,
    /// The tasks.
    pub tasks: Vec<PlannedTask>,
    /// The agents. A job with several that is no challenge is a matrix.
    pub entries: Vec<Entry>,
    /// The submissions and rulings, if the job is a challenge.
    pub challenge: Option<Roster>,
    /// The job whose model calls are replayed.
    pub replay_of: Option<PathBuf>,
    /// How a request is matched with those that were recorded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replay_match: ReplayMatch,
    /// Figures to compute from the rewards, beside the score.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<Metric>,
    /// The job whose artifacts are graded again.
    pub regrade_of: Option<PathBuf>,
    /// Where it last ran, if on Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Placement>,
    /// The job's folder when the plan was last written. It shows whether the job has been moved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<PathBuf>,
}

/// How a replay matches a request with those that were recorded. The variants' comments are their
/// text in `--help`.
#[derive(
    Clone,
    Copy,
    Default,
    PartialEq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumMessage,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ReplayMatch {
    /// A request that was not recorded fails the trial
    #[default]
    Exact,
    /// It gets the next recorded reply, and the difference is reported
    Order,
}

/// A task in a job.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PlannedTask {
    /// Its folder's name.
    pub name: String,
    /// Its folder.
    pub path: PathBuf,
    /// The hash of its files when the job started.
    pub hash: String,
    /// The category in its metadata.
    pub category: Option<String>,
    /// A challenge's check found that the task's solution passes with no process left running, so
    /// an agent's processes are ended before grading.
    pub end_leftovers: bool,
    /// The reward that an agent which does nothing got in a challenge's check.
    pub idle_reward: f64,
    /// The commit that it was fetched from, if it came from git.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<TaskOrigin>,
    /// The hashes of its parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parts: Option<TaskParts>,
    /// In a challenge, only a trial with this basis counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub basis: Option<Basis>,
    /// The basis of those of its trials that state none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assumed_basis: Option<AssumedBasis>,
    /// How many times its tests' downloads have changed during a challenge.
    #[serde(default)]
    pub download_changes: u32,
    /// What its trials' names begin with, if it was renamed during a challenge, or has the former name
    /// of a task that was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial_prefix: Option<String>,
}

impl PlannedTask {
    /// What the names of its trials begin with.
    pub fn name_in_trials(&self) -> &str {
        self.trial_prefix.as_ref().unwrap_or(&self.name)
    }
}

/// The commit that a task was fetched from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskOrigin {
    /// The repository, without any password or token.
    pub git_url: String,
    /// The commit's full hash.
    pub git_commit_id: String,
    /// The task's folder in the repository. It is empty for the repository's root.
    pub path: String,
    /// The dataset that listed the task, as `NAME@VERSION`.
    pub dataset: Option<String>,
}

/// An agent in a job.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    /// The agent's name.
    pub name: String,
    /// The hash of its code.
    pub hash: String,
    /// How to load it.
    pub agent: AgentSpec,
    /// The indices of its tasks in [`Plan::tasks`], or `None` if it gets them all.
    pub tasks: Option<Vec<usize>>,
    /// In a matrix, what sets it apart from the other entries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row: Option<Box<MatrixRow>>,
    /// In a replay of a matrix, the label of the entry whose calls it gets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replays: Option<String>,
}

impl Entry {
    /// What reports and its trials' folders call it.
    pub fn label(&self) -> &str {
        self.row.as_ref().map_or(&self.name, |row| &row.label)
    }
}

/// One pairing of an agent and a model, in a job that has several.
#[derive(Clone, Serialize, Deserialize)]
pub struct MatrixRow {
    /// Its name, such as `baseagent+gpt-5`. No other row of the job has it.
    pub label: String,
    /// The job's settings, with this row's model, hosts and time limits.
    pub settings: Settings,
}

/// How to load an agent. Secret values are withheld.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AgentSpec {
    /// A built-in agent's name, a folder, a ZIP or a git URL.
    pub source: String,
    /// The Python class to start, as `module:Class`, if it is not `agent:Agent`.
    pub class: Option<String>,
    /// The image to run it in, if it is not the base image.
    pub image: Option<String>,
    /// It runs on this machine, and not in a container.
    pub on_host: bool,
    /// Its variables.
    pub env: Variables,
    /// Its options, from `--ak`.
    pub options: BTreeMap<String, serde_json::Value>,
    /// MCP servers to offer it beside the task's, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp_servers: BTreeMap<String, serde_json::Value>,
    /// Skills to copy into the task's container. Each is a skill's folder, a folder of such, or a
    /// repository. A plan has the folder of each skill.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<PinnedPath>,
    /// The most trials of it that run at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub n_concurrent: Option<NonZeroU32>,
    /// The entries that have the same name here share one `n_concurrent`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency_group: Option<String>,
}

impl AgentSpec {
    /// The file that `--ak config=FILE` names.
    pub fn config(&self) -> Option<&Path> {
        self.options.get("config")?.as_str().map(Path::new)
    }

    /// Where to look for a `.env`.
    pub fn config_folder(&self) -> &Path {
        self.config().and_then(Path::parent).unwrap_or(Path::new("."))
    }
}

/// One attempt of one agent at one task.
#[derive(Clone, Debug)]
pub struct PlannedTrial {
    /// The name of the trial's folder.
    pub name: String,
    /// The agent's index in [`Plan::entries`].
    pub entry: usize,
    /// The task's index in [`Plan::tasks`].
    pub task: usize,
    /// The attempt's number, from 1.
    pub attempt: u32,
    /// In a challenge: its saved work is to be graded again, in place.
    pub is_regrade: bool,
}

impl PlannedTrial {
    /// The trial without its name.
    pub fn slot(&self) -> Slot {
        Slot { entry: self.entry as u32, task: self.task as u32, attempt: self.attempt }
    }
}

impl Plan {
    /// The plan of a job that starts now.
    pub fn new(
        attempts: u32,
        settings: Settings,
        tasks: Vec<PlannedTask>,
        entries: Vec<Entry>,
    ) -> Self {
        Self {
            format: FORMAT,
            id: Uuid::new_v4(),
            started_at: Timestamp::now(),
            attempts,
            settings,
            tasks,
            entries,
            challenge: None,
            replay_of: None,
            replay_match: ReplayMatch::default(),
            metrics: Vec::new(),
            regrade_of: None,
            cluster: None,
            folder: None,
        }
    }

    /// Whether it has several agents or models, and is no challenge.
    pub fn is_matrix(&self) -> bool {
        self.challenge.is_none() && self.entries.len() > 1
    }

    /// The settings of the entry at index `entry`.
    pub fn settings_of(&self, entry: usize) -> &Settings {
        self.entries[entry].row.as_ref().map_or(&self.settings, |row| &row.settings)
    }

    /// The model of the entry at index `entry`, if it has one.
    pub fn model_of(&self, entry: usize) -> Option<&ModelConfig> {
        self.settings_of(entry).model.as_ref()
    }

    /// The name of a trial that is not a challenge's. `label` is that of its row, in a matrix.
    pub fn name_of_attempt(&self, task: usize, label: Option<&str>, attempt: u32) -> String {
        let label = label.map(|label| format!("__{label}")).unwrap_or_default();
        format!("{}{label}__{attempt}", self.tasks[task].name)
    }

    /// In a replay, the name of the recorded trial whose model calls `trial` gets.
    pub fn name_in_replayed_job(&self, trial: &PlannedTrial) -> String {
        self.name_of_attempt(
            trial.task,
            self.entries[trial.entry].replays.as_deref(),
            trial.attempt,
        )
    }

    /// Where to look for a `.env`.
    pub fn config_folder(&self) -> &Path {
        let beside_challenge = self.challenge.as_ref().and_then(|roster| roster.file.parent());
        let mut agents = self.entries.iter().map(|entry| &entry.agent);
        let beside_config = agents.find(|it| it.config().is_some()).map(AgentSpec::config_folder);
        beside_challenge.or(beside_config).unwrap_or(Path::new("."))
    }

    /// How the trials of the task at index `task` get their reward.
    pub fn reward_rule(&self, task: usize) -> RewardRule<'_> {
        let name = &self.tasks[task].name;
        let expected = self.challenge.as_ref().and_then(|roster| roster.reward_keys.get(name));
        RewardRule {
            key: self.settings.reward_key.as_deref(),
            expected: expected.map_or(&[], Vec::as_slice),
        }
    }

    /// How many of a challenge's submissions could not be checked.
    pub fn unchecked(&self) -> usize {
        self.challenge.iter().flat_map(Roster::unchecked).count()
    }

    /// The index of the entry that runs a submission's code, if the plan has one.
    pub fn entry_of(&self, listing: &Listing) -> Option<usize> {
        self.entries.iter().position(|entry| Some(entry.hash.as_str()) == listing.hash())
    }

    /// The name of the trial of the code with this hash. Only a challenge's names include the hash.
    pub fn trial_name(&self, task: usize, hash: &str, attempt: u32) -> String {
        match self.challenge {
            Some(_) => format!("{}__{hash:.16}__{attempt}", self.tasks[task].name_in_trials()),
            None => self.name_of_attempt(task, None, attempt),
        }
    }

    /// A challenge's trial, with its name.
    pub fn planned(&self, Slot { entry, task, attempt }: Slot) -> PlannedTrial {
        let (entry, task) = (entry as usize, task as usize);
        let name = self.trial_name(task, &self.entries[entry].hash, attempt);
        PlannedTrial { name, entry, task, attempt, is_regrade: false }
    }

    /// The indices of an entry's tasks.
    pub fn tasks_of(&self, entry: usize) -> Vec<usize> {
        self.entries[entry].tasks.clone().unwrap_or_else(|| (0..self.tasks.len()).collect())
    }

    /// The hash of each entry, and then of the code that was withdrawn from a challenge. That code's
    /// trials still count against its participant's budget.
    pub fn hashes_on_record(&self) -> Vec<&str> {
        let arrivals = self.challenge.iter().flat_map(|roster| &roster.arrivals);
        let mut hashes = Vec::from_iter(self.entries.iter().map(|entry| &*entry.hash));
        let mut seen: HashSet<_> = hashes.iter().copied().collect();
        hashes.extend(arrivals.map(|arrival| &*arrival.hash).filter(|hash| seen.insert(hash)));
        hashes
    }

    /// Every trial of a job that is not a challenge, in the order to run them. All first attempts come
    /// before any second attempt.
    pub fn trials(&self) -> Vec<PlannedTrial> {
        let mut trials = Vec::new();
        let agents = self.entries.len();
        for round in 0..self.attempts as usize * self.tasks.len() {
            let attempt = (round / self.tasks.len()) as u32 + 1;
            let nth_task = round % self.tasks.len();
            for entry in (0..agents).map(|offset| (round + offset) % agents) {
                let Entry { tasks, hash, .. } = &self.entries[entry];
                let task = tasks.as_ref().map_or(Some(nth_task), |own| own.get(nth_task).copied());
                let Some(task) = task.filter(|task| *task < self.tasks.len()) else { continue };
                let name = match agents {
                    1 => self.trial_name(task, hash, attempt),
                    _ => self.name_of_attempt(task, Some(self.entries[entry].label()), attempt),
                };
                trials.push(PlannedTrial { name, entry, task, attempt, is_regrade: false });
            }
        }
        trials
    }
}
