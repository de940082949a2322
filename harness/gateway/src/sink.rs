//! Responses on their way to the agent.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use reqwest::Body;
use tokio::sync::{mpsc, oneshot};

pub type Response = hyper::Response<Body>;

pub fn json_response(status: StatusCode, body: String) -> Response {
    response(status, "application/json", body.into())
}

fn response(status: StatusCode, content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    if !status.is_success() {
        // The gateway has done any retrying that could help. The official SDKs obey this header.
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    }
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Where a call puts its response.
///
/// Sending never waits for the agent and never fails. A call therefore runs to its end, and is
/// metered, even if the agent has disconnected. At most one reply can queue up here.
pub struct ResponseSink {
    response: Option<oneshot::Sender<Response>>,
    events: Option<mpsc::UnboundedSender<String>>,
    is_discarding: bool,
    was_missed: bool,
}

impl ResponseSink {
    pub fn new() -> (Self, oneshot::Receiver<Response>) {
        let (sender, receiver) = oneshot::channel();
        (Self { response: Some(sender), is_discarding: false, ..Self::discarding() }, receiver)
    }

    /// A sink for a request of drydock's own, which no agent waits for.
    pub fn discarding() -> Self {
        Self { response: None, events: None, is_discarding: true, was_missed: false }
    }

    pub fn is_discarding(&self) -> bool {
        self.is_discarding
    }

    /// Whether the agent has disconnected, and no response has begun.
    pub fn is_closed(&self) -> bool {
        self.response.as_ref().is_some_and(oneshot::Sender::is_closed)
    }

    /// Completes once [`Self::is_closed`].
    pub async fn closed(&mut self) {
        match &mut self.response {
            Some(response) => response.closed().await,
            None => std::future::pending().await,
        }
    }

    /// Whether the agent disconnected before a response began.
    pub fn was_missed(&self) -> bool {
        self.was_missed || self.is_closed()
    }

    pub fn send_json(&mut self, status: StatusCode, body: &str, retry_after: Option<Duration>) {
        let mut response = json_response(status, body.to_owned());
        if let Some(wait) = retry_after {
            // The standard header takes only whole seconds, and the official SDKs prefer the other.
            let milliseconds = u64::try_from(wait.as_millis()).unwrap_or(u64::MAX);
            response.headers_mut().insert(RETRY_AFTER, milliseconds.div_ceil(1000).into());
            response.headers_mut().insert("retry-after-ms", milliseconds.into());
        }
        self.respond(response);
    }

    /// Sends events of a stream. The first use starts the stream, and dropping `self` ends it.
    pub fn send_events(&mut self, text: &str) {
        if self.events.is_none() {
            let (events, mut queue) = mpsc::unbounded_channel();
            let chunks = stream::poll_fn(move |context| queue.poll_recv(context));
            let body = Body::wrap_stream(chunks.map(Ok::<_, Infallible>));
            self.events = Some(events);
            self.respond(response(StatusCode::OK, "text/event-stream", body));
        }
        if let Some(events) = &self.events
            && !text.is_empty()
        {
            // This fails only if the agent has disconnected, which is allowed.
            events.send(text.to_owned()).ok();
        }
    }

    fn respond(&mut self, response: Response) {
        if let Some(sender) = self.response.take() {
            self.was_missed = sender.send(response).is_err();
        }
    }
}
