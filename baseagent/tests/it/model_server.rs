//! A scripted model on loopback HTTP, which refuses conversations that a provider would refuse.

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

    fn render(self, number: usize, anthropic: bool) -> (u16, &'static str, String) {
        let (text, calls) = match self {
            Self::Say(text) => (text, Vec::new()),
            Self::Call(calls) => ("", calls),
            Self::Raw(status, headers, body) => return (status, headers, body),
            Self::Late(_, answer) => return answer.render(number, anthropic),
        };
        let calls = calls.into_iter().enumerate().map(|(index, (name, input))| {
            let id = format!("id{number}_{index}");
            match anthropic {
                true => json!({"type": "tool_use", "id": id, "name": name, "input": input}),
                false => {
                    json!({"id": id, "function": {"name": name, "arguments": input.to_string()}})
                }
            }
        });
        let body = if anthropic {
            let content: Value =
                [json!({"type": "text", "text": text})].into_iter().chain(calls).collect();
            let usage =
                json!({"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 10});
            json!({"content": content, "stop_reason": "end_turn", "usage": usage})
        } else {
            let message = json!({"content": text, "tool_calls": calls.collect::<Value>()});
            let usage = json!({"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 40}, "completion_tokens": 10});
            json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})
        };
        (200, "", body.to_string())
    }
}

pub struct ModelServer {
    pub root: String,
    pub requests: Arc<Mutex<Vec<Request>>>,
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
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let mut stream = BufReader::new(stream);
                while let Some(request) = receive(&mut stream).await {
                    let answer = match violated_rule(&request.body) {
                        Some(violated_rule) => Answer::Raw(400, "", violated_rule.into()),
                        None => script(&request),
                    };
                    let (number, anthropic) =
                        (record.lock().unwrap().len(), request.body["system"].is_array());
                    let delay = if let Answer::Late(seconds, _) = answer { seconds } else { 0.0 };
                    let (status, headers, body) = answer.render(number, anthropic);
                    record.lock().unwrap().push(Request { answered: Instant::now(), ..request });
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
        Self { root, requests }
    }
}

async fn receive(stream: &mut BufReader<TcpStream>) -> Option<Request> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).await.ok().filter(|length| *length > 0)?;
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "))?;
    let mut bytes = vec![0; length.parse().ok()?];
    stream.read_exact(&mut bytes).await.ok()?;
    let (arrived, text) = (Instant::now(), String::from_utf8(bytes).ok()?);
    Some(Request {
        head,
        body: serde_json::from_str(&text).ok()?,
        text,
        arrived,
        answered: arrived,
    })
}

/// The first rule of either API that the conversation breaks.
fn violated_rule(body: &Value) -> Option<&'static str> {
    fn list(value: &Value) -> &[Value] {
        value.as_array().map_or(&[], Vec::as_slice)
    }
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
