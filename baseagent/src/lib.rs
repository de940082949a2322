//! A terminal agent to fork: a short loop, one tool pipeline, one environment interface.
//!
//! | module | job |
//! | --- | --- |
//! | `agent` | the loop, its limits, its opening message and its trajectory |
//! | `model` | the two provider APIs, and retries |
//! | `context` | the conversation, kept inside the model's window |
//! | `registry` | the pipeline of every call: validate, hooks, permit, cache, run, truncate |
//! | `tools` | one file a tool, and the catalog that lists them |
//! | `mcp` | more tools, from MCP servers |
//! | `patch` | reading and applying diffs |
//! | `workspace` | the environment as tools see it: paths, files and background commands |
//!
//! ```no_run
//! # async fn agent() -> drydock_bridge::Result<()> {
//! let session = drydock_bridge::Session::connect().await?;
//! let finish = baseagent::run(&session, baseagent::Config::default()).await;
//! session.finish(finish).await
//! # }
//! ```

mod agent;
mod config;
mod context;
mod http;
mod mcp;
mod model;
mod nearest;
pub mod patch;
mod picture;
mod registry;
mod tools;
mod workspace;

pub use agent::{run, solve};
pub use config::{Config, ConfigError};
pub use registry::{Call, Context, Effect, Hook, Output, Person, Registry, Tool, ToolError};
pub use workspace::Workspace;
