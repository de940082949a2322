//! Splits a program into tokens and strings, without its comments, layout and imports.
//!
//! It accepts any bytes, and reads each of them a bounded number of times. It need not be exact:
//! a mistake that it makes in a program, it makes in a copy too.

use std::ops::Range;

use memchr::{memchr, memmem};

use super::annotations;
use super::language::{Language, Word};
use crate::hash;

const STRING: u64 = 1;
const DECLARATION: u64 = 2;
const OPERATORS: &[u8] = b"+-*/<>=!&|";

pub struct Token {
    /// The hash of its text. All strings have the same one.
    pub value: u64,
    /// Whether the author was free to choose another word for it.
    pub is_name: bool,
    pub bytes: Range<usize>,
}

#[derive(Default)]
pub struct Program {
    pub tokens: Vec<Token>,
    /// Each statement, as a range of `tokens`.
    pub statements: Vec<Range<usize>>,
    /// The bytes between the quotes of each string that is not a docstring.
    pub strings: Vec<Range<usize>>,
}

pub fn lex(text: &[u8], language: Language) -> Program {
    let at = if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    let program = Program::default();
    let mut lexer = Lexer { text, language, at, program, brackets: Vec::new(), in_import: false };
    while lexer.at < text.len() {
        lexer.step();
    }
    lexer.end_statement();
    lexer.program
}

struct Lexer<'a> {
    text: &'a [u8],
    language: Language,
    at: usize,
    program: Program,
    /// The brackets that are open.
    brackets: Vec<u8>,
    in_import: bool,
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte >= 0x80
}

