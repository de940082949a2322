//! The conversation, kept inside the model's window.
//!
//! It only grows, so that provider caches hit, until it is nearly full. Then old tool output is
//! cleared in one go and, if that is not enough, the oldest turns give way to a summary.

mod summary;
mod tokens;

use serde::Deserialize;

use self::tokens::Size;
use crate::{
    Output,
    model::{self, Failure, FailureKind, Model, Reply, Turn},
    registry::Spec,
};

const CLEARED: &str = "[old output, cleared to save room]";
const NO_PICTURES: &str = "this model cannot see pictures; examine the file with a program";

/// The `[context]` table.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// The share of the usable window at which room is made.
    compact_at: f64,
    /// This much of the latest tool output is never cleared, up to a quarter of the window.
    protected_tokens: usize,
    /// Clearing must free this much, up to an eighth of the window, to be worth a cache miss.
    min_cleared_tokens: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { compact_at: 0.85, protected_tokens: 40_000, min_cleared_tokens: 20_000 }
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), String> {
        let valid = (0.1..=1.0).contains(&self.compact_at);
        valid.then_some(()).ok_or_else(|| "context.compact_at must be from 0.1 to 1".into())
    }
}

/// How room was made.
pub(crate) enum Compaction {
    Cleared { tokens: usize },
    Summarised { notes: String },
}

pub(crate) struct History {
    system: String,
    tools: Vec<Spec>,
    /// The first is the task, which always stays.
    turns: Vec<Turn>,
    /// The counted sizes of the first turns. Counting starts only once the window could be full,
    /// so a short run never loads the tokenizer.
    sizes: Vec<Size>,
    /// The tokens of the system prompt and the tools, once counted.
    preamble: usize,
    /// No fewer than the tokens not yet counted.
    uncounted_bytes: usize,
    /// The provider's own count at the last step.
    reported: usize,
    usable: usize,
    vision: bool,
    settings: Settings,
    /// Waiting to be recorded.
    pub compactions: Vec<Compaction>,
}

impl History {
    pub(crate) fn new(
        system: String,
        tools: Vec<Spec>,
        opening: String,
        model: &model::Settings,
        settings: Settings,
    ) -> Self {
        let mut history = Self {
            uncounted_bytes: preamble_text(&system, &tools).len(),
            system,
            tools,
            turns: Vec::new(),
            sizes: Vec::new(),
            preamble: 0,
            reported: 0,
            usable: model.usable_tokens(),
            vision: model.vision,
            settings,
            compactions: Vec::new(),
        };
        history.push(Turn::user(opening));
        history
    }

    pub(crate) fn push(&mut self, turn: Turn) {
        self.uncounted_bytes += Size::of(&turn, str::len).total();
        self.turns.push(turn);
        if !self.vision {
            self.drop_pictures(self.turns.len() - 1);
        }
    }

    /// The model's next reply, after making whatever room that takes.
    pub(crate) async fn ask(&mut self, model: &mut Model) -> Result<Reply, Failure> {
        if self.is_crowded().await {
            self.compact(model, false).await?;
        }
        loop {
            let failure = match model.ask(&self.system, &self.tools, &self.turns).await {
                Ok(reply) => {
                    self.reported = reply.usage.input.saturating_add(reply.usage.output) as usize;
                    return Ok(reply);
                }
                Err(failure) => failure,
            };
            let mended = match failure.kind {
                FailureKind::Pictures => {
                    self.vision = false;
                    self.drop_pictures(0)
                }
                FailureKind::TooLong => {
                    // The window is smaller than the settings say. Remember that.
                    self.count().await;
                    self.usable = self.usable.min(self.counted()) * 9 / 10;
                    self.compact(model, true).await?
                }
                _ => false,
            };
            if !mended {
                return Err(failure);
            }
        }
    }

    async fn is_crowded(&mut self) -> bool {
        if self.reported.max(self.counted() + self.uncounted_bytes) < self.threshold() {
            return false;
        }
        self.count().await;
        self.reported.max(self.counted()) >= self.threshold()
    }

    fn threshold(&self) -> usize {
        (self.usable as f64 * self.settings.compact_at) as usize
    }

    fn counted(&self) -> usize {
        self.preamble + self.sizes.iter().map(Size::total).sum::<usize>()
    }

