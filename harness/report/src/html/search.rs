//! Looks for a phrase in one trial.

use std::path::Path;

use drydock_core::transcript::ReadExchanges;
use serde::{Deserialize, Serialize};

use super::detail::{Logs, logs};
use super::timeline::{self, TryState};

/// How many bytes of a trial's logs are searched. Longer ones lose their middle.
const MAX_LOG_BYTES: usize = 16 << 20;
/// How many characters are quoted before and after a match.
const CONTEXT: [usize; 2] = [40, 120];

/// Where to look.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// In the commands that ran, and the arguments of tool calls.
    #[default]
    Commands,
    /// Also in prompts, answers, outputs and logs.
    Everything,
}

/// What was found in one trial.
#[derive(Serialize)]
pub struct Found {
    /// How many of its steps and logs have the phrase.
    places: usize,
    /// The first match, within its line.
    quote: String,
}

/// Looks for `phrase`, in any letter case, in the try in `folder`.
pub fn search(
    folder: &Path,
    phrase: &str,
    scope: Scope,
    read_calls: ReadExchanges,
) -> Option<Found> {
    let phrase = phrase.to_lowercase();
    // Nothing that depends on the try's state is searched, so its result need not be read.
    let (steps, _) = timeline::read(folder, TryState::Killed, read_calls);
    let quotes = match scope {
        Scope::Commands => {
            let actions = steps.iter().filter(|step| step.is_action());
            Vec::from_iter(actions.filter_map(|step| quote(&step.text, &phrase)))
        }
        Scope::Everything => {
            let in_steps = steps.iter().filter_map(|step| {
                [&step.text, &step.output, &step.printed].iter().find_map(|it| quote(it, &phrase))
            });
            let logs = logs(folder, &[], Logs::All, MAX_LOG_BYTES);
            in_steps.chain(logs.iter().filter_map(|(_, text)| quote(text, &phrase))).collect()
        }
    };
    Some(Found { places: quotes.len(), quote: quotes.into_iter().next()? })
}

/// The surroundings of the first match of `phrase`, which is in lower case.
fn quote(text: &str, phrase: &str) -> Option<String> {
    if !text.to_lowercase().contains(phrase) {
        return None;
    }
    text.lines().find_map(|line| {
        let lower = line.to_lowercase();
        // Lower case can have other lengths, so the place is counted in characters, and is only near.
        let start = lower[..lower.find(phrase)?].chars().count().saturating_sub(CONTEXT[0]);
        let length = CONTEXT[0] + phrase.chars().count() + CONTEXT[1];
        let quoted: String = line.chars().skip(start).take(length).collect();
        Some(format!("{}{}", if start > 0 { "…" } else { "" }, quoted.trim()))
    })
}
