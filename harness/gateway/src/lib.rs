//! The model gateway: an agent's only way to a model, and the only holder of the provider's key.
//!
//! A job has one [`Gateway`], and each trial one [`GatewaySession`]. A call goes through these
//! modules in turn:
//!
//! | module | job |
//! | --- | --- |
//! | `server` | Receives the HTTP request, and checks its token. |
//! | `request` | Refuses what `policy` does not allow, and sets the organizer's `fields`. |
//! | `session` | Reserves the call's cost in each `budget`, starts the call, and meters it. |
//! | `call` or `replay` | Gets the reply from the `provider`, or from an earlier record. |
//! | `attempt` | Sends the request once. `billing` counts it, and `health` shares how it went. |
//! | `counts`, `pricing` | Read what the reply used, and decide what that cost. |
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
mod checkup;
mod clock;
mod control;
mod counts;
mod credentials;
mod error;
mod fields;
pub mod format;
mod health;
pub mod json;
mod last_call;
mod listing;
mod meter;
mod pictures;
mod policy;
mod price_table;
mod pricing;
mod provider;
mod provider_error;
mod record;
mod recorded_call;
mod replay;
mod request;
mod server;
mod session;
mod sink;
mod sse;
#[cfg(test)]
mod tests;
mod transcript;
mod variables;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use drydock_core::{Events, ModelConfig, ReplayMatch};
use reqwest::Url;

pub use self::answer::{Answer, Bill, Progress};
use self::billing::Billing;
pub use self::budget::Budget;
pub use self::checkup::Checkup;
use self::credentials::Credentials;
pub use self::credentials::ReadVariable;
pub use self::fields::Fields;
pub use self::format::api_formats;
pub use self::listing::ModelLimits;
pub use self::meter::Metered;
pub use self::pricing::Pricing;
use self::provider::Provider;
pub use self::recorded_call::{RecordedCall, read_call, read_picture};
use self::replay::Replay;
pub use self::session::GatewaySession;
use self::session::Source;
pub use self::sse::EventBuffer;
pub use self::transcript::read_exchanges;
pub use self::variables::of_gateway as gateway_variables;

/// Checks all of a model's settings that can be checked with no key and no call.
pub fn check_model(config: &ModelConfig) -> Result<()> {
    config.validate()?;
    format::configured(config)?;
    for (name, value) in &config.headers {
        credentials::header(name, value)?;
    }
    for name in config.fields.keys() {
        let is_conversation = format::FORMATS.iter().any(|it| it.conversation_field == name);
        ensure!(
            !is_conversation && !matches!(name.as_str(), "model" | "stream" | "stream_options"),
            "the field `{name}` cannot be fixed, since the gateway needs it to meter a call"
        );
    }
    if config.has_cost_limit() {
        Pricing::of(config).check_limits(config)?;
    }
    Ok(())
}

/// What the trials of a job share: the model, the provider's connections and the job's budget.
#[derive(Clone)]
pub struct Gateway {
    config: Arc<ModelConfig>,
    pricing: Arc<Pricing>,
    provider: Option<Arc<Provider>>,
    budget: Budget,
    participant_budget: Budget,
}

impl Gateway {
    /// A gateway to the configured provider. `variable` gives the key and the secrets in headers.
    /// `spent_usd` is what the job has spent already, and counts against its limit.
    pub fn new(config: ModelConfig, variable: ReadVariable<'_>, spent_usd: f64) -> Result<Self> {
        let base = config.url()?;
        let budget = Budget::new(config.job_cost_limit_usd, spent_usd);
        Self::at(base, config, variable, budget, provider::configured_retry_timeout()?)
    }

    /// A gateway to another model of the same job. The two share the job's cost limit.
    pub fn for_other_model(&self, config: ModelConfig, variable: ReadVariable<'_>) -> Result<Self> {
        let base = config.url()?;
        Self::at(base, config, variable, self.budget.clone(), provider::configured_retry_timeout()?)
    }

    /// The model's settings.
    pub fn config(&self) -> &ModelConfig {
        &self.config
    }

    /// Like [`Self::new`], but requests go to `base`, whatever address `config` has.
    fn at(
        base: Url,
        config: ModelConfig,
        variable: ReadVariable<'_>,
        budget: Budget,
        retry_timeout: Duration,
    ) -> Result<Self> {
        check_model(&config)?;
        let credentials = Credentials::read(&config, variable)?;
        let pricing = Arc::new(Pricing::of(&config));
        let billing = Billing::new(pricing.clone(), config.has_cost_limit(), budget.clone());
        let provider = Provider::new(&config, base, credentials, billing, retry_timeout)?;
        let provider = Some(Arc::new(provider));
        Ok(Self { provider, pricing, budget, ..Self::replaying(config) })
    }

    /// Writes all spending from now on to the job's `folder`, as it happens.
    pub fn record_spending_in(&self, folder: &Path) -> Result<()> {
        if let Some(provider) = &self.provider {
            provider.billing.record_in(folder)?;
        }
        Ok(())
    }

    /// A gateway that answers only from records. It spends nothing, so the job has no cost limit.
    pub fn replaying(config: ModelConfig) -> Self {
        let pricing = Arc::new(Pricing::of(&config));
        let [budget, participant_budget] = [(); 2].map(|()| Budget::new(None, 0.0));
        Self { config: Arc::new(config), pricing, provider: None, budget, participant_budget }
    }

    /// The same gateway for the trials of one participant, which draw on this budget too.
    pub fn for_participant(&self, participant_budget: Budget) -> Self {
        Self { participant_budget, ..self.clone() }
    }

    /// Fails if the provider refuses the key. A good key is not charged for this. If the provider cannot
    /// be reached, `events` is told so.
    pub async fn check_key(&self, events: &Events) -> Result<()> {
        let provider = self.provider.as_ref().context("a replay has no provider")?;
        provider.check_key(events).await.map_err(|problem| anyhow!(problem))
    }

    /// Makes one real call with a tool. An error says what is wrong.
    pub async fn check_up(&self) -> Result<Checkup> {
        let provider = self.provider.as_ref().context("a replay has no provider")?;
        provider.check_up().await.map_err(|problem| anyhow!(problem))
    }

    /// Opens a session for one trial, whose calls are written to the file `record`.
    ///
    /// With `replay_from`, calls are answered from that record instead of by the provider. A
    /// missing file is a record of no calls. `agent_time` is the sum of the agent's timeouts.
    pub fn open(
        &self,
        record: PathBuf,
        replay_from: Option<(PathBuf, ReplayMatch)>,
        agent_time: Duration,
    ) -> Result<GatewaySession> {
        let source = match (replay_from, &self.provider) {
            (Some((path, matching)), _) => Source::Replay(Replay::load(&path, matching)?),
            (None, Some(provider)) => Source::Provider(provider.clone()),
            (None, None) => bail!("the job being replayed has no record of this trial"),
        };
        GatewaySession::new(self.clone(), source, record, agent_time)
    }
}
