//! What chat completions refuse: everywhere, and at particular providers.

use serde_json::{Value, json};

use super::{Issued, blocks_of, has_blank_text, list, string};
use crate::ChatDialect;
use crate::prompt::{Prompt, digest};
use crate::refusal::{Refusal, require};

pub(super) fn check(
    body: &Value,
    dialect: ChatDialect,
    issued: &Issued,
) -> Result<Prompt, Refusal> {
    let messages = list(&body["messages"]);
    require!(!messages.is_empty(), "Invalid 'messages': empty array.");
    require!(
        body["stream_options"].is_null() || body["stream"] == true,
        "The 'stream_options' parameter is only allowed when 'stream' is enabled."
    );
    for (index, message) in messages.iter().enumerate() {
        check_content(index, message)?;
    }
    check_tool_results(messages)?;
    match dialect {
        ChatDialect::Common | ChatDialect::OpenRouterClaude => {}
        ChatDialect::OpenAi => check_openai(body)?,
        ChatDialect::Mistral => check_mistral(messages)?,
        ChatDialect::DeepSeek => check_deepseek(messages, issued)?,
        ChatDialect::Gemini => check_gemini(messages)?,
    }
    read_prompt(body, dialect == ChatDialect::OpenRouterClaude)
}

fn check_content(index: usize, message: &Value) -> Result<(), Refusal> {
    let role = string(&message["role"]);
    require!(
        matches!(role, "system" | "developer" | "user" | "assistant" | "tool"),
        "Invalid value for 'messages[{index}].role': '{role}'."
    );
    let calls = &message["tool_calls"];
    require!(*calls != json!([]), "Invalid 'messages[{index}].tool_calls': empty array.");
    for call in list(calls) {
        require!(
            call["id"].is_string()
                && call["type"] == "function"
                && call["function"]["name"].is_string()
                && call["function"]["arguments"].is_string(),
            "Invalid 'messages[{index}].tool_calls': a call needs id, type, name and arguments."
        );
    }
    let content = &message["content"];
    if role == "tool" {
        require!(
            !content.is_null() && list(content).iter().all(|part| part["type"] == "text"),
            "Invalid 'messages[{index}].content': a message with role 'tool' takes only text."
        );
    } else if calls.is_null() {
        require!(
            (content.is_string() || !list(content).is_empty()) && !has_blank_text(content),
            "The message at position {index} with role '{role}' must not be empty."
        );
    }
    Ok(())
}

fn check_tool_results(messages: &[Value]) -> Result<(), Refusal> {
    let mut waiting: Vec<&str> = Vec::new();
    // The null at the end stands for the reply, which no call may be waiting for either.
    for message in messages.iter().chain([&Value::Null]) {
        if message["role"] == "tool" {
            let id = string(&message["tool_call_id"]);
            require!(
                waiting.contains(&id),
                "Invalid parameter: messages with role 'tool' must be a response to a preceding \
                 message with 'tool_calls': {id}"
            );
            waiting.retain(|other| *other != id);
            continue;
        }
        require!(
            waiting.is_empty(),
            "An assistant message with 'tool_calls' must be followed by tool messages responding \
             to each 'tool_call_id'. The following tool_call_ids did not have response messages: {}",
            waiting.join(", ")
        );
        waiting = list(&message["tool_calls"]).iter().map(|call| string(&call["id"])).collect();
    }
    Ok(())
}

fn check_openai(body: &Value) -> Result<(), Refusal> {
    require!(
        body["max_tokens"].is_null(),
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use \
         'max_completion_tokens' instead."
    );
    require!(
        list(&body["tools"]).is_empty() || body["reasoning_effort"] == "none",
        "Function tools with reasoning_effort are not supported for {} in /v1/chat/completions. To \
         use function tools, use /v1/responses or set reasoning_effort to 'none'.",
        string(&body["model"])
    );
    Ok(())
}

fn check_mistral(messages: &[Value]) -> Result<(), Refusal> {
    for pair in messages.windows(2) {
        let role = string(&pair[1]["role"]);
        require!(
            pair[0]["role"] != "tool" || matches!(role, "tool" | "assistant"),
            "Unexpected role '{role}' after role 'tool'"
        );
    }
    require!(
        messages[messages.len() - 1]["role"] != "assistant",
        "Expected last role User or Tool (or Assistant with prefix True) for serving but got \
         assistant"
    );
    Ok(())
}

fn check_deepseek(messages: &[Value], issued: &Issued) -> Result<(), Refusal> {
    for message in messages {
        if let Some((_, reasoning)) = issued.reasoning(string(&message["tool_calls"][0]["id"])) {
            require!(
                message["reasoning_content"] == reasoning,
                "The `reasoning_content` in the thinking mode must be passed back to the API."
            );
        }
    }
    Ok(())
}

/// Gemini checks only the calls since the latest user message.
fn check_gemini(messages: &[Value]) -> Result<(), Refusal> {
    for message in messages.iter().rev().take_while(|message| message["role"] != "user") {
        if let Some(call) = list(&message["tool_calls"]).first() {
            require!(
                call["extra_content"]["google"]["thought_signature"] == digest(string(&call["id"])),
                "Function call is missing a thought_signature in functionCall parts."
            );
        }
    }
    Ok(())
}

fn read_prompt(body: &Value, is_claude: bool) -> Result<Prompt, Refusal> {
    let mut prompt = Prompt::default();
    prompt.needs_markers = is_claude;
    for tool in list(&body["tools"]) {
        prompt.push("tools", tool);
    }
    for (index, message) in list(&body["messages"]).iter().enumerate() {
        if is_claude {
            for detail in list(&message["reasoning_details"]) {
                let path = format!("messages.{index}.content.0");
                let signature = string(&detail["signature"]);
                prompt.push_thinking(&path, string(&detail["text"]), signature, false)?;
            }
        }
        for part in blocks_of(&message["content"]).iter().chain(list(&message["tool_calls"])) {
            prompt.push(string(&message["role"]), part);
        }
    }
    if is_claude {
        prompt.check_markers(body)?;
    }
    Ok(prompt)
}
