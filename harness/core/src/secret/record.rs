//! Redacts the free text of a trial's record and of an event. Scores, hashes and names stay.

use serde_json::Value;

use super::{redact, redact_value};
use crate::event::Event;
use crate::results::TrialRecord;

impl TrialRecord {
    /// The record without the credentials that its messages, metadata and flags may quote.
    pub fn redacted(mut self) -> Self {
        let messages = self
            .reason
            .iter_mut()
            .chain(&mut self.agent_message)
            .chain(&mut self.call_failures.last_error);
        messages.chain(self.flags.values_mut().flatten()).for_each(redact_in_place);
        self.tampering.iter_mut().flat_map(|it| &mut it.changes).for_each(redact_in_place);
        if let Some(members) = &mut self.agent_metadata {
            let mut metadata = Value::Object(std::mem::take(members));
            redact_value(&mut metadata);
            if let Value::Object(redacted) = metadata {
                *members = redacted;
            }
        }
        self
    }
}

impl Event {
    pub(crate) fn redacted(mut self) -> Self {
        match &mut self {
            Self::Preparing { message } | Self::Warning { message } => redact_in_place(message),
            Self::Retrying { cause, .. } => redact_in_place(cause),
            Self::Finished { record } => **record = record.as_ref().clone().redacted(),
            Self::Command { command, .. } => redact_in_place(command),
            Self::Connected
            | Self::TrialsPlanned { .. }
            | Self::Phase { .. }
            | Self::Usage { .. } => {}
        }
        self
    }
}

fn redact_in_place(text: &mut String) {
    *text = redact(text).into_owned();
}
