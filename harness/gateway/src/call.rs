//! One call by an agent: as many attempts as it takes to get an answer, or to learn whose fault it
//! is that there is none.
//!
//! A transient error is retried for the provider's `retry_timeout`. After that, each failure is
//! followed by a control, until one of two things has happened [`CONTROLS_IN_A_ROW`] times in a row:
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

const CONTROLS_IN_A_ROW: u32 = 3;
/// How long to retry an address at which nothing has ever answered, which is likely a typo.
const CONNECT_RETRY_TIMEOUT: Duration = Duration::from_secs(2);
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
        Self {
            clock: Clock::new(allowance),
            closing: CancellationToken::new(),
            checked_statuses: Mutex::default(),
        }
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
    hedge: Option<Attempt<'a>>,
    since_start: Stopwatch,
    last_error: Option<ProviderError>,
    /// How many controls in a row have worked.
    controls_worked: u32,
    /// How many in a row have failed.
    controls_failed: u32,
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
        Self {
            provider,
            context,
            request,
            sink,
            attempt: None,
            hedge: None,
            since_start: Stopwatch::start(),
            last_error: None,
            controls_worked: 0,
            controls_failed: 0,
            report: Report::default(),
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
        self.finish_hedge();
        if let Some(attempt) = self.attempt.take() {
            self.report.reply = attempt.finish(ending);
        }
        self.report.agent_left = self.sink.was_missed();
        self.report.control_failed = self.controls_failed > 0;
        (end, self.report)
    }

    async fn retry(&mut self) -> Result<End, Failure> {
        let retry_timeout = self.provider.retry_timeout;
        let mut backoff = ExponentialBuilder::new()
            .with_min_delay(retry_timeout / 240)
            .with_max_delay(retry_timeout / 15)
            .with_jitter()
            .without_max_times()
            .build();
        if !self.pause(self.provider.health.pause_left()).await {
            self.report.met_rate_limit = true;
            return Ok(End::GivenUp(ProviderError::new(
                Kind::RateLimit,
                "a rate limit held it back",
            )));
        }
        let mut since_earlier_failure: Option<Stopwatch> = None;
        loop {
            self.provider.billing.check_log()?;
            let Err(error) = self.attempt().await else { return Ok(End::Answered) };
            if let Some(end) = self.end_after(&error).await? {
                return Ok(end);
            }
            let mut pause = backoff.next().unwrap_or(retry_timeout);
            if self.has_retried_long_enough(&error) {
                self.send_control(&error).await?;
            } else {
                pause = pause.max(error.retry_after.unwrap_or_default().min(retry_timeout));
                // If others are getting answers, the limit concerns only this request.
                let health = &self.provider.health;
                let others_are_answered = since_earlier_failure
                    .is_some_and(|it| health.has_answered_within(it.elapsed()));
                if error.kind == Kind::RateLimit && !others_are_answered {
                    health.pause(pause);
                }
            }
            since_earlier_failure = Some(Stopwatch::start());
            if !self.pause(pause).await {
                return Ok(End::GivenUp(error));
            }
            self.provider.billing.check_limit()?;
            self.report.retries += 1;
        }
    }

    /// Notes that the latest attempt failed. Returns how the call ends, unless it is to be retried.
    async fn end_after(&mut self, error: &ProviderError) -> Result<Option<End>, Failure> {
        self.attempt.iter_mut().for_each(Attempt::mark_failed);
        self.note(error);
        if self.attempt.as_ref().is_some_and(Attempt::is_passing_on) && !self.sink.is_discarding() {
            return Ok(Some(End::Cut(error.clone())));
        }
        let is_refusal = error.kind == Kind::Refusal;
        let is_suspect = error.suspect.is_some()
            || is_refusal && self.provider.health.working_format().is_none();
        if is_suspect && self.context.is_first_check_of(error.status) {
            self.provider.control(Shape::after(self.request, error)).await?;
        }
        // A proxy in front of the provider may refuse a good key once, so that gets a second try.
        if is_refusal && (error.suspect.is_none() || self.report.retries > 0) {
            if error.suspect.is_some() {
                self.context.clock.remove_wait(std::mem::take(&mut self.report.lost));
            }
            return Ok(Some(End::Refused(error.clone())));
        }
        self.report.lost += self.context.clock.add_wait(self.since_start.elapsed(), Duration::ZERO);
        if self.controls_worked == CONTROLS_IN_A_ROW {
            self.context.clock.remove_wait(std::mem::take(&mut self.report.lost));
            return Ok(Some(End::RequestFails));
        }
        Ok(None)
    }

    /// Makes one attempt, and passes its reply on if it has one.
    async fn attempt(&mut self) -> Result<(), ProviderError> {
        if let Some(failed) = self.attempt.take() {
            self.report.other_usage += failed.finish(Ending::Failed).usage;
        }
        let first = self.attempt.insert(Attempt::new(self.provider, self.request));
        let limit = self.context.clock.silence_limit();
        // A silent attempt may be hanging, or only slow. It was hanging if the same request, sent
        // later, is answered first.
        let second_is_answered = async {
            Stopwatch::start().reach(limit).await;
            let is_wanted = !self.sink.is_discarding() && !self.sink.is_closed();
            if is_wanted && self.provider.billing.check_limit().is_ok() {
                let second = self.hedge.insert(Attempt::new(self.provider, self.request));
                if second.begin().await.is_ok() {
                    return;
                }
                second.mark_failed();
            }
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = first.begin() => Some(outcome),
            () = second_is_answered => None,
        };
        if outcome.is_none() {
            std::mem::swap(&mut self.attempt, &mut self.hedge);
            self.note(&ProviderError::silence(limit));
            self.report.retries += 1;
            self.report.lost += self.context.clock.add_wait(limit, Duration::ZERO);
        }
        self.finish_hedge();
        outcome.unwrap_or(Ok(()))?;
        let Some(attempt) = &mut self.attempt else { return Ok(()) };
        self.context.clock.answered(self.report.lost, attempt.since_sent.elapsed());
        attempt.pass_on(&mut self.sink).await
    }

    fn finish_hedge(&mut self) {
        if let Some(hedge) = self.hedge.take() {
            self.report.other_usage += hedge.finish(Ending::Abandoned).usage;
        }
    }

    fn has_retried_long_enough(&self, error: &ProviderError) -> bool {
        let mut retry_timeout = self.provider.retry_timeout;
        if error.kind == Kind::Unreachable && self.provider.health.working_format().is_none() {
            retry_timeout = retry_timeout.min(CONNECT_RETRY_TIMEOUT);
        }
        // Retrying for the whole time is costly once an earlier attempt has been billed.
        self.since_start.elapsed() >= retry_timeout || self.report.other_usage.calls > 0
    }

    async fn send_control(&mut self, error: &ProviderError) -> Result<(), Failure> {
        match self.provider.control(Shape::after(self.request, error)).await? {
            Finding::Works => {
                self.controls_worked += 1;
                self.controls_failed = 0;
            }
            Finding::Failing { failure, silence } => {
                self.controls_worked = 0;
                self.controls_failed += 1;
                let is_only_busy = self.provider.health.has_answered_within(silence);
                if self.controls_failed >= CONTROLS_IN_A_ROW && !is_only_busy {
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
        self.report.lost += self.context.clock.add_wait(self.since_start.elapsed(), duration);
        let ends = Instant::now() + duration;
        let is_wanted = tokio::select! {
            biased;
            () = self.context.closing.cancelled() => false,
            () = self.sink.closed() => false,
            () = tokio::time::sleep(duration) => true,
        };
        self.report.held_up = self.since_start.elapsed();
        if !is_wanted {
            // The agent keeps only time in which no call got through. It could otherwise gain time
            // with a request that always fails, by hanging up before the controls.
            let provider_worked = self.provider.health.has_answered_within(self.report.held_up);
            let unearned = if provider_worked { self.report.lost } else { ends - Instant::now() };
            self.context.clock.remove_wait(unearned.min(self.report.lost));
        }
        is_wanted
    }

    fn note(&mut self, error: &ProviderError) {
        // The provider's message may quote the prompt, so it stays out of the log.
        match error.status {
            Some(status) => tracing::warn!(status, "a request to the provider failed"),
            None => tracing::warn!("a request to the provider failed without a status"),
        }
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
