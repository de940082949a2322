//! What a batch will grade and run, and what that will cost in dollars and hours.

use std::collections::HashMap;
use std::path::Path;

use drydock_core::text::{count, dollars, duration};
use drydock_core::{Contest, Plan, Series, Slot, Spending, Stage, TrialOutcome, Validity, mean};
use drydock_inputs::task::Task;
use serde::Serialize;

/// How many changes a summary lists.
const MAX_CHANGES: usize = 20;

/// What a batch will do in one phase. `stop_early` and budgets can only make it less.
#[derive(Clone, Default, Serialize)]
pub struct Forecast {
    /// The trials whose results stand.
    pub kept: usize,
    /// The trials whose saved work is graded again, with no model call.
    pub regrades: usize,
    /// The trials that run again because something that they depend on has changed.
    pub reruns: usize,
    /// The trials that run again on appeal.
    pub appeals: usize,
    /// The trials that have yet to get a result.
    pub new: usize,
    /// Further trials, which run only if a team's best entry turns out to be another.
    pub possible: usize,
    /// What the runs cost if each costs the mean so far. `None` until a trial has a cost.
    pub expected_usd: Option<f64>,
    /// The most that the limits let them cost. `None` if no limit does.
    pub limit_usd: Option<f64>,
    /// How long the runs take if each takes the mean so far. `None` until a trial has run.
    pub expected_hours: Option<f64>,
    /// How long all takes if every agent and every test uses up its time.
    pub limit_hours: f64,
    /// How many trials at once the hours assume.
    pub concurrency: u32,
    /// The batch asks before it runs, since it pays the model for trials that had a result.
    pub needs_consent: bool,
    /// For each entry of the plan, how many of the runs are its own.
    #[serde(skip)]
    pub runs_by_entry: Vec<usize>,
}

impl Forecast {
    /// The forecast for the job in `folder`. The phase `before` gives the means until this one has its own.
    pub(super) fn of(
        plan: &Plan,
        tasks: &[Task],
        contest: &Contest,
        before: Option<&Contest>,
        folder: &Path,
        concurrency: u32,
    ) -> Self {
        let mut forecast =
            Self { concurrency, kept: contest.count_settled(plan), ..Self::default() };
        forecast.runs_by_entry.resize(plan.entries.len(), 0);
        let seconds_of = |task: &Task| {
            let steps = task
                .steps
                .iter()
                .map(|step| (step.agent.timeout + step.verifier.timeout).as_secs_f64());
            steps.sum::<f64>() * plan.settings.timeout_multiplier
        };
        let longest = Vec::from_iter(tasks.iter().map(seconds_of));
        let mut limit_seconds = 0.0;
        let mut runs_by_team = vec![0; contest.spent_usd.len()];
        for (slot, is_certain) in slots_to_do(plan, contest) {
            let trial = contest.outcomes.get(slot);
            limit_seconds += longest[slot.task as usize];
            *match trial.validity {
                Validity::NeedsRegrade => &mut forecast.regrades,
                _ if !is_certain => &mut forecast.possible,
                Validity::NeedsRerun => &mut forecast.reruns,
                Validity::Appealed => &mut forecast.appeals,
                _ => &mut forecast.new,
            } += 1;
            if trial.validity != Validity::NeedsRegrade {
                runs_by_team[contest.entries[slot.entry as usize].team] += 1;
                forecast.runs_by_entry[slot.entry as usize] += usize::from(is_certain);
            }
            let pays_again = trial.validity == Validity::NeedsRerun && !trial.failed_to_load;
            forecast.needs_consent |= pays_again && plan.settings.model.is_some();
        }

        let runs = forecast.runs() as f64;
        let hours = |seconds: f64| seconds / f64::from(concurrency) / 3600.0;
        let mean_of = |figure: &dyn Fn(&TrialOutcome) -> Option<f64>| {
            [Some(contest), before].into_iter().flatten().find_map(|contest| {
                let figures = || {
                    contest
                        .outcomes
                        .all()
                        .filter(|it| it.seconds > 0.0 && !it.failed_to_load)
                        .filter_map(figure)
                };
                figures().next().map(|_| mean(Vec::from_iter(figures())))
            })
        };
        forecast.limit_hours = hours(limit_seconds);
        forecast.expected_hours =
            mean_of(&|it| Some(it.seconds)).map(|it| hours(it * (runs + forecast.regrades as f64)));
        if plan.settings.model.is_some() {
            forecast.limit_usd = limit_usd(plan, contest, &runs_by_team, folder);
            let expected = mean_of(&|it| it.cost_at_present_usd(plan)).map(|each| each * runs);
            forecast.expected_usd = expected.map(|it| it.min(forecast.limit_usd.unwrap_or(it)));
        }
        forecast
    }

    /// How many trials run an agent, unless `stop_early` or a budget stops them.
    pub fn runs(&self) -> usize {
        self.new + self.reruns + self.appeals
    }

