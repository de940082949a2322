use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use futures_util::{FutureExt, future::BoxFuture};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch},
};

use super::framing::{self, Encoding, MAX_MESSAGE_BYTES};
use crate::{Error, ErrorKind, Result};

/// Requests that are queued together leave in one write, up to this size.
const BATCH_BYTES: usize = 16 << 10;

/// Makes concurrent calls over one stream. A request is sent at most once.
///
/// The stream is closed when the last clone is dropped.
#[derive(Clone)]
pub struct Client {
    outbox: mpsc::Sender<Vec<u8>>,
    next_id: Arc<AtomicU64>,
    calls: watch::Sender<Calls>,
}

/// The calls that await an answer, or the reason that none will come.
type Calls = Result<HashMap<u64, Waiting>>;

struct Waiting {
    needs_room: bool,
    deliver: Deliver,
}

/// Parses a result where it lies in the line, so that a large one is never copied.
type Deliver = Box<dyn FnOnce(Result<&RawValue>, BufferPermit) + Send + Sync>;

type Answered<R> = oneshot::Receiver<Result<(R, BufferPermit)>>;

/// The memory that an answer to [`Client::call_within_room`] takes up, until this is dropped.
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
    pub async fn call<R>(&self, method: &str, params: impl Serialize) -> Result<R>
    where
        R: DeserializeOwned + Send + 'static,
    {
        self.begin(method, params).await?.await
    }

    /// Sends a call, and gives its result to wait for. Calls leave in the order that they are begun.
    pub async fn begin<R>(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Result<BoxFuture<'_, Result<R>>>
    where
        R: DeserializeOwned + Send + 'static,
    {
        let answer = self.send(method, params, false).await?;
        Ok(async { Ok(self.receive(answer).await?.0) }.boxed())
    }

    /// As [`Self::call`], for a result that may be kept waiting for long. While such results take
    /// up as much as the longest message, the next stays unread, and so does all that follows it.
    pub async fn call_within_room<R>(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Result<(R, BufferPermit)>
    where
        R: DeserializeOwned + Send + 'static,
    {
        self.receive(self.send(method, params, true).await?).await
    }

    /// Sends a call that is carried out and not answered.
    pub async fn notify(&self, method: &str, params: impl Serialize) -> Result<()> {
        match self.outbox.send(encode(None, method, params)?).await {
            Ok(()) => Ok(()),
            Err(_) => Err(Error::new(ErrorKind::Closed, self.closed().await)),
        }
    }

    async fn send<R: DeserializeOwned + Send + 'static>(
        &self,
        method: &str,
        params: impl Serialize,
        needs_room: bool,
    ) -> Result<Answered<R>> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let line = encode(Some(id), method, params)?;
        let (sender, receiver) = oneshot::channel();
        let deliver: Deliver = Box::new(move |result, room| {
            let parse = |raw: &RawValue| {
                let json = raw.get();
                serde_json::from_str(json).map_err(|why| framing::malformed(json.as_bytes(), &why))
            };
            drop(sender.send(result.and_then(parse).map(|result| (result, room))));
        });
        if let Ok(slot) = self.outbox.reserve().await {
            edit(&self.calls, |calls| calls.insert(id, Waiting { needs_room, deliver }));
            slot.send(line);
        }
        Ok(receiver)
    }

    async fn receive<R>(&self, answer: Answered<R>) -> Result<(R, BufferPermit)> {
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

/// Changes the open calls without waking those who wait for the end.
fn edit(
    calls: &watch::Sender<Calls>,
    change: impl FnOnce(&mut HashMap<u64, Waiting>) -> Option<Waiting>,
) -> Option<Waiting> {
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
    let room = Arc::new(Semaphore::new(MAX_MESSAGE_BYTES));
    loop {
        let line = framing::read_line(&mut reader).await?;
        if !line.ends_with(b"\n") {
            return Err(Error::new(ErrorKind::Closed, "the stream ended within a message"));
        }
        let answer: Answer =
            serde_json::from_slice(&line).map_err(|cause| framing::malformed(&line, &cause))?;
        let Waiting { needs_room, deliver } = edit(calls, |calls| calls.remove(&answer.id))
            .ok_or_else(|| Error::new(ErrorKind::Malformed, "an answer came to no call"))?;
        let bytes = match needs_room {
            true => room.clone().acquire_many_owned(line.len() as u32).await.ok(),
            false => None,
        };
        let result = match answer.error {
            Some(failure) => Err(Error::from_code(failure.code, failure.message)),
            None => Ok(answer.result.unwrap_or(RawValue::NULL)),
        };
        deliver(result, BufferPermit { _bytes: bytes });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt},
        time::timeout,
    };

    use super::*;

    /// A client whose peer answers every call with `result`.
    fn answered_with(result: String) -> Client {
        let (near, far) = tokio::io::duplex(1 << 20);
        let ((reader, writer), (calls, mut answers)) =
            (tokio::io::split(near), tokio::io::split(far));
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
    async fn answers_wait_unread_until_there_is_room() {
        let client = answered_with(format!("1{}", " ".repeat(MAX_MESSAGE_BYTES / 2)));
        let (_, room) = client.call_within_room::<u8>("first", ()).await.unwrap();
        let mut second = client.call_within_room::<u8>("second", ()).boxed();
        assert!(timeout(Duration::from_secs(2), &mut second).await.is_err());
        drop(room);
        assert_eq!(second.await.unwrap().0, 1);
    }

    #[tokio::test]
    async fn a_notification_expects_no_answer() {
        let client = answered_with("1".into());
        client.notify("first", ()).await.unwrap();
        assert_eq!(client.call::<u8>("second", ()).await, Ok(1));
    }
}
