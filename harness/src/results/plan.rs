//! What a job is to run: the `drydock` key of its `config.json`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::FORMAT;
use crate::{
    digest,
    engine::Limits,
    gateway::ModelConfig,
    task::{NetworkMode, Task, Variables},
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub format: u32,
    pub id: Uuid,
    pub started_at: Timestamp,
    pub attempts: u32,
    pub settings: Settings,
    pub tasks: Vec<PlannedTask>,
    pub entries: Vec<Entry>,
    /// The job whose model calls are replayed.
    pub replay_of: Option<PathBuf>,
    /// The job whose artifacts are graded again.
    pub regrade_of: Option<PathBuf>,
}

/// All that can change a score, apart from the agent and the task.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub timeout_multiplier: f64,
    pub network: Network,
    pub verifier_network: Network,
    /// End the processes that an agent leaves running, before grading.
    pub end_leftovers: bool,
    pub verifier_env: Variables,
    pub agent_limits: Limits,
    pub model: Option<ModelConfig>,
}

impl Settings {
    pub const AGENT_LIMITS: Limits = Limits { cpus: 1.0, memory_mb: 2048, processes: 512 };

    pub fn hash(&self) -> String {
        digest::of_bytes(serde_json::json!(self).to_string())
    }
}

/// Whether a phase has the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Network {
    /// Only if the task opts in
    Task,
    /// Never
    NoNetwork,
    /// Always
    Public,
}

impl Network {
    pub fn is_online(self, asked: NetworkMode) -> bool {
        self == Self::Public || (self == Self::Task && asked == NetworkMode::Public)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PlannedTask {
    pub name: String,
    pub path: PathBuf,
    pub hash: String,
    pub category: Option<String>,
}

impl From<&Task> for PlannedTask {
    fn from(task: &Task) -> Self {
        Self {
            name: task.name.clone(),
            path: task.path.clone(),
            hash: task.hash.clone(),
            category: task.category.clone(),
        }
    }
}

/// An agent in a job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub hash: String,
    pub agent: AgentSpec,
}

/// How to load an agent. Secret values are stored as `${NAME}`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AgentSpec {
    /// A built-in agent's name, a folder, a ZIP or a git URL.
    pub source: String,
    /// `module:Class`, in place of `agent:Agent`.
    pub class: Option<String>,
    /// In place of the base image.
    pub image: Option<String>,
    pub on_host: bool,
    pub env: Variables,
    pub options: BTreeMap<String, serde_json::Value>,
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

/// One planned trial. `entry` and `task` index the plan's lists.
#[derive(Clone, Debug)]
pub struct Slot {
    pub name: String,
    pub entry: usize,
    pub task: usize,
    pub attempt: u32,
}

impl Plan {
    pub fn new(
        attempts: u32,
        settings: Settings,
        tasks: Vec<PlannedTask>,
        entries: Vec<Entry>,
    ) -> Self {
        let (id, started_at) = (Uuid::new_v4(), Timestamp::now());
        Self {
            format: FORMAT,
            id,
            started_at,
            attempts,
            settings,
            tasks,
            entries,
            replay_of: None,
            regrade_of: None,
        }
    }

    /// Where to look for a `.env`.
    pub fn config_folder(&self) -> &Path {
        self.entries.first().map_or(Path::new("."), |entry| entry.agent.config_folder())
    }

    /// Every trial, in the order to run them: each task's first attempt before any second.
    pub fn slots(&self) -> Vec<Slot> {
        let mut slots = Vec::new();
        for attempt in 1..=self.attempts {
            for (task, planned) in self.tasks.iter().enumerate() {
                for entry in 0..self.entries.len() {
                    slots.push(Slot {
                        name: format!("{}__{attempt}", planned.name),
                        entry,
                        task,
                        attempt,
                    });
                }
            }
        }
        slots
    }
}
