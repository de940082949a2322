//! Which trials each entry needs next, and which entry of a team is ranked.
//!
//! Every entry gets a first series of trials. If it is its team's only one, that is its score.
//! Otherwise the first series only picks the team's best, which is scored by a second. The best of ten
//! lucky draws is high, but a fresh draw is not.

use std::collections::{BTreeMap, HashMap};

use super::outcomes::{Flags, Outcomes, Series, Slot, TrialOutcome, Validity};
use super::stopping::{Behind, Race, Runner, checkpoints};
use crate::digest;
use crate::results::{Listing, Plan, Roster};
use crate::score::mean;

/// Sums of dollars gather rounding errors.
const ROUNDING_USD: f64 = 1e-9;

/// How far an entry has got with the series that it is at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Screening holds it, so it has no trials.
    HeldBack,
    /// It has trials to run.
    Running,
    /// `stop_early` stopped it after this many trials.
    Stopped(usize, Behind),
    /// Its participant's budget does not cover its other trials.
    OverBudget,
    /// It needs no more trials.
    Finished,
}

/// Where one entry stands.
#[derive(Clone, Debug)]
pub struct EntryProgress {
    /// A number for its participant, as an index in [`Contest::spent_usd`].
    pub team: usize,
    /// It may need a second series.
    pub is_contested: bool,
    /// How far it has got.
    pub stage: Stage,
    /// The series that it is at, or that gave its score.
    pub series: Series,
    /// The flags that keep it from being ranked.
    pub held_for: Flags,
    /// The mean of its first series, as far as that has got.
    pub estimate: Option<f64>,
    /// It stands for its team, unless another entry has a higher score.
    pub is_ranked: bool,
    /// Its trials may start while its participant has spent less than this.
    pub spending_cap_usd: f64,
    /// How many trials of its series it may have had by the next decision.
    limit: usize,
}

/// The state of a challenge's job.
#[derive(Clone)]
pub struct Contest {
    /// What the trials came to.
    pub outcomes: Outcomes,
    /// In the order of the plan's entries.
    pub entries: Vec<EntryProgress>,
    /// What each participant has used of its budget.
    pub spent_usd: Vec<f64>,
    /// The indices of the tasks, in the order in which entries take them.
    task_order: Vec<usize>,
}

impl Contest {
    /// Works out where every entry of `plan` stands.
    pub fn new(plan: &Plan, outcomes: Outcomes) -> Self {
        let mut task_order = Vec::from_iter(0..plan.tasks.len());
        if plan.challenge.as_ref().is_some_and(|roster| roster.scoring.stop_early) {
            // The first few tasks must be a fair sample, which those first by name may not be.
            task_order.sort_by_cached_key(|it| digest::of_bytes(plan.tasks[*it].name_in_trials()));
        }
        let mut contest = Self { outcomes, entries: Vec::new(), spent_usd: Vec::new(), task_order };
        contest.update(plan);
        contest
    }

    /// Works it out again, after outcomes have changed.
    pub fn update(&mut self, plan: &Plan) {
        let Some(roster) = &plan.challenge else { return };
        let owners = roster.owners_of(&plan.entries);
        let teams = self.count_spending(plan, roster, &owners);
        let start = |(entry, owner): (usize, &Option<&Listing>)| {
            self.first_series(plan, roster, entry, *owner, teams[entry])
        };
        let (entries, mut runners): (Vec<_>, Vec<_>) = owners.iter().enumerate().map(start).unzip();
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for (entry, owner) in owners.iter().enumerate() {
            members.entry(teams[entry]).or_default().extend(owner.map(|owner| (entry, owner)));
        }
        loop {
            self.entries.clone_from(&entries);
            if roster.scoring.stop_early {
                self.stop_early(plan, roster, &runners);
            }
            for entries in members.values() {
                self.decide_for_team(plan, roster, entries);
            }
            // An entry that runs out of money takes no prize, so nobody may be stopped for trailing it.
            let mut is_settled = true;
            for (entry, runner) in self.entries.iter().zip(&mut runners) {
                if entry.stage == Stage::OverBudget && !entry.is_ranked && runner.sets_a_bar {
                    runner.sets_a_bar = false;
                    is_settled = false;
                }
            }
            if is_settled {
                return;
            }
        }
    }

