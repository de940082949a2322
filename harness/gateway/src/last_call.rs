//! Decides, once an agent has stopped, whether the provider failed it at its last call.
//!
//! An agent that went on to get an answer has recovered, and nothing is asked.

use std::time::Duration;

use drydock_core::awake::Stopwatch;
use drydock_core::{Cause, Failure};

use crate::attempt::READ_TIMEOUT;
use crate::call::{Call, CallContext, End};
use crate::control::{Finding, Shape};
use crate::provider::Provider;
use crate::provider_error::Kind;
use crate::request::Request;
use crate::sink::ResponseSink;

/// An agent that gives a call up sooner than this was not kept waiting.
pub const MIN_WAIT: Duration = Duration::from_secs(1);

/// A call from which the agent got no whole answer.
pub struct LastCall {
    pub request: Request,
    pub end: End,
    pub duration: Duration,
    /// The part of that which went to errors.
    pub held_up: Duration,
}

impl LastCall {
    /// Fails if the provider is to blame. `caused_rate_limit` says that this trial's own calls may
    /// have used up the rate limit.
    pub async fn judge(&self, provider: &Provider, caused_rate_limit: bool) -> Result<(), Failure> {
        let usual_limit = (self.duration * 2).min(READ_TIMEOUT) + provider.retry_timeout * 2;
        match &self.end {
            End::RequestFails | End::Failure(_) | End::Answered => Ok(()),
            End::Abandoned => check(provider, Shape::SMALLEST).await,
            End::Refused(error) | End::Cut(error) | End::GivenUp(error)
                if error.kind == Kind::Refusal && !error.suggests_account_problem =>
            {
                check(provider, Shape::after(&self.request, error)).await
            }
            End::GivenUp(_) if self.held_up < MIN_WAIT || caused_rate_limit => {
                check(provider, Shape::SMALLEST).await
            }
            End::Refused(error) | End::Cut(error) | End::GivenUp(error) => {
                self.send_again(provider, usual_limit, &error.message).await
            }
            // A request that is only slow would be slow again.
            End::Silent(silence) => {
                let problem = format!("no answer in {} s", silence.as_secs());
                self.send_again(provider, *silence / 5, &problem).await?;
                check(provider, Shape::SMALLEST).await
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
