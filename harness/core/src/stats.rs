//! Statistics over tasks. Attempts at one task are not independent, so a task is one observation.

use std::f64::consts::FRAC_PI_2;

use serde::Serialize;

use crate::score::mean;

const CONFIDENCE: f64 = 0.95;
/// The normal distribution's two-sided critical value at [`CONFIDENCE`].
const Z: f64 = 1.959_963_984_540_054;

/// A 95% confidence interval.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Interval {
    /// The lower bound.
    pub low: f64,
    /// The upper bound.
    pub high: f64,
    /// How it was computed.
    pub kind: Kind,
}

/// The method by which an [`Interval`] was computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Wilson's score interval, for values in a known range.
    Wilson,
    /// Student's t interval.
    StudentT,
}

impl Interval {
    /// The interval for the mean of the tasks' scores. If they all lie from `min` to `max` it is
    /// Wilson's, which still has a width at a perfect score. Otherwise it is Student's.
    pub fn of_score(tasks: &[f64], [min, max]: [f64; 2]) -> Option<Self> {
        let span = max - min;
        // A mean of rewards at the edge of the range can come out a rounding error past it.
        let within = |score: &f64| (-1e-9..=1.0 + 1e-9).contains(&((score - min) / span));
        if tasks.is_empty() || !span.is_finite() || !tasks.iter().all(within) {
            return Self::student(tasks);
        }
        let count = tasks.len() as f64;
        let share = ((mean(tasks.iter().copied()) - min) / span).clamp(0.0, 1.0);
        let lower = |share: f64| {
            let margin = Z * (4.0 * count * share * (1.0 - share) + Z * Z).sqrt();
            ((2.0 * count * share + Z * Z - margin) / (2.0 * (count + Z * Z))).clamp(0.0, share)
        };
        let (low, high) = (min + span * lower(share), max - span * lower(1.0 - share));
        Some(Self { low, high, kind: Kind::Wilson })
    }

    /// Student's t interval for a mean. It needs at least two values.
    pub fn student(values: &[f64]) -> Option<Self> {
        let freedom = values.len().checked_sub(1).filter(|freedom| *freedom > 0)?;
        let centre = mean(values.iter().copied());
        let squares: f64 = values.iter().map(|value| (value - centre).powi(2)).sum();
        let margin = critical_t(freedom) * (squares / (freedom * values.len()) as f64).sqrt();
        let (low, high) = (centre - margin, centre + margin);
        (low.is_finite() && high.is_finite()).then_some(Self { low, high, kind: Kind::StudentT })
    }
}

/// The two-sided critical value of Student's t, by bisection on the angle `atan(t / √freedom)`.
fn critical_t(freedom: usize) -> f64 {
    let (mut low, mut high) = (0.0, FRAC_PI_2);
    for _ in 0..60 {
        let angle = f64::midpoint(low, high);
        *(if mass_within(angle, freedom) < CONFIDENCE { &mut low } else { &mut high }) = angle;
    }
    (freedom as f64).sqrt() * high.tan()
}

/// The probability that |T| is below the t that `angle` stands for. For whole degrees of freedom,
/// this is a finite series in the angle's cosine.
fn mass_within(angle: f64, freedom: usize) -> f64 {
    let (sin, cos) = angle.sin_cos();
    let odd = freedom % 2;
    let mut sum = 0.0;
    let mut term = cos.powi(odd as i32);
    for power in (odd..freedom - 1).step_by(2) {
        sum += term;
        term *= cos * cos * (power + 1) as f64 / (power + 2) as f64;
    }
    if odd == 1 { (angle + sin * sum) / FRAC_PI_2 } else { sin * sum }
}

/// The p-value of the exact two-sided sign test: the probability that two equally good agents split
/// their wins at least this unevenly.
pub fn sign_test(won: usize, lost: usize) -> f64 {
    let tosses = won + lost;
    // This works in logarithms, because 0.5 to the power of thousands of tasks underflows.
    let mut log_chance = tosses as f64 * 0.5_f64.ln();
    let mut tail = 0.0;
    for heads in 0..=won.min(lost) {
        tail += log_chance.exp();
        log_chance += ((tosses - heads) as f64 / (heads + 1) as f64).ln();
    }
    (2.0 * tail).min(1.0)
}

