//! Finds what the model probably meant, for error messages.

use std::cmp::Reverse;

/// These limits keep the search short, whatever the size of the file.
const MAX_LINES: usize = 20_000;
const MAX_LINE_BYTES: usize = 300;
const MAX_SHOWN_LINES: usize = 20;

/// A sentence that quotes the lines of `content` most similar to `wanted`. It is empty if no line
/// is close.
pub(crate) fn nearest_text(content: &[u8], wanted: &str) -> String {
    let content = String::from_utf8_lossy(content);
    let lines: Vec<&str> = content.lines().take(MAX_LINES).collect();
    let wanted: Vec<&str> = wanted.lines().take(MAX_SHOWN_LINES).collect();
    // Search for the longest line of `wanted`, which is the most distinctive.
    let keys = wanted.iter().map(|line| line.trim()).enumerate();
    let Some((lines_above, key)) = keys.min_by_key(|(_, line)| Reverse(line.len())) else {
        return String::new();
    };
    let similarity = |line: &str| match line.len() {
        ..=MAX_LINE_BYTES if key.len() <= MAX_LINE_BYTES => strsim::sorensen_dice(line, key),
        _ => f64::from(u8::from(line.contains(key))),
    };
    let scored = lines.iter().enumerate().map(|(index, line)| (similarity(line), index));
    let Some(best) = best(scored, 0.3) else { return String::new() };
    let shown = lines.iter().enumerate().skip(best.saturating_sub(lines_above)).take(wanted.len());
    let shown: String =
        shown.map(|(index, line)| format!("\n{}\t{line:.300}", index + 1)).collect();
    format!(" The nearest text is:{shown}")
}

/// An error message for an unknown `name`, with the closest known name and a list of all of them.
/// `kind` is a noun such as "tool".
pub(crate) fn unknown_name(kind: &str, name: &str, known: &[&str]) -> String {
    let scored = known.iter().map(|other| (strsim::jaro_winkler(name, other), other));
    let guess = best(scored, 0.8).map(|other| format!(" Did you mean `{other}`?"));
    let guess = guess.unwrap_or_default();
    format!("there is no {kind} `{name:.80}`.{guess} The choices are: {}.", known.join(", "))
}

/// The first of the candidates with the highest score, if that is above `min_score`.
fn best<T>(scored: impl Iterator<Item = (f64, T)>, min_score: f64) -> Option<T> {
    let close = scored.filter(|(score, _)| *score > min_score);
    close.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, candidate)| candidate)
}
