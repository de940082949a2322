//! Adds up one trial's calls: what they used, and what went wrong.

use drydock_core::transcript::{CallError, Handling};
use drydock_core::{CallFailures, Failure, Usage};
use tokio::time::Instant;

use crate::last_call::LastCall;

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
    /// Why the trial cannot go on, or cannot be scored as it is.
    pub failure: Option<Failure>,
}

#[derive(Default)]
pub struct Meter {
    pub metered: Metered,
    /// The latest call that gave the agent no answer, and when the agent found that out.
    pub last_call: Option<(Instant, LastCall)>,
    /// When the agent began the latest call that was answered.
    last_answered: Option<Instant>,
    pub met_rate_limit: bool,
    pub most_at_once: usize,
    /// The size of its requests that were answered.
    pub answered_bytes: u64,
}

impl Meter {
    /// Notes the answer to a call that `began` then. It makes up for the failures before it.
    pub fn answered(&mut self, began: Instant) {
        self.last_answered = self.last_answered.max(Some(began));
        self.last_call.take_if(|(failed, _)| *failed <= began);
        self.metered.call_failures.last_error = None;
    }

    pub fn unanswered(&mut self, failed: Instant, call: LastCall) {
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

    /// Whether the trial met a rate limit that its own calls may have used up. `job_bytes` is the
    /// size of all the job's requests that were answered meanwhile.
    pub fn caused_rate_limit(&self, job_bytes: u64) -> bool {
        let took_most = self.answered_bytes * 2 > job_bytes;
        self.met_rate_limit && (took_most || self.most_at_once > MODEST_CONCURRENCY)
    }
}