/// pass@k: the chance that at least one of `k` attempts passed, if they are drawn from a task's
/// `attempts`, of which `passes` passed.
pub fn pass_at_k(attempts: usize, passes: usize, k: usize) -> f64 {
    1.0 - pass_hat_k(attempts, attempts - passes, k)
}

/// pass^k: like [`pass_at_k`], but the chance that all `k` passed.
pub fn pass_hat_k(attempts: usize, passes: usize, k: usize) -> f64 {
    (0..k).map(|drawn| passes.saturating_sub(drawn) as f64 / (attempts - drawn) as f64).product()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_near<const N: usize>(found: [f64; N], expected: [f64; N]) {
        let near = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-9);
        assert!(near, "{found:?} is not {expected:?}");
    }

    fn bounds(interval: Option<Interval>) -> [f64; 2] {
        interval.map(|interval| [interval.low, interval.high]).unwrap()
    }

    /// The figures are from `binomtest(passes, tasks).proportion_ci(method="wilson")`.
    #[test]
    fn wilson_s_interval_agrees_with_scipy() {
        for (passes, tasks, expected) in [
            (0, 5, [0.0, 0.4344824648]),
            (1, 1, [0.2065493144, 1.0]),
            (3, 10, [0.1077912674, 0.6032218525]),
            (60, 89, [0.5713422762, 0.7625602755]),
            (89, 89, [0.9586234548, 1.0]),
        ] {
            let scores: Vec<_> = (0..tasks).map(|task| f64::from(task < passes)).collect();
            assert_near(bounds(Interval::of_score(&scores, [0.0, 1.0])), expected);
        }
    }

    /// From `t.ppf(0.975, freedom)` and `ttest_1samp(values, 0).confidence_interval()`.
    #[test]
    fn student_s_interval_agrees_with_scipy() {
        assert_near([1, 2, 3].map(critical_t), [12.7062047362, 4.3026527297, 3.1824463053]);
        assert_near([19, 88, 1000].map(critical_t), [2.0930240544, 1.9872898648, 1.9623390808]);
        let values = [0.2, -0.4, 1.0, 0.0, 0.6, 0.6, 0.0];
        assert_near(bounds(Interval::student(&values)), [-0.1527463976, 0.724174969]);
    }

    /// From `binomtest(won, won + lost).pvalue`.
    #[test]
    fn the_sign_test_agrees_with_scipy() {
        let found = [(0, 0), (2, 0), (9, 1), (30, 45), (4, 4), (1100, 1000)]
            .map(|(won, lost)| sign_test(won, lost));
        assert_near(found, [1.0, 0.5, 0.021484375, 0.1053422689, 1.0, 0.0307207079]);
    }

    /// From Harbor's `_pass_at_k_for_task`, and `hypergeom.pmf(k, attempts, passes, k)`.
    #[test]
    fn pass_at_k_agrees_with_harbor_and_pass_hat_k_with_scipy() {
        for (attempts, passes, k, expected) in [
            (5, 2, 2, [0.7, 0.1]),
            (10, 3, 5, [0.9166666667, 0.0]),
            (10, 7, 4, [1.0, 0.1666666667]),
            (5, 0, 4, [0.0, 0.0]),
            (200, 7, 16, [0.4473406615, 0.0]),
        ] {
            assert_near(
                [pass_at_k(attempts, passes, k), pass_hat_k(attempts, passes, k)],
                expected,
            );
        }
    }

    #[test]
    fn odd_scores_get_a_sound_interval_or_none() {
        let kind = |tasks: &[f64]| Interval::of_score(tasks, [0.0, 1.0]).map(|found| found.kind);
        assert_eq!(kind(&[0.5]), Some(Kind::Wilson));
        assert_eq!(kind(&[0.5, 7.0]), Some(Kind::StudentT));
        assert_eq!([kind(&[]), kind(&[7.0]), kind(&[f64::MAX, f64::MIN])], [None; 3]);
        let percent = bounds(Interval::of_score(&[100.0, 50.0], [0.0, 100.0]));
        assert_near(
            percent.map(|it| it / 100.0),
            bounds(Interval::of_score(&[1.0, 0.5], [0.0, 1.0])),
        );
    }
}
