//! Counts tokens with tiktoken. For a model with another tokenizer the count is an estimate, and
//! its provider reports the true count after each step.

use crate::Output;
use crate::model::Turn;

/// The tokens that a provider adds around each message.
const MESSAGE_TOKENS: usize = 8;
/// The tokenizer slows down sharply on a long run of one character, so it gets text in pieces.
const CHUNK_BYTES: usize = 2048;

/// The size of a turn in tokens.
pub(super) struct TurnSize {
    /// The reply and the note together.
    pub messages: usize,
    /// Each tool result.
    pub results: Vec<usize>,
}

impl TurnSize {
    /// Measures a turn. Pass [`count`] for tokens, or `str::len` for a cheap upper bound.
    pub(super) fn of(turn: &Turn, count: fn(&str) -> usize) -> Self {
        let reply = turn.reply.iter().map(|reply| count(&reply.raw.to_string()));
        let messages = reply.chain(turn.note.as_deref().map(count)).sum::<usize>() + MESSAGE_TOKENS;
        Self { messages, results: turn.results.iter().map(|one| result_size(one, count)).collect() }
    }

    pub(super) fn total(&self) -> usize {
        self.messages + self.results.iter().sum::<usize>()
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
