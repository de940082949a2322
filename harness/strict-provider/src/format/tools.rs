//! The tools that a request offers, and the rules for them, which the formats share.

use std::collections::HashSet;

use serde_json::Value;

use super::{list, string};
use crate::refusal::{Refusal, require};
use crate::{Format, Request};

pub(super) struct Tool<'a> {
    pub name: &'a str,
    pub namespace: Option<&'a str>,
    /// Null for a built-in or custom tool.
    schema: &'a Value,
}

/// The tools in `tools`, and those that a Responses request adds in an item of its input.
pub(super) fn offered(body: &Value) -> Vec<Tool<'_>> {
    let added = list(&body["input"]).iter().flat_map(|item| list(&item["tools"]));
    let mut tools = Vec::new();
    for entry in list(&body["tools"]).iter().chain(added) {
        if entry["type"] == "namespace" {
            let members = list(&entry["tools"]).iter();
            tools.extend(members.map(|member| read(member, entry["name"].as_str())));
        } else {
            tools.push(read(entry, None));
        }
    }
    tools
}

fn read<'a>(entry: &'a Value, namespace: Option<&'a str>) -> Tool<'a> {
    let tool = entry.get("function").unwrap_or(entry);
    let name = tool["name"].as_str().unwrap_or(string(&entry["type"]));
    Tool { name, namespace, schema: tool.get("input_schema").unwrap_or(&tool["parameters"]) }
}

pub(super) fn check(request: &Request) -> Result<(), Refusal> {
    for (index, entry) in list(&request.body["tools"]).iter().enumerate() {
        let required = match request.format {
            Format::Chat if entry["type"] != "custom" => "function",
            Format::Responses if entry["type"] == "function" => "name",
            Format::Anthropic if entry["type"].is_null() => "input_schema",
            _ => "type",
        };
        require!(
            !entry[required].is_null(),
            "Missing required parameter: 'tools[{index}].{required}'."
        );
    }
    let longest = if request.format == Format::Anthropic { 128 } else { 64 };
    let mut seen = HashSet::new();
    for Tool { name, namespace, schema } in offered(&request.body) {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        require!(
            is_plain && (1..=longest).contains(&name.len()),
            "Invalid tool name '{name}': it must match '^[a-zA-Z0-9_-]{{1,{longest}}}$'."
        );
        require!(seen.insert((namespace, name)), "tools: Tool names must be unique: '{name}'.");
        let is_union = ["anyOf", "oneOf", "allOf"].iter().any(|key| schema.get(key).is_some());
        require!(
            schema.is_null() || (schema["type"] == "object" && !is_union),
            "Invalid schema for function '{name}': schema must have type 'object' and not have \
             'oneOf'/'anyOf'/'allOf' at the top level."
        );
    }
    Ok(())
}
