//! Detects a model that keeps making the same calls.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::Output;
use crate::model::ToolCall;

/// Each turn is compared with this many earlier ones.
const REMEMBERED_TURNS: usize = 4;

#[derive(Default)]
pub(super) struct RepeatDetector {
    /// Hashes of the latest turns, newest first.
    recent: VecDeque<u64>,
    /// How many turns in a row repeated a recent one.
    streak: usize,
}

impl RepeatDetector {
    /// Records a turn, and returns how many turns in a row have now repeated a recent one. A turn
    /// repeats another only if its results are the same too.
    pub(super) fn observe(&mut self, calls: &[ToolCall], results: &[Output]) -> usize {
        // Polling a command that prints nothing gives the same result every time, and is not a
        // repeat.
        let is_polling = |(call, result): (&ToolCall, &Output)| {
            call.name == "check_shell_command" && !result.failed
        };
        if calls.iter().zip(results).all(is_polling) {
            return 0;
        }
        let mut hasher = DefaultHasher::new();
        for (call, result) in calls.iter().zip(results) {
            (&call.name, &call.arguments, &result.text, &result.footer).hash(&mut hasher);
        }
        let turn = hasher.finish();
        self.streak = if self.recent.contains(&turn) { self.streak + 1 } else { 0 };
        self.recent.push_front(turn);
        self.recent.truncate(REMEMBERED_TURNS);
        self.streak
    }
}
