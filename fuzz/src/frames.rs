//! Fuzzes the answers that a container sends to drydock.

use std::pin::pin;

use drydock_bridge::{
    Environment, ErrorKind, Exec, Find, FindLine, Grep, Operation, ReadFile, Spawn, Stat, Walk,
    Write, rpc,
};
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::oneshot;

use crate::download;
use crate::support::{Message, block_on, in_chunks, member, messages};

/// Checks that every call ends, and that none gets another call's answer.
///
/// The input is a byte for the chunk size, and then the stream of answers. If it starts with `#`,
/// the rest is a listing for the download check instead.
pub fn check(input: &[u8]) {
    match input {
        [] => {}
        [b'#', listing @ ..] => download::check(listing),
        [size, stream @ ..] => block_on(answer_calls(stream, *size)),
    }
}

async fn answer_calls(stream: &[u8], size: u8) {
    let Some(messages) = messages(stream) else { return };
    let (start, started) = oneshot::channel::<()>();
    let client = rpc::Client::new(in_chunks(stream, size, started), tokio::io::sink());
    let environment = &Environment::new(client.clone());
    // Calls are numbered from 0, in the order that they are first polled.
    let answer = |id: &str| messages.iter().find(|message| member(message, "id") == id);
    let mut calls = pin!(join_all([
        call(environment, Exec::default(), answer("0")),
        call(environment, Exec::default(), answer("1")),
        call(environment, Spawn::default(), answer("2")),
        call(environment, Write::default(), answer("3")),
        call(environment, Stat::default(), answer("4")),
        call(environment, ReadFile::default(), answer("5")),
        call(environment, Walk::default(), answer("6")),
        call(environment, Grep::default(), answer("7")),
        call(environment, Find::default(), answer("8")),
        call(environment, FindLine::default(), answer("9")),
    ]));
    assert!(calls.as_mut().now_or_never().is_none(), "the calls wait for their answers");
    drop(start);
    calls.await;
    let cause = client.closed().await;
    assert!(cause.message.len() < 2000, "a cause is short: {cause}");
    let late = environment.call(Exec::default()).await;
    assert_eq!(late.map(drop).map_err(|error| error.kind), Err(ErrorKind::Closed));
}

/// Makes a call, and compares its outcome with `answer`, the first message with its id.
fn call<'a, O>(
    environment: &'a Environment,
    operation: O,
    answer: Option<&'a Message>,
) -> LocalBoxFuture<'a, ()>
where
    O: Operation<Output: Serialize + DeserializeOwned> + 'a,
{
    let json = |output: O::Output| serde_json::to_string(&output).expect("a reply is JSON");
    Box::pin(async move {
        let outcome = environment.call(operation).await;
        if outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Closed) {
            return;
        }
        let answer = answer.expect("a call that was not answered ends as closed");
        let result = serde_json::from_str(member(answer, "result")).ok().map(json);
        match (outcome, member(answer, "error")) {
            (Ok(output), error) => assert_eq!((Some(json(output)), error), (result, "null")),
            (Err(error), "null") => assert_eq!((error.kind, result), (ErrorKind::Malformed, None)),
            (Err(error), sent) => {
                assert_ne!(error.kind, ErrorKind::Own, "a container cannot blame the host");
                if let Ok(Value::Object(sent)) = serde_json::from_str(sent) {
                    assert_eq!(sent["message"], error.message);
                }
            }
        }
    })
}
