//! Fuzzes the requests that an agent sends to drydock.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use drydock_bridge::rpc::{self, Encoding, Service};
use drydock_bridge::{Backend, Data, Error, ErrorKind, Finish, Initialize, Request, Result};
use futures_util::future::BoxFuture;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::support::{block_on, in_chunks, member, messages};

/// Checks that every answer is one line of JSON with its request's id, and that an operation
/// reaches the guest as the agent sent it.
///
/// The input's first byte is the chunk size, and its lowest two bits also choose how many requests
/// are served at once. The rest is the stream of requests.
pub fn check(input: &[u8]) {
    let [size, stream @ ..] = input else { return };
    let concurrency = usize::from(size % 4) + 1;
    let mut output = Vec::new();
    let (cause, served) = block_on(async {
        let (near, far) = tokio::io::duplex(1 << 16);
        let ((reader, writer), near) = (tokio::io::split(far), tokio::io::split(near));
        tokio::spawn(rpc::serve(reader, writer, 4, &Guest));
        let guest = rpc::Client::new(near.0, near.1);
        let host = Host { guest, served: 0.into(), base64: false.into() };
        let reader = in_chunks(stream, *size, async {});
        (rpc::serve(reader, &mut output, concurrency, &host).await, host.served.into_inner())
    });
    assert!(matches!(cause.kind, ErrorKind::Closed | ErrorKind::Malformed), "{cause}");
    assert!(cause.message.len() < 2000, "a cause is short: {cause}");

    let Some(requests) = messages(stream) else { return };
    assert!(served <= requests.len(), "only JSON objects are served");
    let id = |request| serde_json::from_str(member(request, "id")).unwrap_or_default();
    let mut unanswered: Vec<Value> = requests.iter().take(served).map(id).collect();
    for line in str::from_utf8(&output).expect("answers are UTF-8").split_inclusive('\n') {
        let answer: Value = serde_json::from_str(line).expect("an answer is a line of JSON");
        assert!(line.ends_with('\n') && answer["jsonrpc"] == "2.0" && !answer["id"].is_null());
        let position = match (answer.get("result"), answer.get("error")) {
            (Some(result), None) => result[0].as_u64().map(|position| position as usize),
            (None, Some(error)) => error["message"].as_str().and_then(|it| it.parse().ok()),
            _ => None,
        };
        assert_eq!(answer["id"], unanswered[position.expect("a result or an error")].take());
    }
    // Only the requests that were running when the stream ended may be left unanswered.
    assert!(unanswered.iter().filter(|id| !id.is_null()).count() < concurrency);
}

/// Stands in for drydock, and parses every method's parameters. Each result or error holds the
/// position of its request, so that `check` can match answers to requests.
struct Host {
    guest: rpc::Client,
    served: AtomicUsize,
    base64: AtomicBool,
}

impl Host {
    fn read(&self, method: &str, params: &RawValue) -> Result<Option<Request>> {
        match method {
            "initialize" => {
                self.base64.store(rpc::params::<Initialize>(method, params)?.base64, Relaxed);
            }
            "finish" => {
                // drydock parses `finish` this way too, and also refuses serde_json's reserved key.
                let fields = drydock_gateway::json::parse(params.get().as_bytes()).ok();
                let fields = fields.filter(|it| !it.to_string().contains("$serde_json::"));
                let finish = fields.and_then(|it| serde_json::from_value::<Finish>(it).ok());
                assert!(finish.and_then(|finish| finish.cost_usd).is_none_or(f64::is_finite));
            }
            _ => return Request::parse(method, params).map(Some),
        }
        Ok(None)
    }
}

impl Service for Host {
    type Reply = (usize, Data);

    fn call(&self, method: &str, params: &RawValue) -> Result<BoxFuture<'_, Result<Self::Reply>>> {
        let position = self.served.fetch_add(1, Relaxed);
        let request = self.read(method, params).map_err(|error| {
            assert!(error.message.len() < 2500, "an error is short: {error}");
            Error::new(error.kind, position)
        })?;
        let echo = Data::from([params.get().as_bytes(), b"\n\xFF"].concat());
        Ok(Box::pin(async move {
            if let Some(request) = request {
                let sent = format!("{request:?}");
                assert_eq!(
                    self.guest.request(request).await.err().map(|it| it.message),
                    Some(sent)
                );
            }
            Ok((position, echo))
        }))
    }

    fn encoding(&self) -> Encoding {
        if self.base64.load(Relaxed) { Encoding::Base64 } else { Encoding::Text }
    }
}

/// Runs nothing, and refuses each request with a description of it.
struct Guest;

impl Service for Guest {
    type Reply = ();

    fn call(&self, method: &str, params: &RawValue) -> Result<BoxFuture<'_, Result<()>>> {
        Err(Error::new(ErrorKind::Io, format_args!("{:?}", Request::parse(method, params)?)))
    }
}
