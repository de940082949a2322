//! The limits of a task's containers: what they are, and how to tell a user that one was reached.

use drydock_core::{Limits, Settings};
use drydock_guest::ResourceReading;
use drydock_inputs::task::Environment;
use drydock_sandbox::Machine;

/// The share of the machine's memory that a task gets if it states no limit.
const SPARE_MEMORY: f64 = 0.75;
/// Far more than honest work needs, and few enough to stop a fork bomb short of the machine's limit.
const SPARE_PROCESSES: u32 = 8192;
/// What engines give `/dev/shm` unless they are told otherwise.
const ENGINE_SHM_MB: u64 = 64;

/// The resources of one container.
#[derive(Clone, Copy)]
pub struct Allotment {
    /// What is set aside for it when its trial is admitted.
    pub reserved: Limits,
    /// The most that it can use.
    pub limits: Limits,
    pub storage_mb: Option<u64>,
    pub shm_mb: Option<u64>,
}

impl Allotment {
    /// `machine` is `None` for a cluster, which has nothing to spare.
    pub fn of(environment: &Environment, settings: &Settings, machine: Option<Machine>) -> Self {
        let stated = settings.overrides.or(environment.stated);
        let fixed = environment.limits;
        let with_headroom = (fixed.memory_mb as f64 * settings.memory_headroom) as u64;
        let mut reserved = Limits {
            cpus: stated.cpus.unwrap_or(fixed.cpus),
            memory_mb: settings.overrides.memory_mb.unwrap_or(with_headroom),
            processes: stated.processes.unwrap_or(fixed.processes),
        };
        let mut allotment = Self {
            reserved,
            limits: reserved,
            storage_mb: stated.storage_mb,
            shm_mb: stated.shm_mb,
        };
        let Some(machine) = machine else { return allotment };
        reserved.cpus = reserved.cpus.min(machine.cpus.into());
        let mut limits = reserved;
        if settings.spare_limits {
            let spare_mb = (machine.memory_mb as f64 * SPARE_MEMORY) as u64;
            limits.cpus = stated.cpus.map_or(machine.cpus.into(), |_| reserved.cpus);
            limits.memory_mb = reserved.memory_mb.max(stated.memory_mb.map_or(spare_mb, |_| 0));
            limits.processes = stated.processes.unwrap_or(SPARE_PROCESSES);
            // What `/dev/shm` holds counts as memory, so that limit is enough.
            let compose = environment.compose.as_ref();
            if compose.is_none_or(|it| it.model["services"]["main"]["shm_size"].is_null()) {
                allotment.shm_mb.get_or_insert(limits.memory_mb);
            }
        }
        limits.memory_mb = limits.memory_mb.min(machine.memory_mb);
        Self { reserved, limits, ..allotment }
    }

    /// What the machine lacks of that which the container asks for, if anything.
    pub fn shortfall(
        environment: &Environment,
        settings: &Settings,
        machine: Machine,
    ) -> Option<String> {
        let stated = settings.overrides.or(environment.stated);
        let cpus = stated.cpus.filter(|cpus| *cpus > machine.cpus.into());
        let cpus = cpus.map(|cpus| format!("{cpus} CPUs and this machine has {}", machine.cpus));
        let memory = stated.memory_mb.filter(|mb| *mb > machine.memory_mb);
        let memory = memory
            .map(|mb| format!("{mb} MB of memory and this machine has {}", machine.memory_mb));
        cpus.into_iter().chain(memory).reduce(|cpus, memory| format!("{cpus}, and for {memory}"))
    }

    /// Each limit that `reading` shows to have been reached, and how to raise it.
    pub fn reached(&self, reading: &ResourceReading, advice: Advice) -> Vec<String> {
        let Limits { memory_mb, processes, .. } = self.limits;
        let shm_mb = self.shm_mb.unwrap_or(ENGINE_SHM_MB);
        let limits = [
            (reading.killed_for_memory, format!("memory limit of {memory_mb} MB"), "memory_mb"),
            (
                reading.refused_a_process,
                format!("limit of {processes} processes and threads"),
                "processes",
            ),
            (reading.shm_was_full, format!("limit of {shm_mb} MB in /dev/shm"), "shm_mb"),
        ];
        let reached = limits.into_iter().filter(|(is_reached, ..)| *is_reached);
        reached.map(|(_, limit, key)| advice.on(&limit, key)).collect()
    }
}

/// Whose limit was reached, and so where it is set.
#[derive(Clone, Copy)]
pub struct Advice {
    pub container: Role,
    pub is_challenge: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Task,
    Verifier,
    Agent,
}

impl Advice {
    /// Names a `limit`, such as "memory limit of 64 MB", and says how to raise the setting `key`.
    pub fn on(self, limit: &str, key: &str) -> String {
        let flag = key.replace('_', "-");
        let (name, setting) = match (self.container, self.is_challenge) {
            (Role::Agent, _) if key == "shm_mb" => {
                return format!("the agent's container reached its {limit}; use /tmp instead");
            }
            (Role::Agent, true) => ("agent", format!("{key} under [agent] in the challenge")),
            (Role::Agent, false) => ("agent", format!("--agent-{flag}")),
            (role, is_challenge) => {
                let name = if role == Role::Task { "task" } else { "verifier" };
                let other = if is_challenge {
                    "under [overrides] in the challenge".to_owned()
                } else {
                    format!("with --override-{flag}")
                };
                (name, format!("{key} in task.toml, or {other}"))
            }
        };
        format!("the {name}'s container reached its {limit}; raise it with {setting}")
    }

    /// Says how to raise the time limit of the agent or the tests.
    pub fn on_time(self, table: &str) -> String {
        let multiplier = if self.is_challenge {
            "timeout_multiplier in the challenge"
        } else {
            "--timeout-multiplier"
        };
        format!(
            "raise the {table}'s time limit with timeout_sec under [{table}] in task.toml, or with {multiplier}"
        )
    }
}
