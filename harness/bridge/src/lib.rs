//! The environment that drydock gives an agent, and the protocol that carries it.
//!
//! An [`Environment`] runs commands and reads and writes files. It is either [`Local`], which acts
//! on this machine, or a client that forwards each call over a JSON-RPC stream.
//!
//! In a trial, the guest (PID 1 of the task's container) serves a `Local`. drydock is the guest's
//! client and the agent's server. An agent connects to drydock with [`Session::connect`]:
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
mod listing;
mod local;
mod ops;
mod path_encoding;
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
pub use path_encoding::{decode as local_path, encode as path_text};
pub use search_ops::*;
pub use session::{
    Assignment, Ending, Finish, Handshake, Initialize, McpServer, PROTOCOL_VERSION, Session,
};
pub use transfer::{Allowance, Changes, Downloaded, Renamer, Rewrite, Rewriter, Skipped};
