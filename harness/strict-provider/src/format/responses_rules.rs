//! What OpenAI's Responses API refuses.

use std::collections::HashSet;

use serde_json::Value;

use super::{Issued, has_blank_text, list, string};
use crate::prompt::{Prompt, digest};
use crate::refusal::{Refusal, require};

pub(super) fn check(body: &Value, issued: &Issued) -> Result<Prompt, Refusal> {
    let input = &body["input"];
    let items = list(input);
    require!(input.is_string() || !items.is_empty(), "Missing required parameter: 'input'.");
    let previous = &body["previous_response_id"];
    require!(previous.is_null(), "Previous response with id {previous} not found.");
    let mut ids = HashSet::new();
    for (index, item) in items.iter().enumerate() {
        check_content(index, item)?;
        if let Some(id) = item["id"].as_str() {
            require!(ids.insert(id), "Duplicate item found with id {id}.");
        }
    }
    check_tool_results(items)?;
    check_reasoning(items, body["store"] != false, issued)?;

    let mut prompt = Prompt::default();
    for part in list(&body["tools"]).iter().chain(body.get("instructions")).chain(items) {
        prompt.push("", part);
    }
    if input.is_string() {
        prompt.push("user", input);
    }
    Ok(prompt)
}

fn check_content(index: usize, item: &Value) -> Result<(), Refusal> {
    let Some(role) = item["role"].as_str() else { return Ok(()) };
    require!(
        matches!(role, "system" | "developer" | "user" | "assistant"),
        "Invalid value for 'input[{index}].role': '{role}'."
    );
    if item["type"].as_str().is_some_and(|kind| kind != "message") {
        return Ok(());
    }
    let content = &item["content"];
    require!(
        (content.is_string() || !list(content).is_empty()) && !has_blank_text(content),
        "Invalid 'input[{index}].content': a message must not be empty."
    );
    let allowed: &[&str] = match role {
        "assistant" => &["output_text", "refusal"],
        _ => &["input_text", "input_image", "input_file", "input_audio"],
    };
    for kind in list(content).iter().map(|part| string(&part["type"])) {
        require!(
            allowed.contains(&kind),
            "Invalid value: '{kind}'. Supported values are: {}.",
            allowed.join(", ")
        );
    }
    Ok(())
}

/// Every call has one output, which comes after it and before the next user message.
fn check_tool_results(items: &[Value]) -> Result<(), Refusal> {
    let mut waiting = Vec::new();
    for item in items {
        if item["role"] == "user" && !waiting.is_empty() {
            break;
        }
        let Some(id) = item["call_id"].as_str() else { continue };
        if string(&item["type"]).ends_with("_output") {
            require!(
                waiting.contains(&id),
                "No tool call found for function call output with call_id {id}."
            );
            waiting.retain(|other| *other != id);
        } else {
            waiting.push(id);
        }
    }
    require!(waiting.is_empty(), "No tool output found for function call {}.", waiting[0]);
    Ok(())
}

/// A reasoning item and the items that it led to come back together. Without `store`, the
/// provider knows only what the request holds.
fn check_reasoning(items: &[Value], is_stored: bool, issued: &Issued) -> Result<(), Refusal> {
    let mut latest_reasoning = None;
    for (index, item) in items.iter().enumerate() {
        let id = string(&item["id"]);
        let kind = string(&item["type"]);
        let reply = issued.reasoning(id).map(|(number, _)| number);
        let encrypted = item["encrypted_content"].as_str();
        let is_lookup = kind == "item_reference" || (kind == "reasoning" && encrypted.is_none());
        if is_lookup && !(is_stored && reply.is_some()) {
            let message = format!(
                "Item with id '{id}' not found. Items are not persisted when `store` is set to \
                 false. Try again with `store` set to true, or remove this item from your input."
            );
            return Err(Refusal::new(404, message));
        }
        if kind != "reasoning" {
            let is_output =
                id.starts_with("fc_") || id.starts_with("ctc_") || id.starts_with("msg_");
            require!(
                !is_output || reply.is_none() || reply == latest_reasoning,
                "Item '{id}' of type '{kind}' was provided without its required 'reasoning' item."
            );
            continue;
        }
        require!(
            item["summary"].is_array(),
            "Missing required parameter: 'input[{index}].summary'."
        );
        latest_reasoning = reply;
        if let Some(encrypted) = encrypted {
            let origin = issued.reasoning(encrypted);
            require!(
                origin.is_some_and(|(number, text)| encrypted == encrypt(number, text)),
                "The encrypted content for item {id} could not be verified."
            );
            latest_reasoning = origin.map(|(number, _)| number);
        }
        let next = items.get(index + 1).unwrap_or(&Value::Null);
        require!(
            next["role"] == "assistant" || string(&next["type"]).ends_with("_call"),
            "Item '{id}' of type 'reasoning' was provided without its required following item."
        );
    }
    Ok(())
}

/// The `encrypted_content` of the reasoning of reply `number`.
pub(super) fn encrypt(number: usize, reasoning: &str) -> String {
    format!("gAAAAA_{number}_{}", digest(reasoning))
}