    /// Adds up each participant's spending, that on withdrawn code too. Returns each entry's team.
    fn count_spending(
        &mut self,
        plan: &Plan,
        roster: &Roster,
        owners: &[Option<&Listing>],
    ) -> Vec<usize> {
        let senders: HashMap<_, _> =
            roster.arrivals.iter().rev().map(|it| (&*it.hash, &*it.participant)).collect();
        let mut numbers = HashMap::new();
        let mut teams = Vec::new();
        self.spent_usd.clear();
        for (row, hash) in plan.hashes_on_record().into_iter().enumerate() {
            let owner = owners.get(row).copied().flatten().map(|owner| &*owner.participant);
            let next = numbers.len();
            let team = *numbers.entry(owner.or(senders.get(hash).copied())).or_insert(next);
            self.spent_usd.resize(numbers.len(), 0.0);
            let trials = self.outcomes.of_entry(row);
            self.spent_usd[team] += trials.iter().map(TrialOutcome::charge_usd).sum::<f64>();
            teams.push(team);
        }
        teams
    }

    /// Where an entry stands by its own first series alone.
    fn first_series(
        &self,
        plan: &Plan,
        roster: &Roster,
        entry: usize,
        owner: Option<&Listing>,
        team: usize,
    ) -> (EntryProgress, Runner) {
        let slots = self.slots(plan, entry, Series::First);
        let trials = || slots.iter().map(|slot| self.outcomes.get(*slot));
        let mut points = Vec::from_iter(trials().map_while(|trial| trial.points));
        let reached = checkpoints(slots.len()).take_while(|count| *count <= points.len()).last();
        points.truncate(reached.unwrap_or(0));

        let hold_on = roster.hold_on.iter().copied().collect();
        let is_contested = owner.is_some_and(|owner| owner.is_contested);
        let second =
            if is_contested { self.slots(plan, entry, Series::Second) } else { Vec::new() };
        let both = trials().chain(second.iter().map(|slot| self.outcomes.get(*slot)));
        let unruled = both.filter(|trial| !trial.is_ruled);
        let mut held_for: Flags = unruled.flat_map(|it| it.flags.among(hold_on).iter()).collect();
        if owner.is_some_and(Listing::has_cleared_flags) {
            held_for = Flags::default();
        }
        let stage = if owner.is_some_and(Listing::is_held_back) {
            Stage::HeldBack
        } else if trials().all(|trial| trial.validity == Validity::Settled) {
            Stage::Finished
        } else {
            Stage::Running
        };
        let progress = EntryProgress {
            team,
            is_contested,
            stage,
            series: Series::First,
            held_for,
            estimate: (!points.is_empty()).then(|| mean(points.iter().copied())),
            is_ranked: false,
            spending_cap_usd: roster.scoring.participant_usd.unwrap_or(f64::INFINITY),
            limit: slots.len(),
        };
        let sets_a_bar = held_for.is_empty() && stage != Stage::HeldBack;
        (progress, Runner { team, points, sets_a_bar })
    }

    /// Stops the entries that are too far behind, and lets the others run to their next checkpoint.
    fn stop_early(&mut self, plan: &Plan, roster: &Roster, runners: &[Runner]) {
        let [lowest, highest] = plan.settings.reward_range.unwrap_or([0.0, 1.0]);
        let total = plan.tasks.len() * plan.attempts as usize;
        let prize_places = roster.scoring.prize_places;
        let stops = Race { runners, total, prize_places, reward_span: highest - lowest }.stops();
        for ((entry, runner), stop) in self.entries.iter_mut().zip(runners).zip(stops) {
            let seen = runner.points.len();
            match stop {
                _ if entry.stage != Stage::Running => {}
                Some(behind) => entry.stage = Stage::Stopped(seen, behind),
                None => entry.limit = checkpoints(total).find(|it| *it > seen).unwrap_or(total),
            }
        }
    }

