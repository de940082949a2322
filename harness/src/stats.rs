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
    pub low: f64,
    pub high: f64,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Wilson,
    StudentT,
}

impl Interval {
    /// For the mean of task scores: Wilson's if they lie in `range`, since it keeps its width at a
    /// perfect score, and otherwise Student's.
    pub fn of_score(tasks: &[f64], [least, most]: [f64; 2]) -> Option<Self> {
        let span = most - least;
        // A mean of rewards at the edge of the range can come out a rounding error past it.
        let within = |score: &f64| (-1e-9..=1.0 + 1e-9).contains(&((score - least) / span));
        if tasks.is_empty() || !span.is_finite() || !tasks.iter().all(within) {
            return Self::student(tasks);
        }
        let (count, share) = (tasks.len() as f64, ((mean(tasks) - least) / span).clamp(0.0, 1.0));
        let lower = |share: f64| {
            let margin = Z * (4.0 * count * share * (1.0 - share) + Z * Z).sqrt();
            ((2.0 * count * share + Z * Z - margin) / (2.0 * (count + Z * Z))).clamp(0.0, share)
        };
        let (low, high) = (least + span * lower(share), most - span * lower(1.0 - share));
        Some(Self { low, high, kind: Kind::Wilson })
    }

    /// Student's t interval for a mean. It takes two values or more.
    pub fn student(values: &[f64]) -> Option<Self> {
        let freedom = values.len().checked_sub(1).filter(|freedom| *freedom > 0)?;
        let centre = mean(values);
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

/// The chance that |T| is below the t of this angle. For whole degrees of freedom it is a finite
/// series in the angle's cosine.
fn mass_within(angle: f64, freedom: usize) -> f64 {
    let (sin, cos) = angle.sin_cos();
    let odd = freedom % 2;
    let (mut sum, mut term) = (0.0, cos.powi(odd as i32));
    for power in (odd..freedom - 1).step_by(2) {
        sum += term;
        term *= cos * cos * (power + 1) as f64 / (power + 2) as f64;
    }
    if odd == 1 { (angle + sin * sum) / FRAC_PI_2 } else { sin * sum }
}

/// How often one task was tried, and passed.
#[derive(Clone, Copy)]
pub struct Tally {
    pub attempts: usize,
    pub passes: usize,
}

impl Tally {
    /// pass@k: the chance that at least one of `k` attempts, drawn from these, passed.
    pub fn any_of(self, k: usize) -> f64 {
        1.0 - Self { passes: self.attempts - self.passes, ..self }.all_of(k)
    }

    /// pass^k: the chance that all of them did.
    pub fn all_of(self, k: usize) -> f64 {
        let next =
            |drawn| self.passes.saturating_sub(drawn) as f64 / (self.attempts - drawn) as f64;
        (0..k).map(next).product()
    }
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