    /// Counts the turns not counted yet, off the runtime's thread.
    async fn count(&mut self) {
        let preamble = (self.preamble == 0).then(|| preamble_text(&self.system, &self.tools));
        let fresh = self.turns.split_off(self.sizes.len());
        let counting = tokio::task::spawn_blocking(move || {
            let sizes: Vec<_> = fresh.iter().map(|turn| Size::of(turn, tokens::exact)).collect();
            (preamble.as_deref().map_or(0, tokens::exact), sizes, fresh)
        });
        let (preamble, sizes, fresh) = counting.await.expect("counting does not panic");
        self.preamble += preamble;
        self.sizes.extend(sizes);
        self.turns.extend(fresh);
        self.uncounted_bytes = 0;
    }

    /// Makes room in a counted history, and says whether it could.
    async fn compact(&mut self, model: &mut Model, must: bool) -> Result<bool, Failure> {
        let cleared = self.clear_old_output();
        if cleared && self.counted() < self.threshold() {
            return Ok(true);
        }
        let mut keep = self.first_kept_turn();
        // Earlier notes alone are not worth another summary, and would shrink no further.
        let has_replies = |turns: &[Turn]| turns.iter().any(|turn| turn.reply.is_some());
        if must && !has_replies(&self.turns[..keep]) {
            keep = self.turns.len();
        }
        let dropped: usize = self.sizes[1..keep].iter().map(Size::total).sum();
        if !has_replies(&self.turns[..keep]) || (!must && dropped < self.usable / 16) {
            return Ok(cleared);
        }
        let opening = self.turns[0].note.as_deref().unwrap_or_default();
        let notes = summary::write(model, opening, &self.turns[1..keep], self.usable).await?;
        let turn = Turn::user(format!("# Your notes on the work so far\n{notes}"));
        self.sizes.splice(1..keep, [Size::of(&turn, tokens::exact)]);
        self.turns.splice(1..keep, [turn]);
        self.reported = 0;
        self.compactions.push(Compaction::Summarised { notes });
        Ok(true)
    }

    fn protected_tokens(&self) -> usize {
        self.settings.protected_tokens.min(self.usable / 4)
    }

    /// Clears all tool output older than the protected tokens, if that frees enough. The latest
    /// turn's has not been seen yet, and always stays.
    fn clear_old_output(&mut self) -> bool {
        let stub = tokens::of_result(&Output::new(CLEARED), tokens::exact);
        let (mut newer, mut freed, mut old) = (0, 0, Vec::new());
        for (turn, size) in self.sizes.iter().enumerate().rev() {
            for (index, &tokens) in size.results.iter().enumerate().rev() {
                let seen = turn + 1 < self.sizes.len();
                if seen && newer >= self.protected_tokens() && tokens > stub {
                    freed += tokens - stub;
                    old.push((turn, index));
                }
                newer += tokens;
            }
        }
        if freed < self.settings.min_cleared_tokens.min(self.usable / 8).max(1) {
            return false;
        }
        for (turn, index) in old {
            self.turns[turn].replace_result(index, Output::new(CLEARED));
            self.sizes[turn].results[index] = stub;
        }
        self.reported = 0;
        self.compactions.push(Compaction::Cleared { tokens: freed });
        true
    }

    /// Where the turns that outlive a summary start: those that hold the protected output, as far
    /// as they fit in half of the window.
    fn first_kept_turn(&self) -> usize {
        let (mut first, mut total, mut output) = (self.sizes.len(), 0, 0);
        while first > 1 && output < self.protected_tokens() {
            let size = &self.sizes[first - 1];
            total += size.total();
            output += size.total() - size.said;
            if total > self.usable / 2 {
                break;
            }
            first -= 1;
        }
        first
    }

    /// Takes the pictures out of the turns from `first` on, and says whether there were any.
    fn drop_pictures(&mut self, first: usize) -> bool {
        let mut found = false;
        for turn in &mut self.turns[first..] {
            for index in 0..turn.results.len() {
                if !turn.results[index].pictures.is_empty() {
                    let text = Output::new(&turn.results[index].text);
                    turn.replace_result(index, text.with_footer(NO_PICTURES));
                    found = true;
                }
            }
        }
        found
    }
}

fn preamble_text(system: &str, tools: &[Spec]) -> String {
    let tools = tools.iter().map(|spec| model::tool_definition(spec).to_string());
    [system.to_owned()].into_iter().chain(tools).collect()
}
