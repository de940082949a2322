//! Seeded seasons, played through the real stopping and ranking code. `docs/ranking.md` gives the method.
//! `DRYDOCK_SEASONS` sets how many are played.

use drydock_core::{Scoring, Slot, TrialOutcome, in_parallel, mean};
use fastrand::Rng;

use crate::support::{earned, plan, play};

const TEAMS: usize = 60;
const ENTRIES: usize = 10;
const TASKS: usize = 89;
const ATTEMPTS: u32 = 5;

fn seasons(usual: u64) -> Vec<u64> {
    (0..std::env::var("DRYDOCK_SEASONS").map_or(usual, |count| count.parse().unwrap())).collect()
}

/// A draw from the normal distribution around 0, by the Box-Muller transform.
fn normal(random: &mut Rng, deviation: f64) -> f64 {
    let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
    deviation * radius * (std::f64::consts::TAU * random.f64()).cos()
}

/// For each entry, its chance of passing each task. In log-odds, that is its team's skill, plus its
/// own, plus its team's knack for the task, less the task's difficulty.
fn chances(random: &mut Rng, spread_of_teams: f64) -> Vec<Vec<f64>> {
    let difficulties = Vec::from_iter((0..TASKS).map(|_| 0.5 + normal(random, 1.5)));
    let mut entries = Vec::new();
    for _ in 0..TEAMS {
        let skill = normal(random, spread_of_teams);
        let odds = Vec::from_iter(difficulties.iter().map(|it| skill + normal(random, 0.7) - it));
        for _ in 0..ENTRIES {
            let own = normal(random, 0.3);
            entries.push(odds.iter().map(|odds| 1.0 / (1.0 + (-odds - own).exp())).collect());
        }
    }
    entries
}

/// Draws every trial that could be run, so that two ways to play a season meet the same luck.
fn draw(random: &mut Rng, chances: &[Vec<f64>]) -> impl Fn(Slot) -> TrialOutcome + use<> {
    let mut attempts = |chance: &f64| [(); 2 * ATTEMPTS as usize].map(|()| random.f64() < *chance);
    let passes =
        Vec::from_iter(chances.iter().map(|tasks| Vec::from_iter(tasks.iter().map(&mut attempts))));
    move |slot| {
        earned(passes[slot.entry as usize][slot.task as usize][slot.attempt as usize - 1].into())
    }
}

/// The share of seasons with the same top three in the same order, and the share of trials that is saved.
fn stop_early_against_a_full_run(spread_of_teams: f64, seeds: &[u64]) -> (f64, f64) {
    let teams =
        Vec::from_iter((0..TEAMS * ENTRIES).map(|entry| format!("team-{}", entry / ENTRIES)));
    let season = |seed: &u64| {
        let mut random = Rng::with_seed(*seed);
        let chances = chances(&mut random, spread_of_teams);
        let trial = draw(&mut random, &chances);
        let [(full, all), (short, fewer)] = [false, true].map(|stop_early| {
            let played = play(
                plan(&teams, TASKS, ATTEMPTS, Scoring { stop_early, ..Scoring::default() }),
                &trial,
            );
            (played.board()[..3].to_vec(), played.trials)
        });
        assert_eq!(all, (TEAMS * ENTRIES + TEAMS) * TASKS * ATTEMPTS as usize);
        // The saving is counted against one series for each entry, which is less than a full run.
        (
            f64::from(full == short),
            1.0 - fewer as f64 / (TEAMS * ENTRIES * TASKS * ATTEMPTS as usize) as f64,
        )
    };
    let played = in_parallel(seeds, season);
    let (same, saved) = (mean(played.iter().map(|it| it.0)), mean(played.iter().map(|it| it.1)));
    println!(
        "teams {spread_of_teams} apart, {} seasons: same top three {same:.3}, saved {saved:.3}",
        seeds.len()
    );
    (same, saved)
}

#[test]
fn stop_early_saves_most_trials_and_keeps_the_top_three() {
    let (same, saved) = stop_early_against_a_full_run(0.8, &seasons(20));
    assert!(same >= 0.95 && saved >= 0.6, "{same} {saved}");
}

#[test]
fn in_a_close_field_stop_early_saves_less_and_still_keeps_the_top_three() {
    let (same, saved) = stop_early_against_a_full_run(0.3, &seasons(2));
    assert!(same >= 0.95 && saved >= 0.4, "{same} {saved}");
}

/// The agent passes half its trials. With so few trials, the best of ten first series is far higher.
#[test]
fn sending_one_agent_ten_times_does_not_raise_its_expected_score() {
    const SEASONS: u64 = 2000;
    let expected_score = |entries: usize, stop_early| {
        let season = |seed: &u64| {
            let mut random = Rng::with_seed(*seed);
            let plan =
                plan(&vec!["coin"; entries], 10, 1, Scoring { stop_early, ..Scoring::default() });
            let played = play(plan, |_| earned(random.bool().into()));
            let best = played
                .results
                .contest
                .unwrap()
                .entries
                .iter()
                .flat_map(|it| it.estimate)
                .fold(0.0, f64::max);
            (played.rows[0].score.unwrap(), best)
        };
        let scores = in_parallel(&Vec::from_iter(0..SEASONS), season);
        (mean(scores.iter().map(|it| it.0)), mean(scores.iter().map(|it| it.1)))
    };
    let three_standard_errors = 3.0 * (0.25 / 10.0 / SEASONS as f64).sqrt();
    for (entries, stop_early) in [(1, false), (10, false), (10, true)] {
        let (score, best) = expected_score(entries, stop_early);
        println!(
            "{entries} sent, stop_early {stop_early}: score {score:.3}, best first series {best:.3}"
        );
        assert!((score - 0.5).abs() < three_standard_errors, "{score}");
        assert!(entries == 1 || best > 0.7, "{best}");
    }
}
