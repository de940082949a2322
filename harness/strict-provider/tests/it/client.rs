//! A client that holds a correct conversation with the server, for tests to spoil.

use std::io::{Read, Write};
use std::net::TcpStream;

use drydock_strict_provider::{ChatDialect, Format, Options, Reply, StrictProvider};
use serde_json::{Value, json};

pub const FORMATS: [Format; 3] = [Format::Chat, Format::Responses, Format::Anthropic];
pub const WINDOW: u64 = 1_000;

pub struct Client {
    pub provider: StrictProvider,
    pub format: Format,
    pub path: &'static str,
    pub headers: String,
    pub body: Value,
}

impl Client {
    /// A first request, to a model that always reasons and calls `run`.
    pub fn new(format: Format, chat_dialect: ChatDialect) -> Self {
        let options = Options { chat_dialect, ..Options::new("key", WINDOW) };
        let provider = StrictProvider::start(options, |request| {
            let step = request.tool_results.len();
            Reply::call("run", json!({"step": step})).with_reasoning(format!("Step {step}."))
        });
        let schema = json!({"type": "object"});
        let messages = json!([{"role": "user", "content": "Go."}]);
        let bearer = "authorization: Bearer key\r\n";
        let (path, headers, mut body) = match format {
            Format::Chat => {
                let function = json!({"name": "run", "parameters": schema});
                let tool = json!({"type": "function", "function": function});
                ("/v1/chat/completions", bearer, json!({"messages": messages, "tools": [tool]}))
            }
            Format::Responses => {
                let tool = json!({"type": "function", "name": "run", "parameters": schema});
                (
                    "/v1/responses",
                    bearer,
                    json!({"input": messages, "tools": [tool], "store": false}),
                )
            }
            Format::Anthropic => {
                let tool = json!({"name": "run", "input_schema": schema});
                let body = json!({"messages": messages, "tools": [tool], "max_tokens": 100});
                ("/v1/messages", "x-api-key: key\r\nanthropic-version: 2023-06-01\r\n", body)
            }
        };
        body["model"] = "scripted".into();
        body["a_field_of_tomorrow"] = true.into();
        if chat_dialect == ChatDialect::OpenAi {
            body["reasoning_effort"] = "none".into();
        }
        Self { provider, format, path, headers: headers.into(), body }
    }

    /// Takes `steps` correct steps, so that the next request holds their calls and results.
    pub fn after(mut self, steps: usize) -> Self {
        for _ in 0..steps {
            let (status, text) = self.post();
            assert_eq!(status, 200, "{text}");
            let reply: Value = serde_json::from_str(&text).unwrap();
            let added = match self.format {
                Format::Chat => {
                    let message = &reply["choices"][0]["message"];
                    let id = &message["tool_calls"][0]["id"];
                    json!([message, {"role": "tool", "tool_call_id": id, "content": "out"}])
                }
                Format::Responses => {
                    let items = &reply["output"];
                    let id = &items[1]["call_id"];
                    let result =
                        json!({"type": "function_call_output", "call_id": id, "output": "out"});
                    json!([items[0], items[1], result])
                }
                Format::Anthropic => {
                    let id = &reply["content"][1]["id"];
                    let result =
                        json!({"type": "tool_result", "tool_use_id": id, "content": "out"});
                    json!([
                        {"role": "assistant", "content": reply["content"]},
                        {"role": "user", "content": [result]},
                    ])
                }
            };
            self.messages().extend(added.as_array().unwrap().clone());
        }
        self
    }

    pub fn messages(&mut self) -> &mut Vec<Value> {
        let field = if self.format == Format::Responses { "input" } else { "messages" };
        self.body[field].as_array_mut().unwrap()
    }

    pub fn blocks(&mut self, message: usize) -> &mut Vec<Value> {
        self.messages()[message]["content"].as_array_mut().unwrap()
    }

    pub fn post(&self) -> (u16, String) {
        self.send("POST", self.path)
    }

    pub fn send(&self, method: &str, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.provider.url()["http://".len()..]).unwrap();
        let body = self.body.to_string();
        let request = format!(
            "{method} {path} HTTP/1.1\r\n{}connection: close\r\ncontent-length: {}\r\n\r\n{body}",
            self.headers,
            body.len()
        );
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
    }
}
