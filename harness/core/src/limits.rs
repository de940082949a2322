//! The resources that a container may use.

use serde::{Deserialize, Serialize};

/// The most that one container may use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// CPU cores. 0.5 is half of one core's time.
    pub cpus: f64,
    /// Memory, in MiB.
    pub memory_mb: u64,
    /// Processes and threads together.
    pub processes: u32,
}
