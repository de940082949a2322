//! A scripted provider and an agent, both on loopback, with a gateway session between them.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tracing::Instrument;

use crate::format::Format;
pub(crate) use crate::format::{CHAT, GEMINI, MESSAGES, RESPONSES};
use crate::{Gateway, GatewaySession, Metered, check_model};
use drydock_core::ReplayMatch;
use drydock_core::transcript::MODEL_CALLS_FILE;
use drydock_core::{Cause, ModelConfig, Usage};

pub const KEY: &str = "sk-real/key+0123456789";

/// How long the gateway retries a call.
pub const RETRY_TIMEOUT: Duration = Duration::from_millis(500);

/// The same answer from a llama.cpp server in each format, whole and streamed.
pub const SAMPLES: [(&Format, &str, &str); 3] = [
    (CHAT, CHAT_BODY, CHAT_STREAM),
    (RESPONSES, include_str!("samples/responses.json"), include_str!("samples/responses.sse")),
    (MESSAGES, include_str!("samples/messages.json"), include_str!("samples/messages.sse")),
];
pub const CHAT_BODY: &str = include_str!("samples/chat.json");
pub const CHAT_STREAM: &str = include_str!("samples/chat.sse");
pub const GEMINI_BODY: &str = include_str!("samples/gemini.json");
pub const GEMINI_STREAM: &str = include_str!("samples/gemini.sse");

/// What each of the samples used.
pub const USED: Usage = Usage {
    calls: 1,
    input_tokens: 193,
    cached_tokens: 192,
    output_tokens: 31,
    cost_usd: None,
    cost_source: None,
};

/// A step of a provider's reply. After the last one it hangs up.
pub enum Step {
    Write(String),
    /// Waits for [`Provider::proceed`].
    Wait,
}

pub fn reply(status: u16, body: &str) -> Vec<Step> {
    reply_with(status, "", body)
}

