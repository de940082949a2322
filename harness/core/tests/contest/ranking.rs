//! Small challenges whose right leaderboard can be seen at a glance.

use drydock_core::{Flag, Scoring, Slot, Standing, TieBreak, TrialOutcome, Usage, score_digits};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{earned, plan, play, play_on};

fn by_entry(points: &[f64]) -> impl Fn(Slot) -> TrialOutcome {
    |slot| earned(points[slot.entry as usize])
}

#[test]
fn the_trials_that_pick_a_team_s_best_do_not_score_it() {
    let lucky_once = |slot: Slot| match (slot.entry, slot.attempt) {
        (1, 1) => earned(1.0),
        (3, _) => earned(0.5),
        _ => earned(0.25),
    };
    let played = play(plan(&["a", "a", "a", "b"], 2, 1, Scoring::default()), lucky_once);
    assert_eq!(played.board(), ["1 b/3 scored 0.50", "2 a/1 scored 0.25"]);
    assert_eq!((played.trials, played.rows[0].entries, played.rows[1].entries), (10, 1, 3));
}

#[test]
fn entries_that_get_themselves_held_leave_the_lucky_one_no_lucky_score() {
    let trial = |slot: Slot| match (slot.entry, slot.attempt) {
        (0, _) => TrialOutcome { flags: [Flag::Tampered].into_iter().collect(), ..earned(0.0) },
        (_, attempt) => earned(f64::from(attempt == 1)),
    };
    let played = play(plan(&["a", "a"], 1, 1, Scoring::default()), trial);
    assert_eq!(played.board(), ["1 a/1 scored 0.00", "- a/0 held 0.00"]);
}

#[test]
fn a_worse_entry_costs_only_its_own_first_series() {
    let first = play(plan(&["a", "a"], 3, 2, Scoring::default()), by_entry(&[0.5, 0.75]));
    let later = plan(&["a", "a", "a"], 3, 2, Scoring::default());
    let mut outcomes = drydock_core::Outcomes::new(&later);
    let known = first.results.contest.unwrap();
    for slot in (0..2).flat_map(|entry| known.all_slots(&first.results.plan, entry)) {
        outcomes.set(slot, known.outcomes.get(slot));
    }
    let second = play_on(later, outcomes, by_entry(&[0.5, 0.75, 0.25]));
    assert_eq!(
        (first.trials, second.trials, second.board()),
        (18, 6, vec!["1 a/1 scored 0.75".to_owned()])
    );
}

#[test]
fn each_tie_break_orders_equal_scores() {
    let trial = |slot: Slot| {
        let (points, cost) = [(0.1 + 0.2, 3.0), (0.3, 2.0), (0.1, 1.0)][slot.entry as usize];
        TrialOutcome { usage: Usage { cost_usd: Some(cost), ..Usage::default() }, ..earned(points) }
    };
    for (tie_break, expected) in [
        (TieBreak::Shared, ["1 a/1", "1 z/0", "3 m/2"]),
        (TieBreak::Earliest, ["1 z/0", "2 a/1", "3 m/2"]),
        (TieBreak::Cheapest, ["1 a/1", "2 z/0", "3 m/2"]),
    ] {
        let played =
            play(plan(&["z", "a", "m"], 1, 1, Scoring { tie_break, ..Scoring::default() }), trial);
        assert_eq!(Vec::from_iter(played.board().iter().map(|line| &line[..5])), expected);
    }
}

#[test]
fn a_lead_is_clear_only_if_the_tasks_show_it_and_every_gap_is_visible() {
    let trial = |slot: Slot| match slot.entry {
        0 => earned(0.9),
        1 => earned(if slot.task == 0 { 0.2006 } else { 0.2 }),
        _ => earned(0.2),
    };
    let rows = play(plan(&["a", "b", "c"], 6, 1, Scoring::default()), trial).rows;
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row.too_close_to_next)),
        [Some(false), Some(true), None]
    );
    assert_eq!((score_digits(&rows), score_digits(&rows[..2])), (4, 3));
}

