//! One trial's use of the gateway: its token, its limits, and the calls that it has running.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use drydock_core::awake::Stopwatch;
use drydock_core::transcript::{CallError, Handling};
use drydock_core::{Cause, Failure, ModelConfig, OrLog, Usage, secret, text};
use jiff::Timestamp;
use subtle::ConstantTimeEq;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, Span, debug, warn};
use uuid::Uuid;

use crate::Gateway;
use crate::answer::Bill;
use crate::billing::job_limit_reached;
use crate::budget::{Budget, Reservation};
use crate::call::{Call, CallContext, End, Report};
use crate::error::ApiError;
use crate::format::Format;
use crate::format::GEMINI;
use crate::health::Traffic;
use crate::last_call::MIN_WAIT;
use crate::listing::ModelLimits;
use crate::meter::{Meter, Metered};
use crate::pricing::Pricing;
use crate::provider::Provider;
use crate::record::{Ending, Recorder, Reply};
use crate::replay::{self, Replay};
use crate::request::Request;
use crate::sink::{Response, ResponseSink, json_response};
use crate::variables;

const MAX_CONNECTIONS: usize = 256;
/// Further calls wait, and their bodies are not read until it is their turn.
const MAX_CALLS_AT_ONCE: usize = 16;
/// When a trial ends, its running calls get this long to finish and report their real usage.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
const BUDGET_TICK: Duration = Duration::from_millis(100);
/// Further refusals are counted, and not recorded.
const MAX_RECORDED_REFUSALS: u64 = 100;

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
    pricing: Arc<Pricing>,
    model_variables: BTreeMap<String, String>,
    source: Source,
    calls_over_limit: watch::Sender<u64>,
    /// What the calls that have ended used.
    usage: watch::Sender<Usage>,
    /// What the agent sends in place of the provider's key.
    token: String,
    connections: Semaphore,
    call_slots: Arc<Semaphore>,
    call_budget: Budget,
    trial_budget: Budget,
    participant_budget: Budget,
    job_budget: Budget,
    calls: TaskTracker,
    recorder: Arc<tokio::sync::Mutex<Recorder>>,
    meter: Mutex<Meter>,
    context: CallContext,
    /// The job's traffic when the trial began.
    earlier_traffic: Traffic,
    /// Cancelled, and replaced, to end the calls that are running.
    abandon: Mutex<CancellationToken>,
    /// Cancelled when a failure is found.
    halted: CancellationToken,
    /// Cancelled once `close` has ended the calls. All connections end then.
    closed: CancellationToken,
}

impl GatewaySession {
    pub(crate) fn new(
        gateway: Gateway,
        source: Source,
        record: PathBuf,
        agent_time: Duration,
    ) -> Result<Self> {
        let Gateway { config, pricing, budget: job_budget, participant_budget, .. } = gateway;
        let (retry_timeout, earlier_traffic) = match &source {
            Source::Provider(provider) => (provider.retry_timeout, provider.health.traffic()),
            Source::Replay(_) => (Duration::ZERO, Traffic::default()),
        };
        Ok(Self(Arc::new(State {
            model_variables: variables::of_model(&config, &pricing)?,
            pricing,
            source,
            calls_over_limit: watch::Sender::new(0),
            usage: watch::Sender::default(),
            token: format!("drydock-{}", Uuid::new_v4().simple()),
            connections: Semaphore::new(MAX_CONNECTIONS),
            call_slots: Arc::new(Semaphore::new(MAX_CALLS_AT_ONCE)),
            call_budget: Budget::new(config.call_limit.map(|limit| limit as f64), 0.0),
            trial_budget: Budget::new(config.cost_limit_usd, 0.0).first_call_alone(),
            participant_budget,
            job_budget,
            calls: TaskTracker::new(),
            recorder: Arc::new(Recorder::new(record).into()),
            meter: Mutex::default(),
            context: CallContext::new(agent_time.max(retry_timeout * 3)),
            earlier_traffic,
            abandon: Mutex::default(),
            halted: CancellationToken::new(),
            closed: CancellationToken::new(),
            config,
        })))
    }