impl Lexer<'_> {
    fn step(&mut self) {
        let rest = &self.text[self.at..];
        let has_hash_comments = self.language.has_hash_comments();
        match rest {
            [b'\n', ..] => self.end_line(),
            [b'\\', b'\n', ..] => self.at += 2,
            [b'\\', b'\r', b'\n', ..] => self.at += 3,
            [byte, ..] if byte.is_ascii_whitespace() => self.at += 1,
            [b'$', b'#', ..] if self.language == Language::Script => self.symbol(2),
            // In C, this skips a directive such as `#include`.
            [b'#', ..] if has_hash_comments || self.language == Language::C => self.skip_line(),
            [b'/', b'/', ..] if !has_hash_comments => self.skip_line(),
            [b'/', b'*', inside @ ..] if !has_hash_comments => {
                self.at += memmem::find(inside, b"*/").map_or(rest.len(), |end| end + 4);
            }
            // A lifetime.
            [b'\'', first, second, ..]
                if self.language == Language::Rust
                    && (first.is_ascii_alphabetic() || *first == b'_')
                    && *second != b'\'' =>
            {
                self.symbol(1);
            }
            [b'"' | b'\'', ..] => self.string(),
            [b'`', ..] if self.language == Language::JavaScript => self.string(),
            [byte, ..] if is_in_word(*byte) => self.word(),
            // An operator such as `+=` or `&&` is one token.
            [b'-', b'>', ..] => self.symbol(2),
            [first, second, ..] if OPERATORS.contains(first) && [b'=', *first].contains(second) => {
                self.symbol(2);
            }
            _ => self.punctuation(),
        }
    }

    fn skip_line(&mut self) {
        let rest = &self.text[self.at..];
        self.at += memchr(b'\n', rest).unwrap_or(rest.len());
    }

    fn end_line(&mut self) {
        self.at += 1;
        let in_block = |bracket: &u8| *bracket == b'{' && self.has_blocks();
        if self.language.ends_statements_with_lines() && self.brackets.last().is_none_or(in_block) {
            self.end_statement();
        }
    }

    /// Whether braces hold statements here.
    fn has_blocks(&self) -> bool {
        self.language != Language::Python && !self.in_import
    }

    fn punctuation(&mut self) {
        let byte = self.text[self.at];
        if matches!(byte, b'(' | b'[' | b'{') {
            self.brackets.push(byte);
        } else if matches!(byte, b')' | b']' | b'}') {
            self.brackets.pop();
            // A formatter adds and removes a comma here.
            let is_comma = |token: &Token| self.text[token.bytes.start] == b',';
            if self.statement().last().is_some_and(is_comma) {
                self.program.tokens.pop();
            }
        }
        if byte == b';' || matches!(byte, b'{' | b'}') && self.has_blocks() {
            self.at += 1;
            self.end_statement();
        } else {
            self.symbol(1);
        }
    }

    fn word(&mut self) {
        let rest = &self.text[self.at..];
        let (word, after) = rest.split_at(rest.iter().take_while(|it| is_in_word(**it)).count());
        if self.language == Language::Rust && matches!(word, b"r" | b"br") {
            let hashes = after.iter().take_while(|byte| **byte == b'#').count();
            if after.get(hashes) == Some(&b'"') {
                return self.raw_string(word.len() + hashes + 1, hashes);
            }
        }
        let is_prefix = word.len() <= 2 && word.iter().all(|letter| b"bfruBFRU".contains(letter));
        if is_prefix && matches!(after, [b'"' | b'\'', ..]) {
            self.at += word.len();
            return;
        }
        match self.language.classify(word) {
            Word::Name if !word[0].is_ascii_digit() => {
                // Names that differ only in case are different names.
                let value = hash::of_all(0, word.iter().map(|byte| u64::from(*byte)));
                self.push(value, true, word.len());
            }
            Word::Declaration => self.push(DECLARATION, false, word.len()),
            Word::Modifier => self.at += word.len(),
            Word::Import if self.statement().is_empty() => {
                self.in_import = true;
                self.symbol(word.len());
            }
            Word::Name | Word::Keyword | Word::Import => self.symbol(word.len()),
        }
    }

    /// Reads a string from its opening quote. One that is never closed ends with its line or, if it
    /// may span lines, with the file.
    fn string(&mut self) {
        let rest = &self.text[self.at..];
        let is_triple = rest.starts_with(&[rest[0]; 3]);
        let quote = &rest[..if is_triple { 3 } else { 1 }];
        let spans_lines =
            is_triple || quote == b"`" || quote == b"\"" && self.language == Language::Rust;
        let mut end = quote.len();
        while end < rest.len() && !rest[end..].starts_with(quote) {
            match rest[end..] {
                [b'\n', ..] if !spans_lines => return self.push_string(quote.len()..end, end),
                [b'\\', b'\r', b'\n', ..] => end += 3,
                [b'\\', _, ..] => end += 2,
                _ => end += 1,
            }
        }
        self.push_string(quote.len()..end, rest.len().min(end + quote.len()));
    }

    /// Reads a string of Rust's such as `r#"…"#`, whose text begins at `start`.
    fn raw_string(&mut self, start: usize, hashes: usize) {
        let rest = &self.text[self.at..];
        let closing = [&b"\""[..], &b"#".repeat(hashes)].concat();
        let end = memmem::find(&rest[start..], &closing).map_or(rest.len(), |end| start + end);
        self.push_string(start..end, rest.len().min(end + closing.len()));
    }

    fn push_string(&mut self, inside: Range<usize>, length: usize) {
        self.program.strings.push(self.at + inside.start..self.at + inside.end);
        // Strings that follow one another are one string.
        if self.statement().last().is_some_and(|token| token.value == STRING) {
            self.at += length;
        } else {
            self.push(STRING, false, length);
        }
    }

    fn symbol(&mut self, length: usize) {
        self.push(hash::of_word(&self.text[self.at..self.at + length]), false, length);
    }

    fn push(&mut self, value: u64, is_name: bool, length: usize) {
        self.program.tokens.push(Token { value, is_name, bytes: self.at..self.at + length });
        self.at += length;
    }

    fn statement_start(&self) -> usize {
        self.program.statements.last().map_or(0, |statement| statement.end)
    }

    /// The tokens of the statement that is being read.
    fn statement(&self) -> &[Token] {
        &self.program.tokens[self.statement_start()..]
    }

    fn end_statement(&mut self) {
        let start = self.statement_start();
        let is_docstring = self.language == Language::Python
            && matches!(self.statement(), [Token { value: STRING, .. }]);
        let Some(first_byte) = self.statement().first().map(|it| it.bytes.start) else { return };
        if std::mem::take(&mut self.in_import) || is_docstring {
            self.program.tokens.truncate(start);
            let kept = self.program.strings.partition_point(|string| string.start < first_byte);
            self.program.strings.truncate(kept);
        } else {
            if self.language == Language::Python {
                self.drop_annotations();
            }
            self.program.statements.push(start..self.program.tokens.len());
        }
    }

    fn drop_annotations(&mut self) {
        let found = annotations::find(self.text, self.statement());
        if found.is_empty() {
            return;
        }
        let statement = self.program.tokens.split_off(self.statement_start());
        let mut found = found.into_iter().peekable();
        for (index, token) in statement.into_iter().enumerate() {
            found.next_if(|annotation| annotation.end <= index);
            if !found.peek().is_some_and(|annotation| annotation.contains(&index)) {
                self.program.tokens.push(token);
            }
        }
    }
}
