//! Picks the lines that say why a command failed out of all that it printed.
//!
//! The last line is not always the one. Tools print notices after their errors, and a builder
//! relays a step's two streams separately, so an error may overtake lines printed before it.

use crate::secret;
use crate::text::{abridge, last_lines};

/// What the error messages of common tools contain, in lower case.
const ERROR_PHRASES: [&str; 7] =
    ["error:", "fatal:", "cannot ", "not found", "no such file", "permission denied", "curl: ("];

/// The last `lines` lines of `output`. If they hold no error message, the last error message
/// before them is put in front.
pub fn of_failure(output: &[u8], lines: usize) -> Option<String> {
    let end = last_lines(output, lines)?;
    if end.lines().any(reads_like_error) {
        return Some(end);
    }
    let output = secret::redact_output(output);
    Some(match String::from_utf8_lossy(&output).lines().rfind(|line| reads_like_error(line)) {
        Some(error) => format!("{}\n{end}", abridge(error.trim_end(), 300)),
        None => end,
    })
}

/// Puts a long message on one line: its first line, which says what failed, its last error message,
/// and its last line.
pub fn summarize(message: &str) -> String {
    let mut lines = message.lines().filter(|line| !line.trim().is_empty());
    let first = lines.next().unwrap_or_default();
    let Some(last) = lines.next_back() else { return abridge(first, 400) };
    let error = lines.rfind(|line| reads_like_error(line)).filter(|_| !reads_like_error(last));
    let kept = [Some(first), error.map(str::trim), Some(last.trim())];
    Vec::from_iter(kept.into_iter().flatten().map(|line| abridge(line, 200))).join(" … ")
}

fn reads_like_error(line: &str) -> bool {
    let line = line.to_lowercase();
    // apt starts its errors with "E: ".
    let has_phrase = line.starts_with("e: ") || ERROR_PHRASES.iter().any(|it| line.contains(it));
    has_phrase && !line.contains("warning:")
}

#[cfg(test)]
mod tests {
    use super::{of_failure, summarize};

    fn summary_of(printed: &str) -> String {
        summarize(&format!("exit 1\n{}", of_failure(printed.as_bytes(), 15).unwrap()))
    }

    #[test]
    fn an_error_is_kept_wherever_it_falls_among_other_output() {
        for error in [
            "cat: /x: No such file or directory",
            "E: Unable to locate package x",
            "ERROR: No matching distribution found for x",
            "/bin/sh: 1: x: not found",
            "curl: (22) The requested URL returned error: 404",
        ] {
            for later in 0..=40 {
                let printed =
                    format!("{}{error}\n{}", "fine\n".repeat(40 - later), "fine\n".repeat(later));
                let end = if later == 0 { "" } else { " … fine" };
                assert_eq!(summary_of(&printed), format!("exit 1 … {error}{end}"));
                assert_eq!(of_failure(printed.as_bytes(), 15).unwrap().matches(error).count(), 1);
            }
        }
    }

    #[test]
    fn only_the_last_error_is_kept_and_a_warning_is_not_an_error() {
        assert_eq!(summary_of("error: one\nerror: two"), "exit 1 … error: two");
        assert_eq!(summary_of("error: one\nerror: two\nbye"), "exit 1 … error: two … bye");
        assert_eq!(summary_of("x: warning: cannot change locale\nbad sum"), "exit 1 … bad sum");
    }
}
