//! One call by an agent: as many attempts as it takes to get an answer, or to learn whose fault it
//! is that there is none.
//!
//! A passing error is retried for the provider's `patience`. After that, each failure is followed
//! by a control, until one of two things has happened [`PROOFS`] times in a row:
//!
//! - The control works and the request still fails. The request is at fault, so the agent gets the
//!   error, and the waiting is charged to it.
//! - The control fails too, and no trial has had an answer for a while. The provider is down.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use drydock_core::awake::Stopwatch;
use drydock_core::transcript::{CallError, Handling};
use drydock_core::{Failure, Usage};
use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::attempt::Attempt;
use crate::clock::Clock;
use crate::control::{Finding, Shape};
use crate::provider::Provider;
use crate::provider_error::{Kind, ProviderError};
use crate::record::{Ending, Reply};
use crate::request::Request;
use crate::sink::ResponseSink;

const PROOFS: u32 = 3;
/// Failed attempts that cost money use up the patience after this many.
const MAX_BILLED_FAILURES: u64 = 3;
/// The patience with an address at which nothing has ever answered, which is likely a typo.
const CONNECT_PATIENCE: Duration = Duration::from_secs(2);
const MAX_RECORDED_ERRORS: usize = 50;

/// How a call ended.
pub enum End {
    Answered,
    /// The provider refused the request at once.
    Refused(ProviderError),
    /// The request kept failing while controls worked.
    RequestFails,
    /// The reply broke off after the agent had been sent a part of it.
    Cut(ProviderError),
    /// The agent or its trial stopped waiting, after this error.
    GivenUp(ProviderError),
    /// The trial ended when the provider had been silent for this long.
    Silent(Duration),
    /// The trial ended while the provider was at work.
    Abandoned,
    Failure(Failure),
}

/// What the calls of one trial share.
pub struct CallContext {
    pub clock: Clock,
    /// Cancelled when the trial wants no more attempts.
    pub closing: CancellationToken,
    checked_statuses: Mutex<HashSet<Option<u16>>>,
}

impl CallContext {
    /// `allowance` is the most waiting that is added to the agent's time.
    pub fn new(allowance: Duration) -> Self {
        let (closing, checked_statuses) = Default::default();
        Self { clock: Clock::new(allowance), closing, checked_statuses }
    }

    /// A refusal gets a control once for each status. An agent could otherwise cause any number.
    fn is_first_check_of(&self, status: Option<u16>) -> bool {
        self.checked_statuses.lock().unwrap_or_else(PoisonError::into_inner).insert(status)
    }
}

pub struct Call<'a> {
    provider: &'a Provider,
    context: &'a CallContext,
    request: &'a Request,
    sink: ResponseSink,
    attempt: Option<Attempt<'a>>,
    /// A second attempt, which runs beside one that may be hanging.
    twin: Option<Attempt<'a>>,
    since_start: Stopwatch,
    last_error: Option<ProviderError>,
    /// How many controls in a row have worked, and how many in a row have failed.
    controls: (u32, u32),
    report: Report,
}

/// What a call did, apart from how it ended.
#[derive(Default)]
pub struct Report {
    /// The last attempt's reply.
    pub reply: Reply,
    /// What the other attempts used.
    pub other_usage: Usage,
    pub errors: Vec<CallError>,
    pub retries: u64,
    /// The waiting that was added to the agent's time.
    pub lost: Duration,
    /// How long the call had gone on when it was last held up by an error.
    pub held_up: Duration,
    pub met_rate_limit: bool,
    /// The agent had disconnected before the reply was ready.
    pub agent_left: bool,
    /// The latest control failed.
    pub control_failed: bool,
    /// When the agent was sent an error, if it was.
    pub failed_at: Option<Instant>,
}

impl<'a> Call<'a> {
    pub fn new(
        provider: &'a Provider,
        context: &'a CallContext,
        request: &'a Request,
        sink: ResponseSink,
    ) -> Self {
        let since_start = Stopwatch::start();
        let (attempt, twin, last_error, controls, report) = Default::default();
        Self {
            provider,
            context,
            request,
            sink,
            attempt,
            twin,
            since_start,
            last_error,
            controls,
            report,
        }
    }

