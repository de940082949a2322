//! The model gateway: an agent's only way to a model, and the only holder of the provider's key.
//!
//! A job has one [`Gateway`], and each trial one [`GatewaySession`]. A call goes through these
//! modules in turn:
//!
//! | module | job |
//! | --- | --- |
//! | `server` | Receives the HTTP request, and checks its token. |
//! | `request` | Refuses what could reach the web, another model or a higher price. |
//! | `session` | Reserves the call's cost in each `budget`, starts the call, and meters it. |
//! | `call` or `replay` | Gets the reply from the `provider`, or from an earlier record. |
//! | `attempt` | Sends the request once. `billing` counts it, and `health` shares how it went. |
//! | `control`, `clock` | Find out whose fault an error is, and give the agent back its waiting. |
//! | `sink` | Passes the reply to the agent. |
//! | `record` | Appends the call to the trial's record, which `transcript` reads back. |
//!
//! When the agent has stopped, `last_call` decides whether the provider failed it.
//!
//! What differs between model APIs is in [`mod@format`], with one file for each.

mod answer;
mod attempt;
mod billing;
mod budget;
mod call;
mod clock;
mod control;
mod error;
pub mod format;
mod health;
pub mod json;
mod last_call;
mod meter;
mod provider;
mod provider_error;
mod record;
mod replay;
mod request;
mod server;
mod session;
mod sink;
mod sse;
#[cfg(test)]
mod tests;
mod transcript;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use drydock_core::{Ledger, ModelConfig};
use secrecy::SecretString;

pub use self::answer::{Answer, Progress};
use self::budget::Budget;
pub use self::format::{api_formats, check_api_format};
pub use self::meter::Metered;
use self::provider::Provider;
use self::replay::Replay;
pub use self::session::GatewaySession;
use self::session::Source;
pub use self::sse::EventBuffer;
pub use self::transcript::read_exchanges;

/// What the trials of a job share: the model, the provider's connections and the job's budget.
#[derive(Clone)]
pub struct Gateway {
    config: Arc<ModelConfig>,
    provider: Option<Arc<Provider>>,
    budget: Budget,
}

impl Gateway {
    /// A gateway to the configured provider. `spent_usd` is what the job has spent already, and
    /// counts against its limit.
    pub fn new(config: ModelConfig, key: Option<SecretString>, spent_usd: f64) -> Result<Self> {
        Self::with_retry_timeout(config, key, spent_usd, provider::configured_retry_timeout()?)
    }

    fn with_retry_timeout(
        config: ModelConfig,
        key: Option<SecretString>,
        spent_usd: f64,
        retry_timeout: Duration,
    ) -> Result<Self> {
        config.validate()?;
        check_api_format(&config)?;
        let budget = Budget::new(config.job_cost_limit_usd, spent_usd);
        let provider = Some(Arc::new(Provider::new(&config, key, budget.clone(), retry_timeout)?));
        Ok(Self { provider, budget, config: Arc::new(config) })
    }

    /// Writes all spending from now on to the job's `folder`, as it happens.
    pub fn record_spending_in(&self, folder: &Path) -> Result<()> {
        if let (Some(provider), Some(_)) = (&self.provider, self.config.price()) {
            _ = provider.billing.ledger.set(Ledger::open(folder)?);
        }
        Ok(())
    }

    /// A gateway that answers only from records. It spends nothing, so the job has no cost limit.
    pub fn replaying(config: ModelConfig) -> Self {
        Self { config: Arc::new(config), provider: None, budget: Budget::new(None, 0.0) }
    }

    /// Opens a session for one trial, whose calls are written to the file `record`.
    ///
    /// With `replay_from`, calls are answered from that record instead of by the provider. A
    /// missing file is a record of no calls. `agent_time` is the sum of the agent's timeouts.
    pub fn open(
        &self,
        record: PathBuf,
        replay_from: Option<PathBuf>,
        agent_time: Duration,
    ) -> Result<GatewaySession> {
        let source = match (replay_from, &self.provider) {
            (Some(path), _) => Source::Replay(Replay::load(&path)?),
            (None, Some(provider)) => Source::Provider(provider.clone()),
            (None, None) => bail!("the job being replayed has no record of this trial"),
        };
        let format = format::configured(&self.config)?;
        Ok(GatewaySession::new(
            self.config.clone(),
            format,
            source,
            self.budget.clone(),
            record,
            agent_time,
        ))
    }
}