    /// The environment variables that point an agent's SDK at the gateway, which the agent reaches
    /// at `port` on its loopback address.
    pub fn variables(&self, port: u16) -> BTreeMap<String, String> {
        let mut variables = self.0.model_variables.clone();
        if let Source::Replay(replay) = &self.0.source {
            variables::follow_record(&mut variables, replay);
        }
        variables.extend(variables::of_gateway(port, &self.0.token));
        variables
    }

    /// Adds [`Self::variables`] to an agent's `own`, and replaces those of the same name. A key of
    /// its own for Google stays, unless the model is Google's, since such a key has other uses.
    pub fn add_variables(&self, own: &mut BTreeMap<String, String>, port: u16) {
        let mut variables = self.variables(port);
        let is_for_google = |name: &str| name.starts_with("GOOGLE_") || name.starts_with("GEMINI_");
        let has_own_key = own.keys().any(|name| is_for_google(name) && name.ends_with("_API_KEY"));
        if has_own_key && !variables["LLM_API_FORMATS"].contains(GEMINI.name) {
            variables.retain(|name, _| !is_for_google(name));
        }
        own.extend(variables);
    }

    /// Says that the agent's clock has started, and that it runs for `timeout`.
    pub fn begin_turn(&self, timeout: Duration) {
        self.0.context.clock.begin_turn(timeout);
    }

    /// The waiting that is to be added to the agent's time. It falls again if the agent's own
    /// request turns out to be the cause.
    pub fn time_added(&self) -> watch::Receiver<Duration> {
        self.0.context.clock.added()
    }

    /// What the trial has used so far. It changes as each call ends.
    pub fn usage(&self) -> watch::Receiver<Usage> {
        self.0.usage.subscribe()
    }

    /// Completes when a [`Failure`] makes it pointless for the agent to go on.
    pub async fn halted(&self) {
        self.0.halted.cancelled().await;
    }

    /// Completes once `count` calls have been refused because the trial has reached a limit.
    pub async fn refused_over_limit(&self, count: u64) {
        _ = self.0.calls_over_limit.subscribe().wait_for(|refused| *refused >= count).await;
    }

    /// Revokes the token, and ends and meters the calls that are still running.
    pub async fn close(&self) -> Metered {
        let state = &*self.0;
        state.context.closing.cancel();
        self.end_calls().await;
        state.closed.cancel();
        self.metered().await
    }

    /// Ends and meters the calls that are still running. Later calls are not affected.
    async fn end_calls(&self) {
        let state = &*self.0;
        state.calls.close();
        // A call that outlasts this is abandoned.
        timeout(GRACE_PERIOD, state.calls.wait()).await.ok();
        std::mem::take(&mut *state.abandon.lock().unwrap_or_else(PoisonError::into_inner)).cancel();
        state.calls.wait().await;
        state.calls.reopen();
    }

    /// What the trial has used so far.
    async fn metered(&self) -> Metered {
        let state = &*self.0;
        let record_is_full = state.recorder.lock().await.is_full;
        let mut metered = state.meter().metered.clone();
        metered.call_failures.waited_seconds = state.context.clock.added().borrow().as_secs_f64();
        if let Source::Replay(replay) = &state.source {
            metered.drift = replay.drift();
        }
        Metered { usage: state.pricing.total(metered.usage), record_is_full, ..metered }
    }

    /// Call this as soon as the agent has stopped. It ends the calls that are still running. If the
    /// last call failed, or waiting cost the agent its turn, it finds out whose fault that was.
    pub async fn judge(&self) -> Metered {
        let state = &*self.0;
        self.end_calls().await;
        if let Source::Provider(provider) = &state.source
            && !state.halted.is_cancelled()
        {
            let job_traffic = provider.health.traffic().since(state.earlier_traffic);
            let turn = state.meter().end_turn(job_traffic);
            if let Err(failure) = turn.judge(provider, &state.context.clock).await {
                state.halt(failure);
            }
        }
        self.metered().await
    }

    pub(crate) fn config(&self) -> &ModelConfig {
        &self.0.config
    }

    /// What to tell the agent of the model's limits.
    pub(crate) async fn model_limits(&self) -> ModelLimits {
        let limits = match &self.0.source {
            Source::Provider(provider) => provider.model_limits().await,
            Source::Replay(replay) => replay.model_limits,
        };
        if limits != ModelLimits::default() {
            self.0.recorder.lock().await.model_limits = Some(limits);
        }
        limits
    }

