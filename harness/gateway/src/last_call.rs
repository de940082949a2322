//! Decides, once an agent has stopped, whether the provider failed it at its last call.
//!
//! An agent that went on to get an answer has recovered, and nothing is asked.

use std::time::Duration;

use drydock_core::awake::Stopwatch;
use drydock_core::{Cause, Failure};

use crate::attempt::READ_TIMEOUT;
use crate::call::{Call, CallContext, End};
use crate::clock::Clock;
use crate::control::{Finding, Shape};
use crate::provider::Provider;
use crate::provider_error::{Kind, ProviderError};
use crate::request::Request;
use crate::sink::ResponseSink;

/// An agent that gives a call up sooner than this was not kept waiting.
pub const MIN_WAIT: Duration = Duration::from_secs(1);

/// How a trial's calls stood when its agent stopped.
pub struct TurnEnd {
    pub last_call: Option<LastCall>,
    /// The trial met a rate limit that its own calls may have used up.
    pub caused_rate_limit: bool,
    pub has_had_answer: bool,
    /// The agent was waiting for room under the job's cost limit.
    pub was_held_by_job_budget: bool,
}

impl TurnEnd {
    /// Fails if the provider, or waiting for it, is to blame for how the turn ended.
    pub async fn judge(self, provider: &Provider, clock: &Clock) -> Result<(), Failure> {
        if self.was_held_by_job_budget {
            return Err(Cause::ProviderOverloaded.because(
                "the agent stopped while its call waited for room under the job's cost limit",
            ));
        }
        if clock.waiting_used_up_turn() && !self.caused_rate_limit {
            let seconds = clock.allowance.as_secs();
            return Err(Cause::ProviderOverloaded.because(format!(
                "the agent ran out of time, after over {seconds} s of waiting for the model"
            )));
        }
        let Some(call) = self.last_call else { return Ok(()) };
        call.judge(provider, self.caused_rate_limit).await?;
        // An agent that has had an answer could pick a feature in order to stop the job.
        if matches!(call.end, End::Refused(_)) && !self.has_had_answer {
            provider.check_features(&call.request).await?;
        }
        Ok(())
    }
}

/// A call from which the agent got no whole answer.
pub struct LastCall {
    pub request: Request,
    pub end: End,
    pub duration: Duration,
    /// The part of that which went to errors.
    pub held_up: Duration,
}

impl LastCall {
    async fn judge(&self, provider: &Provider, caused_rate_limit: bool) -> Result<(), Failure> {
        let usual_limit = (self.duration * 2).min(READ_TIMEOUT) + provider.retry_timeout * 2;
        let smallest = Shape::smallest(self.request.format);
        match &self.end {
            End::RequestFails | End::Failure(_) | End::Answered => Ok(()),
            End::Abandoned => check(provider, smallest).await,
            End::Refused(error) | End::Cut(error) | End::GivenUp(error)
                if error.kind == Kind::Refusal && error.suspect.is_none() =>
            {
                check(provider, Shape::after(&self.request, error)).await
            }
            End::GivenUp(_) if self.held_up < MIN_WAIT || caused_rate_limit => {
                check(provider, smallest).await
            }
            End::Refused(error) | End::Cut(error) | End::GivenUp(error) => {
                self.send_again(provider, usual_limit, &error.message).await
            }
            // A request that is only slow would be slow again.
            End::Silent(silence) => {
                let problem = ProviderError::silence(*silence).message;
                self.send_again(provider, *silence / 5, &problem).await?;
                check(provider, smallest).await
            }
        }
    }

    /// Makes the call again with no agent. If it is answered now, the request was not the cause.
    async fn send_again(
        &self,
        provider: &Provider,
        limit: Duration,
        problem: &str,
    ) -> Result<(), Failure> {
        provider.billing.check_limit()?;
        let context = CallContext::new(Duration::ZERO);
        let call = Call::new(provider, &context, &self.request, ResponseSink::discarding());
        let (end, report) = call.run(Stopwatch::start().reach(limit)).await;
        let failed = format!("the provider failed the agent's last call ({problem})");
        match end {
            End::Failure(failure) => Err(failure),
            End::Answered => {
                Err(Cause::ProviderDropped.because(format!("{failed}, and then answered it")))
            }
            End::Refused(error) => check(provider, Shape::after(&self.request, &error)).await,
            _ if report.control_failed => {
                Err(Cause::ProviderOverloaded.because(format!("{failed}, and is overloaded")))
            }
            _ => Ok(()),
        }
    }
}

/// Fails if the provider refuses a control, or fails every control for as long as a call is retried.
async fn check(provider: &Provider, shape: Shape) -> Result<(), Failure> {
    let began = Stopwatch::start();
    for failures in 1.. {
        let Finding::Failing { failure, silence } = provider.control(shape).await? else { break };
        if provider.health.has_answered_within(began.elapsed()) {
            break;
        }
        let is_down = !provider.health.has_answered_within(silence);
        if is_down && failures > 1 && began.elapsed() >= provider.retry_timeout {
            return Err(failure);
        }
        tokio::time::sleep(provider.retry_timeout / 15).await;
    }
    Ok(())
}
