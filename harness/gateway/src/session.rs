//! One trial's use of the gateway: its token, its limits, and the calls that it has running.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use drydock_core::{ModelConfig, OrLog};
use jiff::Timestamp;
use subtle::ConstantTimeEq;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, Span, debug, warn};
use uuid::Uuid;

use crate::budget::{Budget, Reservation};
use crate::error::ApiError;
use crate::format::Format;
use crate::outcome::{Fault, Metered};
use crate::provider::Provider;
use crate::record::{Ending, Recorder, Reply};
use crate::relay::Relay;
use crate::replay::{self, Replay};
use crate::request::Request;
use crate::sink::{Response, ResponseSink};

const MAX_CONNECTIONS: usize = 256;
/// Further calls wait, and their bodies are not read until it is their turn.
const MAX_CALLS_AT_ONCE: usize = 16;
/// When a trial ends, its running calls get this long to finish and report their real usage.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// The prefix of each SDK's variables, and the path that its base URL ends in.
const SDKS: [(&str, &str); 4] =
    [("OPENAI", "/v1"), ("OPENROUTER", "/v1"), ("DEEPSEEK", "/v1"), ("ANTHROPIC", "")];

/// Where answers come from.
pub enum Source {
    Provider(Arc<Provider>),
    Replay(Replay),
}

/// One trial's access to the model. Clones share one session.
#[derive(Clone)]
pub struct GatewaySession(Arc<State>);

struct State {
    config: Arc<ModelConfig>,
    /// The format that the agent is told to use.
    format: &'static Format,
    source: Source,
    /// What the agent sends in place of the provider's key.
    token: String,
    connections: Semaphore,
    call_slots: Arc<Semaphore>,
    call_budget: Budget,
    trial_budget: Budget,
    job_budget: Budget,
    calls: TaskTracker,
    recorder: Arc<tokio::sync::Mutex<Recorder>>,
    meter: Mutex<Meter>,
    key_check: OnceCell<()>,
    /// Cancelled when a fault is found.
    halted: CancellationToken,
    /// Cancelled when `close` starts. No call may start after that.
    closing: CancellationToken,
    /// Cancelled after the grace period. All calls and connections end then.
    closed: CancellationToken,
}

#[derive(Default)]
struct Meter {
    metered: Metered,
    /// A call has failed, perhaps by the provider's fault, and none has succeeded since.
    needs_probe: bool,
}

/// What one call has reserved under the trial's and the job's limits.
struct Reservations {
    call: Reservation,
    costs: [Reservation; 2],
}

impl GatewaySession {
    pub(crate) fn new(
        config: Arc<ModelConfig>,
        format: &'static Format,
        source: Source,
        job_budget: Budget,
        record: PathBuf,
    ) -> Self {
        Self(Arc::new(State {
            format,
            source,
            token: format!("drydock-{}", Uuid::new_v4().simple()),
            connections: Semaphore::new(MAX_CONNECTIONS),
            call_slots: Arc::new(Semaphore::new(MAX_CALLS_AT_ONCE)),
            call_budget: Budget::new(config.call_limit.map(|limit| limit as f64), 0.0),
            trial_budget: Budget::new(config.cost_limit_usd, 0.0).first_call_alone(),
            job_budget,
            calls: TaskTracker::new(),
            recorder: Arc::new(Recorder::new(record).into()),
            meter: Mutex::default(),
            key_check: OnceCell::new(),
            halted: CancellationToken::new(),
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
            config,
        }))
    }