    /// Makes the call, until it ends or `abandon` completes.
    pub async fn run(mut self, abandon: impl Future<Output = ()>) -> (End, Report) {
        let end = tokio::select! {
            biased;
            end = self.retry() => end.unwrap_or_else(End::Failure),
            () = abandon => self.abandoned(),
        };
        let ending = match &end {
            End::Answered => Ending::Complete,
            End::Refused(_) | End::RequestFails | End::Cut(_) | End::Failure(_) => Ending::Failed,
            End::GivenUp(_) | End::Silent(_) | End::Abandoned => Ending::Abandoned,
        };
        if let (Ending::Failed, Some(attempt), Some(error)) =
            (ending, &mut self.attempt, &self.last_error)
        {
            self.report.failed_at = Some(Instant::now());
            attempt.pass_error(error, &mut self.sink);
            self.report.errors.pop_if(|last| last.message == error.message);
            self.report.errors.push(call_error(error, Handling::Failed));
        }
        self.retire_twin(Ending::Abandoned);
        if let Some(attempt) = self.attempt.take() {
            self.report.reply = attempt.finish(ending);
        }
        self.report.agent_left = self.sink.was_missed();
        self.report.control_failed = self.controls.1 > 0;
        (end, self.report)
    }

    async fn retry(&mut self) -> Result<End, Failure> {
        let patience = self.provider.patience;
        let mut backoff = ExponentialBuilder::new()
            .with_min_delay(patience / 240)
            .with_max_delay(patience / 15)
            .with_jitter()
            .without_max_times()
            .build();
        self.pause(self.provider.health.pause_left()).await;
        let mut since_failure = None::<Stopwatch>;
        loop {
            self.provider.billing.check()?;
            let Err(error) = self.attempt().await else { return Ok(End::Answered) };
            let Some(attempt) = &mut self.attempt else { return Ok(End::Abandoned) };
            attempt.mark_failed();
            let is_cut = attempt.is_passing_on() && !self.sink.is_discarding();
            self.note(&error);
            if is_cut {
                return Ok(End::Cut(error));
            }
            let is_suspect = error.names_account
                || error.kind == Kind::Refusal && self.provider.health.working_format().is_none();
            if is_suspect && self.context.is_first_check_of(error.status) {
                self.provider.control(Shape::after(self.request, &error)).await?;
            }
            if error.kind == Kind::Refusal {
                return Ok(End::Refused(error));
            }
            self.report.lost += self.context.clock.lose(self.since_start.elapsed(), Duration::ZERO);
            if self.controls.0 == PROOFS {
                self.context.clock.take_back(std::mem::take(&mut self.report.lost));
                return Ok(End::RequestFails);
            }
            let mut pause = backoff.next().unwrap_or(patience);
            if self.is_out_of_patience(&error) {
                self.send_control(&error).await?;
            } else {
                pause = pause.max(error.retry_after.unwrap_or_default().min(patience));
                // If others are getting answers, the limit concerns only this request.
                let health = &self.provider.health;
                let is_alone =
                    since_failure.is_some_and(|it| health.has_answered_within(it.elapsed()));
                if error.kind == Kind::RateLimit && !is_alone {
                    health.pause(pause);
                }
            }
            since_failure = Some(Stopwatch::start());
            if !self.pause(pause).await {
                return Ok(End::GivenUp(error));
            }
            self.report.retries += 1;
        }
    }

