//! The side of a connection that answers calls.

use std::borrow::Cow;

use futures_util::future::BoxFuture;
use futures_util::{TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::Mutex;

use super::framing::{self, Encoding};
use crate::{Error, ErrorKind, Result};

/// The methods that [`serve`] offers.
pub trait Service: Sync {
    /// Any method's result.
    type Reply: Serialize + Send;

    /// Parses a request and returns the future that handles it. The futures start in the order that
    /// their requests arrived.
    fn call(&self, method: &str, params: &RawValue) -> Result<BoxFuture<'_, Result<Self::Reply>>>;

    /// How to encode bytes in the next answer.
    fn encoding(&self) -> Encoding {
        Encoding::Base64
    }
}

#[derive(Deserialize)]
struct Call<'a> {
    /// Left unparsed until its size has been checked, since parsing an untagged enum buffers the
    /// whole value.
    #[serde(borrow)]
    id: Option<&'a RawValue>,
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

/// Answers requests, `concurrency` at a time, until the stream ends or a line is not a request. The
/// returned error says which happened. Calls still in flight are dropped.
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
        Ok(Some((start_call(service, &line)?, reader)))
    });
    let served = calls.try_for_each_concurrent(concurrency, |(id, work)| async move {
        let outcome = match async { work?.await }.await {
            Ok(reply) => Outcome::Result(reply),
            Err(error) => Outcome::Error { code: error.kind as i64, message: error.message },
        };
        if id.is_none() {
            return Ok(());
        }
        // Encoding under the lock keeps only one encoded answer in memory at a time.
        let mut writer = writer.lock().await;
        let line = framing::encode(Answer { jsonrpc: "2.0", id, outcome }, service.encoding())?;
        framing::write_line(&mut *writer, &line).await
    });
    served.await.err().unwrap_or_else(|| Error::new(ErrorKind::Closed, "the stream ended"))
}

type Work<'a, S> = Result<BoxFuture<'a, Result<<S as Service>::Reply>>>;

fn start_call<'a, S: Service>(service: &'a S, line: &[u8]) -> Result<(Option<Id>, Work<'a, S>)> {
    let malformed = |cause| framing::malformed(line, &cause);
    let call: Call = serde_json::from_slice(line).map_err(malformed)?;
    let too_long = || Error::new(ErrorKind::Malformed, "an id is over the limit of 256 bytes");
    let id = match call.id.map(RawValue::get) {
        // JSON can take six characters for one byte (`\u0001`), so this is only a rough check. The
        // exact one follows parsing.
        Some(json) if json.len() > 7 * 256 => return Err(too_long()),
        json => json.map(serde_json::from_str).transpose().map_err(malformed)?,
    };
    if matches!(&id, Some(Id::Text(id)) if id.len() > 256) {
        return Err(too_long());
    }
    let params = call.params.map_or_else(|| serde_json::from_str("{}"), Ok).map_err(malformed)?;
    Ok((id, service.call(&call.method, params)))
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[derive(Default)]
    struct Recorder(Mutex<Vec<String>>);

    impl Service for Recorder {
        type Reply = ();

        fn call(&self, method: &str, _: &RawValue) -> Result<BoxFuture<'_, Result<()>>> {
            self.0.lock().unwrap().push(method.to_owned());
            Ok(Box::pin(async { Ok(()) }))
        }
    }

    #[tokio::test]
    async fn nothing_after_a_malformed_line_is_begun() {
        let huge_id = format!(r#"{{"id":[{}0],"method":"huge"}}"#, "0,".repeat(1000));
        for (line, cause) in [("{garbage", "not a JSON-RPC message"), (&huge_id, "an id is over")] {
            let service = Recorder::default();
            let input = format!("{{\"method\":\"before\"}}\n{line}\n{{\"method\":\"finish\"}}\n");
            let ended = serve(input.as_bytes(), Vec::new(), 64, &service).await;
            assert!(ended.message.contains(cause), "{ended}");
            assert_eq!(*service.0.lock().unwrap(), ["before"]);
        }
    }
}
