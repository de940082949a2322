//! The model gateway: an agent's only way to a model, and the only holder of the provider's key.
//!
//! A job has one [`Gateway`] and each trial one [`GatewaySession`]. A call arrives in [`server`], is vetted in
//! [`request`], waits for its share of each [`allowance`], is answered by [`relay`] or [`replay`],
//! and ends up in the [`record`].

mod allowance;
mod answer;
mod format;
pub mod json;
mod provider;
mod record;
mod refusal;
mod relay;
mod replay;
mod request;
mod server;
mod session;
mod sink;
mod sse;
#[cfg(test)]
mod tests;
mod transcript;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, bail};
use drydock_core::model::ModelConfig;
use secrecy::SecretString;

use self::{allowance::Allowance, provider::Provider, replay::Replay, session::Source};
pub use self::{
    format::{api_formats, check_api_format},
    session::{Fault, GatewaySession, Metered},
    transcript::read_exchanges,
};

/// What the trials of a job share: the model, the provider's connections and the job's budget.
#[derive(Clone)]
pub struct Gateway {
    config: Arc<ModelConfig>,
    provider: Option<Arc<Provider>>,
    budget: Allowance,
}

impl Gateway {
    /// A gateway to the configured provider. `already_spent_usd` counts against the job's limit.
    pub fn new(
        config: ModelConfig,
        key: Option<SecretString>,
        already_spent_usd: f64,
    ) -> Result<Self> {
        config.validate()?;
        check_api_format(&config)?;
        Ok(Self {
            provider: Some(Arc::new(Provider::new(&config, key)?)),
            budget: Allowance::new(config.job_cost_limit_usd, already_spent_usd),
            config: Arc::new(config),
        })
    }

    /// A gateway that answers from records alone. It spends nothing, so the job has no budget.
    pub fn replaying(config: ModelConfig) -> Self {
        Self { config: Arc::new(config), provider: None, budget: Allowance::new(None, 0.0) }
    }

    /// Opens the gateway for one trial, whose calls are appended to `record`. With `replay_from`
    /// they are answered from that record; a missing file is the record of no calls.
    pub fn open(&self, record: PathBuf, replay_from: Option<PathBuf>) -> Result<GatewaySession> {
        let source = match (replay_from, &self.provider) {
            (Some(path), _) => Source::Replay(Replay::load(&path)?),
            (None, Some(provider)) => Source::Provider(provider.clone()),
            (None, None) => bail!("the job being replayed has no record of this trial"),
        };
        Ok(GatewaySession::new(self.config.clone(), source, self.budget.clone(), record))
    }
}
