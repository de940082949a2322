//! A scripted model on loopback HTTP, which can send anything. It ignores `stream`.
//!
//! The tests of each provider's rules are in `harness/strict-provider`. A fork has no copy of that
//! crate, so baseagent's manifest cannot name it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

pub struct Request {
    /// The request line and the headers.
    pub head: String,
    pub text: String,
    pub body: Value,
    pub arrived: Instant,
    pub answered: Instant,
}

impl Request {
    pub fn messages(&self) -> &[Value] {
        self.body.get("input").unwrap_or(&self.body["messages"]).as_array().unwrap()
    }
}

#[derive(Clone)]
pub enum Answer {
    Say(&'static str),
    Call(Vec<(&'static str, Value)>),
    /// A status, more headers and a body.
    Raw(u16, &'static str, String),
    /// Gives the answer after so many seconds.
    Late(f64, Box<Answer>),
}

impl Answer {
    pub fn shell(command: &str) -> Self {
        Self::Call(vec![("shell_command", json!({"command": command}))])
    }

    pub fn json(body: Value) -> Self {
        Self::Raw(200, "", body.to_string())
    }

    fn render(self, number: usize, path: &str) -> (u16, &'static str, String) {
        let (text, calls) = match self {
            Self::Say(text) => (text, Vec::new()),
            Self::Call(calls) => ("", calls),
            Self::Raw(status, headers, body) => return (status, headers, body),
            Self::Late(_, answer) => return answer.render(number, path),
        };
        let calls = calls.into_iter().enumerate().map(|(index, (name, input))| {
            let id = format!("id{number}_{index}");
            let arguments = input.to_string();
            match path {
                "messages" => json!({"type": "tool_use", "id": id, "name": name, "input": input}),
                "responses" => json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}),
                _ => json!({"id": id, "function": {"name": name, "arguments": arguments}}),
            }
        });
        let body = match path {
            "messages" => {
                let content: Value =
                    [json!({"type": "text", "text": text})].into_iter().chain(calls).collect();
                let usage =
                    json!({"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 10});
                json!({"content": content, "stop_reason": "end_turn", "usage": usage})
            }
            "responses" => {
                let content = json!([{"type": "output_text", "text": text}]);
                let message = json!({"type": "message", "role": "assistant", "content": content});
                let usage = json!({"input_tokens": 100, "input_tokens_details": {"cached_tokens": 40}, "output_tokens": 10});
                let output: Value = [message].into_iter().chain(calls).collect();
                json!({"output": output, "usage": usage})
            }
            _ => {
                let message = json!({"content": text, "tool_calls": calls.collect::<Value>()});
                let usage = json!({"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 40}, "completion_tokens": 10});
                json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})
            }
        };
        (200, "", body.to_string())
    }
}

pub struct ModelServer {
    pub root: String,
    /// The requests for a reply.
    pub requests: Arc<Mutex<Vec<Request>>>,
    /// What a `GET` of each path gives. Any other is not found.
    pub pages: Arc<Mutex<Value>>,
}

impl ModelServer {
    /// Gives `answers` in order, and the last of them from then on.
    pub async fn scripted(answers: Vec<Answer>) -> Self {
        let mut next = (0..answers.len()).chain(std::iter::repeat(answers.len() - 1));
        Self::start(move |_| answers[next.next().unwrap()].clone()).await
    }

    pub async fn start(mut script: impl FnMut(&Request) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let root = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let record = requests.clone();
        let pages = Arc::<Mutex<Value>>::default();
        let served = pages.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let mut stream = BufReader::new(stream);
                while let Some(request) = receive(&mut stream).await {
                    let path = request.head.split(' ').nth(1).unwrap().to_owned();
                    let is_lookup = request.head.starts_with("GET");
                    let answer = match served.lock().unwrap().get(&path) {
                        Some(page) => Answer::json(page.clone()),
                        None if is_lookup => Answer::Raw(404, "", String::new()),
                        None => match violated_rule(&request.body) {
                            Some(violated_rule) => Answer::Raw(400, "", violated_rule.into()),
                            None => script(&request),
                        },
                    };
                    let number = record.lock().unwrap().len();
                    let delay = if let Answer::Late(seconds, _) = answer { seconds } else { 0.0 };
                    let (status, headers, body) =
                        answer.render(number, path.rsplit('/').next().unwrap());
                    if !is_lookup {
                        record
                            .lock()
                            .unwrap()
                            .push(Request { answered: Instant::now(), ..request });
                    }
                    if delay > 0.0 {
                        tokio::time::sleep(Duration::from_secs_f64(delay)).await;
                    }
                    let length = body.len();
                    let response = format!(
                        "HTTP/1.1 {status} X\r\n{headers}content-length: {length}\r\n\r\n{body}"
                    );
                    _ = stream.write_all(response.as_bytes()).await;
                }
            }
        });
        Self { root, requests, pages }
    }
}

async fn receive(stream: &mut BufReader<TcpStream>) -> Option<Request> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).await.ok().filter(|length| *length > 0)?;
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap_or("0");
    let mut bytes = vec![0; length.parse().ok()?];
    stream.read_exact(&mut bytes).await.ok()?;
    let (arrived, text) = (Instant::now(), String::from_utf8(bytes).ok()?);
    Some(Request {
        head,
        body: serde_json::from_str(&text).unwrap_or_default(),
        text,
        arrived,
        answered: arrived,
    })
}

/// The first rule of chat completions or Anthropic's API that the conversation breaks.
fn violated_rule(body: &Value) -> Option<&'static str> {
    fn list(value: &Value) -> &[Value] {
        value.as_array().map_or(&[], Vec::as_slice)
    }
    body.get("messages")?;
    let (mut waiting, mut breakpoints) = (Vec::new(), 0);
    for message in list(&body["messages"]) {
        let blocks = list(&message["content"]);
        let results = blocks.iter().filter_map(|block| block.get("tool_use_id"));
        for id in results.chain(message.get("tool_call_id")) {
            if waiting.is_empty() || waiting.remove(0) != id {
                return Some("a result follows no call");
            }
        }
        let calls = message.get("tool_calls");
        let content = &message["content"];
        let empty = content.is_null() || content == "" || *content == json!([]);
        if !waiting.is_empty() && message["role"] != "tool" {
            return Some("a call has no result");
        } else if calls.map_or(empty, |calls| list(calls).is_empty()) {
            return Some("a message or its list of calls is empty");
        } else if blocks.iter().any(|block| block["text"] == "") {
            return Some("a text block is empty");
        }
        breakpoints += blocks.iter().filter(|block| block["cache_control"].is_object()).count();
        waiting.extend(
            list(&message["tool_calls"]).iter().chain(blocks).filter_map(|call| call.get("id")),
        );
    }
    let ends_well = list(&body["messages"]).last().is_some_and(|last| last["role"] != "assistant");
    (!waiting.is_empty() || !ends_well || breakpoints > 3).then_some("the conversation ends badly")
}
