//! One call to the provider, passed on to the agent as it arrives.

use std::time::Duration;

use bytes::Bytes;
use hyper::{StatusCode, header::CONTENT_TYPE};
use reqwest::Response;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{
    answer::{Answer, Progress},
    provider::{Provider, retry_after},
    record::{Ending, Reply},
    refusal::Refusal,
    request::Request,
    sink::ResponseSink,
    sse::Events,
};

/// A model that reasons before an answer that is not streamed is silent for minutes.
const LONGEST_SILENCE: Duration = Duration::from_secs(900);
/// After its last event a stream should end, which frees the connection for the next call.
const LINGER: Duration = Duration::from_millis(250);
/// A stream spends some 300 bytes on each token.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// Makes the call and feeds `outlet`, until the reply ends or `abandon` is cancelled.
pub async fn relay(
    provider: &Provider,
    request: &Request,
    outlet: ResponseSink,
    abandon: &CancellationToken,
) -> Reply {
    let mut relay = Relay {
        provider,
        request,
        outlet,
        status: None,
        streamed: false,
        received: 0,
        body: String::new(),
        answer: Answer::default(),
    };
    let outcome = abandon.run_until_cancelled(relay.run()).await;
    relay.conclude(outcome)
}

struct Relay<'a> {
    provider: &'a Provider,
    request: &'a Request,
    outlet: ResponseSink,
    /// The provider's status, once it has given one.
    status: Option<StatusCode>,
    streamed: bool,
    received: usize,
    /// What the agent has been sent.
    body: String,
    answer: Answer,
}

impl Relay<'_> {
    async fn run(&mut self) -> Result<(), String> {
        let Request { format, body, betas, .. } = self.request;
        let response = timeout(LONGEST_SILENCE, self.provider.send(*format, body.clone(), betas));
        let response = response.await.map_err(|_| "the provider did not answer")??;
        let status = *self.status.insert(response.status());
        if status.is_redirection() {
            return Err("the provider answered with a redirect, which is not followed".into());
        }
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        self.streamed = status.is_success() && kind.is_some_and(|it| it.contains("event-stream"));
        if self.streamed { self.pass_stream(response).await } else { self.pass(response).await }
    }

    async fn pass(&mut self, mut response: Response) -> Result<(), String> {
        let mut body = Vec::new();
        while let Some(chunk) = self.next_chunk(&mut response).await? {
            body.extend_from_slice(&chunk);
        }
        self.body = self.provider.redact(String::from_utf8_lossy(&body).into_owned());
        self.answer = Answer::whole(self.request.format, &self.body);
        if response.status().is_success() && self.answer.progress != Progress::Done {
            return Err("the provider's answer is not a JSON object".into());
        }
        self.outlet.send_whole(response.status(), &self.body, retry_after(&response));
        Ok(())
    }

    async fn pass_stream(&mut self, mut response: Response) -> Result<(), String> {
        let mut events = Events::default();
        self.outlet.send_events("");
        while let Some(chunk) = self.next_chunk(&mut response).await? {
            events.push(&chunk);
            self.pass_events(&mut events);
        }
        events.finish();
        self.pass_events(&mut events);
        if self.answer.progress == Progress::Writing && !self.answer.failed {
            return Err("the provider's stream ended before the answer did".into());
        }
        Ok(())
    }

    /// Sends on every whole event. Half of one might hold half of the key.
    fn pass_events(&mut self, events: &mut Events) {
        let sent = self.body.len();
        while let Some(event) = events.pop() {
            let is_only_usage = self.answer.read_event(self.request.format, &event);
            if !(is_only_usage && self.request.hides_usage) {
                self.body.push_str(&self.provider.redact(event));
            }
        }
        self.outlet.send_events(&self.body[sent..]);
    }

    async fn next_chunk(&mut self, response: &mut Response) -> Result<Option<Bytes>, String> {
        let is_done = self.answer.progress == Progress::Done;
        let chunk = timeout(if is_done { LINGER } else { LONGEST_SILENCE }, response.chunk()).await;
        let chunk = chunk.map_err(|_| "the provider stalled")?;
        let chunk = chunk.map_err(|error| self.provider.describe(error))?;
        self.received += chunk.as_ref().map_or(0, Bytes::len);
        if self.received > MAX_REPLY_BYTES {
            return Err(format!("the provider's reply is over {} MiB", MAX_REPLY_BYTES >> 20));
        }
        Ok(chunk)
    }

    /// Ends the agent's response and meters the call. `outcome` is `None` if it was abandoned.
    fn conclude(mut self, outcome: Option<Result<(), String>>) -> Reply {
        let is_accepted = self.status.is_some_and(|status| status.is_success());
        let ending = match outcome {
            Some(Ok(())) if self.answer.failed || !is_accepted => Ending::Failed,
            Some(Ok(())) => Ending::Complete,
            _ if self.answer.progress == Progress::Done => Ending::Complete,
            Some(Err(problem)) => {
                self.report(&Refusal::Provider(problem));
                Ending::Failed
            }
            None => Ending::Abandoned,
        };
        let is_billed = ending != Ending::Failed || is_accepted && self.answer.has_begun();
        let usage = is_billed.then(|| self.answer.usage(self.request.body.len()));
        Reply {
            ending,
            status: self.status.map(|status| status.as_u16()),
            streamed: self.streamed,
            usage: usage.unwrap_or_default(),
            estimated: is_billed && self.answer.is_estimated(),
            body: self.body,
        }
    }

    /// Tells the agent of a failure: in the stream if one has begun, so that its SDK raises an
    /// error and does not take half an answer for a whole one.
    fn report(&mut self, failure: &Refusal) {
        let error = failure.body(self.request.format);
        if self.streamed {
            let event = format!("event: error\ndata: {error}\n\n");
            self.outlet.send_events(&event);
            self.body.push_str(&event);
        } else {
            self.outlet.send_whole(failure.status(), &error, None);
            (self.status, self.body) = (Some(failure.status()), error);
        }
    }
}
