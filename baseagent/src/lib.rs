//! A terminal agent to fork: a short loop, one tool pipeline, one environment interface.
//!
//! Each module uses only the modules in the rows below its own.
//!
//! | modules | job |
//! | --- | --- |
//! | `agent` | the loop, its limits, its opening message and its trajectory |
//! | `registry` | the pipeline of every tool call: validate, hooks, permit, cache, run, truncate |
//! | `config` | the settings file |
//! | `tools`, `mcp`, `history` | built-in tools, MCP servers' tools, and the conversation |
//! | `model`, `hooks` | the three API formats with retries, and code that runs around each call |
//! | `tool` | the [`Tool`] trait, and the schema of a tool's arguments |
//! | `patch`, `permissions`, `output` | diffs, who may change things, and a call's result |
//! | `clock` | the time left, under a deadline that moves |
//! | `workspace`, `picture` | paths, files and background commands, and scaled pictures |
//! | `blocking`, `http`, `suggest`, `truncate` | small helpers |
//! | `error` | the error of a tool call |
//!
//! ```no_run
//! # async fn agent() -> drydock_bridge::Result<()> {
//! let session = drydock_bridge::Session::connect().await?;
//! let finish = baseagent::run(&session, baseagent::Config::default()).await;
//! session.finish(finish).await
//! # }
//! ```

mod agent;
mod blocking;
mod clock;
mod config;
mod error;
mod history;
mod hooks;
mod http;
mod mcp;
mod model;
mod output;
pub mod patch;
mod permissions;
mod picture;
mod registry;
mod suggest;
mod tool;
mod tools;
mod truncate;
mod workspace;

pub use agent::{run, solve};
pub use config::{Config, ConfigError};
pub use error::ToolError;
pub use hooks::{Call, Hook};
pub use output::Output;
pub use permissions::Person;
pub use registry::Registry;
pub use tool::{Context, Effect, Tool};
pub use workspace::Workspace;
