//! What the guest does in gVisor, whose kernel lacks two things that drydock relies on. It lets root
//! open any process's files through `/proc`, and it has no out-of-memory killer.

pub mod memory;
mod namespace;

pub use self::namespace::{enter, relay};
