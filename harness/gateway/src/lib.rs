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
//! | `relay` or `replay` | Gets the reply from the `provider`, or from an earlier record. |
//! | `sink` | Passes the reply to the agent. |
//! | `record` | Appends the call to the trial's record, which `transcript` reads back. |
//!
//! What differs between model APIs is in [`mod@format`], with one file for each.

mod answer;
mod budget;
mod error;
pub mod format;
pub mod json;
mod outcome;
mod provider;
mod record;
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

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use drydock_core::ModelConfig;
use secrecy::SecretString;

pub use self::answer::{Answer, Progress};
use self::budget::Budget;
pub use self::format::{api_formats, check_api_format};
pub use self::outcome::{Fault, Metered};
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
        config.validate()?;
        check_api_format(&config)?;
        Ok(Self {
            provider: Some(Arc::new(Provider::new(&config, key)?)),
            budget: Budget::new(config.job_cost_limit_usd, spent_usd),
            config: Arc::new(config),
        })
    }

    /// A gateway that answers only from records. It spends nothing, so the job has no cost limit.
    pub fn replaying(config: ModelConfig) -> Self {
        Self { config: Arc::new(config), provider: None, budget: Budget::new(None, 0.0) }
    }

    /// Opens a session for one trial, whose calls are written to the file `record`.
    ///
    /// With `replay_from`, calls are answered from that record instead of by the provider. A
    /// missing file is a record of no calls.
    pub fn open(&self, record: PathBuf, replay_from: Option<PathBuf>) -> Result<GatewaySession> {
        let source = match (replay_from, &self.provider) {
            (Some(path), _) => Source::Replay(Replay::load(&path)?),
            (None, Some(provider)) => Source::Provider(provider.clone()),
            (None, None) => bail!("the job being replayed has no record of this trial"),
        };
        let format = format::configured(&self.config)?;
        Ok(GatewaySession::new(self.config.clone(), format, source, self.budget.clone(), record))
    }
}