    /// Runs `connection` until the session is closed. Drops it if the trial has too many open.
    pub(crate) async fn run_connection<F: Future>(&self, connection: F) -> Option<F::Output> {
        let _permit = self.0.connections.try_acquire().or_log("accepting a gateway connection")?;
        self.0.closed.run_until_cancelled(connection).await
    }

    /// Whether `token` is this trial's and still valid. The comparison takes constant time.
    pub(crate) fn accepts(&self, token: &[u8]) -> bool {
        bool::from(self.0.token.as_bytes().ct_eq(token)) && !self.0.context.closing.is_cancelled()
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
            if !state.context.closing.is_cancelled() {
                state.answer(request, reservations, sink).await;
            }
            drop(slot);
        };
        self.0.calls.spawn(call.in_current_span());
        // A call that ends without a response was not in the record, or came too late.
        response.await.map_err(|_| match &self.0.meter().metered.failure {
            Some(Failure { cause: Cause::ReplayMismatch, message }) => {
                ApiError::ReplayMismatch(message.clone())
            }
            _ => ApiError::Unauthorized,
        })
    }

    /// Counts and records a request that the gateway itself refuses, and returns the response.
    pub(crate) async fn refuse(&self, format: &'static Format, error: &ApiError) -> Response {
        let (status, body) = error.render(format);
        // The error's message may quote the request, so it is not logged.
        debug!(status = status.as_u16(), "the gateway refused a request");
        let state = &*self.0;
        if !state.context.closing.is_cancelled() {
            let cause = text::printable(&text::shorten(&secret::redact(&error.to_string()), 300));
            let message = format!("HTTP {} from drydock: {cause}", status.as_u16());
            let error = CallError { at: Timestamp::now(), message, handling: Handling::Refused };
            state.meter().count_error(std::slice::from_ref(&error));
            if state.meter().metered.call_failures.refused <= MAX_RECORDED_REFUSALS {
                let status = Some(status.as_u16());
                let reply = Reply {
                    ending: Ending::Refused,
                    status,
                    body: body.clone(),
                    ..Reply::default()
                };
                state.record(move |recorder| recorder.append_refusal(format, reply, error)).await;
            }
        }
        json_response(status, body)
    }
}

