//! A comparison in the words of `--baseline`, in which A is the new job and B the baseline.

use drydock_core::text::count;

use super::{Comparison, Verdict, fewest_tasks};
use crate::sheet::Sheet;
use crate::table::draw;
use crate::text::{lines, paragraphs, score_text};

impl Comparison<'_> {
    /// Lists the tasks that were lost, and says what they show.
    pub fn against_baseline(&self) -> String {
        let lost = Sheet::default()
            .text("task lost", &self.lost, |pair| Some(pair.task.to_owned()))
            .number("baseline", &self.lost, |pair| Some(score_text(pair.b)))
            .number("now", &self.lost, |pair| Some(score_text(pair.a)));
        let (won, tied) = (self.won.len(), self.tied.len());
        let tasks = count(won + self.lost.len() + tied, "task");
        let figures = format!(
            "{} scores {}, and the baseline {} scores {}, over {tasks}: won {won}, lost {}, tied {tied}.",
            self.a.name,
            score_text(self.a.score),
            self.b.name,
            score_text(self.b.score),
            self.lost.len(),
        );
        paragraphs([draw(&lost), lines([figures, self.finding(&tasks)])])
    }

    fn finding(&self, tasks: &str) -> String {
        let test = format!("sign test, p = {:.3}", self.sign_test_p);
        let fewest = fewest_tasks();
        match self.verdict {
            Verdict::BBetter => format!("It is worse than the baseline ({test})."),
            Verdict::ABetter => format!("It is better than the baseline ({test})."),
            Verdict::TooFewTasks => format!(
                "There are too few tasks to tell: the test needs at least {fewest}, so with {tasks} \
                 this check cannot fail. Add tasks, or use --min-score."
            ),
            Verdict::Undecided if self.lost.is_empty() => "No task was lost.".to_owned(),
            Verdict::Undecided if self.lost.len() + self.won.len() < fewest => format!(
                "Too few tasks differ to tell this from chance ({test}); that takes at least {fewest}."
            ),
            Verdict::Undecided => format!("These tasks do not show that it is worse ({test})."),
        }
    }
}
