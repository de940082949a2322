//! The conversation, kept inside the model's context window.
//!
//! The history only grows, so that the provider's prompt cache hits, until the window is nearly
//! full. Then it is compacted: old tool output is cleared all at once and, if that is not enough, a
//! summary replaces the oldest turns.
//!
//! A reply keeps its reasoning for as long as it is in the history, which most providers require.
//! Claude is the exception: see [`History::after_edit`].

mod summary;
mod tokens;

use serde::Deserialize;
use smart_default::SmartDefault;

use self::tokens::TurnSize;
use crate::Output;
use crate::model::{self, ErrorKind, Model, ModelError, Reply, Turn};
use crate::tool::ToolSpec;

const CLEARED: &str = "[old output, cleared to save room]";
const NO_PICTURES: &str = "this model cannot see pictures; examine the file with a program";
const PICTURE_REMOVED: &str = "the picture was removed, because the request was too large";

/// The `[context]` table.
#[derive(Clone, Copy, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// The history is compacted when it fills this share of the usable window.
    #[default(0.85)]
    compact_at: f64,
    /// This many tokens of the latest tool output are never cleared. If they would fill more than
    /// half of the window, a quarter of the window is protected instead.
    #[default(40_000)]
    protected_tokens: usize,
    /// Old output is cleared only if that frees this many tokens, because clearing causes a miss in
    /// the provider's cache. The value is capped at an eighth of the window.
    #[default(20_000)]
    min_cleared_tokens: usize,
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), String> {
        if !(0.1..=1.0).contains(&self.compact_at) {
            return Err("context.compact_at must be from 0.1 to 1".into());
        }
        Ok(())
    }
}

/// How the history was made smaller.
pub(crate) enum Compaction {
    Cleared { tokens: usize },
    Summarised { notes: String },
}

#[derive(Default)]
pub(crate) struct History {
    system: String,
    tools: Vec<ToolSpec>,
    /// The first turn holds the task, and is never dropped.
    turns: Vec<Turn>,
    /// The size in tokens of each turn that has been counted, from the first on. Counting starts
    /// only once the window could be full, so a short run never loads the tokenizer.
    sizes: Vec<TurnSize>,
    /// The tokens of the system prompt and the tools, once counted.
    preamble_tokens: usize,
    /// The bytes that have not been counted yet. A token is at least one byte, so this is an upper
    /// bound on their tokens.
    uncounted_bytes: usize,
    /// The provider's own count of the tokens, at the last step.
    reported: usize,
    /// How many tokens a prompt may have.
    window: usize,
    vision: bool,
    settings: Settings,
    /// Compactions that the trajectory has not recorded yet.
    pub compactions: Vec<Compaction>,
}

impl History {
    pub(crate) fn new(
        system: String,
        tools: Vec<ToolSpec>,
        opening: String,
        model: &Model,
        settings: Settings,
    ) -> Self {
        let mut history = Self {
            uncounted_bytes: preamble_text(&system, &tools).len(),
            system,
            tools,
            window: model.prompt_tokens,
            vision: model.settings.vision,
            settings,
            ..Self::default()
        };
        history.push(Turn::user(opening));
        history
    }

    pub(crate) fn push(&mut self, mut turn: Turn) {
        if !self.vision {
            drop_pictures(&mut turn, NO_PICTURES);
        }
        self.uncounted_bytes += TurnSize::of(&turn, str::len).total();
        self.turns.push(turn);
    }

    /// Asks for the model's next reply, and compacts the history where that is needed.
    pub(crate) async fn ask(&mut self, model: &mut Model) -> Result<Reply, ModelError> {
        if self.needs_compaction().await && self.compact(model, false).await? {
            self.after_edit(model);
        }
        let mut has_dropped_thinking = false;
        loop {
            let error = match model.ask(&self.system, &self.tools, &self.turns).await {
                Ok(reply) => {
                    self.reported = reply.usage.input.saturating_add(reply.usage.output) as usize;
                    return Ok(reply);
                }
                Err(error) => error,
            };
            if matches!(error.kind, ErrorKind::Transient | ErrorKind::Budget | ErrorKind::Permanent)
            {
                return Err(error);
            }
            self.count_new_turns().await;
            let can_retry = match error.kind {
                ErrorKind::Pictures => {
                    self.vision = false;
                    self.drop_oldest_pictures(usize::MAX, NO_PICTURES)
                }
                // Pictures have many bytes and few tokens, so this says nothing about the window.
                ErrorKind::TooLarge if self.turns.iter().any(has_pictures) => {
                    let turns = self.turns.iter().filter(|turn| has_pictures(turn)).count();
                    self.drop_oldest_pictures(turns.div_ceil(2), PICTURE_REMOVED)
                }
                ErrorKind::TooLong | ErrorKind::TooLarge => {
                    // The window is smaller than it was thought to be. Remember that.
                    self.window = self.window.min(self.counted()) * 9 / 10;
                    self.compact(model, true).await?
                }
                // The model's name hid that it is Claude. Dropping the thinking can help only once.
                _ => !std::mem::replace(&mut has_dropped_thinking, true),
            };
            if !can_retry {
                return Err(error);
            }
            self.after_edit(model);
        }
    }

    /// Must follow every change to a turn that the model has seen. Claude's thinking blocks are
    /// bound to all that precedes them, so they cannot be sent again after a change.
    fn after_edit(&mut self, model: &Model) {
        self.reported = 0;
        if model.binds_thinking() {
            self.turns.iter_mut().for_each(Turn::drop_thinking);
            self.sizes.iter_mut().for_each(|size| size.thinking = 0);
        }
    }

