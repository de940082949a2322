//! The small pieces by which files are compared. Each is a hash.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::language::{Language, is_binary};
use super::lexer::{Program, Token, lex};
use crate::{File, hash};

/// The tokens in a [`Kind::Run`].
const RUN_TOKENS: usize = 6;
/// The tokens on each side of a name that a [`Kind::Link`] looks at.
const LINK_REACH: usize = 3;
/// Each use of a name is linked with this many of the uses before it.
const LINKED_USES: usize = 2;
/// The words in a [`Kind::Phrase`].
const PHRASE_WORDS: usize = 3;
/// A line with fewer plain words than this is data or code, and no part of a prompt.
const MIN_SENTENCE_WORDS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Consecutive tokens. A name counts only by where it recurs among them, so `a = a + b` equals
    /// `x = x + y`, and differs from `x = y + z`.
    Run,
    /// The tokens around one use of a name, with those around one of its next uses. Statements that
    /// are put between the two do not change it, and neither does their order.
    Link,
    /// Consecutive words of the sentences in a text file, or in a program's strings.
    Phrase,
}

pub struct Feature {
    pub hash: u32,
    pub kind: Kind,
    /// Where it is in its file.
    pub bytes: Range<usize>,
}

/// Calls `found` with each feature of `file`.
pub fn of_file(file: &File, mut found: impl FnMut(Feature)) {
    let text = &file.content;
    let mut add = |kind, hash: u64, bytes| found(Feature { hash: hash as u32, kind, bytes });
    if let Some(language) = Language::of(file) {
        let program = lex(text, language);
        for run in program.tokens.windows(RUN_TOKENS) {
            add(Kind::Run, shape(1, run), run[0].bytes.start..run[RUN_TOKENS - 1].bytes.end);
        }
        links(&program, &mut add);
        phrases(text, program.strings, &mut add);
    } else if !is_binary(text) {
        phrases(text, std::iter::once(0..text.len()), &mut add);
    }
}

/// Hashes `tokens`, with each name replaced by the place where it first occurs among them.
fn shape(seed: u64, tokens: &[Token]) -> u64 {
    let value = |token: &Token| match token.is_name {
        true => 100 + tokens.iter().take_while(|it| it.value != token.value).count() as u64,
        false => token.value,
    };
    hash::of_all(seed, tokens.iter().map(value))
}

fn links(program: &Program, add: &mut impl FnMut(Kind, u64, Range<usize>)) {
    let mut last_uses = FxHashMap::<u64, [Option<u64>; LINKED_USES]>::default();
    for statement in &program.statements {
        let tokens = &program.tokens[statement.clone()];
        for (index, name) in tokens.iter().enumerate().filter(|(_, token)| token.is_name) {
            let start = index.saturating_sub(LINK_REACH);
            let around = &tokens[start..tokens.len().min(index + LINK_REACH + 1)];
            let this = shape((index - start) as u64, around);
            let uses = last_uses.entry(name.value).or_default();
            for &last in uses.iter().flatten() {
                let hash = hash::of_all(2, [this.min(last), this.max(last)]);
                add(Kind::Link, hash, name.bytes.clone());
            }
            uses.rotate_right(1);
            uses[0] = Some(this);
        }
    }
}

/// The phrases in these `parts` of `text`. They run on from line to line and from part to part, so
/// it does not matter how a prompt is wrapped, or split into strings.
fn phrases(
    text: &[u8],
    parts: impl IntoIterator<Item = Range<usize>>,
    add: &mut impl FnMut(Kind, u64, Range<usize>),
) {
    let mut words = Vec::new();
    for part in parts {
        let mut start = part.start;
        for line in text[part].split(|byte| *byte == b'\n') {
            if is_sentence(line) {
                push_words(line, start, &mut words);
            }
            start += line.len() + 1;
        }
    }
    for phrase in words.windows(PHRASE_WORDS) {
        let hash = hash::of_all(3, phrase.iter().map(|(word, _)| *word));
        add(Kind::Phrase, hash, phrase[0].1.start..phrase[PHRASE_WORDS - 1].1.end);
    }
}

fn is_letter(byte: &u8) -> bool {
    byte.is_ascii_alphabetic() || *byte >= 0x80
}

/// The first byte of a character of Chinese or Japanese, which are written without spaces.
fn starts_ideograph(byte: &u8) -> bool {
    (0xe3..=0xe9).contains(byte)
}

fn is_sentence(line: &[u8]) -> bool {
    let is_plain = |word: &&[u8]| match *word {
        [letters @ .., b'.' | b',' | b':' | b';' | b'!' | b'?'] | letters => {
            !letters.is_empty() && letters.iter().all(is_letter)
        }
    };
    let words = || line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let ideographs = line.iter().filter(|byte| starts_ideograph(byte)).count();
    let plain = words().filter(is_plain).count() + ideographs / 2;
    // A long shell command has a few plain words too.
    plain >= MIN_SENTENCE_WORDS && 2 * plain >= words().count()
}

/// Adds the hash and the place of each word of `line`, which begins at `offset` in its file.
fn push_words(line: &[u8], offset: usize, words: &mut Vec<(u64, Range<usize>)>) {
    let mut at = 0;
    while at < line.len() {
        let rest = &line[at..];
        let length = match rest {
            [b'\\', b'n' | b'r' | b't', ..] => {
                at += 2;
                continue;
            }
            [first, _, _, ..] if starts_ideograph(first) => 3,
            _ => rest.iter().take_while(|it| is_letter(it) && !starts_ideograph(it)).count(),
        };
        if length > 0 {
            words.push((hash::of_word(&rest[..length]), offset + at..offset + at + length));
        }
        at += length.max(1);
    }
}
