//! Whose fault a failure is, and what drydock does about it.
//!
//! Only the agent's fault can become a score, and that takes evidence. So an error that nobody has
//! given a [`Cause`] is the infrastructure's.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::score::Status;

/// Whose fault a failure is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blame {
    /// A control that the agent cannot touch has shown that all else works.
    Agent,
    /// The task would fail any agent.
    Task,
    /// The engine, this machine, a registry or the provider failed, or the cause is not known.
    Infrastructure,
}

/// Why a try at a trial was cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The kernel ended a container at its memory limit.
    OutOfMemory,
    /// A container wrote more than its storage.
    OutOfStorage,
    /// What ran inside a container made it useless.
    ContainerBroken,
    /// In a replay, the agent sent a request that is not in the record.
    ReplayMismatch,

    /// A Dockerfile does not build.
    Build,
    /// A fresh container of the task's image cannot run a command.
    ImageCannotRun,
    /// The entrypoint of the task's image fails.
    Entrypoint,
    /// The task's `setup.sh` or health check failed before the agent began.
    Setup,
    /// The tests need something from the network that they may not have, or that is gone.
    NeedsNetwork,

    /// The engine, its builder or a registry failed.
    Engine,
    /// One of the tests' downloads failed, and may work in another try.
    Download,
    /// The download cache lacks something that the tests need, and cannot get it now.
    NotRecorded,
    /// An agent could not be installed, or a stock agent stopped before it had reached its model.
    AgentSetup,
    /// drydock was suspended, and the try then went wrong.
    Suspended,
    /// The machine gave the try much less CPU time or memory than it was due.
    Starved,
    /// The provider fails drydock's own requests too.
    ProviderDown,
    /// The provider lost a call of the agent's, and answered the same request later.
    ProviderDropped,
    /// The agent ran out of time after more waiting for the model than can be added to its time.
    ProviderOverloaded,
    /// The provider refuses the key, the account or the model.
    ProviderRefused,
    /// The job has reached its cost limit.
    JobBudget,
    /// In a challenge, the trial's participant has spent its budget.
    ParticipantBudget,
    /// The job was stopped.
    Interrupted,
    /// Anything else.
    Unclassified,
}

/// What happens after a try has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// The trial ends as it is.
    None,
    /// It runs again, in new containers.
    Retry,
    /// It runs again, with fewer trials beside it.
    RetryWithRoom,
    /// It runs again. If its last try fails in the same way, the job stops.
    RetryThenStopJob,
    /// The job stops, since no other trial could succeed.
    StopJob,
}

/// What follows from a [`Cause`].
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Whose fault it is.
    pub blame: Blame,
    /// The trial's status, which decides whether it counts towards a score.
    pub status: Status,
    /// What drydock does next.
    pub remedy: Remedy,
}

impl Cause {
    /// The one table of whose fault each cause is, and what follows.
    pub fn policy(self) -> Policy {
        use Blame::{Agent, Infrastructure, Task};
        use Status::{Cancelled, Graded, InfraError, SandboxLost};
        #[rustfmt::skip]
        let (blame, status, remedy) = match self {
            Self::OutOfMemory     => (Agent,          SandboxLost, Remedy::None),
            Self::OutOfStorage    => (Agent,          SandboxLost, Remedy::None),
            Self::ContainerBroken => (Agent,          SandboxLost, Remedy::None),
            Self::ReplayMismatch  => (Agent,          Graded,      Remedy::None),
            Self::Build           => (Task,           InfraError,  Remedy::None),
            Self::ImageCannotRun  => (Task,           InfraError,  Remedy::None),
            Self::Entrypoint      => (Task,           InfraError,  Remedy::None),
            Self::Setup           => (Task,           InfraError,  Remedy::Retry),
            Self::NeedsNetwork    => (Task,           InfraError,  Remedy::None),
            Self::Download        => (Infrastructure, InfraError,  Remedy::Retry),
            Self::NotRecorded     => (Infrastructure, InfraError,  Remedy::None),
            Self::Engine          => (Infrastructure, InfraError,  Remedy::Retry),
            Self::AgentSetup      => (Infrastructure, InfraError,  Remedy::None),
            Self::Suspended       => (Infrastructure, InfraError,  Remedy::Retry),
            Self::Starved         => (Infrastructure, InfraError,  Remedy::RetryWithRoom),
            Self::ProviderDown    => (Infrastructure, InfraError,  Remedy::RetryThenStopJob),
            Self::ProviderDropped => (Infrastructure, InfraError,  Remedy::Retry),
            Self::ProviderOverloaded => (Infrastructure, InfraError,  Remedy::RetryWithRoom),
            Self::ProviderRefused => (Infrastructure, InfraError,  Remedy::StopJob),
            Self::JobBudget       => (Infrastructure, Cancelled,   Remedy::StopJob),
            Self::ParticipantBudget => (Infrastructure, Cancelled, Remedy::None),
            Self::Interrupted     => (Infrastructure, Cancelled,   Remedy::None),
            Self::Unclassified    => (Infrastructure, InfraError,  Remedy::Retry),
        };
        Policy { blame, status, remedy }
    }

    /// The cause of the [`Failure`] inside `error`, if it holds one.
    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Failure>().map_or(Self::Unclassified, |failure| failure.cause)
    }

    /// A failure with this cause.
    pub fn because(self, message: impl Display) -> Failure {
        Failure { cause: self, message: format!("{message:#}") }
    }
}

/// An error with a cause. It keeps the cause on its way through an [`anyhow::Error`].
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// What kind of failure it is.
    pub cause: Cause,
    /// What happened, for the user.
    pub message: String,
}

impl Failure {
    /// Whose fault it is.
    pub fn blame(&self) -> Blame {
        self.cause.policy().blame
    }

    /// This failure, in a container that no agent has touched. What would have been the agent's
    /// fault gets the task's `cause` instead, and `prefix` before its message.
    pub fn blame_task_instead(self, cause: Cause, prefix: &str) -> Self {
        if self.blame() == Blame::Agent { cause.because(format!("{prefix}{self}")) } else { self }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Cause::of(&error).because(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Cause::Unclassified.because(error)
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;
    use strum::VariantArray;

    use super::*;

    #[test]
    fn only_the_agent_s_fault_is_scored_and_it_is_never_retried() {
        for cause in Cause::VARIANTS {
            let Policy { blame, status, remedy } = cause.policy();
            assert_eq!(status.points(Some(0.0)).is_some(), blame == Blame::Agent, "{cause:?}");
            assert!(blame != Blame::Agent || remedy == Remedy::None, "{cause:?}");
        }
    }

    #[test]
    fn a_cause_survives_context_and_an_error_without_one_is_the_infrastructure_s() {
        let error = anyhow::Error::from(Cause::Build.because("exit 1")).context("the image");
        assert_eq!(Failure::from(error), Cause::Build.because("the image: exit 1"));
        assert_eq!(Failure::from(anyhow!("the agent did it")).blame(), Blame::Infrastructure);
    }
}