    async fn needs_compaction(&mut self) -> bool {
        if self.reported.max(self.counted() + self.uncounted_bytes) < self.threshold() {
            return false;
        }
        self.count_new_turns().await;
        self.reported.max(self.counted()) >= self.threshold()
    }

    fn threshold(&self) -> usize {
        (self.window as f64 * self.settings.compact_at) as usize
    }

    /// The tokens that have been counted so far.
    fn counted(&self) -> usize {
        self.preamble_tokens + self.sizes.iter().map(TurnSize::total).sum::<usize>()
    }

    /// Counts the tokens of the new turns on a blocking thread.
    async fn count_new_turns(&mut self) {
        let preamble =
            (self.preamble_tokens == 0).then(|| preamble_text(&self.system, &self.tools));
        let turns = self.turns.split_off(self.sizes.len());
        let counting = tokio::task::spawn_blocking(move || {
            let sizes = Vec::from_iter(turns.iter().map(|turn| TurnSize::of(turn, tokens::count)));
            (preamble.as_deref().map_or(0, tokens::count), sizes, turns)
        });
        let (preamble_tokens, sizes, turns) = counting.await.expect("counting does not panic");
        self.preamble_tokens += preamble_tokens;
        self.sizes.extend(sizes);
        self.turns.extend(turns);
        self.uncounted_bytes = 0;
    }

    /// Compacts a history whose turns are all counted, and returns whether it got smaller. `forced`
    /// means that the provider refused the prompt, so even a small gain is taken.
    async fn compact(&mut self, model: &mut Model, forced: bool) -> Result<bool, ModelError> {
        let cleared = self.clear_old_output();
        if cleared && self.counted() < self.threshold() {
            return Ok(true);
        }
        let mut first_kept = self.first_kept_turn();
        // Summarise only turns that include a reply. An earlier summary alone would not get any
        // shorter.
        let has_replies = |turns: &[Turn]| turns.iter().any(|turn| turn.reply.is_some());
        if forced && !has_replies(&self.turns[..first_kept]) {
            first_kept = self.turns.len();
        }
        let dropped: usize = self.sizes[1..first_kept].iter().map(TurnSize::total).sum();
        if !has_replies(&self.turns[..first_kept]) || (!forced && dropped < self.window / 16) {
            return Ok(cleared);
        }
        let opening = self.turns[0].note.as_deref().unwrap_or_default();
        let notes = summary::write(model, opening, &self.turns[1..first_kept], self.window).await?;
        let turn = Turn::user(format!("# Your notes on the work so far\n{notes}"));
        self.sizes.splice(1..first_kept, [TurnSize::of(&turn, tokens::count)]);
        self.turns.splice(1..first_kept, [turn]);
        self.compactions.push(Compaction::Summarised { notes });
        Ok(true)
    }

    fn protected_tokens(&self) -> usize {
        let wanted = self.settings.protected_tokens;
        if wanted <= self.window / 2 { wanted } else { self.window / 4 }
    }

    /// Clears all tool output older than the protected tokens, if that frees enough. The latest
    /// turn's output always stays, because the model has not seen it yet.
    fn clear_old_output(&mut self) -> bool {
        let placeholder = tokens::result_size(&Output::new(CLEARED), tokens::count);
        let mut newer_tokens = 0;
        let mut freed = 0;
        let mut to_clear = Vec::new();
        for (turn, size) in self.sizes.iter().enumerate().rev() {
            for (index, &tokens) in size.results.iter().enumerate().rev() {
                let seen = turn + 1 < self.sizes.len();
                if seen && newer_tokens >= self.protected_tokens() && tokens > placeholder {
                    freed += tokens - placeholder;
                    to_clear.push((turn, index));
                }
                newer_tokens += tokens;
            }
        }
        if freed < self.settings.min_cleared_tokens.min(self.window / 8).max(1) {
            return false;
        }
        for (turn, index) in to_clear {
            self.turns[turn].replace_result(index, Output::new(CLEARED));
            self.sizes[turn].results[index] = placeholder;
        }
        self.compactions.push(Compaction::Cleared { tokens: freed });
        true
    }

    /// The index of the first turn that a summary does not replace. The turns that hold the
    /// protected output are kept, as far as they fit in half of the window.
    fn first_kept_turn(&self) -> usize {
        let mut first = self.sizes.len();
        let (mut total, mut output) = (0, 0);
        while first > 1 && output < self.protected_tokens() {
            let size = &self.sizes[first - 1];
            total += size.total();
            output += size.output();
            if total > self.window / 2 {
                break;
            }
            first -= 1;
        }
        first
    }

    /// Takes the pictures out of the oldest `count` turns that have any, and returns whether there
    /// were any. All turns must have been counted.
    fn drop_oldest_pictures(&mut self, count: usize, why: &str) -> bool {
        let turns = self.turns.iter_mut().zip(&mut self.sizes);
        let mut found = false;
        for (turn, size) in turns.filter(|(turn, _)| has_pictures(turn)).take(count) {
            drop_pictures(turn, why);
            size.results = TurnSize::of(turn, tokens::count).results;
            found = true;
        }
        found
    }
}

fn has_pictures(turn: &Turn) -> bool {
    turn.results.iter().any(|result| !result.pictures.is_empty())
}

/// Replaces the pictures of a turn with a footer that tells the model `why`.
fn drop_pictures(turn: &mut Turn, why: &str) {
    for index in 0..turn.results.len() {
        if !turn.results[index].pictures.is_empty() {
            turn.replace_result(index, Output::new(&turn.results[index].text).with_footer(why));
        }
    }
}

fn preamble_text(system: &str, tools: &[ToolSpec]) -> String {
    let tools = tools.iter().map(|spec| model::tool_definition(spec).to_string());
    [system.to_owned()].into_iter().chain(tools).collect()
}
