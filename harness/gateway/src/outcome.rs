//! What the gateway reports about a trial when it ends.

use drydock_core::Usage;

/// What a trial used, and what went wrong through no fault of the agent's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metered {
    /// The sum over the trial's calls.
    pub usage: Usage,
    /// A call was refused because of the trial's own cost limit or call limit.
    pub limit_reached: bool,
    /// Why the trial's score cannot count.
    pub fault: Option<Fault>,
}

/// Why a trial's score cannot count. Each variant holds a message for the user.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// The provider is down, or the record cannot be written.
    Outage(String),
    /// The provider refuses the key, or its account has no credit.
    WrongKey(String),
    /// The job has reached its cost limit.
    JobBudget(String),
    /// In a replay, the agent sent a request that is not in the record.
    ReplayMismatch(String),
}
