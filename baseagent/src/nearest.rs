//! Finds what the model probably meant, for error messages.

use std::cmp::Reverse;

/// Bounds on the search, which runs on the runtime's thread.
const MAX_LINES: usize = 20_000;
const MAX_LINE_BYTES: usize = 300;
const MAX_SHOWN_LINES: usize = 20;

/// A sentence that shows the lines of `content` most like `wanted`, or nothing if none is close.
pub(crate) fn passage(content: &[u8], wanted: &str) -> String {
    let content = String::from_utf8_lossy(content);
    let lines: Vec<&str> = content.lines().take(MAX_LINES).collect();
    let wanted: Vec<&str> = wanted.lines().take(MAX_SHOWN_LINES).collect();
    // The longest line is the most telling one.
    let keys = wanted.iter().map(|line| line.trim()).enumerate();
    let Some((above, key)) = keys.min_by_key(|(_, line)| Reverse(line.len())) else {
        return String::new();
    };
    let likeness = |line: &str| match line.len() {
        ..=MAX_LINE_BYTES if key.len() <= MAX_LINE_BYTES => strsim::sorensen_dice(line, key),
        _ => f64::from(u8::from(line.contains(key))),
    };
    let Some(best) = best((0..lines.len()).map(|index| (likeness(lines[index]), index)), 0.3)
    else {
        return String::new();
    };
    let shown = lines.iter().enumerate().skip(best.saturating_sub(above)).take(wanted.len());
    let shown: String =
        shown.map(|(index, line)| format!("\n{}\t{line:.300}", index + 1)).collect();
    format!(" The nearest text is:{shown}")
}

/// Says that `name` is not a known `kind` of thing, which is closest, and which there are.
pub(crate) fn unknown(kind: &str, name: &str, known: &[&str]) -> String {
    let scored = known.iter().map(|other| (strsim::jaro_winkler(name, other), other));
    let guess = best(scored, 0.8).map(|other| format!(" Did you mean `{other}`?"));
    let (guess, known) = (guess.unwrap_or_default(), known.join(", "));
    format!("there is no {kind} `{name:.80}`.{guess} The choices are: {known}.")
}

/// The first of the candidates with the highest score, if that is above `floor`.
fn best<T>(scored: impl Iterator<Item = (f64, T)>, floor: f64) -> Option<T> {
    let close = scored.filter(|(score, _)| *score > floor);
    close.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, candidate)| candidate)
}
