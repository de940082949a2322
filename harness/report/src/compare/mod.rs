//! Two agents' scores, paired by task.

mod baseline;
mod settings;
mod side;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use drydock_core::stats::{Interval, sign_test};
use drydock_core::text::count;
use drydock_core::{TIE, mean};
use serde::Serialize;

use self::settings::SettingDifference;
pub use self::side::Side;
use crate::json::pretty;
use crate::sheet::Sheet;
use crate::table::draw;
use crate::text::{dollars, duration, interval_text, lines, list_names, paragraphs, score_text};

/// The sign test must give a p-value under this.
const SIGNIFICANCE: f64 = 0.05;

/// Agent A compared with agent B. `won` and `lost` are the tasks that A won and lost, and
/// `difference` is A's score minus B's.
#[derive(Serialize)]
pub struct Comparison<'a> {
    format: u32,
    a: Scored,
    b: Scored,
    difference: f64,
    interval: Option<Interval>,
    sign_test_p: f64,
    won: Vec<Pair<'a>>,
    lost: Vec<Pair<'a>>,
    tied: Vec<Pair<'a>>,
    /// Tasks that one side lacks or has not finished.
    left_out: Vec<&'a str>,
    /// Tasks that were compared although their hashes differ.
    changed: Vec<&'a str>,
    /// The settings in which the two differ.
    settings: Vec<SettingDifference>,
    verdict: Verdict,
}

/// What a comparison shows.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    ABetter,
    BBetter,
    Undecided,
    /// Not even a win on every task would show a difference.
    TooFewTasks,
}

/// A side's score and usage on the tasks that both have. The usage is the total of its `trials`.
#[derive(Serialize)]
struct Scored {
    name: String,
    score: f64,
    trials: usize,
    input_tokens: u64,
    cached_tokens: u64,
    output_tokens: u64,
    cost_usd: Option<f64>,
    seconds: f64,
}

impl Scored {
    fn of<'a>(side: &Side<'a>, pairs: &[Pair<'a>], score: fn(&Pair) -> f64) -> Self {
        let (usage, trials) = side.usage_on(pairs.iter().map(|pair| pair.task));
        Self {
            name: side.name.clone(),
            score: mean(pairs.iter().map(score)),
            trials,
            input_tokens: usage.input_tokens,
            cached_tokens: usage.cached_tokens,
            output_tokens: usage.output_tokens,
            cost_usd: usage.cost_usd,
            seconds: usage.seconds,
        }
    }

    fn per_trial(&self, total: f64) -> f64 {
        total / self.trials.max(1) as f64
    }

    fn tokens(&self) -> f64 {
        self.input_tokens as f64 + self.output_tokens as f64
    }
}

#[derive(Clone, Copy, Serialize)]
struct Pair<'a> {
    task: &'a str,
    a: f64,
    b: f64,
}

impl Pair<'_> {
    /// A's score minus B's, or 0 if they are tied.
    fn lead(&self) -> f64 {
        let lead = (self.a - self.b).clamp(f64::MIN, f64::MAX);
        if lead.abs() < TIE { 0.0 } else { lead }
    }
}

impl<'a> Comparison<'a> {
    /// Compares the tasks that both sides have finished. Fails if there are none.
    pub fn of(a: Side<'a>, b: Side<'a>) -> Result<Self> {
        let (mut pairs, mut left_out, mut changed) = (Vec::new(), Vec::new(), Vec::new());
        for task in a.tasks.keys().chain(b.tasks.keys()).copied().collect::<BTreeSet<_>>() {
            let both = a.tasks.get(task).zip(b.tasks.get(task));
            match both.and_then(|(a, b)| Some((a.score?, b.score?, a.hash != b.hash))) {
                Some((a, b, has_changed)) => {
                    pairs.push(Pair { task, a, b });
                    changed.extend(has_changed.then_some(task));
                }
                None => left_out.push(task),
            }
        }
        ensure!(!pairs.is_empty(), "{} and {} have no finished task in common", a.name, b.name);
        pairs.sort_by(|x, y| y.lead().total_cmp(&x.lead()));
        let leads: Vec<_> = pairs.iter().map(Pair::lead).collect();
        let won: Vec<_> = pairs.iter().copied().filter(|pair| pair.lead() > 0.0).collect();
        let lost: Vec<_> = pairs.iter().copied().filter(|pair| pair.lead() < 0.0).collect();
        let interval = Interval::student(&leads);
        let sign_test_p = sign_test(won.len(), lost.len());
        // The interval alone is not enough: with a few tasks that all differ by the same amount, it
        // has no width.
        let verdict = match interval.filter(|_| sign_test_p < SIGNIFICANCE) {
            Some(interval) if interval.low > 0.0 && won.len() > lost.len() => Verdict::ABetter,
            Some(interval) if interval.high < 0.0 && won.len() < lost.len() => Verdict::BBetter,
            _ if pairs.len() < fewest_tasks() => Verdict::TooFewTasks,
            _ => Verdict::Undecided,
        };
        Ok(Self {
            format: 1,
            a: Scored::of(&a, &pairs, |pair| pair.a),
            b: Scored::of(&b, &pairs, |pair| pair.b),
            difference: mean(leads.iter().copied()),
            interval,
            sign_test_p,
            settings: settings::differences(&a.setup, &b.setup),
            verdict,
            won,
            lost,
            tied: pairs.into_iter().filter(|pair| pair.lead() == 0.0).collect(),
            left_out,
            changed,
        })
    }

