//! Sends a request to the provider once, and reads the reply.
//!
//! The agent is sent nothing until the reply has content. So an attempt that fails before then can
//! be repeated without the agent's knowledge.

use std::time::Duration;

use bytes::Bytes;
use drydock_core::awake::{self, Stopwatch};
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use reqwest::Response;

use crate::answer::{Answer, Progress};
use crate::billing::Estimate;
use crate::error::ApiError;
use crate::provider::{Provider, retry_after};
use crate::provider_error::{Kind, ProviderError};
use crate::record::{Ending, Reply};
use crate::request::Request;
use crate::sink::ResponseSink;
use crate::sse::{self, EventBuffer};

/// A reasoning model can be silent for minutes before an answer that is not streamed.
pub const READ_TIMEOUT: Duration = Duration::from_secs(900);
/// How long to wait for a stream to end after its last event. If it does end, the next call can
/// reuse the connection.
const END_TIMEOUT: Duration = Duration::from_millis(250);
/// A stream that has had no content for this long is passed on at its next event, since the agent
/// may need its keep-alive events.
const MAX_HOLD: Duration = Duration::from_secs(10);
/// A stream takes about 300 bytes for each token, so this is room for 200,000 tokens.
const MAX_REPLY_BYTES: usize = 64 << 20;

type Outcome = Result<(), ProviderError>;

pub struct Attempt<'a> {
    provider: &'a Provider,
    request: &'a Request,
    estimate: Estimate<'a>,
    pub since_sent: Stopwatch,
    /// The time since the provider last sent anything.
    pub silence: Stopwatch,
    response: Option<Response>,
    events: EventBuffer,
    received_bytes: usize,
    /// How much of the reply's body the agent has been sent, once a stream to it has begun.
    passed_bytes: Option<usize>,
    /// The reply holds an error in the provider's own words.
    has_error: bool,
    /// It ended in an error of any kind.
    has_failed: bool,
    /// A reply that is not streamed has arrived whole.
    is_body_read: bool,
    reply: Reply,
    answer: Answer,
}

impl<'a> Attempt<'a> {
    pub fn new(provider: &'a Provider, request: &'a Request) -> Self {
        Self {
            provider,
            request,
            estimate: provider.billing.open(request),
            since_sent: Stopwatch::start(),
            silence: Stopwatch::start(),
            response: None,
            events: EventBuffer::default(),
            received_bytes: 0,
            passed_bytes: None,
            has_error: false,
            has_failed: false,
            is_body_read: false,
            reply: Reply::default(),
            answer: Answer::default(),
        }
    }

    /// Sends the request, and reads the whole reply or, of a stream, up to its first content.
    pub async fn begin(&mut self) -> Outcome {
        let response = awake::timeout(READ_TIMEOUT, self.provider.send(self.request)).await;
        let response = response.ok_or_else(|| transient("the provider did not answer"))??;
        let status = response.status();
        let wait = retry_after(&response);
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        self.reply.streamed =
            status.is_success() && kind.is_some_and(|it| it.contains("event-stream"));
        self.reply.status = Some(status.as_u16());
        self.response = Some(response);
        if status.is_redirection() {
            return Err(ProviderError::of_reply(
                status.as_u16(),
                "a redirect, which is not followed",
            ));
        }
        if !self.reply.streamed {
            return self
                .read_body(status)
                .await
                .map_err(|it| ProviderError { retry_after: wait, ..it });
        }
        while self.read_events().await? {
            if self.answer.has_content() || self.since_sent.elapsed() > MAX_HOLD {
                break;
            }
        }
        Ok(())
    }

    /// After [`Self::begin`] has succeeded, passes the reply to `sink` as the rest of it arrives.
    pub async fn pass_on(&mut self, sink: &mut ResponseSink) -> Outcome {
        if self.reply.streamed {
            self.pass_events(sink);
            while self.read_events().await? {
                self.pass_events(sink);
            }
            self.pass_events(sink);
        } else {
            sink.send_json(self.status(), &self.reply.body, None);
        }
        // A provider may count tokens while its model is down.
        if !self.request.is_free() {
            self.provider.health.answered(self.request);
        }
        Ok(())
    }

    /// Whether the agent has been sent a part of the reply.
    pub fn is_passing_on(&self) -> bool {
        self.passed_bytes.is_some()
    }

    /// Tells the agent of the error that ended this attempt. If a stream has begun, the error goes
    /// into the stream, so that the agent's SDK does not take half an answer for a whole one.
    pub fn pass_error(&mut self, error: &ProviderError, sink: &mut ResponseSink) {
        if !self.has_error {
            let (status, body) =
                ApiError::Provider(error.message.clone()).render(self.request.format);
            if self.reply.streamed {
                self.reply.body += &self.request.format.codec.error_event(&body);
            } else {
                self.reply.status = Some(status.as_u16());
                self.reply.body = body;
            }
        }
        if self.reply.streamed {
            self.pass_events(sink);
        } else {
            sink.send_json(self.status(), &self.reply.body, error.retry_after);
        }
    }

