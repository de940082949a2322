//! One trial's use of the gateway: its token, its limits, its meter and how it ended.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{OnceCell, OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use uuid::Uuid;

use super::{
    allowance::{Allowance, Share},
    format::Format,
    provider::Provider,
    record::{Ending, Recorder, Reply},
    refusal::Refusal,
    relay::relay,
    replay::{self, Replay},
    request::Request,
    server,
    sink::{Response, ResponseSink},
};
use drydock_core::{model::ModelConfig, usage::Usage};

const MAX_CONNECTIONS: usize = 256;
/// Further calls wait their turn, unread.
const MAX_CALLS_AT_ONCE: usize = 16;
/// How long the calls in flight at a trial's end get to report their true usage.
const GRACE: Duration = Duration::from_secs(2);

/// What a trial used, and what went wrong through no fault of the agent's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metered {
    /// The sum over the trial's calls.
    pub usage: Usage,
    /// A call was refused for the trial's own cost limit or call limit.
    pub limit_reached: bool,
    /// Why the trial's score cannot count.
    pub fault: Option<Fault>,
}

/// Why a trial's score cannot count. Each holds a message for the user.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// The provider is down, or the record cannot be written.
    Outage(String),
    /// The provider refuses the key, or its account has no credit.
    WrongKey(String),
    /// The job's cost limit is spent.
    JobBudget(String),
    /// The agent asked something that the record does not hold.
    ReplayMismatch(String),
}

/// Where answers come from.
pub(super) enum Source {
    Provider(Arc<Provider>),
    Replay(Replay),
}

/// One trial's way to the model. Clones share everything.
#[derive(Clone)]
pub struct GatewaySession(Arc<Trial>);

struct Trial {
    config: Arc<ModelConfig>,
    source: Source,
    token: String,
    connections: Semaphore,
    turns: Arc<Semaphore>,
    call_allowance: Allowance,
    budget: Allowance,
    job_budget: Allowance,
    calls: TaskTracker,
    recorder: Arc<tokio::sync::Mutex<Recorder>>,
    meter: Mutex<Meter>,
    key_check: OnceCell<()>,
    /// A fault has been found.
    halted: CancellationToken,
    /// No call may start.
    revoked: CancellationToken,
    /// Calls and connections must end.
    ended: CancellationToken,
}

#[derive(Default)]
struct Meter {
    metered: Metered,
    /// A call has failed, perhaps by the provider's fault, and none has succeeded since.
    suspects_provider: bool,
}

/// What a call holds of the trial's and the job's limits.
struct Shares {
    call: Share,
    costs: [Share; 2],
}

impl GatewaySession {
    pub(super) fn new(
        config: Arc<ModelConfig>,
        source: Source,
        job_budget: Allowance,
        record: PathBuf,
    ) -> Self {
        Self(Arc::new(Trial {
            source,
            token: format!("drydock-{}", Uuid::new_v4().simple()),
            connections: Semaphore::new(MAX_CONNECTIONS),
            turns: Arc::new(Semaphore::new(MAX_CALLS_AT_ONCE)),
            call_allowance: Allowance::new(config.call_limit.map(|limit| limit as f64), 0.0),
            budget: Allowance::new(config.cost_limit_usd, 0.0).first_call_alone(),
            job_budget,
            calls: TaskTracker::new(),
            recorder: Arc::new(Recorder::new(record).into()),
            meter: Mutex::default(),
            key_check: OnceCell::new(),
            halted: CancellationToken::new(),
            revoked: CancellationToken::new(),
            ended: CancellationToken::new(),
            config,
        }))
    }

