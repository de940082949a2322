//! Counts tokens with tiktoken. For a model with another tokenizer the count is an estimate, and
//! its provider reports the true count after each step.

use crate::Output;
use crate::model::Turn;

/// The tokens that a provider adds around each message.
const MESSAGE_TOKENS: usize = 8;
/// The tokens of a tool call's name and id, and of what a provider adds around it.
const CALL_TOKENS: usize = 24;
/// A larger count from a provider is nonsense, and could overflow a sum.
const MAX_REPLY_TOKENS: u64 = 1 << 20;
/// The tokenizer slows down sharply on a long run of one character, so it gets text in pieces.
const CHUNK_BYTES: usize = 2048;

/// The size of a turn in tokens.
pub(super) struct TurnSize {
    /// The reply's text and calls, and the note.
    pub messages: usize,
    /// The reply's reasoning.
    pub thinking: usize,
    /// Each tool result.
    pub results: Vec<usize>,
}

impl TurnSize {
    /// Measures a turn. Pass [`count`] for tokens, or `str::len` for a cheap upper bound.
    pub(super) fn of(turn: &Turn, count: fn(&str) -> usize) -> Self {
        let mut messages = turn.note.as_deref().map_or(0, count) + MESSAGE_TOKENS;
        let mut thinking = 0;
        if let Some(reply) = &turn.reply {
            let calls = reply.calls.iter().map(|call| count(&call.arguments) + CALL_TOKENS);
            let visible = count(&reply.text) + calls.sum::<usize>();
            // Encrypted reasoning cannot be counted, but it is the rest of the reply's tokens.
            let hidden =
                (reply.usage.output.min(MAX_REPLY_TOKENS) as usize).saturating_sub(visible);
            thinking = hidden.max(count(&reply.reasoning));
            messages += visible;
        }
        let results = turn.results.iter().map(|one| result_size(one, count)).collect();
        Self { messages, thinking, results }
    }

    pub(super) fn output(&self) -> usize {
        self.results.iter().sum()
    }

    pub(super) fn total(&self) -> usize {
        self.messages + self.thinking + self.output()
    }
}

pub(super) fn result_size(result: &Output, count: fn(&str) -> usize) -> usize {
    let pictures: usize = result.pictures.iter().map(|picture| picture.tokens).sum();
    count(&result.text) + count(&result.footer) + pictures + MESSAGE_TOKENS
}

/// Counts the tokens in `text`. This blocks, and the first call in a process loads the vocabulary.
pub(super) fn count(mut text: &str) -> usize {
    let mut count = 0;
    while !text.is_empty() {
        let end = (CHUNK_BYTES..text.len()).find(|end| text.is_char_boundary(*end));
        let (piece, rest) = text.split_at(end.unwrap_or(text.len()));
        count += tiktoken_rs::cl100k_base_singleton().count_ordinary(piece);
        text = rest;
    }
    count
}
