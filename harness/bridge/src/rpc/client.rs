//! The side of a connection that makes calls.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

use super::framing::{self, Encoding, MAX_MESSAGE_BYTES};
use crate::{Error, ErrorKind, Result};

/// Queued requests are joined into one write until it reaches this size.
const BATCH_BYTES: usize = 16 << 10;

/// A type that a call's result can be parsed into, by the task that reads the stream.
pub trait CallResult: DeserializeOwned + Send + 'static {}

impl<R: DeserializeOwned + Send + 'static> CallResult for R {}

/// Makes concurrent calls over one stream. A request is sent at most once.
///
/// The stream is closed when the last clone is dropped.
#[derive(Clone)]
pub struct Client {
    outbox: mpsc::Sender<Vec<u8>>,
    next_id: Arc<AtomicU64>,
    calls: watch::Sender<Calls>,
}

/// The calls that await an answer, by id. Once the stream has ended, the error that ended it.
type Calls = Result<HashMap<u64, PendingCall>>;

struct PendingCall {
    needs_permit: bool,
    deliver: Deliver,
}

/// Parses a result and hands it to the caller. It borrows from the line that was read, so a large
/// result's JSON is never copied.
type Deliver = Box<dyn FnOnce(Result<&RawValue>, BufferPermit) + Send + Sync>;

type AnswerReceiver<R> = oneshot::Receiver<Result<(R, BufferPermit)>>;

/// Counts an answer from [`Client::relay`] against the client's memory budget until it is dropped.
pub struct BufferPermit {
    _bytes: Option<OwnedSemaphorePermit>,
}

#[derive(Serialize)]
struct Call<'a, P> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    method: &'a str,
    params: P,
}

#[derive(Deserialize)]
struct Answer<'a> {
    id: u64,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<Failure>,
}

#[derive(Deserialize)]
struct Failure {
    code: i64,
    message: String,
}

impl Client {
    /// Starts a task that serves the stream.
    pub fn new(
        reader: impl AsyncRead + Send + Unpin + 'static,
        writer: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        let (outbox, queued) = mpsc::channel(16);
        let calls = watch::Sender::new(Ok(HashMap::new()));
        let client = Self { outbox, next_id: Arc::default(), calls: calls.clone() };
        tokio::spawn(async move {
            let Err(cause) = tokio::select! {
                ended = send_all(writer, queued) => ended,
                ended = receive_all(reader, &calls) => ended,
            };
            drop(calls.send_replace(Err(cause)));
        });
        client
    }

    /// Calls `method` and waits for its result. Dropping the future does not cancel the call.
    pub async fn call<R: CallResult>(&self, method: &str, params: impl Serialize) -> Result<R> {
        self.begin(method, params).await?.await
    }

    /// Sends a call, and returns a future for its result. Calls are sent in the order that they
    /// begin.
    pub async fn begin<R: CallResult>(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Result<BoxFuture<'_, Result<R>>> {
        let answer = self.send(method, params, false).await?;
        Ok(async { Ok(self.receive(answer).await?.0) }.boxed())
    }

    /// Like [`Self::call`], for a result that the caller may hold for a long time. Such results
    /// share a budget of [`MAX_MESSAGE_BYTES`]. If the next one does not fit, the client stops
    /// reading the stream until enough permits are dropped.
    pub(crate) async fn call_buffered<R: CallResult>(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Result<(R, BufferPermit)> {
        self.receive(self.send(method, params, true).await?).await
    }

    /// Sends a notification: a call that the peer carries out but does not answer.
    pub async fn notify(&self, method: &str, params: impl Serialize) -> Result<()> {
        match self.outbox.send(encode(None, method, params)?).await {
            Ok(()) => Ok(()),
            Err(_) => Err(Error::new(ErrorKind::Closed, self.closed().await)),
        }
    }

    async fn send<R: CallResult>(
        &self,
        method: &str,
        params: impl Serialize,
        needs_permit: bool,
    ) -> Result<AnswerReceiver<R>> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let line = encode(Some(id), method, params)?;
        let (sender, receiver) = oneshot::channel();
        let deliver: Deliver = Box::new(move |result, permit| {
            let result = result.map(RawValue::get).and_then(|json| {
                serde_json::from_str(json).map_err(|why| framing::malformed(json.as_bytes(), &why))
            });
            drop(sender.send(result.map(|result| (result, permit))));
        });
        if let Ok(slot) = self.outbox.reserve().await {
            let call = PendingCall { needs_permit, deliver };
            update_calls(&self.calls, |calls| calls.insert(id, call));
            slot.send(line);
        }
        Ok(receiver)
    }