    /// Says what has changed, and then what follows from it. `verb` is "will" or "would".
    pub fn describe(&self, plan: &Plan, changes: &[String], verb: &str) -> String {
        let roster = plan.challenge.as_ref();
        let mut lines = Vec::from_iter(
            roster.and_then(|it| it.phase.as_ref()).map(|it| format!("Phase {}.", it.name)),
        );
        if !changes.is_empty() {
            lines.push("Since the last batch:".to_owned());
            lines.extend(changes.iter().take(MAX_CHANGES).map(|change| format!("  {change}")));
        }
        if let Some(more @ 1..) = changes.len().checked_sub(MAX_CHANGES) {
            lines.push(format!("  and {}", count(more, "other change")));
        }
        let total = count(self.kept + self.regrades + self.runs(), "trial");
        let parts = [
            (self.new, "new"),
            (self.reruns, "again after a change"),
            (self.appeals, "again on appeal"),
        ];
        let parts =
            Vec::from_iter(parts.iter().filter(|it| it.0 > 0).map(|(n, why)| format!("{n} {why}")));
        let parts =
            if self.runs() > self.new { format!(": {}", parts.join(", ")) } else { String::new() };
        let mut counts = format!("{} of {total} {verb} run{parts}.", self.runs());
        if self.regrades > 0 {
            counts += &format!(
                " {} {verb} be graded again from saved work, with no model call.",
                self.regrades
            );
        }
        if self.possible > 0 {
            counts += &format!(
                " Up to {} more {verb} run if a team's best entry changes.",
                self.possible
            );
        }
        if self.runs() > 0 && roster.is_some_and(|it| it.scoring.stop_early) {
            counts += " stop_early may spare many of them.";
        }
        lines.push(counts);
        if self.runs() + self.possible > 0 && plan.settings.model.is_some() {
            let limit = self.limit_usd.map_or("no limit is set".to_owned(), |it| {
                format!("at most {} by the limits", dollars(it))
            });
            let expected =
                self.expected_usd.map(|it| format!("about {} by the trials so far; ", dollars(it)));
            lines.push(format!("Cost: {}{limit}.", expected.unwrap_or_default()));
        }
        if self.runs() + self.regrades > 0 {
            let time = |hours: f64| duration(hours * 3600.0);
            let expected =
                self.expected_hours.map(|it| format!("about {} by the trials so far; ", time(it)));
            let limit = format!("at most {} by the timeouts", time(self.limit_hours));
            lines.push(format!(
                "Time, at {} at once: {}{limit}.",
                self.concurrency,
                expected.unwrap_or_default()
            ));
        }
        lines.join("\n")
    }

    /// The trials that [`Self::runs`] counts, an entry at a time.
    pub fn trials<'a>(plan: &'a Plan, contest: &'a Contest) -> impl Iterator<Item = Slot> + 'a {
        let runs = |slot: &Slot| contest.outcomes.get(*slot).validity != Validity::NeedsRegrade;
        slots_to_do(plan, contest).filter(|it| it.1).map(|it| it.0).filter(runs)
    }
}

/// The trials that may be graded or run, each with whether it is sure to be.
///
/// While a team's entries are still running, its pick is unknown. The entry that is furthest with a
/// second series then stands in for it. If that series needs no run, another may still be picked.
fn slots_to_do<'a>(
    plan: &'a Plan,
    contest: &'a Contest,
) -> impl Iterator<Item = (Slot, bool)> + 'a {
    let second = move |entry| contest.slots(plan, entry, Series::Second).into_iter();
    let validity = move |slot| contest.outcomes.get(slot).validity;
    let mut undecided = HashMap::new();
    for (entry, progress) in contest.entries.iter().enumerate() {
        if progress.is_contested
            && progress.stage == Stage::Running
            && progress.series == Series::First
        {
            undecided.insert(progress.team, (entry, entry, 0));
        }
    }
    for (entry, progress) in contest.entries.iter().enumerate() {
        let Some((_, stand_in, most)) = undecided.get_mut(&progress.team) else { continue };
        let done = second(entry).filter(|slot| validity(*slot) != Validity::Missing).count();
        if done > *most && progress.is_contested {
            (*stand_in, *most) = (entry, done);
        }
    }
    contest.entries.iter().enumerate().flat_map(move |(entry, progress)| {
        let running =
            (progress.stage == Stage::Running).then(|| progress.series.attempts(plan.attempts));
        let team = undecided.get(&progress.team).copied();
        let stands_in = team.is_some_and(|(_, stand_in, _)| stand_in == entry);
        let is_due = |slot: &Slot| match validity(*slot) {
            Validity::Settled => false,
            Validity::NeedsRegrade => true,
            _ if stands_in && slot.attempt > plan.attempts => true,
            _ => running.as_ref().is_some_and(|attempts| attempts.contains(&slot.attempt)),
        };
        let mut slots = Vec::from_iter(
            contest.all_slots(plan, entry).into_iter().filter(is_due).map(|it| (it, true)),
        );
        if let Some((challenger, stand_in, _)) = team.filter(|it| it.0 == entry && it.1 != entry) {
            let has_result =
                |slot: &Slot| matches!(validity(*slot), Validity::Settled | Validity::NeedsRegrade);
            let spared = second(stand_in).filter(has_result).count();
            let missing = second(challenger).filter(|slot| !has_result(slot));
            slots.extend(missing.take(spared).map(|slot| (slot, false)));
        }
        slots
    })
}

/// The most that the runs can cost, by the limits on a trial, on a participant and on the job.
fn limit_usd(plan: &Plan, contest: &Contest, runs_by_team: &[usize], folder: &Path) -> Option<f64> {
    let model = plan.settings.model.as_ref()?;
    let unlimited = |limit: Option<f64>| limit.unwrap_or(f64::INFINITY);
    let budget = unlimited(plan.challenge.as_ref()?.scoring.participant_usd);
    let teams = runs_by_team.iter().zip(&contest.spent_usd).filter(|(runs, _)| **runs > 0);
    let of_team = |(runs, spent): (&usize, &f64)| {
        (*runs as f64 * unlimited(model.cost_limit_usd)).min(budget - spent).max(0.0)
    };
    let spent = Spending::read(folder).ok().flatten().unwrap_or_default().spent_usd;
    let limit = teams
        .map(of_team)
        .fold(0.0, |sum, it| sum + it)
        .min(unlimited(model.job_cost_limit_usd) - spent);
    limit.is_finite().then_some(limit.max(0.0))
}