    /// Notes that the attempt ended in an error, however its call ends.
    pub fn mark_failed(&mut self) {
        self.has_failed = true;
    }

    /// Bills the attempt, and returns what to record of it.
    pub fn finish(mut self, ending: Ending) -> Reply {
        let is_whole = self.answer.progress == Progress::Done && !self.has_error;
        self.reply.ending = if is_whole { Ending::Complete } else { ending };
        // A failed attempt is billed only if the model had started on it, or may have.
        let was_accepted = self.response.as_ref().is_some_and(|it| it.status().is_success());
        let broke_off = !self.has_error && (self.reply.streamed || !self.is_body_read);
        let has_failed = self.has_failed || self.reply.ending == Ending::Failed;
        let has_run = !has_failed || was_accepted && (self.answer.has_begun() || broke_off);
        let is_billed = has_run && !self.request.is_free();
        let bill = is_billed.then(|| self.answer.bill(self.request.body.len()));
        let estimated = is_billed && self.answer.is_estimated();
        Reply { usage: self.estimate.settle(bill.as_ref(), estimated), estimated, ..self.reply }
    }

    fn status(&self) -> StatusCode {
        let status = self.reply.status.and_then(|status| StatusCode::from_u16(status).ok());
        status.unwrap_or(StatusCode::BAD_GATEWAY)
    }

    async fn read_body(&mut self, status: StatusCode) -> Outcome {
        let mut body = Vec::new();
        while let Some(chunk) = self.next_chunk().await? {
            body.extend_from_slice(&chunk);
        }
        self.is_body_read = true;
        self.reply.body = self.provider.redact(String::from_utf8_lossy(&body).into_owned());
        self.answer = self.request.format.read_body(&self.reply.body);
        self.has_error = self.answer.failed || !status.is_success();
        if self.has_error {
            Err(ProviderError::of_reply(status.as_u16(), &self.reply.body))
        } else if self.answer.progress != Progress::Done {
            Err(transient("the provider's answer is not a JSON object"))
        } else {
            Ok(())
        }
    }

    /// Reads the stream's next chunk, and says whether more may follow. Half an event waits, since
    /// it might hold half of the key, which could not be redacted.
    async fn read_events(&mut self) -> Result<bool, ProviderError> {
        let chunk = match self.next_chunk().await {
            Err(_) if self.answer.progress == Progress::Done => None,
            chunk => chunk?,
        };
        match &chunk {
            Some(chunk) => self.events.push(chunk),
            None => self.events.finish(),
        }
        while let Some(event) = self.events.pop() {
            let is_only_usage = self.request.format.read_event(&mut self.answer, &event);
            let event = self.provider.redact(event);
            if !(is_only_usage && self.request.hides_usage) {
                self.reply.body += &event;
            }
            if self.answer.failed {
                self.has_error = true;
                return Err(ProviderError::of_reply(200, &sse::data(&event)));
            }
        }
        if chunk.is_none() && self.answer.progress == Progress::Writing {
            return Err(transient("the provider's stream ended before the answer did"));
        }
        Ok(chunk.is_some())
    }

    fn pass_events(&mut self, sink: &mut ResponseSink) {
        let passed = self.passed_bytes.replace(self.reply.body.len()).unwrap_or(0);
        sink.send_events(&self.reply.body[passed..]);
    }

    async fn next_chunk(&mut self) -> Result<Option<Bytes>, ProviderError> {
        let Some(response) = &mut self.response else { return Ok(None) };
        let is_done = self.answer.progress == Progress::Done;
        let limit = if is_done { END_TIMEOUT } else { READ_TIMEOUT };
        let chunk = awake::timeout(limit, response.chunk()).await;
        let chunk = chunk.ok_or_else(|| transient("the provider stalled"))?;
        let chunk = chunk.map_err(|error| self.provider.describe(error))?;
        self.silence = Stopwatch::start();
        self.received_bytes += chunk.as_ref().map_or(0, Bytes::len);
        if self.received_bytes > MAX_REPLY_BYTES {
            let message = format!("the provider's reply is over {} MiB", MAX_REPLY_BYTES >> 20);
            return Err(ProviderError::new(Kind::Refusal, message));
        }
        Ok(chunk)
    }
}

fn transient(message: &str) -> ProviderError {
    ProviderError::new(Kind::Transient, message)
}
