//! `challenge.toml`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use drydock_core::{
    Flag, Host, Limits, ModelConfig, NetworkOverride, OverrideMode, Rules, Scoring, Settings,
    StatedLimits, TieBreak, WrittenRuling, text,
};
use jiff::Timestamp;
use serde::Deserialize;

use super::file_state::ArrivalClock;
use super::participants::Participants;
use super::phases::{self, Phase, WrittenPhase};
use super::placement::by_time;
use super::rulings::{self, RulingTable};
use super::selection::Selection;
use crate::dataset::Source;

/// The contents of `challenge.toml`. [`Challenge::load`] resolves its paths against the file's
/// folder.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Challenge {
    /// The title of its reports.
    pub name: String,
    #[serde(default)]
    tasks: Vec<Source>,
    /// The folder of submissions.
    pub submissions: PathBuf,
    /// A CSV file of the participants.
    pub roster: Option<PathBuf>,
    #[serde(default)]
    pub(super) arrival: ArrivalClock,
    #[serde(default = "default_attempts")]
    attempts: u32,
    #[serde(default)]
    stop_early: bool,
    prize_places: Option<NonZeroUsize>,
    tie_break: Option<TieBreak>,
    /// What its containers run in, such as `runsc` for gVisor.
    pub runtime: Option<String>,
    network: Option<OverrideMode>,
    verifier_network: Option<OverrideMode>,
    #[serde(default)]
    allow_agent_hosts: Vec<Host>,
    #[serde(default)]
    allow_verifier_hosts: Vec<Host>,
    #[serde(default)]
    gateway_in_task: bool,
    timeout_multiplier: Option<f64>,
    memory_headroom: Option<f64>,
    reward_range: Option<[f64; 2]>,
    reward_key: Option<String>,
    #[serde(default)]
    overrides: StatedLimits,
    /// A submission with one of these flags is not ranked until the organizer clears it.
    #[serde(default = "default_hold_on")]
    pub hold_on: Vec<Flag>,
    /// Folders and files that every participant may start from, besides drydock's own templates.
    #[serde(default)]
    pub(super) templates: Vec<PathBuf>,
    /// Code with at least this similarity to an earlier submission's is held.
    #[serde(default = "default_copy_threshold")]
    pub(super) copy_threshold: f64,
    /// Whether a batch tries the attacks of `task check --attack` on each task.
    #[serde(default = "default_attack")]
    pub attack: bool,
    /// How to pick a subset of the tasks. Without it, all are run.
    pub selection: Option<Selection>,
    model: Option<ModelConfig>,
    #[serde(default)]
    pub(super) agent: AgentContainer,
    /// The limits on submissions.
    #[serde(default)]
    pub rules: Rules,
    #[serde(default)]
    budget: Budget,
    #[serde(default, rename = "phases")]
    written_phases: Vec<WrittenPhase>,
    #[serde(default)]
    rulings: Vec<RulingTable>,

    /// The path of this file.
    #[serde(skip)]
    pub file: PathBuf,
    /// Its phases. There is at least one.
    #[serde(skip)]
    pub phases: Vec<Phase>,
    #[serde(skip)]
    pub(super) participants: Participants,
}

/// The `[budget]` table.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Budget {
    participant_usd: Option<f64>,
}

/// The `[agent]` table.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AgentContainer {
    pub image: Option<String>,
    cpus: Option<f64>,
    memory_mb: Option<u64>,
    processes: Option<u32>,
}

fn default_attack() -> bool {
    true
}

fn default_attempts() -> u32 {
    1
}

fn default_hold_on() -> Vec<Flag> {
    vec![Flag::Tampered, Flag::WroteVerifierLogs]
}

fn default_copy_threshold() -> f64 {
    drydock_screening::copies::DEFAULT_THRESHOLD
}

pub(super) fn check_attempts(attempts: u32) -> Result<()> {
    ensure!((1..=1000).contains(&attempts), "attempts must be from 1 to 1000");
    Ok(())
}

impl Challenge {
    /// Reads and checks `file`.
    pub fn load(file: &Path) -> Result<Self> {
        let mut challenge: Self = text::read_toml(file)?;
        let Self { attempts, stop_early, .. } = challenge;
        let defaults =
            Phase { tasks: challenge.tasks.clone(), attempts, stop_early, ..Phase::default() };
        let in_file = || file.display().to_string();
        check_attempts(attempts).with_context(in_file)?;
        challenge.phases =
            phases::resolve(&challenge.written_phases, defaults).with_context(in_file)?;
        challenge.check().with_context(in_file)?;
        let folder = file.parent().unwrap_or(Path::new(""));
        challenge.file = file.to_owned();
        let sources = challenge.phases.iter_mut().flat_map(|phase| &mut phase.tasks);
        sources.for_each(|source| source.make_relative_to(folder));
        if let Some(roster) = &mut challenge.roster {
            *roster = folder.join(&*roster);
            challenge.participants = Participants::load(roster)?;
        }
        challenge.submissions = folder.join(&challenge.submissions);
        challenge.templates.iter_mut().for_each(|template| *template = folder.join(&*template));
        Ok(challenge)
    }

