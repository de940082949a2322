//! The flags for a trial's networks, variables, time and reward, which `run`, `fetch` and `task check` share.

use drydock_core::{Host, OverrideMode, Settings};
use strum::VariantArray;

use crate::flags::{pair, variant};

/// Only tests have a record.
const AGENT_MODES: &[OverrideMode] =
    &[OverrideMode::Task, OverrideMode::NoNetwork, OverrideMode::Public];

#[derive(clap::Args)]
pub struct TrialFlags {
    /// Multiply the agent's and the verifier's timeouts [default: 1]
    #[arg(long, value_name = "FACTOR", value_parser = factor)]
    timeout_multiplier: Option<f64>,
    /// The task container's network while the agent works
    #[arg(long, value_name = "MODE", default_value = "task", value_parser = variant(AGENT_MODES))]
    network: OverrideMode,
    /// Let the task container reach this host, *.domain or CIDR while the agent works (may be repeated)
    #[arg(long, value_name = "HOST")]
    allow_agent_host: Vec<Host>,
    /// The network while the tests run
    #[arg(long, value_name = "MODE", default_value = "task", value_parser = variant(OverrideMode::VARIANTS))]
    verifier_network: OverrideMode,
    /// Let the tests reach this host, and cache their downloads from it (may be repeated)
    #[arg(long, value_name = "HOST")]
    allow_verifier_host: Vec<Host>,
    /// A variable for the tests (may be repeated)
    #[arg(long = "ve", visible_alias = "verifier-env", value_name = "NAME=VALUE", value_parser = pair)]
    verifier_env: Vec<(String, String)>,
    /// The key of reward.json to score by, or `mean` for the mean of all its keys
    #[arg(long, value_name = "KEY")]
    reward_key: Option<String>,
}

impl TrialFlags {
    /// Applies the flags on top of `settings`, which may come from a job file.
    pub fn apply(&self, settings: &mut Settings) {
        settings.timeout_multiplier =
            self.timeout_multiplier.unwrap_or(settings.timeout_multiplier);
        settings.network.mode = self.network;
        settings.network.hosts.extend(self.allow_agent_host.iter().cloned());
        settings.verifier_network.mode = self.verifier_network;
        settings.verifier_network.hosts.extend(self.allow_verifier_host.iter().cloned());
        settings.verifier_env.extend(self.verifier_env.iter().cloned());
        settings.reward_key.clone_from(&self.reward_key);
    }
}

impl From<TrialFlags> for Settings {
    fn from(flags: TrialFlags) -> Self {
        let mut settings = Self::default();
        flags.apply(&mut settings);
        settings
    }
}

pub fn factor(text: &str) -> Result<f64, &'static str> {
    let factor = text.parse().ok().filter(|factor| (0.001..=1000.0).contains(factor));
    factor.ok_or("expected a number from 0.001 to 1000")
}
