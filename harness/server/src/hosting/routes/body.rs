//! Reads a request's body, within a size and a time.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use crate::hosting::error::{Answer, Refusal};

const MAX_JSON_BYTES: u64 = 16 << 10;
/// The longest pause within a body.
const MAX_PAUSE: Duration = Duration::from_secs(20);
/// Beyond one such pause, a body must come at least this fast.
const MIN_BYTES_PER_SECOND: f64 = 16_000.0;

pub struct LimitedBody {
    chunks: BodyDataStream,
    limit: u64,
    received: u64,
    began: Instant,
}

impl LimitedBody {
    /// A body that says that it is too large is refused before any of it is read.
    pub fn new(body: Body, limit: u64) -> Answer<Self> {
        if body.size_hint().lower() > limit {
            return Err(Refusal::too_large(limit));
        }
        Ok(Self { chunks: body.into_data_stream(), limit, received: 0, began: Instant::now() })
    }

    pub async fn next_chunk(&mut self) -> Answer<Option<Bytes>> {
        let earned = Duration::from_secs_f64(self.received as f64 / MIN_BYTES_PER_SECOND);
        let deadline = (self.began + earned).min(Instant::now()) + MAX_PAUSE;
        let chunk = timeout_at(deadline, self.chunks.next()).await.or(Err(Refusal::too_slow()))?;
        let chunk =
            chunk.transpose().or(Err(Refusal::invalid("the request's body is cut short")))?;
        self.received += chunk.as_ref().map_or(0, Bytes::len) as u64;
        if self.received > self.limit { Err(Refusal::too_large(self.limit)) } else { Ok(chunk) }
    }
}

pub async fn json<T: DeserializeOwned>(body: Body) -> Answer<T> {
    let mut body = LimitedBody::new(body, MAX_JSON_BYTES)?;
    let mut bytes = Vec::new();
    while let Some(chunk) = body.next_chunk().await? {
        bytes.extend(chunk);
    }
    // serde would also fill a struct from an array.
    let object = serde_json::from_slice(&bytes).map(serde_json::Value::Object);
    let value = object.and_then(serde_json::from_value);
    value.map_err(|error| Refusal::invalid(format!("the request's body is wrong: {error}")))
}