    /// The environment variables that point an agent's SDK at the gateway, which the agent reaches
    /// at `port` on its loopback address.
    pub fn variables(&self, port: u16) -> BTreeMap<String, String> {
        let State { config, format, token, .. } = &*self.0;
        let mut variables = BTreeMap::new();
        for (sdk, path) in SDKS {
            let url = format!("http://127.0.0.1:{port}{path}");
            variables.insert(format!("{sdk}_BASE_URL"), url.clone());
            // LiteLLM reads the URL under this name.
            variables.insert(format!("{sdk}_API_BASE"), url);
            variables.insert(format!("{sdk}_API_KEY"), token.clone());
        }
        let settings = [
            ("LLM_MODEL", Some(config.name.clone())),
            ("LLM_API_FORMAT", Some(format.name.to_owned())),
            ("LLM_COST_LIMIT", config.cost_limit_usd.map(|limit| limit.to_string())),
            ("LLM_CALL_LIMIT", config.call_limit.map(|limit| limit.to_string())),
            ("LLM_PRICE", config.price().map(|price| price.to_string())),
        ];
        let settings = settings.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
        variables.extend(settings);
        variables
    }

    /// Completes when a [`Fault`] makes it pointless for the agent to go on.
    pub async fn halted(&self) {
        self.0.halted.cancelled().await;
    }

    /// Revokes the token, and ends and meters the calls that are still running. If the last calls
    /// failed, it probes the provider to find out whose fault that was.
    pub async fn close(&self) -> Metered {
        let state = &*self.0;
        state.closing.cancel();
        state.calls.close();
        // A call that outlasts this is abandoned, and logs that itself.
        timeout(GRACE_PERIOD, state.calls.wait()).await.ok();
        state.closed.cancel();
        state.calls.wait().await;
        let needs_probe = std::mem::take(&mut state.meter().needs_probe);
        if let Source::Provider(provider) = &state.source
            && needs_probe
            && !state.halted.is_cancelled()
            && let Some(fault) = provider.probe().await
        {
            state.halt(fault);
        }
        let metered = state.meter().metered.clone();
        Metered { usage: metered.usage.priced(state.config.price()), ..metered }
    }

    pub(crate) fn model(&self) -> &str {
        &self.0.config.name
    }

    /// Runs `connection` until the session is closed. Drops it if the trial has too many open.
    pub(crate) async fn run_connection<F: Future>(&self, connection: F) -> Option<F::Output> {
        let _permit = self.0.connections.try_acquire().or_log("accepting a gateway connection")?;
        self.0.closed.run_until_cancelled(connection).await
    }

    /// Whether `token` is this trial's and still valid. The comparison takes constant time.
    pub(crate) fn accepts(&self, token: &[u8]) -> bool {
        bool::from(self.0.token.as_bytes().ct_eq(token)) && !self.0.closing.is_cancelled()
    }

    /// Waits until the trial may have one more request in memory.
    pub(crate) async fn wait_for_slot(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        self.0.call_slots.clone().acquire_owned().await.map_err(|_| ApiError::Unauthorized)
    }

    /// Makes a call. It runs in a task of its own, so that it goes on if the agent disconnects.
    pub(crate) async fn call(
        &self,
        request: Request,
        slot: OwnedSemaphorePermit,
    ) -> Result<Response, ApiError> {
        let state = self.0.clone();
        let reservations = state.admit(&request).await?;
        let (sink, response) = ResponseSink::new();
        let call = async move {
            // This is checked inside the tracked task, so that `close` cannot miss a call.
            if !state.closing.is_cancelled() {
                state.answer(request, reservations, sink).await;
            }
            drop(slot);
        };
        self.0.calls.spawn(call.in_current_span());
        // A call that ends without a response was not in the record, or came too late.
        response.await.map_err(|_| match &self.0.meter().metered.fault {
            Some(Fault::ReplayMismatch(message)) => ApiError::ReplayMismatch(message.clone()),
            _ => ApiError::Unauthorized,
        })
    }
}

