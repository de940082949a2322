//! Makes one call to the provider, and passes the reply to the agent as it arrives.

use std::time::Duration;

use bytes::Bytes;
use hyper::header::CONTENT_TYPE;
use reqwest::Response;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::answer::{Answer, Progress};
use crate::error::ApiError;
use crate::provider::{Provider, retry_after};
use crate::record::{Ending, Reply};
use crate::request::Request;
use crate::sink::ResponseSink;
use crate::sse::EventBuffer;

/// A reasoning model can be silent for minutes before an answer that is not streamed.
const READ_TIMEOUT: Duration = Duration::from_secs(900);
/// How long to wait for a stream to end after its last event. If it does end, the next call can
/// reuse the connection.
const END_TIMEOUT: Duration = Duration::from_millis(250);
/// A stream takes about 300 bytes for each token, so this is room for 200,000 tokens.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// One call to the provider.
pub struct Relay<'a> {
    provider: &'a Provider,
    request: &'a Request,
    sink: ResponseSink,
    received_bytes: usize,
    /// What the agent has been sent so far.
    reply: Reply,
    answer: Answer,
}

impl<'a> Relay<'a> {
    pub fn new(provider: &'a Provider, request: &'a Request, sink: ResponseSink) -> Self {
        let (received_bytes, reply, answer) = Default::default();
        Self { provider, request, sink, received_bytes, reply, answer }
    }

    /// Makes the call, until the reply ends or `abandon` is cancelled. Returns what to record.
    pub async fn run(mut self, abandon: &CancellationToken) -> Reply {
        let outcome = abandon.run_until_cancelled(self.call()).await;
        let is_accepted = matches!(self.reply.status, Some(200..300));
        self.reply.ending = match outcome {
            Some(Ok(())) if self.answer.failed || !is_accepted => Ending::Failed,
            Some(Ok(())) => Ending::Complete,
            _ if self.answer.progress == Progress::Done => Ending::Complete,
            Some(Err(problem)) => {
                self.send_error(problem);
                Ending::Failed
            }
            None => Ending::Abandoned,
        };
        // A failed call is billed only if the model had started on it.
        if self.reply.ending != Ending::Failed || is_accepted && self.answer.has_begun() {
            self.reply.usage = self.answer.usage(self.request.body.len());
            self.reply.estimated = self.answer.is_estimated();
        }
        self.reply
    }

    async fn call(&mut self) -> Result<(), String> {
        let response = timeout(READ_TIMEOUT, self.provider.send(self.request));
        let response = response.await.map_err(|_| "the provider did not answer")??;
        let status = response.status();
        self.reply.status = Some(status.as_u16());
        if status.is_redirection() {
            return Err("the provider answered with a redirect, which is not followed".into());
        }
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let streamed = status.is_success() && kind.is_some_and(|it| it.contains("event-stream"));
        self.reply.streamed = streamed;
        if streamed { self.pass_stream(response).await } else { self.pass_body(response).await }
    }

    async fn pass_body(&mut self, mut response: Response) -> Result<(), String> {
        let mut body = Vec::new();
        while let Some(chunk) = self.next_chunk(&mut response).await? {
            body.extend_from_slice(&chunk);
        }
        self.reply.body = self.provider.redact(String::from_utf8_lossy(&body).into_owned());
        self.answer = self.request.format.read_body(&self.reply.body);
        if response.status().is_success() && self.answer.progress != Progress::Done {
            return Err("the provider's answer is not a JSON object".into());
        }
        self.sink.send_json(response.status(), &self.reply.body, retry_after(&response));
        Ok(())
    }

    async fn pass_stream(&mut self, mut response: Response) -> Result<(), String> {
        let mut events = EventBuffer::default();
        // This sends the response's head at once.
        self.sink.send_events("");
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

    /// Passes on every whole event. Half an event waits, since it might hold half of the key, which
    /// could not be redacted.
    fn pass_events(&mut self, events: &mut EventBuffer) {
        let sent = self.reply.body.len();
        while let Some(event) = events.pop() {
            let is_only_usage = self.request.format.read_event(&mut self.answer, &event);
            if !(is_only_usage && self.request.hides_usage) {
                self.reply.body.push_str(&self.provider.redact(event));
            }
        }
        self.sink.send_events(&self.reply.body[sent..]);
    }

    async fn next_chunk(&mut self, response: &mut Response) -> Result<Option<Bytes>, String> {
        let is_done = self.answer.progress == Progress::Done;
        let limit = if is_done { END_TIMEOUT } else { READ_TIMEOUT };
        let chunk = timeout(limit, response.chunk()).await.map_err(|_| "the provider stalled")?;
        let chunk = chunk.map_err(|error| self.provider.describe(error))?;
        self.received_bytes += chunk.as_ref().map_or(0, Bytes::len);
        if self.received_bytes > MAX_REPLY_BYTES {
            return Err(format!("the provider's reply is over {} MiB", MAX_REPLY_BYTES >> 20));
        }
        Ok(chunk)
    }

    /// Tells the agent of a failure. If a stream has begun, the error goes into the stream, so that
    /// the agent's SDK does not take half an answer for a whole one.
    fn send_error(&mut self, problem: String) {
        tracing::warn!("a call to the provider failed: {problem}");
        let (status, body) = ApiError::Provider(problem).render(self.request.format);
        if self.reply.streamed {
            let event = format!("event: error\ndata: {body}\n\n");
            self.sink.send_events(&event);
            self.reply.body.push_str(&event);
        } else {
            self.sink.send_json(status, &body, None);
            self.reply.status = Some(status.as_u16());
            self.reply.body = body;
        }
    }
}