    /// Messages about the tasks that changed between the jobs or were left out.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let kinds = [
            (&self.changed, "changed between the jobs, so the scores may not compare"),
            (&self.left_out, "left out, as missing or unfinished on one side"),
        ];
        kinds.into_iter().filter(|(tasks, _)| !tasks.is_empty()).map(|(tasks, what)| {
            let names = list_names(tasks.iter().copied(), 10);
            format!("{} {what}: {names}", count(tasks.len(), "task"))
        })
    }

    /// The comparison as JSON.
    pub fn json(&self) -> Result<String> {
        pretty(self)
    }

    /// The comparison for a terminal.
    pub fn table(&self) -> String {
        let sides = [("A", &self.a), ("B", &self.b)]
            .map(|(letter, side)| format!("{letter}  {}  {}", score_text(side.score), side.name));
        let differing = [&self.won[..], &self.lost].concat();
        let tasks = Sheet::default()
            .text("task", &differing, |pair| Some(pair.task.to_owned()))
            .number("A", &differing, |pair| Some(score_text(pair.a)))
            .number("B", &differing, |pair| Some(score_text(pair.b)))
            .number("A - B", &differing, |pair| Some(signed(pair.lead())));
        let (won, lost, tied) = (self.won.len(), self.lost.len(), self.tied.len());
        let bounds = self.interval.map(interval_text);
        let interval = bounds.map_or(String::new(), |it| format!(", 95% interval {it} (paired t)"));
        let compared = count(won + lost + tied, "task");
        let p = self.sign_test_p;
        let ending = [
            format!("A - B is {} over {compared}{interval}.", signed(self.difference)),
            format!("A won {won}, lost {lost} and tied {tied} (sign test, p = {p:.3})."),
            self.conclusion().to_owned(),
        ];
        paragraphs([lines(sides), draw(&self.usage()), self.setups(), draw(&tasks), lines(ending)])
    }

    /// What a trial took on average, since the two may have had different numbers of attempts.
    fn usage(&self) -> Sheet {
        type Row<'a> = (&'a str, fn(&Scored) -> Option<f64>, fn(f64) -> String);
        let rows: [Row; 3] = [
            ("cost", |side| side.cost_usd, dollars),
            ("tokens", |side| Some(side.tokens()).filter(|it| *it > 0.0), |it| format!("{it:.0}")),
            ("time", |side| Some(side.seconds), duration),
        ];
        let means = |(_, total, _): &Row| {
            [&self.a, &self.b].map(|side| total(side).map(|it| side.per_trial(it)))
        };
        let rows = Vec::from_iter(rows.into_iter().filter(|row| means(row) != [None; 2]));
        Sheet::default()
            .text("per trial", &rows, |(name, ..)| Some(name.to_string()))
            .number("A", &rows, |row| means(row)[0].map(row.2))
            .number("B", &rows, |row| means(row)[1].map(row.2))
            .number("A / B", &rows, |row| {
                let [a, b] = means(row);
                Some(format!("{:.2}", a? / b.filter(|it| *it > 0.0)?))
            })
    }

    fn setups(&self) -> String {
        if self.settings.is_empty() {
            return "The agent and the settings are the same.".to_owned();
        }
        draw(&settings::sheet(&self.settings))
    }

    /// Names a winner only if the interval and the sign test agree.
    fn conclusion(&self) -> &'static str {
        match self.verdict {
            Verdict::ABetter => "A is better.",
            Verdict::BBetter => "B is better.",
            Verdict::Undecided | Verdict::TooFewTasks => {
                "These tasks do not show that either is better."
            }
        }
    }

    /// Whether the tasks show that A is better.
    pub fn is_better(&self) -> bool {
        self.verdict == Verdict::ABetter
    }

    /// Whether the tasks show that A is worse.
    pub fn is_worse(&self) -> bool {
        self.verdict == Verdict::BBetter
    }
}

/// The fewest tasks on which the sign test can show a difference.
fn fewest_tasks() -> usize {
    (1..).take_while(|tasks| sign_test(0, *tasks) >= SIGNIFICANCE).count() + 1
}

fn signed(difference: f64) -> String {
    format!("{}{}", if difference > 0.0 { "+" } else { "" }, score_text(difference))
}
