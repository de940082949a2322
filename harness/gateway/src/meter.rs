//! Adds up one trial's calls: what they used, and what went wrong.

use drydock_core::transcript::{CallError, Handling};
use drydock_core::{CallFailures, Failure, Usage};
use tokio::time::Instant;

use crate::call::{End, Report};
use crate::health::Traffic;
use crate::last_call::{LastCall, TurnEnd};
use crate::provider_error::{Kind, ProviderError};
use crate::request::Request;

/// A trial with more calls than this at once may have caused a rate limit by itself.
const MODEST_CONCURRENCY: usize = 4;

/// What a trial used, and what went wrong.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metered {
    /// The sum over the trial's calls.
    pub usage: Usage,
    /// The calls that were retried, failed or refused.
    pub call_failures: CallFailures,
    /// The trial's own cost limit or call limit, if that refused a call.
    pub limit_reached: Option<String>,
    /// The record reached its size limit, and later calls are not in it.
    pub record_is_full: bool,
    /// In a replay in order, where the calls differed from the record.
    pub drift: Vec<String>,
    /// Why the trial cannot go on, or cannot be scored as it is.
    pub failure: Option<Failure>,
}

#[derive(Default)]
pub struct Meter {
    pub metered: Metered,
    /// The latest call that gave the agent no answer, and when the agent found that out.
    last_call: Option<(Instant, LastCall)>,
    /// When the agent began the latest call that was answered.
    last_answered: Option<Instant>,
    /// The agent has waited for other trials' calls to leave room under the job's cost limit, and
    /// has had no answer since.
    pub is_held_by_job_budget: bool,
    met_rate_limit: bool,
    /// The most calls that the trial has had running at once.
    most_at_once: usize,
    traffic: Traffic,
}

impl Meter {
    /// Notes that a call has begun, and that `at_once` are running with it.
    pub fn begin_call(&mut self, at_once: usize) {
        self.most_at_once = self.most_at_once.max(at_once);
    }

    /// Notes how a call that `began` then has ended.
    pub fn add_call(&mut self, request: &Request, began: Instant, end: End, report: &Report) {
        self.count_error(&report.errors);
        self.metered.call_failures.retried += report.retries;
        self.met_rate_limit |= report.met_rate_limit;
        // A count of tokens shows nothing about the model, whether it is answered or not.
        if request.is_free() {
            return;
        }
        if let End::Answered = end {
            self.traffic.add(request);
        }
        let (failed, end) = match (end, report.errors.last()) {
            // The agent's own timeout ran out while the gateway was retrying.
            (End::Answered, Some(error)) if report.agent_left => {
                (began, End::GivenUp(ProviderError::new(Kind::Transient, &error.message)))
            }
            (End::Answered, _) => return self.answered(began),
            (End::Failure(_), _) => return,
            // The provider may have kept this call waiting behind the trial's other calls.
            (End::Silent(_), _) if self.most_at_once > 1 => (began, End::Abandoned),
            (end @ (End::Silent(_) | End::Abandoned), _) => (began, end),
            (end, _) => (report.failed_at.unwrap_or_else(Instant::now), end),
        };
        let duration = began.elapsed();
        let cause = match &end {
            End::GivenUp(error) => {
                Some(format!("{}, and the agent stopped waiting", error.message))
            }
            End::Silent(silence) => Some(ProviderError::silence(*silence).message),
            _ => None,
        };
        if cause.is_some() && self.last_answered.is_none_or(|began| began < failed) {
            self.metered.call_failures.last_error = cause;
        }
        self.unanswered(
            failed,
            LastCall { request: request.clone(), end, duration, held_up: report.held_up },
        );
    }

    /// Notes the answer to a call that `began` then. It makes up for the failures before it.
    fn answered(&mut self, began: Instant) {
        self.last_answered = self.last_answered.max(Some(began));
        self.last_call.take_if(|(failed, _)| *failed <= began);
        self.metered.call_failures.last_error = None;
        self.is_held_by_job_budget = false;
    }

    fn unanswered(&mut self, failed: Instant, call: LastCall) {
        let is_latest = self.last_call.as_ref().is_none_or(|(other, _)| *other <= failed);
        if is_latest && self.last_answered.is_none_or(|began| began < failed) {
            self.last_call = Some((failed, call));
        }
    }

    /// Counts the error that the agent got, if it got one.
    pub fn count_error(&mut self, errors: &[CallError]) {
        let failures = &mut self.metered.call_failures;
        let Some(error) = errors.last() else { return };
        match error.handling {
            Handling::Retried => return,
            Handling::Failed => failures.failed += 1,
            Handling::Refused => failures.refused += 1,
        }
        failures.last_error = Some(error.message.clone());
    }

    /// Takes what there is to judge once the agent has stopped. `job` is the whole job's traffic
    /// since the trial began.
    pub fn end_turn(&mut self, job: Traffic) -> TurnEnd {
        let took_most = self.traffic.bytes * 2 > job.bytes || self.traffic.calls * 2 > job.calls;
        let was_heavy = took_most || self.most_at_once > MODEST_CONCURRENCY;
        TurnEnd {
            last_call: self.last_call.take().map(|(_, call)| call),
            caused_rate_limit: self.met_rate_limit && was_heavy,
            has_had_answer: self.metered.usage.calls > 0,
            was_held_by_job_budget: std::mem::take(&mut self.is_held_by_job_budget),
        }
    }
}
