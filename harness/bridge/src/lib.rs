//! The environment that drydock gives an agent, and the protocol that carries it.
//!
//! An [`Environment`] runs commands and reaches files. It is either [`Local`], this machine, or
//! the far end of a JSON-RPC stream. The guest in a container serves a `Local`; drydock is the
//! guest's client and the agent's server; an agent joins with [`Session::connect`].
//!
//! ```no_run
//! use drydock_bridge::{Exec, Finish, Session};
//!
//! # async fn agent() -> drydock_bridge::Result<()> {
//! let session = Session::connect().await?;
//! let assignment = session.start().await?;
//! let listing = session.environment().call(Exec::new("ls")).await?;
//! session.finish(Finish::with_summary(listing.stdout.text())).await
//! # }
//! ```

mod data;
mod environment;
mod error;
mod local;
mod ops;
#[doc(hidden)]
pub mod rpc;
mod search_ops;
mod session;
mod transfer;

pub use data::Data;
pub use environment::{Backend, Environment, Operation, Reply, Request};
pub use error::{Error, ErrorKind, Result};
pub use local::{Defaults, Local};
pub use ops::*;
pub use search_ops::*;
pub use session::{
    Assignment, Ending, Finish, Handshake, Initialize, McpServer, PROTOCOL_VERSION, Session,
};
pub use transfer::{Allowance, Skipped};
