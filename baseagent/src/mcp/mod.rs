//! Tools from MCP servers, through the official SDK. A server that is a program runs inside the
//! task's environment, never on the agent's side.

mod pipe;
mod tool;

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use drydock_bridge::{Exec, McpServer};
use reqwest::Url;
use rmcp::ServiceExt;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use serde::Deserialize;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::pipe::Pipes;
use self::tool::{Client, Connection, McpTool};
use crate::tool::DynTool;
use crate::workspace::lock;
use crate::{Workspace, http};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const PIPE_BYTES: usize = 64 << 10;

type Table = BTreeMap<String, String>;
/// A server's tools, or why they could not be listed.
type Listing = Result<Vec<Arc<dyn DynTool>>, String>;
type AnyResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// An `[mcp.NAME]` table. `${NAME}` in `env` and `headers` stands for one of the agent's variables.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Server {
    command: Option<String>,
    args: Vec<String>,
    env: Table,
    url: Option<String>,
    headers: Table,
    /// How long one call may take.
    timeout_ms: Option<u64>,
    /// The server comes from the task, not from the settings file. Its URL is then reached from
    /// inside the environment, and `${NAME}` is not expanded, so the task cannot read the agent's
    /// variables.
    #[serde(skip)]
    from_task: bool,
}

/// The tools of a server that the task names.
pub(crate) async fn task_server_tools(server: &McpServer, workspace: &Workspace) -> Listing {
    let McpServer { name, transport, url, command, args, headers } = server.clone();
    if transport == "sse" {
        return Err(format!("MCP server {name}: the SSE transport is not supported"));
    }
    let server = Server { command, args, url, headers, from_task: true, ..Server::default() };
    server.tools(&name, workspace).await
}

impl Server {
    pub(crate) fn check(&self, name: &str) -> Result<(), String> {
        match (&self.command, &self.url) {
            (Some(_), None) if self.headers.is_empty() => Ok(()),
            (None, Some(_)) if self.args.is_empty() && self.env.is_empty() => Ok(()),
            _ => Err(format!("mcp.{name} takes either command, args and env, or url and headers")),
        }
    }

    /// The server's tools, each named `NAME__tool`. The connection lasts as long as they do.
    pub(crate) async fn tools(&self, name: &str, workspace: &Workspace) -> Listing {
        let pipes = Pipes { environment: workspace.environment.clone(), stderr: Arc::default() };
        let mut tasks = JoinSet::new();
        let listing = timeout(CONNECT_TIMEOUT, async {
            let client = self.connect(&workspace.variables, pipes.clone(), &mut tasks).await?;
            AnyResult::Ok((client.list_all_tools().await?, client))
        });
        let listed = listing.await.unwrap_or_else(|_| Err("no answer in 30 seconds".into()));
        let (mut tools, client) = listed.map_err(|cause| {
            let stderr = String::from_utf8_lossy(&lock(&pipes.stderr)).into_owned();
            format!("MCP server {name}: {cause}\n{stderr}").trim_end().to_owned()
        })?;
        let timeout_ms = self.timeout_ms.unwrap_or(120_000);
        let connection =
            Arc::new(Connection { name: name.into(), client, timeout_ms, _tasks: tasks });
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        let wrap = |tool| Arc::new(McpTool { connection: connection.clone(), tool }) as _;
        Ok(tools.into_iter().map(wrap).collect())
    }

    async fn connect(
        &self,
        variables: &Table,
        pipes: Pipes,
        tasks: &mut JoinSet<()>,
    ) -> AnyResult<Client> {
        if let Some(command) = &self.command {
            let argv = [command].into_iter().chain(&self.args).cloned().collect();
            let exec = Exec { argv, env: self.expand(&self.env, variables)?, ..Exec::default() };
            let (client_end, server_end) = tokio::io::duplex(PIPE_BYTES);
            tokio::spawn(pipes.attach(exec, server_end));
            return Ok(().serve(client_end).await?);
        }
        let url = self.url.as_deref().unwrap_or_default();
        let mut client = http::client_builder(url).map_err(|cause| format!("its url {cause}"))?;
        if self.from_task {
            let url = Url::parse(url)?;
            let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
            let port = url.port_or_known_default().unwrap_or(80);
            client = client.unix_socket(pipes.tunnel(host, port, tasks)?);
        }
        let mut settings = StreamableHttpClientTransportConfig::with_uri(url);
        for (name, value) in self.expand(&self.headers, variables)? {
            settings.custom_headers.insert(name.parse()?, value.parse()?);
        }
        Ok(().serve(StreamableHttpClientTransport::with_client(client.build()?, settings)).await?)
    }

    /// Replaces each `${NAME}` in the values of `table` with the agent's variable of that name.
    fn expand(&self, table: &Table, variables: &Table) -> AnyResult<Table> {
        let mut expanded = table.clone();
        if self.from_task {
            return Ok(expanded);
        }
        for value in expanded.values_mut() {
            let template = std::mem::take(value);
            let mut parts = template.split("${");
            value.extend(parts.next());
            for part in parts {
                let (name, rest) = part.split_once('}').ok_or("a `${` has no `}`")?;
                let variable = variables.get(name).ok_or(format!("{name} is not set"))?;
                value.extend([variable, rest]);
            }
        }
        Ok(expanded)
    }
}
