//! Looks at a job's stored rewards key by key. No file changes.

use std::collections::BTreeMap;

use super::job::{JobResults, StoredTrial};
use crate::blame::Cause;
use crate::score::{MEAN_KEY, RewardRule, Rewards, Status, mean};

impl JobResults {
    /// Scores each trial by `key`, as `--reward-key` does. A trial that lacks the key keeps the
    /// reward that it was given. In a challenge it gets none, if the task's solution has the key.
    pub fn score_by(&mut self, key: &str) {
        self.plan.settings.reward_key = Some(key.to_owned());
        self.is_rescored = true;
        let range = self.plan.settings.reward_range;
        for StoredTrial { planned, record, .. } in &mut self.trials {
            let Some(record) = record.as_mut().filter(|it| it.status == Status::Graded) else {
                continue;
            };
            // A record holds its steps' rewards combined, so their keys are combined too.
            let mut expected = self.plan.reward_rule(planned.task).expected.concat();
            expected.sort();
            expected.dedup();
            let rewards = Rewards { named: record.rewards.clone(), text: None };
            let rule = RewardRule { key: Some(key), expected: std::slice::from_ref(&expected) };
            let reward = if expected.is_empty() {
                rule.asked_for(&rewards).or(record.reward)
            } else if key == MEAN_KEY || expected.iter().any(|it| it == key) {
                rule.of_step(0, &rewards)
            } else {
                record.reward
            };
            // A trial that passed was never asked whether a download that it missed mattered. An entrant
            // is held to its score instead, or it could hold up the ranking.
            let missed_download = record.downloads.unanswered > 0 && self.plan.challenge.is_none();
            if missed_download && record.reward >= Some(1.0) && reward < Some(1.0) {
                record.fail(Cause::NotRecorded.because(format!(
                    "the tests passed in spite of a download that failed, which may have lowered \
                     `{key}`; run the task again with that --reward-key"
                )));
                continue;
            }
            let is_outside = |[low, high]: [f64; 2]| reward < Some(low) || reward > Some(high);
            record.reward = reward;
            if (reward.is_some() || !expected.is_empty()) && range.is_some_and(is_outside) {
                record.status = Status::NoReward;
                record.reward = None;
                record.reason = Some(format!("the tests wrote no `{key}` within the reward range"));
            }
        }
        if let Some(contest) = &mut self.contest {
            for trial in self.trials.iter().filter(|trial| trial.record.is_some()) {
                contest.outcomes.set(trial.planned.slot(), trial.outcome());
            }
            contest.update(&self.plan);
        }
    }

    /// The key that the job is scored by, if some trial was graded and none has that key.
    pub fn unused_reward_key(&self) -> Option<&str> {
        let key = self.plan.settings.reward_key.as_deref().filter(|key| *key != MEAN_KEY)?;
        let written = || self.records().map(|record| &record.rewards).filter(|it| !it.is_empty());
        (written().next().is_some() && !written().any(|it| it.contains_key(key))).then_some(key)
    }

    /// The mean of each key over one agent's `trials`, once all of them have ended.
    ///
    /// As for a score, attempts are averaged and then tasks. A task whose trials never have the key
    /// is left out of its mean. Any other trial that lacks it counts as 0.
    pub fn reward_means(trials: &[StoredTrial]) -> BTreeMap<String, f64> {
        if !trials.iter().all(StoredTrial::is_settled) {
            return BTreeMap::new();
        }
        let mut task_means = BTreeMap::<&str, Vec<f64>>::new();
        for attempts in trials.chunk_by(|a, b| a.planned.task == b.planned.task) {
            let mut values = BTreeMap::<&str, Vec<f64>>::new();
            for (key, value) in attempts.iter().flat_map(|it| &it.record).flat_map(|it| &it.rewards)
            {
                values.entry(key).or_default().push(*value);
            }
            for (key, mut values) in values {
                values.resize(attempts.len(), 0.0);
                task_means.entry(key).or_default().push(mean(values));
            }
        }
        task_means.into_iter().map(|(key, means)| (key.to_owned(), mean(means))).collect()
    }
}
