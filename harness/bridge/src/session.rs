//! An agent's side of a trial: `initialize`, `start`, any operations, then `finish`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Environment, Result, rpc};

/// The version of the bridge protocol. It changes only if old programs would stop working.
pub const PROTOCOL_VERSION: u32 = 1;

/// The first message that an agent sends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Initialize {
    /// The version that the agent speaks.
    pub protocol: u32,
    /// Encode bytes in replies as `{"base64": "..."}`, which is exact, rather than as lossy text.
    #[serde(default)]
    pub base64: bool,
}

/// What drydock tells an agent before its clock starts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Handshake {
    /// The version that drydock speaks.
    pub protocol: u32,
    /// The names of the supported operations.
    pub capabilities: Vec<String>,
    /// Identifies this trial.
    pub session_id: String,
    /// The task's working directory.
    pub workdir: String,
    /// The default user for commands, if the task sets one.
    pub user: Option<String>,
    /// A writable folder on the agent's side. It is saved as the trial's `agent/` folder.
    pub logs_dir: String,
    /// The model as it was named on the command line.
    pub model: Option<String>,
    /// The agent's environment variables. They are also set in its process.
    pub env: BTreeMap<String, String>,
    /// The agent's `--ak` options.
    pub options: BTreeMap<String, serde_json::Value>,
    /// The task's MCP servers, reachable from inside the environment.
    pub mcp_servers: Vec<McpServer>,
    /// A folder of skills inside the environment.
    pub skills_dir: Option<String>,
}

/// An MCP server that a task offers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct McpServer {
    /// Its name.
    pub name: String,
    /// `stdio`, `sse` or `streamable-http`.
    pub transport: String,
    /// Its address, for the HTTP transports.
    pub url: Option<String>,
    /// Its program, for `stdio`.
    pub command: Option<String>,
    /// The program's arguments.
    pub args: Vec<String>,
    /// Headers for the HTTP transports.
    pub headers: BTreeMap<String, String>,
}

/// The work to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    /// The task's instruction.
    pub instruction: String,
    /// When the agent is stopped, as Unix time in seconds. It can move: see [`Session::deadline`].
    pub deadline: f64,
}

/// An agent's final report. Exiting with code 0 is the same as sending the default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Finish {
    /// How the agent ended.
    pub ending: Ending,
    /// What the agent did, or what went wrong.
    pub summary: Option<String>,
    /// The agent's own count of input tokens. Its counts are used only if the gateway metered none.
    pub input_tokens: Option<u64>,
    /// Its own count of cached input tokens.
    pub cached_tokens: Option<u64>,
    /// Its own count of output tokens.
    pub output_tokens: Option<u64>,
    /// Its own count of dollars spent.
    pub cost_usd: Option<f64>,
    /// Anything else to keep in the result.
    pub metadata: Option<serde_json::Map<String, serde_json::Value>>,
}

impl Finish {
    /// A normal end.
    pub fn with_summary(summary: impl Into<String>) -> Self {
        Self { summary: Some(summary.into()), ..Self::default() }
    }
}

/// How an agent says that it ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ending {
    /// It is done.
    #[default]
    Finished,
    /// It failed while working.
    Crashed,
    /// Its code could not be loaded.
    LoadFailed,
    /// It stopped itself because its time was up.
    Timeout,
    /// It stopped itself because it had used up its budget.
    Budget,
}

/// An agent's connection to drydock. Clones share one connection.
#[derive(Clone)]
pub struct Session {
    client: rpc::Client,
    /// What drydock said when the agent connected.
    pub handshake: Handshake,
}

impl Session {
    /// Connects over this process's standard input and output, which nothing else may then use.
    pub async fn connect() -> Result<Self> {
        let (reader, writer) = rpc::stdio()?;
        Self::over(rpc::Client::new(reader, writer)).await
    }

    #[doc(hidden)]
    pub async fn over(client: rpc::Client) -> Result<Self> {
        let initialize = Initialize { protocol: PROTOCOL_VERSION, base64: true };
        let handshake = client.call("initialize", initialize).await?;
        Ok(Self { client, handshake })
    }

    /// The task's environment.
    pub fn environment(&self) -> Environment {
        Environment::new(self.client.clone())
    }

    /// Ends the set-up, starts the clock and gets the instruction.
    pub async fn start(&self) -> Result<Assignment> {
        self.client.call("start", serde_json::Map::new()).await
    }

    /// The current deadline, as Unix time in seconds. Call it after [`Self::start`].
    ///
    /// drydock adds the time in which its gateway waits out a provider's fault, and the time in
    /// which it is suspended. The deadline can also move back, so ask again before acting on it.
    pub async fn deadline(&self) -> Result<f64> {
        Ok(self.start().await?.deadline)
    }

    /// Says how the agent ended. The environment is closed from then on.
    pub async fn finish(self, finish: Finish) -> Result<()> {
        self.client.call("finish", finish).await
    }
}
