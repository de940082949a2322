//! Notices when the model goes round in circles.

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
};

use crate::{Output, model::ToolCall};

/// The longest circle that is noticed, in turns.
const MEMORY: usize = 4;
const STUCK_AFTER: usize = 10;

#[derive(PartialEq)]
pub(super) enum Progress {
    Moving,
    Repeating,
    Stuck,
}

#[derive(Default)]
pub(super) struct Repetition {
    recent: VecDeque<u64>,
    /// How many turns in a row brought nothing new.
    streak: usize,
}

impl Repetition {
    /// A turn repeats another only if its results are the same too.
    pub(super) fn observe(&mut self, calls: &[ToolCall], results: &[Output]) -> Progress {
        // Waiting for a quiet command looks the same every time.
        let waits = |(call, result): (&ToolCall, &Output)| {
            call.name == "check_shell_command" && !result.failed
        };
        if calls.iter().zip(results).all(waits) {
            return Progress::Moving;
        }
        let mut hasher = DefaultHasher::new();
        for (call, result) in calls.iter().zip(results) {
            (&call.name, &call.arguments, &result.text, &result.footer).hash(&mut hasher);
        }
        let turn = hasher.finish();
        self.streak = if self.recent.contains(&turn) { self.streak + 1 } else { 0 };
        self.recent.push_front(turn);
        self.recent.truncate(MEMORY);
        match self.streak {
            STUCK_AFTER.. => Progress::Stuck,
            streak if streak % 3 == 2 => Progress::Repeating,
            _ => Progress::Moving,
        }
    }
}
