//! A prompt as the model would read it. It decides the token counts, what the cache holds, and
//! what a thinking block is bound to.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use crate::Usage;
use crate::refusal::{Refusal, require};

const PICTURE_TOKENS: u64 = 1_000;
const MAX_CACHE_MARKERS: usize = 4;

pub(crate) fn text_tokens(text: &str) -> u64 {
    text.len().div_ceil(4) as u64
}

pub(crate) fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// The prompt up to the end of one of its parts.
struct Prefix {
    hash: u64,
    tokens: u64,
    has_marker: bool,
}

#[derive(Default)]
pub(crate) struct Prompt {
    hasher: DefaultHasher,
    prefixes: Vec<Prefix>,
    pub tokens: u64,
    /// Whether the provider caches the prompt only where the request has a marker.
    pub needs_markers: bool,
    /// The digest of the latest thinking block's signature.
    last_thinking: Option<String>,
}

impl Prompt {
    /// Appends a tool, a message or a content block.
    pub fn push(&mut self, role: &str, part: &Value) {
        role.hash(&mut self.hasher);
        self.tokens += read(part, &mut self.hasher);
        let has_marker = part["cache_control"].is_object();
        self.prefixes.push(Prefix { hash: self.hasher.finish(), tokens: self.tokens, has_marker });
    }

    /// Applies a request's top-level `cache_control`, and checks the number of markers.
    pub fn check_markers(&mut self, body: &Value) -> Result<(), Refusal> {
        if let Some(last) = self.prefixes.last_mut() {
            last.has_marker |= body["cache_control"].is_object();
        }
        let found = self.prefixes.iter().filter(|prefix| prefix.has_marker).count();
        require!(
            found <= MAX_CACHE_MARKERS,
            "A maximum of 4 blocks with cache_control may be provided. Found {found}."
        );
        Ok(())
    }

    /// Reads the longest prefix that `cache` holds, and writes the prefixes that are to be cached.
    /// Without markers, that is all but the last part.
    pub fn use_cache(&self, cache: &mut HashSet<u64>) -> Usage {
        let is_cached = |index: &usize| {
            if self.needs_markers {
                self.prefixes[*index].has_marker
            } else {
                index + 1 < self.prefixes.len()
            }
        };
        let written: Vec<_> = (0..self.prefixes.len()).filter(is_cached).collect();
        let Some(&last) = written.last() else {
            return Usage { input: self.tokens, ..Usage::default() };
        };
        let hit = self.prefixes[..=last].iter().rfind(|prefix| cache.contains(&prefix.hash));
        let cached = hit.map_or(0, |prefix| prefix.tokens);
        cache.extend(written.iter().map(|index| self.prefixes[*index].hash));
        let cache_written = self.prefixes[last].tokens - cached;
        Usage { input: self.tokens, cached, cache_written, output: 0 }
    }

    /// Claude's signature for `thinking` at the end of this prompt. It covers the text, the prompt
    /// without its thinking blocks, and the thinking block before this one.
    pub fn sign(&self, thinking: &str) -> String {
        let previous = self.last_thinking.as_deref().unwrap_or_default();
        format!("{}{}{previous}", digest(thinking), digest(self.hasher.finish()))
    }

    /// Appends a thinking block that came back. The oldest blocks may have been removed, and the
    /// newest, but not one between two others. A block that is bound to another prompt is refused,
    /// or left out if `drop_stale` is set.
    pub fn push_thinking(
        &mut self,
        path: &str,
        thinking: &str,
        signature: &str,
        drop_stale: bool,
    ) -> Result<(), Refusal> {
        let invalid = format!("{path}: Invalid `signature` in `thinking` block");
        require!(signature.starts_with(&digest(thinking)), "{invalid}");
        if signature.starts_with(&self.sign(thinking)) {
            self.last_thinking = Some(digest(signature));
            self.tokens += text_tokens(thinking);
            return Ok(());
        }
        require!(
            drop_stale,
            "{invalid}. The block is bound to a different conversation. Remove the block, or set \
             `thinking.block_binding.prefix_mismatch_behavior` to \"drop_block\". That setting \
             requires the `thinking-binding-controls-2026-08-01` value in the `anthropic-beta` \
             header."
        );
        Ok(())
    }
}

/// Hashes `value` and returns its tokens. Cache markers and the order of keys do not matter.
fn read(value: &Value, hasher: &mut DefaultHasher) -> u64 {
    match value {
        Value::String(text) => {
            text.hash(hasher);
            text_tokens(text)
        }
        Value::Array(items) => items.iter().map(|item| read(item, hasher)).sum(),
        Value::Object(fields) => {
            let mut keys: Vec<_> = fields.keys().filter(|key| *key != "cache_control").collect();
            keys.sort();
            keys.hash(hasher);
            let tokens = keys.into_iter().map(|key| read(&fields[key], hasher)).sum();
            let kind = value["type"].as_str();
            let is_picture = matches!(kind, Some("image" | "image_url" | "input_image"));
            if is_picture { PICTURE_TOKENS } else { tokens }
        }
        other => {
            other.to_string().hash(hasher);
            1
        }
    }
}
