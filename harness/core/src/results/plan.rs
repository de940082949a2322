//! What a job is to run: the `drydock` key of its `config.json`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{FORMAT, Roster};
use crate::{
    Variables, digest,
    limits::Limits,
    model::ModelConfig,
    network::{NetworkOverride, OverrideMode},
    placement::Placement,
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
    pub challenge: Option<Roster>,
    /// The job whose model calls are replayed.
    pub replay_of: Option<PathBuf>,
    /// The job whose artifacts are graded again.
    pub regrade_of: Option<PathBuf>,
    /// Where it last ran, if on Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Placement>,
}

/// All that can change a score, apart from the agent and the task.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub timeout_multiplier: f64,
    /// Multiplies each task's memory limit.
    pub memory_headroom: f64,
    pub network: NetworkOverride,
    pub verifier_network: NetworkOverride,
    /// Offer the gateway in the task container too.
    pub gateway_in_task: bool,
    /// End the processes that an agent leaves running, before grading.
    pub end_leftovers: bool,
    /// A reward outside this range is no reward.
    pub reward_range: Option<[f64; 2]>,
    pub verifier_env: Variables,
    pub agent_limits: Limits,
    pub model: Option<ModelConfig>,
}

impl Default for Settings {
    /// Tasks run as they are written.
    fn default() -> Self {
        let as_asked = NetworkOverride { mode: OverrideMode::Task, hosts: Vec::new() };
        Self {
            timeout_multiplier: 1.0,
            memory_headroom: 1.0,
            network: as_asked.clone(),
            verifier_network: as_asked,
            gateway_in_task: false,
            end_leftovers: false,
            reward_range: None,
            verifier_env: Variables::new(),
            agent_limits: Self::AGENT_LIMITS,
            model: None,
        }
    }
}

impl Settings {
    pub const AGENT_LIMITS: Limits = Limits { cpus: 1.0, memory_mb: 2048, processes: 512 };

    /// The job's cost limit is left out: it stops a job, and changes no trial.
    pub fn hash(&self) -> String {
        let mut settings = serde_json::json!(self);
        if let Some(model) = settings["model"].as_object_mut() {
            model.remove("job_cost_limit_usd");
        }
        digest::of_bytes(settings.to_string())
    }

    /// A task container's limits as they are enforced.
    pub fn limits(&self, declared: Limits) -> Limits {
        Limits { memory_mb: (declared.memory_mb as f64 * self.memory_headroom) as u64, ..declared }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PlannedTask {
    pub name: String,
    pub path: PathBuf,
    pub hash: String,
    pub category: Option<String>,
    /// A challenge found that the task needs no process to be left running.
    pub end_leftovers: bool,
    /// The reward that a challenge found for doing nothing.
    pub idle_reward: f64,
}

/// An agent in a job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub hash: String,
    pub agent: AgentSpec,
    /// The places of its own tasks among the plan's, if it does not get them all.
    pub tasks: Option<Vec<usize>>,
}

/// How to load an agent. Secret values are withheld.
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
pub struct PlannedTrial {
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
            challenge: None,
            replay_of: None,
            regrade_of: None,
            cluster: None,
        }
    }

    /// Where to look for a `.env`.
    pub fn config_folder(&self) -> &Path {
        let beside_challenge = self.challenge.as_ref().and_then(|roster| roster.file.parent());
        beside_challenge
            .or(self.entries.first().map(|entry| entry.agent.config_folder()))
            .unwrap_or(Path::new("."))
    }

    /// Every trial, in the order to run them: first attempts before second ones, and agents by
    /// turns, each leading in its turn, so that a slow hour falls on all alike.
    pub fn trials(&self) -> Vec<PlannedTrial> {
        let (mut slots, agents) = (Vec::new(), self.entries.len());
        let rounds = (1..=self.attempts)
            .flat_map(|attempt| (0..self.tasks.len()).map(move |turn| (attempt, turn)));
        for (round, (attempt, turn)) in rounds.enumerate() {
            for entry in (0..agents).map(|place| (place + round) % agents) {
                let Entry { tasks, hash, .. } = &self.entries[entry];
                let task = tasks.as_ref().map_or(Some(turn), |own| own.get(turn).copied());
                let Some((task, planned)) =
                    task.and_then(|task| Some((task, self.tasks.get(task)?)))
                else {
                    continue;
                };
                let name = match self.challenge {
                    Some(_) => format!("{}__{hash:.16}__{attempt}", planned.name),
                    None => format!("{}__{attempt}", planned.name),
                };
                slots.push(PlannedTrial { name, entry, task, attempt });
            }
        }
        slots
    }
}