    /// Makes one attempt, and passes its reply on if it has one.
    async fn attempt(&mut self) -> Result<(), ProviderError> {
        if let Some(failed) = self.attempt.take() {
            self.report.other_usage += failed.finish(Ending::Failed).usage;
        }
        let first = self.attempt.insert(Attempt::new(self.provider, self.request));
        let limit = self.context.clock.silence_limit();
        // Whether a silent call hangs or is only slow shows when the same request overtakes it.
        let overtake = async {
            Stopwatch::start().reach(limit).await;
            let is_wanted = !self.sink.is_discarding() && !self.sink.is_closed();
            if !is_wanted
                || self
                    .twin
                    .insert(Attempt::new(self.provider, self.request))
                    .begin()
                    .await
                    .is_err()
            {
                self.twin.iter_mut().for_each(Attempt::mark_failed);
                std::future::pending::<()>().await;
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = first.begin() => Some(outcome),
            () = overtake => None,
        };
        if outcome.is_none() {
            std::mem::swap(&mut self.attempt, &mut self.twin);
            let message = format!("no answer in {} s", limit.as_secs());
            self.note(&ProviderError::new(Kind::Passing, message));
            self.report.retries += 1;
            self.report.lost += self.context.clock.lose(limit, Duration::ZERO);
        }
        self.retire_twin(if outcome.is_none() { Ending::Failed } else { Ending::Abandoned });
        outcome.unwrap_or(Ok(()))?;
        let Some(attempt) = &mut self.attempt else { return Ok(()) };
        self.context.clock.answered(self.report.lost, attempt.since_sent.elapsed());
        attempt.pass_on(&mut self.sink).await
    }

    fn retire_twin(&mut self, ending: Ending) {
        if let Some(twin) = self.twin.take() {
            self.report.other_usage += twin.finish(ending).usage;
        }
    }

    fn is_out_of_patience(&self, error: &ProviderError) -> bool {
        let mut patience = self.provider.patience;
        if error.kind == Kind::Unreachable && self.provider.health.working_format().is_none() {
            patience = patience.min(CONNECT_PATIENCE);
        }
        self.since_start.elapsed() >= patience
            || self.report.other_usage.calls >= MAX_BILLED_FAILURES
    }

    async fn send_control(&mut self, error: &ProviderError) -> Result<(), Failure> {
        let (worked, failed) = self.controls;
        match self.provider.control(Shape::after(self.request, error)).await? {
            Finding::Works => self.controls = (worked + 1, 0),
            Finding::Failing(failure) => {
                self.controls = (0, failed + 1);
                let is_only_busy = self.provider.health.has_answered_within(self.provider.patience);
                if self.controls.1 >= PROOFS && !is_only_busy {
                    return Err(failure);
                }
            }
        }
        Ok(())
    }

    /// Waits off the agent's clock. Returns whether anybody still wants the answer.
    async fn pause(&mut self, duration: Duration) -> bool {
        if duration.is_zero() {
            return true;
        }
        self.report.lost += self.context.clock.lose(self.since_start.elapsed(), duration);
        let is_wanted = tokio::select! {
            biased;
            () = self.context.closing.cancelled() => false,
            () = self.sink.closed() => false,
            () = tokio::time::sleep(duration) => true,
        };
        self.report.held_up = self.since_start.elapsed();
        is_wanted
    }

    fn note(&mut self, error: &ProviderError) {
        // The provider's message may quote the prompt, so it stays out of the log.
        tracing::warn!(status = error.status, kind = ?error.kind, "a request to the provider failed");
        self.report.met_rate_limit |= error.kind == Kind::RateLimit;
        if self.report.errors.len() < MAX_RECORDED_ERRORS {
            self.report.errors.push(call_error(error, Handling::Retried));
        }
        self.report.held_up = self.since_start.elapsed();
        self.last_error = Some(error.clone());
    }

    fn abandoned(&self) -> End {
        let silence = self.attempt.as_ref().map_or(Duration::ZERO, |it| it.silence.elapsed());
        match &self.last_error {
            Some(error) => End::GivenUp(error.clone()),
            None if silence >= self.context.clock.unusual_silence() => End::Silent(silence),
            None => End::Abandoned,
        }
    }
}

fn call_error(error: &ProviderError, handling: Handling) -> CallError {
    CallError { at: Timestamp::now(), message: error.message.clone(), handling }
}
