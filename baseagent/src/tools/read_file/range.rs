//! The part of a file that a call asks for.

/// `count` lines or pages from number `first` on, as far as they fit in `bytes`.
#[derive(Clone, Copy)]
pub(super) struct Range {
    pub first: u64,
    pub count: u64,
    pub bytes: usize,
}

/// The message for an offset beyond the `last` line or page.
pub(super) fn past_the_end(name: &str, last: u64, unit: &str) -> String {
    format!("the offset is past the end: {name} ends at {unit} {last}")
}