    async fn receive<R>(&self, answer: AnswerReceiver<R>) -> Result<(R, BufferPermit)> {
        match answer.await {
            Ok(result) => result,
            Err(_) => Err(Error::new(ErrorKind::Closed, self.closed().await)),
        }
    }

    /// Waits for the stream to end, and says why it did.
    pub async fn closed(&self) -> Error {
        let mut calls = self.calls.subscribe();
        let ended = calls.wait_for(Result::is_err).await;
        let cause = ended.ok().and_then(|calls| calls.as_ref().err().cloned());
        cause.unwrap_or_else(|| Error::new(ErrorKind::Closed, "the stream ended"))
    }
}

fn encode(id: Option<u64>, method: &str, params: impl Serialize) -> Result<Vec<u8>> {
    let line = framing::encode(Call { jsonrpc: "2.0", id, method, params }, Encoding::Base64)?;
    if line.len() > MAX_MESSAGE_BYTES {
        return Err(framing::too_long(ErrorKind::Invalid));
    }
    Ok(line)
}

/// Changes the pending calls without waking the tasks that wait in [`Client::closed`].
fn update_calls(
    calls: &watch::Sender<Calls>,
    change: impl FnOnce(&mut HashMap<u64, PendingCall>) -> Option<PendingCall>,
) -> Option<PendingCall> {
    let mut taken = None;
    calls.send_if_modified(|calls| {
        taken = calls.as_mut().ok().and_then(change);
        false
    });
    taken
}

async fn send_all(
    mut writer: impl AsyncWrite + Unpin,
    mut queued: mpsc::Receiver<Vec<u8>>,
) -> Result<Infallible> {
    while let Some(mut lines) = queued.recv().await {
        while lines.len() < BATCH_BYTES
            && let Ok(next) = queued.try_recv()
        {
            lines.extend(next);
        }
        framing::write_line(&mut writer, &lines).await?;
    }
    Err(Error::new(ErrorKind::Closed, "the stream was closed"))
}

async fn receive_all(
    reader: impl AsyncRead + Unpin,
    calls: &watch::Sender<Calls>,
) -> Result<Infallible> {
    let mut reader = BufReader::with_capacity(32 << 10, reader);
    let budget = Arc::new(Semaphore::new(MAX_MESSAGE_BYTES));
    loop {
        let line = framing::read_line(&mut reader).await?;
        if !line.ends_with(b"\n") {
            return Err(Error::new(ErrorKind::Closed, "the stream ended within a message"));
        }
        let answer: Answer =
            serde_json::from_slice(&line).map_err(|cause| framing::malformed(&line, &cause))?;
        let call = update_calls(calls, |calls| calls.remove(&answer.id))
            .ok_or_else(|| Error::new(ErrorKind::Malformed, "an answer came to no call"))?;
        let mut permit = BufferPermit { _bytes: None };
        if call.needs_permit {
            permit._bytes = budget.clone().acquire_many_owned(line.len() as u32).await.ok();
        }
        let result = match answer.error {
            Some(failure) => Err(Error::from_code(failure.code, failure.message)),
            None => Ok(answer.result.unwrap_or(RawValue::NULL)),
        };
        (call.deliver)(result, permit);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
    use tokio::time::timeout;

    use super::*;

    /// A client whose peer answers every call with `result`.
    fn answered_with(result: String) -> Client {
        let (near, far) = tokio::io::duplex(1 << 20);
        let (reader, writer) = tokio::io::split(near);
        let (calls, mut answers) = tokio::io::split(far);
        tokio::spawn(async move {
            let mut calls = BufReader::new(calls).lines();
            while let Ok(Some(call)) = calls.next_line().await {
                let id = &serde_json::from_str::<serde_json::Value>(&call).unwrap()["id"];
                if !id.is_null() {
                    let answer = format!("{{\"id\":{id},\"result\":{result}}}\n");
                    answers.write_all(answer.as_bytes()).await.unwrap();
                }
            }
        });
        Client::new(reader, writer)
    }

    #[tokio::test]
    async fn answers_wait_unread_until_a_permit_is_free() {
        let client = answered_with(format!("1{}", " ".repeat(MAX_MESSAGE_BYTES / 2)));
        let (_, permit) = client.call_buffered::<u8>("first", ()).await.unwrap();
        let mut second = client.call_buffered::<u8>("second", ()).boxed();
        assert!(timeout(Duration::from_secs(2), &mut second).await.is_err());
        drop(permit);
        assert_eq!(second.await.unwrap().0, 1);
    }

    #[tokio::test]
    async fn a_notification_expects_no_answer() {
        let client = answered_with("1".into());
        client.notify("first", ()).await.unwrap();
        assert_eq!(client.call::<u8>("second", ()).await, Ok(1));
    }
}
