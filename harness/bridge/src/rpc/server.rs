use std::borrow::Cow;

use futures_util::{TryStreamExt, future::BoxFuture, stream};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    sync::Mutex,
};

use super::framing::{self, Encoding};
use crate::{Error, ErrorKind, Result};

/// The methods that [`serve`] offers.
pub trait Service: Sync {
    /// Any method's result.
    type Reply: Serialize + Send;

    /// Reads a request. The work it returns starts in the order that requests came.
    fn call(&self, method: &str, params: &RawValue) -> Result<BoxFuture<'_, Result<Self::Reply>>>;

    /// How to spell bytes in the next answer.
    fn encoding(&self) -> Encoding {
        Encoding::Base64
    }
}

#[derive(Deserialize)]
struct Call<'a> {
    id: Option<Id>,
    #[serde(borrow)]
    method: Cow<'a, str>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Id {
    Number(serde_json::Number),
    Text(String),
}

#[derive(Serialize)]
struct Answer<R> {
    jsonrpc: &'static str,
    id: Option<Id>,
    #[serde(flatten)]
    outcome: Outcome<R>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome<R> {
    Result(R),
    Error { code: i64, message: String },
}

/// Answers requests, `concurrency` at a time, until the stream ends or carries something that is
/// not a request. Returns which; work in flight is dropped.
pub async fn serve<S: Service>(
    reader: impl AsyncRead + Send + Unpin,
    writer: impl AsyncWrite + Send + Unpin,
    concurrency: usize,
    service: &S,
) -> Error {
    let writer = &Mutex::new(writer);
    let reader = BufReader::with_capacity(32 << 10, reader);
    let calls = stream::try_unfold(reader, |mut reader| async move {
        let line = framing::read_line(&mut reader).await?;
        Ok(Some((line, reader)))
    });
    let served = calls.try_for_each_concurrent(concurrency, |line| {
        let begun = begin(service, &line);
        async move {
            let (id, work) = begun?;
            let outcome = match async { work?.await }.await {
                Ok(reply) => Outcome::Result(reply),
                Err(error) => Outcome::Error { code: error.kind as i64, message: error.message },
            };
            if id.is_none() {
                return Ok(());
            }
            // Encoding under the lock keeps one encoded answer in memory at a time.
            let mut writer = writer.lock().await;
            let line = framing::encode(Answer { jsonrpc: "2.0", id, outcome }, service.encoding())?;
            framing::write_line(&mut *writer, &line).await
        }
    });
    served.await.err().unwrap_or_else(|| Error::new(ErrorKind::Closed, "the stream ended"))
}

type Work<'a, S> = Result<BoxFuture<'a, Result<<S as Service>::Reply>>>;

fn begin<'a, S: Service>(service: &'a S, line: &[u8]) -> Result<(Option<Id>, Work<'a, S>)> {
    let malformed = |cause| framing::malformed(line, &cause);
    let call: Call = serde_json::from_slice(line).map_err(malformed)?;
    if matches!(&call.id, Some(Id::Text(id)) if id.len() > 256) {
        return Err(Error::new(ErrorKind::Malformed, "an id is over the limit of 256 bytes"));
    }
    let params = call.params.map_or_else(|| serde_json::from_str("{}"), Ok).map_err(malformed)?;
    Ok((call.id, service.call(&call.method, params)))
}
