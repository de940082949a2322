//! Removes Python's type annotations.
//!
//! Adding or dropping them changes many lines and no behaviour. It would disguise a copy, and two
//! honest forks that both dropped a template's annotations would seem to share new code.

use std::ops::Range;

use super::lexer::Token;

/// The annotations in one `statement` of the program `text`, as ranges of its tokens, in order.
pub fn find(text: &[u8], statement: &[Token]) -> Vec<Range<usize>> {
    let spelling = |index: usize| statement.get(index).map(|token| &text[token.bytes.clone()]);
    // The first of the tokens `ends` from `start` on, not counting those within brackets.
    let next = |start: usize, ends: &[&[u8]]| {
        let mut depth = 0_usize;
        let is_end = |index: &usize| {
            let token = spelling(*index).unwrap_or_default();
            let is_end = depth == 0 && ends.contains(&token);
            match token {
                b"(" | b"[" | b"{" => depth += 1,
                b")" | b"]" | b"}" => depth = depth.saturating_sub(1),
                _ => {}
            }
            is_end
        };
        (start..statement.len()).find(is_end).unwrap_or(statement.len())
    };

    let mut found = Vec::new();
    if spelling(0) == Some(b"def") {
        // The parameters begin after `def name(`.
        let mut at = next(3, &[b":", b")"]);
        while spelling(at) == Some(b":") {
            let end = next(at, &[b",", b"=", b")"]);
            found.push(at..end);
            at = next(end, &[b":", b")"]);
        }
        if spelling(at + 1) == Some(b"->") {
            found.push(at + 1..next(at + 1, &[b":"]));
        }
    } else {
        // A variable such as `self.steps: list[str] = []`.
        let is_target = |index: &usize| statement[*index].is_name || spelling(*index) == Some(b".");
        let at = (0..statement.len()).take_while(is_target).count();
        if at > 0 && spelling(at) == Some(b":") && at + 1 < statement.len() {
            found.push(at..next(at, &[b"="]));
        }
    }
    found
}
