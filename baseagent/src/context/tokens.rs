//! Counts tokens with tiktoken. Any other model's count is near enough, and its provider reports
//! the true one after each step.

use crate::{Output, model::Turn};

/// What a provider adds around each message.
const MESSAGE_TOKENS: usize = 8;
/// The tokenizer slows down sharply on a long run of one character, so it gets text in pieces.
const PIECE_BYTES: usize = 2048;

/// The size of a turn, or of the text around the turns.
#[derive(Clone, Default)]
pub(super) struct Size {
    /// Of the reply and the note.
    pub said: usize,
    pub results: Vec<usize>,
}

impl Size {
    /// Measures with `count`: [`exact`], or `str::len` for a bound that costs nothing.
    pub(super) fn of(turn: &Turn, count: fn(&str) -> usize) -> Self {
        let reply = turn.reply.iter().map(|reply| count(&reply.raw.to_string()));
        let said = reply.chain(turn.note.as_deref().map(count)).sum::<usize>() + MESSAGE_TOKENS;
        Self { said, results: turn.results.iter().map(|one| of_result(one, count)).collect() }
    }

    pub(super) fn total(&self) -> usize {
        self.said + self.results.iter().sum::<usize>()
    }
}

pub(super) fn of_result(result: &Output, count: fn(&str) -> usize) -> usize {
    let pictures: usize = result.pictures.iter().map(|picture| picture.tokens).sum();
    count(&result.text) + count(&result.footer) + pictures + MESSAGE_TOKENS
}

/// Blocks, and the first call in a process loads the vocabulary.
pub(super) fn exact(mut text: &str) -> usize {
    let (tokenizer, mut count) = (tiktoken_rs::cl100k_base_singleton(), 0);
    while !text.is_empty() {
        let end = (PIECE_BYTES..text.len()).find(|end| text.is_char_boundary(*end));
        let (piece, rest) = text.split_at(end.unwrap_or(text.len()));
        count += tokenizer.count_ordinary(piece);
        text = rest;
    }
    count
}
