//! A sandbox is a running container, reached through the guest inside it.

mod running;
mod script;
mod spec;
mod storage;
mod tunnel;
mod watch_disk;

pub use running::Sandbox;
pub use script::Script;
pub use spec::{ROOT, SandboxSpec};
