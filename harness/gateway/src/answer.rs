//! Reads a model's answer in any format, whole or event by event: what it says and what it used.

use std::collections::BTreeMap;

use drydock_core::transcript::ToolCall;
use serde_json::Value;

use super::{
    format::Format,
    json::{items, salvage, string},
    sse,
};
use drydock_core::usage::Usage;

/// For guessing at tokens that the provider never reported.
const BYTES_PER_TOKEN: usize = 4;

/// How far an answer has come.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Progress {
    #[default]
    Writing,
    /// The model has stopped, and its usage may yet follow.
    Stopped,
    Done,
}

/// An answer as far as it has been read.
#[derive(Debug, Default, PartialEq)]
pub struct Answer {
    pub text: String,
    pub reasoning: String,
    pub tool_calls: BTreeMap<u64, ToolCall>,
    pub progress: Progress,
    /// The provider reported an error in the body.
    pub failed: bool,
    counts: Counts,
}

/// Token counts as reported. Each is a running total, which later events may raise.
#[derive(Debug, Default, PartialEq)]
struct Counts {
    input: Option<u64>,
    cached: Option<u64>,
    /// Anthropic's `input` leaves out the tokens read from the cache and those written to it.
    cache_read: Option<u64>,
    cache_written: Option<u64>,
    output: Option<u64>,
}

impl Answer {
    /// Reads a body that was not streamed.
    pub fn whole(format: Format, body: &str) -> Self {
        let mut answer = Self::default();
        if let Some(body @ Value::Object(_)) = salvage(body) {
            answer.progress = Progress::Done;
            answer.failed = !body["error"].is_null();
            answer.count(&body["usage"]);
            match format {
                Format::Chat => answer.read_chat(&body["choices"][0]["message"]),
                Format::Responses => answer.read_output(&body["output"]),
                Format::Messages => (0..)
                    .zip(items(&body["content"]))
                    .for_each(|(index, block)| answer.read_block(index, block)),
            }
        }
        answer
    }

    /// Reads all of a stream.
    pub fn streamed(format: Format, body: &str) -> Self {
        let (mut answer, mut events) = (Self::default(), sse::Events::default());
        events.push(body.as_bytes());
        while let Some(event) = events.pop() {
            answer.read_event(format, &event);
        }
        answer
    }

    /// Reads the next event of a stream, and tells whether it held nothing but a chat's usage.
    pub fn read_event(&mut self, format: Format, event: &str) -> bool {
        let data = sse::data(event);
        if data == sse::DONE {
            self.progress = Progress::Done;
        }
        let Some(event) = salvage(&data) else { return false };
        self.failed |= !event["error"].is_null() || event["type"] == "error";
        for holder in [&event, &event["message"], &event["response"]] {
            self.count(&holder["usage"]);
        }
        match format {
            Format::Chat => self.read_chat_event(&event),
            Format::Responses => self.read_responses_event(&event),
            Format::Messages => self.read_messages_event(&event),
        }
        event["usage"].is_object() && items(&event["choices"]).is_empty() && !self.failed
    }

    /// Whether there is any sign that the model ran.
    pub fn has_begun(&self) -> bool {
        self.counts != Counts::default() || self.written_bytes() > 0
    }

    /// Whether `usage` has to guess.
    pub fn is_estimated(&self) -> bool {
        self.counts.input.is_none()
            || self.counts.output.is_none()
            || self.progress == Progress::Writing
    }

    /// What the call used: as reported, or else guessed from the sizes of request and answer.
    pub fn usage(&self, request_bytes: usize) -> Usage {
        let guess = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        let Counts { input, cached, cache_read, cache_written, output } = self.counts;
        let input = [input.or(Some(guess(request_bytes))), cache_read, cache_written];
        let input_tokens = input.into_iter().flatten().fold(0, u64::saturating_add);
        let output_tokens = match output {
            Some(output) if self.progress != Progress::Writing => output,
            _ => output.unwrap_or(0).max(guess(self.written_bytes())),
        };
        let cached_tokens = cached.max(cache_read).unwrap_or(0).min(input_tokens);
        Usage { calls: 1, input_tokens, cached_tokens, output_tokens, cost_usd: None }
    }

    fn written_bytes(&self) -> usize {
        let calls = self.tool_calls.values().map(|call| call.name.len() + call.arguments.len());
        self.text.len() + self.reasoning.len() + calls.sum::<usize>()
    }

    fn count(&mut self, usage: &Value) {
        if !usage.is_object() {
            return;
        }
        let raise = |count: &mut Option<u64>, pointers: &[&str]| {
            let reported = pointers.iter().filter_map(|pointer| usage.pointer(pointer)?.as_f64());
            *count = reported.map(|tokens| tokens as u64).max().max(*count);
        };
        let counts = &mut self.counts;
        raise(&mut counts.input, &["/prompt_tokens", "/input_tokens"]);
        raise(&mut counts.output, &["/completion_tokens", "/output_tokens"]);
        raise(&mut counts.cached, &["/prompt_tokens_details/cached_tokens"]);
        raise(&mut counts.cached, &["/input_tokens_details/cached_tokens"]);
        raise(&mut counts.cached, &["/prompt_cache_hit_tokens"]);
        // Proxies copy these two into a chat's usage, where `prompt_tokens` includes them.
        if usage["prompt_tokens"].is_null() {
            raise(&mut counts.cache_read, &["/cache_read_input_tokens"]);
            raise(&mut counts.cache_written, &["/cache_creation_input_tokens"]);
        }
    }

