//! A sandbox is a running container, reached through the guest inside it.

mod dialer;
mod logs;
mod running;
mod script;
mod spec;
mod start_up;
mod storage;
mod tunnel;
mod watch_disk;

pub(crate) use dialer::{Dialed, Dialer};
pub use logs::redact_log;
pub use running::Sandbox;
pub use script::Script;
pub use spec::{ROOT, SandboxSpec};
