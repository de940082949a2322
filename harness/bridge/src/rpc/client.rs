use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    sync::{mpsc, oneshot, watch},
};

use super::framing::{self, Encoding, MAX_MESSAGE_BYTES};
use crate::{Error, ErrorKind, Result};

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
type Calls = Result<HashMap<u64, Deliver>>;

/// Parses a result where it lies in the line, so that a large one is never copied.
type Deliver = Box<dyn FnOnce(Result<&RawValue>) + Send + Sync>;

#[derive(Serialize)]
struct Call<'a, P> {
    jsonrpc: &'static str,
    id: u64,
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
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let line = framing::encode(Call { jsonrpc: "2.0", id, method, params }, Encoding::Base64)?;
        if line.len() > MAX_MESSAGE_BYTES {
            return Err(framing::too_long(ErrorKind::Invalid));
        }
        let (sender, receiver) = oneshot::channel();
        let deliver: Deliver = Box::new(move |result| {
            let parse = |raw: &RawValue| {
                let json = raw.get();
                serde_json::from_str(json).map_err(|why| framing::malformed(json.as_bytes(), &why))
            };
            drop(sender.send(result.and_then(parse)));
        });
        if let Ok(slot) = self.outbox.reserve().await {
            edit(&self.calls, |calls| calls.insert(id, deliver));
            slot.send(line);
            if let Ok(result) = receiver.await {
                return result;
            }
        }
        Err(Error::new(ErrorKind::Closed, self.closed().await))
    }

    /// Waits for the stream to end, and says why it did.
    pub async fn closed(&self) -> Error {
        let mut calls = self.calls.subscribe();
        let ended = calls.wait_for(Result::is_err).await;
        let cause = ended.ok().and_then(|calls| calls.as_ref().err().cloned());
        cause.unwrap_or_else(|| Error::new(ErrorKind::Closed, "the stream ended"))
    }
}

/// Changes the open calls without waking those who wait for the end.
fn edit(
    calls: &watch::Sender<Calls>,
    change: impl FnOnce(&mut HashMap<u64, Deliver>) -> Option<Deliver>,
) -> Option<Deliver> {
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
    while let Some(line) = queued.recv().await {
        framing::write_line(&mut writer, &line).await?;
    }
    Err(Error::new(ErrorKind::Closed, "the stream was closed"))
}

async fn receive_all(
    reader: impl AsyncRead + Unpin,
    calls: &watch::Sender<Calls>,
) -> Result<Infallible> {
    let mut reader = BufReader::with_capacity(32 << 10, reader);
    loop {
        let line = framing::read_line(&mut reader).await?;
        let answer: Answer =
            serde_json::from_slice(&line).map_err(|cause| framing::malformed(&line, &cause))?;
        let deliver = edit(calls, |calls| calls.remove(&answer.id))
            .ok_or_else(|| Error::new(ErrorKind::Malformed, "an answer came to no call"))?;
        deliver(match answer.error {
            Some(failure) => Err(Error::from_code(failure.code, failure.message)),
            None => Ok(answer.result.unwrap_or(RawValue::NULL)),
        });
    }
}