pub fn reply_with(status: u16, headers: &str, body: &str) -> Vec<Step> {
    vec![Step::Write(format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}\r\n{body}"))]
}

pub fn stream(events: &str) -> Vec<Step> {
    reply_with(200, "content-type: text/event-stream\r\n", events)
}

/// The first `events` events of the chat sample, and the rest.
pub fn split_stream(events: usize) -> (&'static str, &'static str) {
    CHAT_STREAM.split_at(CHAT_STREAM.split_inclusive("\n\n").take(events).map(str::len).sum())
}

/// A stream that waits after its first `events` events.
pub fn paused_stream(events: usize) -> Vec<Step> {
    let (first, rest) = split_stream(events);
    stream(first).into_iter().chain([Step::Wait, Step::Write(rest.into())]).collect()
}

/// A request as the provider got it.
#[derive(Clone)]
pub struct Received {
    pub head: String,
    pub body: String,
}

impl Received {
    pub fn is_control(&self) -> bool {
        self.body.contains("a test of the connection")
    }

    /// The method and the path, such as `GET /v1/models`.
    pub fn target(&self) -> &str {
        self.head.split(" HTTP/").next().unwrap()
    }
}

pub struct Provider {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
    gate: Arc<Semaphore>,
}

impl Provider {
    pub async fn start(script: impl Fn(&Received) -> Vec<Step> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let provider = Self { url, received: Arc::default(), gate: Arc::new(Semaphore::new(0)) };
        let (received, gate) = (provider.received.clone(), provider.gate.clone());
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                let request = read_request(&mut socket).await;
                let (steps, gate) = (script(&request), gate.clone());
                received.lock().unwrap().push(request);
                tokio::spawn(async move {
                    for step in steps {
                        match step {
                            Step::Write(text) => drop(socket.write_all(text.as_bytes()).await),
                            Step::Wait => drop(gate.acquire().await),
                        }
                    }
                });
            }
        });
        provider
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    pub fn controls(&self) -> Vec<Received> {
        self.received().into_iter().filter(Received::is_control).collect()
    }

    pub async fn until_received(&self, requests: usize) {
        while self.received().len() < requests {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// Ends every [`Step::Wait`], now and later.
    pub fn proceed(&self) {
        self.gate.close();
    }

    /// A model at this provider, with more lines of a `[model]` table.
    pub fn config(&self, more: &str) -> ModelConfig {
        toml::from_str(&format!(
            "name = 'm'\nbase_url = '{}'\napi_key_name = 'K'\n{more}",
            self.url
        ))
        .unwrap()
    }

    pub fn gateway(&self, more: &str) -> Gateway {
        self.standing_in_for(self.config(more))
    }

    /// A gateway for `config`, whose requests come here and not to the address in it.
    pub fn standing_in_for(&self, config: ModelConfig) -> Gateway {
        let base = self.url.parse::<reqwest::Url>().unwrap();
        let budget = crate::Budget::new(config.job_cost_limit_usd, 0.0);
        Gateway::at(base, config, &|_| Some(KEY.into()), budget, RETRY_TIMEOUT).unwrap()
    }

    /// An agent whose model is at a hosted provider, as `-m` names it, for which this stands in.
    pub async fn hosted_agent(&self, model: &str, more: &str) -> Agent {
        Agent::start(&self.standing_in_for(resolve(model, more).unwrap()), None).await
    }

    pub async fn agent(&self, more: &str) -> Agent {
        Agent::start(&self.gateway(more), None).await
    }
}

async fn read_request(socket: &mut TcpStream) -> Received {
    let (mut socket, mut head) = (BufReader::new(socket), String::new());
    while socket.read_line(&mut head).await.unwrap() > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    socket.read_exact(&mut body).await.unwrap();
    Received { head, body: String::from_utf8(body).unwrap() }
}

/// The agent's end of a trial.
pub struct Agent {
    pub session: GatewaySession,
    pub dir: TempDir,
    pub url: String,
    pub token: String,
    pub client: reqwest::Client,
}

impl Agent {
    pub async fn start(gateway: &Gateway, replay_from: Option<PathBuf>) -> Self {
        Self::replaying(gateway, replay_from.map(|path| (path, ReplayMatch::Exact))).await
    }

    pub async fn replaying(gateway: &Gateway, record: Option<(PathBuf, ReplayMatch)>) -> Self {
        let dir = TempDir::new().unwrap();
        let session =
            gateway.open(dir.path().join(MODEL_CALLS_FILE), record, Duration::ZERO).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let variables = session.variables(listener.local_addr().unwrap().port());
        let served = session.clone();
        let accept = async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(served.clone().serve(socket).in_current_span());
            }
        };
        tokio::spawn(accept.in_current_span());
        let [url, token] = ["ANTHROPIC_BASE_URL", "OPENAI_API_KEY"].map(|it| variables[it].clone());
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        Self { session, dir, url, token, client: client.build().unwrap() }
    }

    pub fn post(&self, path: &str, body: impl ToString) -> reqwest::RequestBuilder {
        let request = self.client.post(format!("{}{path}", self.url));
        request.bearer_auth(&self.token).body(body.to_string())
    }

    /// The status and body of the reply to a call.
    pub async fn call(&self, format: &Format, body: impl ToString) -> (u16, String) {
        let response = self.post(&format!("/v1{}", format.path), body).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// The JSON at `path`.
    pub async fn get(&self, path: &str) -> Value {
        let request = self.client.get(format!("{}{path}", self.url)).bearer_auth(&self.token);
        parse(&request.send().await.unwrap().text().await.unwrap())
    }

    /// Makes a call that must be answered, and returns the body that `provider` got.
    pub async fn forwarded(&self, provider: &Provider, format: &Format, body: Value) -> Value {
        let (status, reply) = self.call(format, body).await;
        assert_eq!(status, 200, "{reply}");
        parse(&provider.received().pop().unwrap().body)
    }

    pub async fn chat(&self, text: &str) -> (u16, String) {
        self.call(CHAT, json!({"messages": [user(text)]})).await
    }

    /// Starts a streamed chat that asks for its usage.
    pub async fn open_stream(&self) -> reqwest::Response {
        let body =
            json!({"messages": [], "stream": true, "stream_options": {"include_usage": true}});
        self.post("/v1/chat/completions", body).send().await.unwrap()
    }

    /// Does what a trial does once its agent has stopped.
    pub async fn stop(&self) -> Metered {
        self.session.close().await;
        self.session.judge().await
    }

    pub fn record_path(&self) -> PathBuf {
        self.dir.path().join(MODEL_CALLS_FILE)
    }

    pub fn record(&self) -> String {
        fs_err::read_to_string(self.record_path()).unwrap()
    }
}

/// An agent whose calls are answered from the record of `recorded`.
pub async fn replay_of(provider: &Provider, recorded: &Agent) -> Agent {
    Agent::start(&Gateway::replaying(provider.config("")), Some(recorded.record_path())).await
}

pub fn cause(metered: &Metered) -> Option<Cause> {
    metered.failure.as_ref().map(|failure| failure.cause)
}

pub fn error(status: u16, message: &str) -> Vec<Step> {
    reply(status, &json!({"error": {"message": message}}).to_string())
}

pub fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

pub fn parse(body: &str) -> Value {
    serde_json::from_str(body).unwrap()
}

/// The checked configuration for `-m MODEL`, given as `MODEL` or as `MODEL BASE_URL`, and for more
/// `lines` of a `[model]` table.
pub fn resolve(model: &str, lines: &str) -> anyhow::Result<ModelConfig> {
    let mut words = model.split(' ');
    let named = ModelConfig::named(words.next().unwrap(), words.next().map(Into::into))?;
    let config: ModelConfig = toml::from_str(&(toml::to_string(&named)? + lines))?;
    check_model(&config)?;
    Ok(config)
}

/// Makes a property test try the same cases in every run.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
