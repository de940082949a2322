//! A scripted chat completions server on loopback. It stands in for a model provider.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

/// What every reply reports having used.
pub const INPUT_TOKENS: u64 = 100;
pub const OUTPUT_TOKENS: u64 = 10;

#[derive(Clone, Debug)]
pub struct Request {
    pub head: String,
    pub body: Value,
}

pub struct Model {
    port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Model {
    /// `answer` gets each request and how many came before it, and gives a status and a body.
    pub fn start(answer: impl Fn(&Request, usize) -> (u16, Value) + Send + 'static) -> Self {
        Self::raw(move |request, number, stream| respond(&stream, answer(request, number)))
    }

    /// Like [`Self::start`], but `serve` gets the connection, so it can stall or cut its answer.
    pub fn raw(mut serve: impl FnMut(&Request, usize, TcpStream) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let model = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let requests = model.requests.clone();
        std::thread::spawn(move || {
            let mut numbers = 0..;
            for stream in listener.incoming().flatten() {
                let request = read(&stream);
                // The gateway may ask for the list of models, which is no part of a script.
                if request.head.starts_with("GET ") {
                    respond(&stream, (404, json!({})));
                    continue;
                }
                let number = numbers.next().unwrap();
                requests.lock().unwrap().push(request.clone());
                serve(&request, number, stream);
            }
        });
        model
    }

    /// Makes these tool calls, one a turn, and from then on says that it is done.
    pub fn calling(calls: Vec<(&'static str, Value)>) -> Self {
        Self::start(move |_, number| Self::turn(&calls, number))
    }

    /// Like [`Self::calling`], but each conversation has its own place in the script.
    pub fn calling_in_each_trial(calls: Vec<(&'static str, Value)>) -> Self {
        Self::start(move |request, _| {
            let messages = request.body["messages"].as_array().unwrap();
            Self::turn(&calls, messages.iter().filter(|it| it["role"] == "assistant").count())
        })
    }

    fn turn(calls: &[(&str, Value)], number: usize) -> (u16, Value) {
        match calls.get(number) {
            Some((name, arguments)) => {
                let function = json!({"name": name, "arguments": arguments.to_string()});
                let call = json!({"id": format!("call{number}"), "type": "function", "function": function});
                reply(
                    json!({"role": "assistant", "content": null, "tool_calls": [call]}),
                    "tool_calls",
                )
            }
            None => said("Done."),
        }
    }

    /// The flags that point drydock at this server.
    pub fn flags(&self) -> String {
        format!("-m scripted --base-url {}", self.base_url())
    }

    pub fn base_url(&self) -> String {
        format!("http://127.0.0.1:{}/v1", self.port)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

pub fn respond(mut stream: &TcpStream, (status, body): (u16, Value)) {
    let body = body.to_string();
    let head = "Content-Type: application/json\r\nConnection: close\r\nContent-Length";
    drop(write!(stream, "HTTP/1.1 {status} X\r\n{head}: {}\r\n\r\n{body}", body.len()));
}

/// A reply with this text and no tool call.
pub fn said(text: &str) -> (u16, Value) {
    reply(json!({"role": "assistant", "content": text}), "stop")
}

fn reply(message: Value, finish_reason: &str) -> (u16, Value) {
    let choice = json!({"index": 0, "message": message, "finish_reason": finish_reason});
    let usage = json!({"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS});
    (
        200,
        json!({"id": "1", "object": "chat.completion", "created": 0, "model": "scripted", "choices": [choice], "usage": usage}),
    )
}

fn read(stream: &TcpStream) -> Request {
    let mut reader = BufReader::new(stream);
    let lines = (&mut reader).lines().map_while(Result::ok);
    let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let body = serde_json::from_reader(reader.take(length.unwrap_or(0))).unwrap_or_default();
    Request { head, body }
}