    /// Applies a team's budget, picks its best entry, and decides which entry is ranked.
    /// `team` has each entry's index and listing, earliest first.
    fn decide_for_team(&mut self, plan: &Plan, roster: &Roster, team: &[(usize, &Listing)]) {
        let has_finished = |entry: usize| {
            let EntryProgress { stage, held_for, .. } = self.entries[entry];
            stage == Stage::Finished && held_for.is_empty()
        };
        let (contested, alone): (Vec<_>, Vec<_>) =
            team.iter().filter(|(entry, _)| has_finished(*entry)).partition(|it| it.1.is_contested);
        let with_score = |&(entry, listing)| {
            Some((self.outcomes.score(plan, entry, Series::First)?, entry, listing))
        };
        let mut candidates: Vec<(f64, usize, &Listing)> =
            contested.into_iter().filter_map(with_score).collect();
        candidates.sort_by(|a, b| super::leaderboard::compare_scores(b.0, a.0));
        for &(entry, _) in alone {
            self.entries[entry].is_ranked = true;
        }

        // Until the pick has its second series, the team keeps a score that no choice has touched: an
        // earlier pick's, or else that of the first code that it ever sent.
        let is_scored = |entry| self.missing(plan, entry, Series::Second) == 0;
        if let Some(&(_, entry, _)) = candidates.iter().find(|it| is_scored(it.1)) {
            self.entries[entry].is_ranked = true;
            self.entries[entry].series = Series::Second;
        } else if let Some(&(_, entry, _)) =
            candidates.iter().find(|it| roster.was_sent_first(it.2))
        {
            self.entries[entry].is_ranked = true;
        }

        let pick = candidates.first().map(|it| it.1);
        let pick = pick.filter(|entry| self.missing(plan, *entry, Series::Second) > 0);
        if let Some(budget) = roster.scoring.participant_usd {
            self.apply_budget(plan, team, budget, pick);
        }
        let is_running = |(entry, _): &(usize, _)| self.entries[*entry].stage == Stage::Running;
        if let Some(pick) = pick.filter(|_| !team.iter().any(is_running)) {
            let entry = &mut self.entries[pick];
            let has_money = self.spent_usd[entry.team] + ROUNDING_USD < entry.spending_cap_usd;
            entry.stage = if has_money { Stage::Running } else { Stage::OverBudget };
            entry.series = Series::Second;
        }
    }

    /// Makes a team's entries run one at a time, so that its money buys whole scores. Enough is kept
    /// back to score its `pick` so far.
    fn apply_budget(
        &mut self,
        plan: &Plan,
        team: &[(usize, &Listing)],
        budget: f64,
        pick: Option<usize>,
    ) {
        let kept_back = pick.map_or(0.0, |pick| {
            let slots = self.slots(plan, pick, Series::First);
            let each = mean(slots.iter().map(|slot| self.outcomes.get(*slot).charge_usd()));
            // The trial that is about to start has to fit too.
            each * (self.missing(plan, pick, Series::Second) + 1) as f64 - 2.0 * ROUNDING_USD
        });
        let mut is_first = true;
        for (entry, _) in team {
            let entry = &mut self.entries[*entry];
            if entry.stage != Stage::Running {
                continue;
            }
            entry.spending_cap_usd = budget - kept_back;
            if self.spent_usd[entry.team] + ROUNDING_USD >= entry.spending_cap_usd {
                entry.stage = Stage::OverBudget;
            } else if !std::mem::take(&mut is_first) {
                entry.limit = 0;
            }
        }
    }

    /// The trials of one series of an entry, in the order to run them.
    pub fn slots(&self, plan: &Plan, entry: usize, series: Series) -> Vec<Slot> {
        let tasks = plan.entries[entry].tasks.as_ref().unwrap_or(&self.task_order);
        let of_attempt = |attempt| {
            tasks.iter().map(move |task| Slot { entry: entry as u32, task: *task as u32, attempt })
        };
        series.attempts(plan.attempts).flat_map(of_attempt).collect()
    }