impl State {
    fn meter(&self) -> MutexGuard<'_, Meter> {
        self.meter.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn halt(&self, fault: Fault) {
        match &fault {
            // This message quotes the agent's prompt, so it stays out of the log.
            Fault::ReplayMismatch(_) => warn!("a model call is not in the record being replayed"),
            Fault::Outage(why) | Fault::WrongKey(why) | Fault::JobBudget(why) => {
                warn!("the gateway halts the trial: {why}")
            }
        }
        self.meter().metered.fault.get_or_insert(fault);
        self.halted.cancel();
    }

    /// Waits for room under each limit.
    async fn admit(&self, request: &Request) -> Result<Reservations, ApiError> {
        let limit_error = |limit: String| {
            self.meter().metered.limit_reached = true;
            ApiError::Budget(format!("this trial has reached its {limit}"))
        };
        let cost = request.worst_case().priced(self.config.price()).cost_usd.unwrap_or(0.0);
        let Some(call) = self.call_budget.reserve(1.0).await else {
            return Err(limit_error(format!("call limit of {}", self.call_budget.limit())));
        };
        let Some(own) = self.trial_budget.reserve(cost).await else {
            return Err(limit_error(format!("cost limit of ${}", self.trial_budget.limit())));
        };
        let Some(job) = self.job_budget.reserve(cost).await else {
            let limit = self.job_budget.limit();
            let message = format!("the job has reached its cost limit of ${limit}");
            self.halt(Fault::JobBudget(message.clone()));
            return Err(ApiError::Budget(message));
        };
        Ok(Reservations { call, costs: [own, job] })
    }

    /// Gets the reply, meters it and records it.
    async fn answer(&self, request: Request, reservations: Reservations, sink: ResponseSink) {
        let started_at = Timestamp::now();
        let start = Instant::now();
        let mut reply = match &self.source {
            Source::Provider(provider) => {
                Relay::new(provider, &request, sink).run(&self.closed).await
            }
            Source::Replay(replay) => match replay.take(&request) {
                Ok(reply) => {
                    replay::play(&reply, sink, &self.closing).await;
                    reply
                }
                Err(message) => return self.halt(Fault::ReplayMismatch(message)),
            },
        };
        let duration_ms = start.elapsed().as_millis() as u64;
        reply.usage = reply.usage.priced(self.config.price());
        let Reply { status, ending, .. } = reply;
        match ending {
            // The record has every call. A log line as well would add 4% to the gateway's time.
            Ending::Complete => {}
            Ending::Failed => warn!(status, duration_ms, "model call failed"),
            Ending::Abandoned => debug!(status, duration_ms, "model call abandoned"),
        }
        self.settle(&reply, reservations);
        // The lock is taken before the thread starts, so calls are recorded in the order they end.
        let mut recorder = self.recorder.clone().lock_owned().await;
        let span = Span::current();
        let append = move || recorder.append(started_at, duration_ms, &request, reply);
        let appended = spawn_blocking(move || span.in_scope(append)).await;
        if let Some(Err(error)) = appended.or_log("recording a model call") {
            self.halt(Fault::Outage(format!("cannot record a model call: {error:#}")));
        }
        if matches!(status, Some(401..=403)) {
            self.closed.run_until_cancelled(self.check_key()).await;
        }
    }

    /// Charges a finished call to the meter and to the budgets.
    fn settle(&self, reply: &Reply, reservations: Reservations) {
        let mut meter = self.meter();
        meter.metered.usage += reply.usage;
        match (reply.ending, reply.status) {
            (Ending::Complete, _) => meter.needs_probe = false,
            // These statuses mean that the agent's request was bad.
            (Ending::Failed, Some(400 | 413 | 422)) => {}
            (Ending::Failed | Ending::Abandoned, _) => meter.needs_probe = true,
        }
        reservations.call.settle(reply.usage.calls as f64);
        for reservation in reservations.costs {
            reservation.settle(reply.usage.cost_usd.unwrap_or(0.0));
        }
    }

    /// Halts the trial if the key is wrong. Probes are not metered, so this runs only once: an
    /// agent could otherwise cause any number of them.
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