    /// The variables that point an agent's SDK at the gateway, reached on its loopback at `port`.
    pub fn variables(&self, port: u16) -> BTreeMap<String, String> {
        let Trial { config, token, .. } = &*self.0;
        let mut variables = BTreeMap::new();
        for (sdk, path) in
            [("OPENAI", "/v1"), ("OPENROUTER", "/v1"), ("DEEPSEEK", "/v1"), ("ANTHROPIC", "")]
        {
            let url = format!("http://127.0.0.1:{port}{path}");
            variables.insert(format!("{sdk}_BASE_URL"), url.clone());
            // LiteLLM's name for the same.
            variables.insert(format!("{sdk}_API_BASE"), url);
            variables.insert(format!("{sdk}_API_KEY"), token.clone());
        }
        let facts = [
            ("LLM_MODEL", Some(config.name.clone())),
            ("LLM_API_FORMAT", Some(Format::of(config).name().to_owned())),
            ("LLM_COST_LIMIT", config.cost_limit_usd.map(|limit| limit.to_string())),
            ("LLM_CALL_LIMIT", config.call_limit.map(|limit| limit.to_string())),
            ("LLM_PRICE", config.price().map(|price| price.to_string())),
        ];
        variables.extend(facts.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        variables
    }

    /// Serves HTTP/1 on one connection, until the agent closes it or the tap is closed.
    pub async fn serve(self, connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        if let Ok(_counted) = self.0.connections.try_acquire() {
            self.0.ended.run_until_cancelled(server::serve(&self, connection)).await;
        }
    }

    /// Completes when a [`Fault`] makes it pointless for the agent to go on.
    pub async fn halted(&self) {
        self.0.halted.cancelled().await;
    }

    /// Revokes the token, ends and meters the calls in flight, and decides whether the provider
    /// was at fault.
    pub async fn close(&self) -> Metered {
        let trial = &*self.0;
        trial.revoked.cancel();
        trial.calls.close();
        timeout(GRACE, trial.calls.wait()).await.ok();
        trial.ended.cancel();
        trial.calls.wait().await;
        let is_suspect = std::mem::take(&mut trial.meter().suspects_provider);
        if let Source::Provider(provider) = &trial.source
            && is_suspect
            && !trial.halted.is_cancelled()
            && let Some(fault) = provider.probe().await
        {
            trial.halt(fault);
        }
        let metered = trial.meter().metered.clone();
        Metered { usage: metered.usage.priced(trial.config.price()), ..metered }
    }

    pub(super) fn config(&self) -> &ModelConfig {
        &self.0.config
    }

    /// Whether `token` is this trial's and still good. The time taken says nothing of the token.
    pub(super) fn accepts(&self, token: &[u8]) -> bool {
        let own = self.0.token.as_bytes();
        let difference = own.iter().zip(token).fold(0, |sum, (a, b)| sum | (a ^ b));
        own.len() == token.len() && difference == 0 && !self.0.revoked.is_cancelled()
    }

    /// Waits until the trial may have one more request in memory.
    pub(super) async fn turn(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        self.0.turns.clone().acquire_owned().await.map_err(|_| Refusal::Unauthorized)
    }

    /// Makes a call, in a task of its own so that it goes on if the agent hangs up.
    pub(super) async fn call(
        &self,
        request: Request,
        turn: OwnedSemaphorePermit,
    ) -> Result<Response, Refusal> {
        let trial = self.0.clone();
        let shares = trial.admit(&request).await?;
        let (outlet, response) = ResponseSink::new();
        self.0.calls.spawn(async move {
            // Checked in the tracked task, so that `close` cannot miss a call that starts.
            if !trial.revoked.is_cancelled() {
                trial.answer(request, shares, outlet).await;
            }
            drop(turn);
        });
        response.await.map_err(|_| match &self.0.meter().metered.fault {
            Some(Fault::ReplayMismatch(message)) => Refusal::ReplayMismatch(message.clone()),
            _ => Refusal::Unauthorized,
        })
    }
}

impl Trial {
    fn meter(&self) -> MutexGuard<'_, Meter> {
        self.meter.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn halt(&self, fault: Fault) {
        self.meter().metered.fault.get_or_insert(fault);
        self.halted.cancel();
    }

    /// Waits for room under each limit.
    async fn admit(&self, request: &Request) -> Result<Shares, Refusal> {
        let reached = |limit: String| {
            self.meter().metered.limit_reached = true;
            Refusal::Budget(format!("this trial has reached its {limit}"))
        };
        let cost = request.worst_case().priced(self.config.price()).cost_usd.unwrap_or(0.0);
        let Some(call) = self.call_allowance.reserve(1.0).await else {
            return Err(reached(format!("call limit of {}", self.call_allowance.limit())));
        };
        let Some(own) = self.budget.reserve(cost).await else {
            return Err(reached(format!("cost limit of ${}", self.budget.limit())));
        };
        let Some(job) = self.job_budget.reserve(cost).await else {
            let limit = self.job_budget.limit();
            let message = format!("the job has reached its cost limit of ${limit}");
            self.halt(Fault::JobBudget(message.clone()));
            return Err(Refusal::Budget(message));
        };
        Ok(Shares { call, costs: [own, job] })
    }

    /// Gets the reply, meters it and records it.
    async fn answer(self: Arc<Self>, request: Request, shares: Shares, outlet: ResponseSink) {
        let (started_at, start) = (Timestamp::now(), Instant::now());
        let mut reply = match &self.source {
            Source::Provider(provider) => relay(provider, &request, outlet, &self.ended).await,
            Source::Replay(replay) => match replay.take(&request) {
                Ok(reply) => {
                    replay::play(&reply, outlet, &self.revoked).await;
                    reply
                }
                Err(message) => return self.halt(Fault::ReplayMismatch(message)),
            },
        };
        let time = (started_at, start.elapsed().as_millis() as u64);
        reply.usage = reply.usage.priced(self.config.price());
        self.settle(&reply, shares);
        let doubts_key = matches!(reply.status, Some(401..=403));
        let trial = self.clone();
        // Taking the lock here, not on the thread, keeps the record in the order that calls ended.
        let mut recorder = self.recorder.clone().lock_owned().await;
        let recording = spawn_blocking(move || {
            if let Err(error) = recorder.append(time, &request, reply) {
                trial.halt(Fault::Outage(format!("cannot record a model call: {error:#}")));
            }
        });
        recording.await.ok();
        if doubts_key {
            self.ended.run_until_cancelled(self.check_key()).await;
        }
    }

    fn settle(&self, reply: &Reply, shares: Shares) {
        let mut meter = self.meter();
        meter.metered.usage += reply.usage;
        match (reply.ending, reply.status) {
            (Ending::Complete, _) => meter.suspects_provider = false,
            (Ending::Failed, Some(400 | 413 | 422)) => {}
            (Ending::Failed | Ending::Abandoned, _) => meter.suspects_provider = true,
        }
        shares.call.settle(reply.usage.calls as f64);
        for share in shares.costs {
            share.settle(reply.usage.cost_usd.unwrap_or(0.0));
        }
    }

    /// Halts the trial if the key is wrong. Once only, or an agent could set off any number of
    /// requests that nobody meters.
    async fn check_key(&self) {
        let check = || async {
            if let Source::Provider(provider) = &self.source
                && let Some(fault @ Fault::WrongKey(_)) = provider.probe().await
            {
                self.halt(fault);
            }
        };
        self.key_check.get_or_init(check).await;
    }
}