    /// How many trials of one series of an entry have no result that counts.
    pub fn missing(&self, plan: &Plan, entry: usize, series: Series) -> usize {
        let slots = self.slots(plan, entry, series).into_iter();
        slots.filter(|slot| self.outcomes.get(*slot).validity != Validity::Settled).count()
    }

    /// The series whose score stands for an entry on the leaderboard.
    pub fn scoring_series(&self, plan: &Plan, entry: usize) -> Series {
        let EntryProgress { series, is_ranked, .. } = self.entries[entry];
        if is_ranked && self.missing(plan, entry, series) > 0 { Series::First } else { series }
    }

    /// The trials that an entry needs before the next decision, in the order to run them. All of its
    /// saved work is graded again, since that costs no model call.
    pub fn wanted(&self, plan: &Plan, entry: usize) -> Vec<Slot> {
        let EntryProgress { stage, series, limit, .. } = self.entries[entry];
        let start = match series {
            Series::First => 0,
            Series::Second => self.slots(plan, entry, Series::First).len(),
        };
        let due = if stage == Stage::Running { start..start + limit } else { 0..0 };
        let is_wanted = |(position, slot): &(usize, Slot)| match self.outcomes.get(*slot).validity {
            Validity::Settled => false,
            Validity::NeedsRegrade => true,
            _ => due.contains(position),
        };
        let slots = self.all_slots(plan, entry).into_iter().enumerate();
        slots.filter(is_wanted).map(|(_, slot)| slot).collect()
    }

    /// How many trials all entries need before the next decision. The job is done when that is 0.
    pub fn count_wanted(&self, plan: &Plan) -> usize {
        (0..self.entries.len()).map(|entry| self.wanted(plan, entry).len()).sum()
    }

    /// Whether the job has a place for this trial. A stored one may be of a task that its entry no
    /// longer has, or of code that was withdrawn.
    pub fn is_part_of_job(&self, plan: &Plan, Slot { entry, task, attempt }: Slot) -> bool {
        let Some(progress) = self.entries.get(entry as usize) else { return false };
        let tasks = plan.entries[entry as usize].tasks.as_ref();
        progress.stage != Stage::HeldBack
            && (attempt <= plan.attempts || progress.is_contested)
            && tasks.is_none_or(|tasks| tasks.contains(&(task as usize)))
    }

    /// The trials that the job has a place for, of one entry.
    pub fn all_slots(&self, plan: &Plan, entry: usize) -> Vec<Slot> {
        let mut slots =
            [Series::First, Series::Second].map(|it| self.slots(plan, entry, it)).concat();
        slots.retain(|slot| self.is_part_of_job(plan, *slot));
        slots
    }

    /// How many of the job's trials have a result that counts.
    pub fn count_settled(&self, plan: &Plan) -> usize {
        let slots = (0..self.entries.len()).flat_map(|entry| self.all_slots(plan, entry));
        slots.filter(|slot| self.outcomes.get(*slot).validity == Validity::Settled).count()
    }

    /// The trials that all entries need before the next decision, in the order to run them.
    ///
    /// Participants take turns, and a different one goes first in each round. So a slow hour of the
    /// provider affects them alike, and a team gets no more of the machine for having more entries.
    pub fn next_round(&self, plan: &Plan) -> Vec<Slot> {
        let teams = self.spent_usd.len();
        let mut queues = vec![Vec::new(); teams];
        for (index, entry) in self.entries.iter().enumerate() {
            queues[entry.team].extend(self.wanted(plan, index));
        }
        let longest = queues.iter().map(Vec::len).max().unwrap_or(0);
        let mut waiting = Vec::from_iter(queues.iter());
        let mut order = Vec::new();
        for turn in 0..longest {
            waiting.retain(|queue| turn < queue.len());
            let count = waiting.len();
            order.extend((0..count).map(|offset| waiting[(turn + offset) % count][turn]));
        }
        order
    }
}