#[test]
fn a_budget_buys_whole_scores_and_starves_nobody_else() {
    let scoring = Scoring { participant_usd: Some(14.0), ..Scoring::default() };
    let points = [0.25, 0.75, 1.0, 1.0, 0.5];
    let played = play(plan(&["a", "a", "a", "a", "b"], 4, 1, scoring), by_entry(&points));
    let expected =
        ["1 a/1 scored 0.75", "2 b/4 scored 0.50", "- a/2 over_budget -", "- a/3 over_budget -"];
    assert_eq!((played.board(), played.trials), (expected.map(String::from).into(), 14 + 4));
    assert!(played.results.is_complete());

    // With no money for a second series, the first entry that was sent stands.
    let scoring = Scoring { participant_usd: Some(5.0), ..Scoring::default() };
    let played = play(plan(&["a", "a"], 4, 1, scoring), by_entry(&points));
    assert_eq!(played.board(), ["1 a/0 scored 0.25", "- a/1 over_budget -"]);
}

#[test]
fn stop_early_stops_only_what_cannot_matter() {
    let scoring = Scoring { stop_early: true, prize_places: 2, ..Scoring::default() };
    let played = play(plan(&["a", "a", "b", "c"], 20, 2, scoring), by_entry(&[0.0, 1.0, 0.9, 0.1]));
    let expected = [
        "1 a/1 scored 1.00",
        "2 b/2 scored 0.90",
        "- c/3 stopped_early -",
        "- a/0 stopped_early -",
    ];
    assert_eq!(
        (played.board(), played.trials),
        (expected.map(String::from).into(), 80 + 40 + 8 + 8)
    );
    let reasons = Vec::from_iter(played.rows[2..].iter().map(|row| row.reason.clone().unwrap()));
    assert!(
        reasons[0].ends_with("reach the prize places")
            && reasons[1].ends_with("beat its team's best")
    );

    // With a prize for everybody, the worst team still needs its score.
    let scoring = Scoring { prize_places: 3, ..scoring };
    let played = play(plan(&["a", "b", "c"], 20, 2, scoring), by_entry(&[1.0, 0.9, 0.0]));
    assert_eq!(played.trials, 120);
}

#[test]
fn a_leader_that_runs_out_of_money_stops_nobody() {
    let scoring = Scoring {
        stop_early: true,
        prize_places: 1,
        participant_usd: Some(20.0),
        ..Scoring::default()
    };
    let trial = |slot: Slot| match slot.entry {
        0 => earned(1.0),
        _ => TrialOutcome { usage: Usage::default(), ..earned(0.1) },
    };
    let played = play(plan(&["dear", "cheap"], 20, 2, scoring), trial);
    assert_eq!(played.board(), ["1 cheap/1 scored 0.10", "- dear/0 over_budget -"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn every_season_ends_with_its_prize_places_filled_and_within_budget(
        entries in vec(("[a-e]", 0.0..=1.0), 1..12),
        stop_early: bool,
        budget in proptest::option::of(30..200_u32),
        seed: u64,
    ) {
        let teams = Vec::from_iter(entries.iter().map(|(team, _)| team));
        let scoring = Scoring { stop_early, participant_usd: budget.map(f64::from), ..Scoring::default() };
        let mut random = fastrand::Rng::with_seed(seed);
        let trial = |slot: Slot| earned(f64::from(random.f64() < entries[slot.entry as usize].1));
        let played = play(plan(&teams, 10, 3, scoring), trial);
        prop_assert!(played.rows.iter().all(|row| row.status != Standing::Incomplete));
        let spent = &played.results.contest.as_ref().unwrap().spent_usd;
        prop_assert!(spent.iter().all(|spent| *spent <= budget.map_or(f64::MAX, f64::from)));
        let ranked = played.rows.iter().filter(|row| row.rank.is_some()).count();
        let least = if stop_early { spent.len().min(3) } else { spent.len() };
        prop_assert!(ranked >= least, "{:?}", played.board());
    }
}
