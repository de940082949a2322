//! Responses on their way to the agent.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    StatusCode,
    body::Frame,
    header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER},
};
use tokio::sync::{mpsc, oneshot};

pub type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

/// A response whose JSON body is all there.
pub fn whole(status: StatusCode, body: String) -> Response {
    let mut response = Response::new(Full::from(body).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// Where a call puts its response. It never waits for the agent and never fails, so a call runs
/// to its end, and is metered, whether or not the agent listens. What queues up is bounded by the
/// size of one reply.
pub struct ResponseSink {
    head: Option<oneshot::Sender<Response>>,
    events: Option<mpsc::UnboundedSender<Bytes>>,
}

impl ResponseSink {
    pub fn new() -> (Self, oneshot::Receiver<Response>) {
        let (head, response) = oneshot::channel();
        (Self { head: Some(head), events: None }, response)
    }

    pub fn send_whole(&mut self, status: StatusCode, body: &str, retry_after: Option<u64>) {
        let mut response = whole(status, body.to_owned());
        response.headers_mut().extend(retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
        self.send_head(response);
    }

    /// Sends events of a stream, which begins with the first use and ends when `self` is dropped.
    pub fn send_events(&mut self, text: &str) {
        if self.events.is_none() {
            let (events, mut queue) = mpsc::unbounded_channel();
            let frames = stream::poll_fn(move |context| {
                queue.poll_recv(context).map(|bytes| bytes.map(|bytes| Ok(Frame::data(bytes))))
            });
            let mut response = Response::new(StreamBody::new(frames).boxed_unsync());
            let kind = HeaderValue::from_static("text/event-stream");
            response.headers_mut().insert(CONTENT_TYPE, kind);
            self.events = Some(events);
            self.send_head(response);
        }
        if let Some(events) = self.events.as_ref().filter(|_| !text.is_empty()) {
            events.send(Bytes::copy_from_slice(text.as_bytes())).ok();
        }
    }

    fn send_head(&mut self, response: Response) {
        if let Some(head) = self.head.take() {
            head.send(response).ok();
        }
    }
}
