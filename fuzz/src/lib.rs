//! What must hold of each parser, whatever its input. Each target panics if it does not.
//!
//! drydock and baseagent are too large to instrument, so their parsers' source files are compiled
//! here, at the module paths that they expect. Small stand-ins fill in for their neighbours.

mod stand_ins;
mod targets;

#[path = "../../harness/src/gateway"]
#[allow(dead_code)]
mod gateway {
    pub mod answer;
    pub mod json;
    pub mod sse;
    pub mod usage;

    pub use crate::stand_ins::format;

    pub fn priced(usage: usage::Usage, price: usage::Price) -> usage::Usage {
        usage.priced(Some(price))
    }
}
#[path = "../../baseagent/src/nearest.rs"]
#[allow(dead_code)]
mod nearest;
#[path = "../../baseagent/src/patch/mod.rs"]
mod patch;
#[path = "../../harness/src/score.rs"]
#[allow(dead_code)]
mod score;
#[path = "../../baseagent/src/workspace.rs"]
#[allow(dead_code)]
mod workspace;

pub use self::targets::{
    bridge::check as bridge, frames::check as frames, metering::check as metering,
    patch::check as patch, reward::check as reward,
};
use self::{
    stand_ins::{ToolError, text},
    workspace::Workspace,
};
