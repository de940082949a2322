//! The flags that change every task's limits on resources and time.

use drydock_core::{Settings, StatedLimits};

use crate::trial_flags::factor;

#[derive(clap::Args)]
pub struct LimitFlags {
    /// Give every task this many CPUs [default: the task's, or else all]
    #[arg(long, value_name = "N")]
    override_cpus: Option<f64>,
    /// Give every task this much memory [default: the task's, or else 75% of the machine's]
    #[arg(long, value_name = "MB")]
    override_memory_mb: Option<u64>,
    /// Let every task write this much to disk [default: the task's, or else 32768]
    #[arg(long, value_name = "MB")]
    override_storage_mb: Option<u64>,
    /// Let every task have this many processes and threads [default: the task's, or else 8192]
    #[arg(long, value_name = "N")]
    override_processes: Option<u32>,
    /// Give every task a /dev/shm of this size [default: the task's, or else that of its memory]
    #[arg(long, value_name = "MB")]
    override_shm_mb: Option<u64>,
    /// Give every task this many GPUs [default: the task's]
    #[arg(long, value_name = "N")]
    override_gpus: Option<u32>,
    /// Multiply the agent's timeout, in place of --timeout-multiplier
    #[arg(long, value_name = "FACTOR", value_parser = factor)]
    agent_timeout_multiplier: Option<f64>,
    /// Multiply the verifier's timeout, in place of --timeout-multiplier
    #[arg(long, value_name = "FACTOR", value_parser = factor)]
    verifier_timeout_multiplier: Option<f64>,
    /// Multiply the time that an agent has to install and set itself up
    #[arg(long, value_name = "FACTOR", value_parser = factor)]
    agent_setup_timeout_multiplier: Option<f64>,
    /// Multiply the time that a task's image has to build
    #[arg(long, value_name = "FACTOR", value_parser = factor)]
    environment_build_timeout_multiplier: Option<f64>,
}

impl LimitFlags {
    pub fn apply(&self, Settings { overrides, additions, timeouts, .. }: &mut Settings) {
        let given = StatedLimits {
            cpus: self.override_cpus,
            memory_mb: self.override_memory_mb,
            storage_mb: self.override_storage_mb,
            processes: self.override_processes,
            shm_mb: self.override_shm_mb,
        };
        *overrides = given.or(*overrides);
        additions.gpus = self.override_gpus.or(additions.gpus);
        for (rule, multiplier) in [
            (&mut timeouts.agent, self.agent_timeout_multiplier),
            (&mut timeouts.verifier, self.verifier_timeout_multiplier),
            (&mut timeouts.agent_setup, self.agent_setup_timeout_multiplier),
            (&mut timeouts.build, self.environment_build_timeout_multiplier),
        ] {
            rule.multiplier = multiplier.or(rule.multiplier);
        }
    }
}
