//! `stop_early`: whether an entry has fallen so far behind that its other trials cannot matter.
//!
//! Every entry takes its trials in the same order, so two entries are compared trial by trial, on the
//! same tasks. They are compared only at fixed checkpoints, which makes the decision independent of
//! which trial happened to end first.

/// No entry is stopped before it has had this many trials.
const FIRST_CHECKPOINT: usize = 8;
/// How many standard errors an entry has to trail by. A lower number saves more trials, and changes
/// the prize places more often. `docs/ranking.md` has the simulation.
const STANDARD_ERRORS: f64 = 3.25;

/// Why an entry was stopped early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behind {
    /// It cannot plausibly beat another entry of its team.
    OwnTeam,
    /// It cannot plausibly reach the prize places.
    PrizePlaces,
}

/// The numbers of trials after which an entry is looked at, up to its `total`. Each is half as much
/// again as the one before.
pub fn checkpoints(total: usize) -> impl Iterator<Item = usize> {
    let growing = std::iter::successors(Some(FIRST_CHECKPOINT), |count| Some(count + count / 2));
    growing.take_while(move |count| *count < total).chain([total])
}

/// An entry's first series, as far as it has got without a gap.
pub struct Runner {
    /// A number for its participant.
    pub team: usize,
    /// The points of its trials, in the common order, up to the last checkpoint that it has reached.
    pub points: Vec<f64>,
    /// Others can be stopped for trailing it. That is not so while it is held or over budget.
    pub sets_a_bar: bool,
}

/// The entries of one phase.
pub struct Race<'a> {
    /// The entries.
    pub runners: &'a [Runner],
    /// How many trials a series has.
    pub total: usize,
    /// How many ranks win a prize.
    pub prize_places: usize,
    /// The highest reward less the lowest.
    pub reward_span: f64,
}

impl Race<'_> {
    /// For each entry, why it should stop where it is, if it should.
    pub fn stops(&self) -> Vec<Option<Behind>> {
        let mut stops = vec![None; self.runners.len()];
        for depth in checkpoints(self.total).filter(|depth| *depth < self.total) {
            let mut here = (0..stops.len()).filter(|it| self.runners[*it].points.len() == depth);
            let Some(first) = here.next() else { continue };
            let leaders = self.leaders_at(depth);
            for index in [first].into_iter().chain(here) {
                stops[index] = self.judge(&self.runners[index], &leaders);
            }
        }
        stops
    }

    /// Each team's best entry over the first `depth` trials, the best first.
    fn leaders_at(&self, depth: usize) -> Vec<&Runner> {
        let bars = self.runners.iter().filter(|it| it.sets_a_bar && it.points.len() >= depth);
        let mut bars = Vec::from_iter(bars.map(|it| (it.points[..depth].iter().sum::<f64>(), it)));
        bars.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut teams = std::collections::HashSet::new();
        bars.into_iter().map(|(_, runner)| runner).filter(|it| teams.insert(it.team)).collect()
    }

    fn judge(&self, runner: &Runner, leaders: &[&Runner]) -> Option<Behind> {
        let (seen, total) = (runner.points.len() as f64, self.total as f64);
        // A team's pick goes by these very trials, so only the rest of them are in doubt.
        let mut own = leaders.iter().filter(|it| it.team == runner.team);
        if own.any(|best| self.trails(runner, best, 1.0 / seen - 1.0 / total)) {
            return Some(Behind::OwnTeam);
        }
        // The prizes go by a second series, which has luck of its own.
        let rivals = leaders.iter().filter(|it| it.team != runner.team).take(2 * self.prize_places);
        let ahead = rivals.filter(|rival| self.trails(runner, rival, 1.0 / seen + 1.0 / total));
        (ahead.count() >= self.prize_places).then_some(Behind::PrizePlaces)
    }

    /// Whether `runner` is clearly behind `leader`. The variance of the gap between their final
    /// scores is taken to be `doubt` times that of one trial's gap.
    fn trails(&self, runner: &Runner, leader: &Runner, doubt: f64) -> bool {
        let gaps = || leader.points.iter().zip(&runner.points).map(|(high, low)| high - low);
        let count = runner.points.len() as f64;
        let gap = gaps().sum::<f64>() / count;
        // One imagined win and one loss keep a few equal gaps from passing for certainty.
        let squares: f64 = gaps().map(|it| (it - gap).powi(2)).sum();
        let variance = (squares + 2.0 * self.reward_span.powi(2)) / count;
        gap > STANDARD_ERRORS * (variance * doubt).sqrt()
    }
}
