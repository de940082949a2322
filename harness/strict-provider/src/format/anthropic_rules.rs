//! What Anthropic's Messages API refuses.

use std::collections::HashSet;

use serde_json::Value;

use super::{blocks_of, has_blank_text, list, string};
use crate::Request;
use crate::prompt::Prompt;
use crate::refusal::{Refusal, require};

/// Fields that exist only with a beta, and how the names of the betas that add them start.
const BETA_FIELDS: &[(&str, &[&str])] = &[
    ("/compaction", &["compact-"]),
    ("/context_management", &["context-management-", "compact-"]),
    ("/fallbacks", &["server-side-fallback-"]),
    ("/mcp_servers", &["mcp-client-"]),
    ("/output_config/task_budget", &["task-budgets-"]),
    ("/thinking/block_binding", &["thinking-binding-controls-"]),
];

pub(super) fn check(request: &Request) -> Result<Prompt, Refusal> {
    check_betas(request)?;
    let body = &request.body;
    let messages = list(&body["messages"]);
    require!(!messages.is_empty(), "messages: at least one message is required");
    require!(!has_blank_text(&body["system"]), "system: text content blocks must be non-empty");
    for (index, message) in messages.iter().enumerate() {
        check_content(index, message)?;
    }
    check_tool_results(messages)?;
    require!(
        messages[messages.len() - 1]["role"] != "assistant",
        "This model does not support assistant message prefill. The conversation must end with a \
         user message."
    );
    read_prompt(body)
}

fn check_betas(request: &Request) -> Result<(), Refusal> {
    let headers = request.headers.get_all("anthropic-beta").iter();
    let betas: Vec<_> = headers.flat_map(|line| line.to_str().unwrap_or("").split(',')).collect();
    for (pointer, names) in BETA_FIELDS {
        let is_used = request.body.pointer(pointer).is_some_and(|value| !value.is_null());
        let is_enabled = names.iter().any(|name| betas.iter().any(|b| b.trim().starts_with(name)));
        let field = pointer[1..].replace('/', ".");
        require!(!is_used || is_enabled, "{field}: Extra inputs are not permitted");
    }
    Ok(())
}

fn check_content(index: usize, message: &Value) -> Result<(), Refusal> {
    let role = string(&message["role"]);
    require!(
        matches!(role, "user" | "assistant") || (role == "system" && index > 0),
        "messages.{index}: Unexpected role \"{role}\""
    );
    let content = &message["content"];
    require!(
        role == "system" || content.is_string() || !list(content).is_empty(),
        "messages.{index}: all messages must have non-empty content"
    );
    let mut in_results = list(content).iter().map(|block| &block["content"]);
    require!(
        !has_blank_text(content)
            && !in_results.any(|inner| inner.is_array() && has_blank_text(inner)),
        "messages.{index}: text content blocks must contain non-whitespace text"
    );
    for (position, block) in list(content).iter().enumerate() {
        let path = format!("messages.{index}.content.{position}");
        require!(
            block["type"] != "tool_use" || block["input"].is_object(),
            "{path}.tool_use.input: Input should be a valid dictionary"
        );
        require!(
            block["type"] != "thinking" || block["cache_control"].is_null(),
            "{path}.thinking.cache_control: Extra inputs are not permitted"
        );
    }
    Ok(())
}

/// Every call is answered at the start of the next user turn. Adjacent messages of one role count
/// as one turn.
fn check_tool_results(messages: &[Value]) -> Result<(), Refusal> {
    let unanswered = |ids: &[String]| {
        format!(
            "`tool_use` ids were found without `tool_result` blocks immediately after: {}. Each \
             `tool_use` block must have a corresponding `tool_result` block in the next message.",
            ids.join(", ")
        )
    };
    let mut seen = HashSet::new();
    let mut waiting = Vec::new();
    for turn in messages.chunk_by(|a, b| a["role"] == b["role"]) {
        let mut called = Vec::new();
        for block in turn.iter().flat_map(|message| blocks_of(&message["content"])) {
            if block["type"] == "tool_result" {
                let id = string(&block["tool_use_id"]);
                require!(
                    turn[0]["role"] == "user" && waiting.contains(&id.to_owned()),
                    "unexpected `tool_use_id` found in `tool_result` blocks: {id}. Each \
                     `tool_result` block must have a corresponding `tool_use` block in the \
                     previous message."
                );
                waiting.retain(|other| other != id);
                continue;
            }
            require!(waiting.is_empty(), "{}", unanswered(&waiting));
            if block["type"] == "tool_use" {
                let id = string(&block["id"]).to_owned();
                require!(seen.insert(id.clone()), "`tool_use` ids must be unique: {id}");
                called.push(id);
            }
        }
        require!(waiting.is_empty(), "{}", unanswered(&waiting));
        waiting = called;
    }
    require!(waiting.is_empty(), "{}", unanswered(&waiting));
    Ok(())
}

/// Reads the prompt in the model's order, and checks each thinking block against what precedes it.
fn read_prompt(body: &Value) -> Result<Prompt, Refusal> {
    let drop_stale = body["thinking"]["block_binding"]["prefix_mismatch_behavior"] == "drop_block";
    let mut prompt = Prompt::default();
    prompt.needs_markers = true;
    for tool in list(&body["tools"]).iter().filter(|tool| tool["defer_loading"] != true) {
        prompt.push("tools", tool);
    }
    for block in blocks_of(&body["system"]) {
        prompt.push("system", &block);
    }
    for (index, message) in list(&body["messages"]).iter().enumerate() {
        for (position, block) in blocks_of(&message["content"]).iter().enumerate() {
            if block["type"] == "thinking" {
                let path = format!("messages.{index}.content.{position}");
                let signature = string(&block["signature"]);
                prompt.push_thinking(&path, string(&block["thinking"]), signature, drop_stale)?;
            } else {
                prompt.push(string(&message["role"]), block);
            }
        }
    }
    prompt.check_markers(body)?;
    Ok(prompt)
}