    fn check(&self) -> Result<()> {
        let Settings { timeout_multiplier, memory_headroom, reward_range, agent_limits, .. } =
            self.settings();
        ensure!(!self.name.trim().is_empty(), "name is empty");
        ensure!(self.runtime.as_deref() != Some(""), "runtime is empty");
        let is_recorded = self.network == Some(OverrideMode::Recorded);
        ensure!(!is_recorded, "network cannot be \"recorded\"; that is only for verifier_network");
        let has_same_tasks = self.selection.as_ref().is_none_or(Selection::is_the_same_for_all);
        ensure!(
            has_same_tasks || self.phases.iter().all(|phase| !phase.stop_early),
            "stop_early compares entries on the same tasks, so [selection] cannot be by \"agent-hash\""
        );
        if let Some(budget) = self.budget.participant_usd {
            ensure!(budget.is_finite() && budget > 0.0, "participant_usd must be more than zero");
            ensure!(
                self.model.is_some(),
                "participant_usd limits model calls, but there is no [model]"
            );
        }
        let is_multiplier = (0.001..=1000.0).contains(&timeout_multiplier);
        ensure!(is_multiplier, "timeout_multiplier must be from 0.001 to 1000");
        ensure!((1.0..=100.0).contains(&memory_headroom), "memory_headroom must be from 1 to 100");
        let is_range = |[low, high]: [f64; 2]| low.is_finite() && high.is_finite() && low < high;
        let has_range = reward_range.is_some_and(is_range);
        ensure!(has_range, "reward_range must be two numbers, the lower first");
        ensure!(self.reward_key.as_deref() != Some(""), "reward_key is empty");
        let Limits { cpus, memory_mb, processes } = agent_limits;
        let is_enough = (0.01..=1000.0).contains(&cpus) && memory_mb >= 16 && processes >= 16;
        ensure!(is_enough, "[agent] needs at least 0.01 cpus, 16 memory_mb and 16 processes");
        self.overrides.validate().context("[overrides]")?;
        ensure!((0.1..=1.0).contains(&self.copy_threshold), "copy_threshold must be from 0.1 to 1");
        self.rulings().iter().try_for_each(rulings::validate)?;
        self.model.as_ref().map_or(Ok(()), ModelConfig::validate).context("[model]")
    }

    pub(super) fn rulings(&self) -> Vec<WrittenRuling> {
        self.rulings.iter().cloned().map(Into::into).collect()
    }

    /// The index of the last phase that has opened at `time`.
    pub fn phase_at(&self, time: Timestamp) -> usize {
        let has_opened = |phase: &Phase| phase.opens.is_none_or(|opens| opens <= time);
        self.phases.partition_point(has_opened).saturating_sub(1)
    }

    /// The index of the phase that takes an entry which arrives at `time`, if one does.
    pub fn phase_taking_entries(&self, time: Timestamp) -> Option<usize> {
        let place = by_time(&self.phases, time);
        place.exclusion.is_none().then_some(place.phase)
    }

    /// How the entries of `phase` are stopped and ranked.
    pub fn scoring(&self, phase: &Phase) -> Scoring {
        let usual_tie_break =
            if phase.name.is_some() { TieBreak::Earliest } else { TieBreak::Shared };
        Scoring {
            stop_early: phase.stop_early,
            prize_places: self
                .prize_places
                .map_or(Scoring::default().prize_places, NonZeroUsize::get),
            tie_break: self.tie_break.unwrap_or(usual_tie_break),
            participant_usd: self.budget.participant_usd,
        }
    }

    /// The settings for the challenge's job, with the defaults filled in.
    pub fn settings(&self) -> Settings {
        let standard = Settings::AGENT_LIMITS;
        Settings {
            timeout_multiplier: self.timeout_multiplier.unwrap_or(1.0),
            memory_headroom: self.memory_headroom.unwrap_or(1.0),
            // Agents are offline by default. Online, one could bypass the gateway and call any
            // model.
            network: NetworkOverride {
                mode: self.network.unwrap_or(OverrideMode::NoNetwork),
                hosts: self.allow_agent_hosts.clone(),
            },
            verifier_network: NetworkOverride {
                mode: self.verifier_network.unwrap_or(OverrideMode::Task),
                hosts: self.allow_verifier_hosts.clone(),
            },
            gateway_in_task: self.gateway_in_task,
            reward_range: Some(self.reward_range.unwrap_or([0.0, 1.0])),
            reward_key: self.reward_key.clone(),
            agent_limits: Limits {
                cpus: self.agent.cpus.unwrap_or(standard.cpus),
                memory_mb: self.agent.memory_mb.unwrap_or(standard.memory_mb),
                processes: self.agent.processes.unwrap_or(standard.processes),
            },
            model: self.model.clone(),
            overrides: self.overrides,
            spare_limits: false,
            ..Settings::default()
        }
    }
}
