//! A sandbox is a running container, reached through the guest inside it.

mod logs;
mod running;
mod script;
mod spec;
mod storage;
mod tunnel;
mod watch_disk;

pub use logs::redact_log;
pub use running::Sandbox;
pub use script::Script;
pub use spec::{ROOT, SandboxSpec};
