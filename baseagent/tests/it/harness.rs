//! drydock's side of the bridge.

use std::sync::OnceLock;

use drydock_bridge::{Backend, Local, Reply, Request, Result, rpc};
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub struct Harness {
    pub handshake: Value,
    pub local: Local,
    /// Gives the current deadline.
    pub deadline: Box<dyn Fn() -> f64 + Send + Sync>,
    pub finish: OnceLock<Value>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Either {
    Session(Value),
    Environment(Reply),
}

impl rpc::Service for Harness {
    type Reply = Either;

    fn call(&self, method: &str, params: &RawValue) -> Result<BoxFuture<'_, Result<Either>>> {
        let reply = match method {
            "initialize" => self.handshake.clone(),
            "start" => json!({"instruction": "Look.", "deadline": (self.deadline)()}),
            "finish" => {
                self.finish.set(rpc::params(method, params)?).unwrap();
                Value::Null
            }
            _ => {
                let reply = self.local.request(Request::parse(method, params)?);
                return Ok(Box::pin(async { reply.await.map(Either::Environment) }));
            }
        };
        Ok(Box::pin(async { Ok(Either::Session(reply)) }))
    }
}