    fn add_to_call(&mut self, index: u64, id: &Value, name: &Value, arguments: &str) {
        let call = self.tool_calls.entry(index).or_default();
        for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                field.push_str(string(value));
            }
        }
        call.arguments.push_str(arguments);
    }

    fn read_chat_event(&mut self, event: &Value) {
        for choice in items(&event["choices"]) {
            if choice["index"].as_u64().unwrap_or(0) == 0 {
                self.read_chat(&choice["delta"]);
            }
            if !string(&choice["finish_reason"]).is_empty() && self.progress == Progress::Writing {
                self.progress = Progress::Stopped;
            }
        }
    }

    /// Reads a chat message, or a piece of one.
    fn read_chat(&mut self, message: &Value) {
        self.text.push_str(string(&message["content"]));
        let reasoning = message["reasoning_content"].as_str().or(message["reasoning"].as_str());
        self.reasoning.push_str(reasoning.unwrap_or_default());
        for (position, call) in (0..).zip(items(&message["tool_calls"])) {
            let (index, function) = (call["index"].as_u64().unwrap_or(position), &call["function"]);
            self.add_to_call(index, &call["id"], &function["name"], string(&function["arguments"]));
        }
    }

    fn read_responses_event(&mut self, event: &Value) {
        let (index, delta) = (event["output_index"].as_u64().unwrap_or(0), string(&event["delta"]));
        match string(&event["type"]).trim_start_matches("response.") {
            "output_text.delta" => self.text.push_str(delta),
            "reasoning_text.delta" | "reasoning_summary_text.delta" => {
                self.reasoning.push_str(delta);
            }
            "function_call_arguments.delta" | "custom_tool_call_input.delta" => {
                self.add_to_call(index, &event["item_id"], &Value::Null, delta);
            }
            kind @ ("completed" | "incomplete" | "failed") => {
                self.progress = Progress::Done;
                self.failed |= kind == "failed";
                self.read_output(&event["response"]["output"]);
            }
            _ => {}
        }
    }

    /// Reads a response's whole output, in place of the pieces that led up to it.
    fn read_output(&mut self, output: &Value) {
        if !items(output).is_empty() {
            (self.text, self.reasoning, self.tool_calls) = Default::default();
        }
        for (index, item) in (0..).zip(items(output)) {
            let parts = items(&item["summary"]).iter().chain(items(&item["content"]));
            let texts = parts.map(|part| string(&part["text"]));
            match string(&item["type"]) {
                "message" => self.text.extend(texts),
                "reasoning" => self.reasoning.extend(texts),
                _ => {
                    let arguments = item["arguments"].as_str().unwrap_or(string(&item["input"]));
                    let name = item.get("name").unwrap_or(&item["type"]);
                    self.add_to_call(index, &item["call_id"], name, arguments);
                }
            }
        }
    }

    fn read_messages_event(&mut self, event: &Value) {
        let index = event["index"].as_u64().unwrap_or(0);
        match string(&event["type"]) {
            "content_block_start" => self.read_block(index, &event["content_block"]),
            "content_block_delta" => self.read_block(index, &event["delta"]),
            "message_delta" => self.progress = Progress::Stopped,
            "message_stop" => self.progress = Progress::Done,
            _ => {}
        }
    }

    /// Reads one of Anthropic's content blocks, or a piece of one.
    fn read_block(&mut self, index: u64, block: &Value) {
        self.text.push_str(string(&block["text"]));
        self.reasoning.push_str(string(&block["thinking"]));
        if block["type"] == "tool_use" || block["type"] == "input_json_delta" {
            let arguments = match &block["input"] {
                input @ Value::Object(fields) if !fields.is_empty() => &input.to_string(),
                _ => string(&block["partial_json"]),
            };
            self.add_to_call(index, &block["id"], &block["name"], arguments);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_that_the_agent_chose_does_not_hide_the_usage() {
        let deep = "[".repeat(200) + &"]".repeat(200);
        let long = format!("[{}0]", "0,".repeat(250_000));
        let (reserved, twice) = (r#"{"$serde_json::private::RawValue": 1}"#, r#"{"a": 1, "a": 2}"#);
        let both = format!("{reserved}, {deep}");
        let scalars = ["1e999", r#""\ud800""#, r#"{"\ud800": 1}"#];
        for chosen in [&deep, &long, reserved, twice, &both].into_iter().chain(scalars) {
            let usage = r#"{"input_tokens": 7, "output_tokens": 9}"#;
            let output = r#"[{"type": "message", "content": [{"text": "hi"}]}]"#;
            let body = format!(r#"{{"tools": [{chosen}], "output": {output}, "usage": {usage}}}"#);
            let event = format!(r#"{{"type": "response.completed", "response": {body}}}"#);
            let streamed = Answer::streamed(Format::Responses, &format!("data: {event}\n\n"));
            for answer in [Answer::whole(Format::Responses, &body), streamed] {
                let Usage { input_tokens, output_tokens, .. } = answer.usage(0);
                let read = (answer.progress, answer.text.as_str(), input_tokens, output_tokens);
                assert_eq!(read, (Progress::Done, "hi", 7, 9), "{chosen:.50}");
            }
        }
    }
}