impl State {
    fn meter(&self) -> MutexGuard<'_, Meter> {
        self.meter.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn abandon(&self) -> CancellationToken {
        self.abandon.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn halt(&self, failure: Failure) {
        match failure.cause {
            // This message quotes the agent's prompt, so it stays out of the log.
            Cause::ReplayMismatch => warn!("a model call is not in the record being replayed"),
            _ => warn!("the gateway halts the trial: {failure}"),
        }
        self.meter().metered.failure.get_or_insert(failure);
        self.halted.cancel();
    }

    /// Waits for room under the limits of the trial, its participant and the job.
    async fn admit(&self, request: &Request) -> Result<Vec<Reservation>, ApiError> {
        if request.is_free() {
            return Ok(Vec::new());
        }
        let limit_error = |limit: String, setting: &str| {
            let advice = format!("raise the {limit} with {setting}");
            self.meter().metered.limit_reached = Some(advice);
            self.calls_over_limit.send_modify(|count| *count += 1);
            ApiError::Budget(format!("this trial has reached its {limit}"))
        };
        let cost = match &self.source {
            Source::Provider(provider) => provider.billing.worst_case(request),
            Source::Replay(_) => self
                .pricing
                .charge(&Bill::of(request.worst_case()), SystemTime::now())
                .cost_usd
                .unwrap_or(f64::INFINITY),
        };
        let Some(call) = self.call_budget.reserve(1.0).await else {
            let limit = format!("call limit of {}", self.call_budget.limit());
            return Err(limit_error(limit, "--call-limit (`call_limit`)"));
        };
        let Some(own) = self.trial_budget.reserve(cost).await else {
            let limit = format!("cost limit of ${}", self.trial_budget.limit());
            return Err(limit_error(limit, "--cost-limit (`cost_limit_usd`)"));
        };
        let halt = |failure: Failure| {
            self.halt(failure.clone());
            ApiError::Budget(failure.message)
        };
        let Some(participant) = self.wait_for_shared(&self.participant_budget, cost).await else {
            let limit = self.participant_budget.limit();
            let message =
                format!("its participant has spent its budget of ${limit} (`participant_usd`)");
            return Err(halt(Cause::ParticipantBudget.because(message)));
        };
        let Some(job) = self.wait_for_shared(&self.job_budget, cost).await else {
            return Err(halt(job_limit_reached(&self.job_budget)));
        };
        Ok(vec![call, own, participant, job])
    }

    /// Reserves under a limit that other trials share. Waiting for their calls is off the agent's clock.
    async fn wait_for_shared(&self, budget: &Budget, cost: f64) -> Option<Reservation> {
        let waited = Stopwatch::start();
        let count_waiting = async {
            loop {
                tokio::time::sleep(BUDGET_TICK).await;
                if self.calls.is_empty() {
                    self.context.clock.add_confirmed_wait(BUDGET_TICK);
                    self.meter().is_held_by_job_budget |= waited.elapsed() >= MIN_WAIT;
                }
            }
        };
        let reservation = tokio::select! {
            biased;
            reservation = budget.reserve(cost) => reservation,
            never = count_waiting => never,
        };
        self.meter().is_held_by_job_budget = false;
        reservation
    }

    /// Gets the reply, meters it and records it.
    async fn answer(&self, request: Request, reservations: Vec<Reservation>, sink: ResponseSink) {
        let started_at = Timestamp::now();
        let start = Instant::now();
        let report = match &self.source {
            Source::Provider(provider) => self.ask_provider(provider, &request, sink).await,
            Source::Replay(replay) => match replay.take(&request) {
                Ok(reply) => {
                    let abandoned = self.abandon().cancelled_owned();
                    let trial_ends =
                        async { _ = self.context.closing.run_until_cancelled(abandoned).await };
                    replay::play(&reply, sink, trial_ends).await;
                    Report { reply, ..Report::default() }
                }
                Err(failure) => return self.halt(failure),
            },
        };
        let duration_ms = start.elapsed().as_millis() as u64;
        let Report { mut reply, other_usage, errors, .. } = report;
        // However many attempts it took, it is one call.
        reply.usage += Usage { calls: 0, ..other_usage };
        reply.usage = self.pricing.at_given_price(reply.usage);
        self.meter().metered.usage += reply.usage;
        self.usage.send_replace(self.pricing.total(self.meter().metered.usage));
        self.call_budget.charge(reply.usage.calls as f64);
        self.trial_budget.charge(reply.usage.cost_usd.unwrap_or(0.0));
        self.participant_budget.charge(reply.usage.cost_usd.unwrap_or(0.0));
        drop(reservations);
        self.record(move |recorder| {
            recorder.append(started_at, duration_ms, &request, reply, errors)
        })
        .await;
    }

    async fn ask_provider(
        &self,
        provider: &Provider,
        request: &Request,
        sink: ResponseSink,
    ) -> Report {
        let began = Instant::now();
        self.meter().begin_call(MAX_CALLS_AT_ONCE - self.call_slots.available_permits());
        let call = Call::new(provider, &self.context, request, sink);
        let (end, mut report) = call.run(self.abandon().cancelled_owned()).await;
        match &end {
            End::Failure(failure) => self.halt(failure.clone()),
            // The provider failed the other attempts, so the job pays for them and the trial does not.
            End::Answered => report.other_usage = Usage::default(),
            _ => {}
        }
        self.meter().add_call(request, began, end, &report);
        report
    }

    async fn record(&self, append: impl FnOnce(&mut Recorder) -> Result<()> + Send + 'static) {
        // The lock is taken before the thread starts, so calls are recorded in the order they end.
        let mut recorder = self.recorder.clone().lock_owned().await;
        let span = Span::current();
        let appended = spawn_blocking(move || span.in_scope(|| append(&mut recorder))).await;
        if let Some(Err(error)) = appended.or_log("recording a model call") {
            self.halt(error.context("cannot record a model call").into());
        }
    }
}
