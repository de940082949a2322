//! Every way that a run ends.

use drydock_bridge::Ending;

use crate::ToolError;
use crate::model::{ErrorKind, ModelError};

pub(super) enum Stop {
    /// The model says that the task is done, with this summary.
    Done(String),
    OutOfTime,
    OutOfBudget,
    /// The model kept repeating itself, or kept giving empty or cut replies.
    Stuck,
    Refused(String),
    ModelFailed(ModelError),
    EnvironmentLost(ToolError),
}

impl Stop {
    /// The value of `stop` in the metadata, the ending that drydock is told, and the summary.
    pub(super) fn describe(self) -> (&'static str, Ending, String) {
        use Ending::{Budget, Crashed, Finished, Timeout};
        match self {
            Self::Done(summary) => ("done", Finished, summary),
            Self::OutOfTime => ("out_of_time", Timeout, "Stopped at the deadline.".into()),
            Self::OutOfBudget => {
                ("out_of_budget", Budget, "Stopped at the limit on cost or calls.".into())
            }
            Self::Stuck => ("stuck", Finished, "Stopped: the model was getting nowhere.".into()),
            Self::Refused(text) => ("refused", Finished, format!("The model refused. {text}")),
            Self::ModelFailed(why) => ("model_failed", Crashed, format!("The model failed: {why}")),
            Self::EnvironmentLost(why) => {
                ("environment_lost", Crashed, format!("The environment is gone: {why}"))
            }
        }
    }
}

impl From<ModelError> for Stop {
    fn from(error: ModelError) -> Self {
        match error.kind {
            ErrorKind::Budget => Self::OutOfBudget,
            _ => Self::ModelFailed(error),
        }
    }
}
