//! Classifies trials by why they failed.

use std::collections::BTreeMap;

use drydock_core::{AgentStop, Blame, JobResults, Status, StoredTrial, TrialVerdict, why};

/// A pass, the cause of a failure, or a trial that has not ended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Passed,
    PartlyPassed,
    TestsFailed,
    /// The tests wrote several numbers, and nothing says which of them decides.
    NoSingleReward,
    /// The agent did not finish, and its work did not pass.
    Stopped(AgentStop),
    Tampered,
    Zeroed,
    NoReward,
    SandboxLost,
    TaskFault,
    InfraError,
    Unfinished,
}

impl Outcome {
    pub fn of(results: &JobResults, trial: &StoredTrial) -> Self {
        let Some(record) = &trial.record else { return Self::Unfinished };
        let [lowest, full] = reward_range(results);
        let reward = trial.reward();
        match (record.status, record.agent_stop) {
            (Status::Cancelled, _) => Self::Unfinished,
            _ if trial.verdict() == Some(TrialVerdict::Zeroed) => Self::Zeroed,
            _ if record.blame == Some(Blame::Task) => Self::TaskFault,
            (Status::InfraError, _) => Self::InfraError,
            (Status::SandboxLost, _) => Self::SandboxLost,
            (Status::Graded, _) if reward.is_none() => Self::NoSingleReward,
            (Status::Graded, _) if reward >= Some(full) => Self::Passed,
            _ if !record.tampering.is_empty() && trial.verdict().is_none() => Self::Tampered,
            (_, Some(stop)) if stop != AgentStop::Finished => Self::Stopped(stop),
            (Status::NoReward, _) => Self::NoReward,
            (Status::Graded, _) if reward > Some(lowest) => Self::PartlyPassed,
            (Status::Graded, _) => Self::TestsFailed,
        }
    }

    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Passed | Self::NoSingleReward | Self::Unfinished)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::PartlyPassed => "partial reward",
            Self::TestsFailed | Self::Stopped(AgentStop::Finished) => "tests failed",
            Self::Stopped(AgentStop::Timeout) => "agent timed out",
            Self::Stopped(AgentStop::Crashed) => "agent crashed",
            Self::Stopped(AgentStop::LoadFailed) => "agent did not load",
            Self::Stopped(AgentStop::OutOfMemory) => "agent out of memory",
            Self::Stopped(AgentStop::Budget) => "budget spent",
            Self::NoSingleReward => "no single reward",
            Self::Tampered => "tampered",
            Self::Zeroed => "zeroed by a ruling",
            Self::NoReward => "no reward",
            Self::SandboxLost => "sandbox lost",
            Self::TaskFault => "task cannot run",
            Self::InfraError => "infrastructure fault",
            Self::Unfinished => "unfinished",
        }
    }
}

/// Says in about a line why a trial did not get the full reward, or what was ruled on it.
pub fn explanation(trial: &StoredTrial) -> Option<String> {
    match (trial.verdict(), &trial.ruling) {
        (Some(verdict), Some(ruling)) => Some(format!("{verdict}: {}", ruling.reason)),
        _ => why(trial.record.as_ref()?),
    }
}

/// The lowest reward, and the reward that counts as a pass.
pub fn reward_range(results: &JobResults) -> [f64; 2] {
    results.plan.settings.reward_range.unwrap_or([0.0, 1.0])
}

/// The trials that failed, by cause, the commonest first.
pub fn failures(results: &JobResults) -> Vec<(Outcome, Vec<&StoredTrial>)> {
    let mut causes = BTreeMap::<_, Vec<_>>::new();
    for trial in &results.trials {
        causes.entry(Outcome::of(results, trial)).or_default().push(trial);
    }
    let mut causes: Vec<_> = causes.into_iter().filter(|(cause, _)| cause.is_failure()).collect();
    causes.sort_by_key(|(_, trials)| std::cmp::Reverse(trials.len()));
    causes
}
