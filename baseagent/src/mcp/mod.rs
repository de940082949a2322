//! Tools from MCP servers, through the official SDK. A server that is a program runs inside the
//! task's environment, never on the agent's side.

mod pipe;
mod spec;
mod sse;
mod tool;

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use drydock_bridge::{Exec, McpServer};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName};
use rmcp::RoleClient;
use rmcp::model::{ClientConfig, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt};
use rmcp::transport::IntoTransport;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use serde::Deserialize;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::pipe::Pipes;
use self::sse::SseTransport;
use self::tool::{Client, Connection, McpTool};
use crate::tool::DynTool;
use crate::workspace::lock;
use crate::{Workspace, http};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const PIPE_BYTES: usize = 64 << 10;

type Table = BTreeMap<String, String>;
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
    /// The task says that the server uses the SSE transport, so that is tried first.
    #[serde(skip)]
    prefers_sse: bool,
}

#[derive(Clone, Copy)]
enum Transport {
    Stdio,
    StreamableHttp,
    Sse,
}

/// Connects to the servers of the settings file and of the task. Returns their tools, and a message
/// for each of the task's servers that failed. A failure of the settings file's is an error.
pub(crate) async fn open_all(
    configured: &BTreeMap<String, Server>,
    of_task: &[McpServer],
    workspace: &Workspace,
) -> Result<(Vec<Arc<dyn DynTool>>, Vec<String>), String> {
    let mut tools = Vec::new();
    let mut errors = Vec::new();
    for (name, server) in configured {
        tools.extend(server.tools(name, workspace).await?);
    }
    for McpServer { name, transport, url, command, args, headers } in of_task.iter().cloned() {
        let prefers_sse = transport == "sse";
        let server = Server {
            command,
            args,
            url,
            headers,
            from_task: true,
            prefers_sse,
            ..Server::default()
        };
        match server.tools(&name, workspace).await {
            Ok(more) => tools.extend(more),
            Err(cause) => errors.push(cause),
        }
    }
    spec::make_names_valid(tools.iter_mut().map(|tool| &mut tool.name).collect());
    Ok((tools.into_iter().map(|tool| Arc::new(tool) as _).collect(), errors))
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
    async fn tools(&self, name: &str, workspace: &Workspace) -> Result<Vec<McpTool>, String> {
        let pipes = Pipes { environment: workspace.environment.clone(), stderr: Arc::default() };
        let mut tasks = JoinSet::new();
        let listing = timeout(CONNECT_TIMEOUT, async {
            let client = self.connect(&workspace.variables, &pipes, &mut tasks).await?;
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
        let wrap = |tool: rmcp::model::Tool| McpTool {
            name: format!("{name}__{}", tool.name),
            connection: connection.clone(),
            tool,
        };
        Ok(tools.into_iter().map(wrap).collect())
    }

    /// Tries each way of speaking that the server may know, on a new connection, and reports the
    /// first failure if none works. The handshake goes before the `server/discover` that replaced it
    /// in the protocol of 2026-07-28, because some older servers exit on a method they do not know.
    async fn connect(
        &self,
        variables: &Table,
        pipes: &Pipes,
        tasks: &mut JoinSet<()>,
    ) -> AnyResult<Client> {
        let transports: &[_] = match self.command {
            Some(_) => &[Transport::Stdio],
            None if self.prefers_sse => &[Transport::Sse, Transport::StreamableHttp],
            None => &[Transport::StreamableHttp, Transport::Sse],
        };
        let preferred_versions = vec![ProtocolVersion::LATEST];
        let lifecycles =
            [ClientLifecycleMode::Initialize, ClientLifecycleMode::Discover { preferred_versions }];
        let mut errors = Vec::new();
        for &transport in transports {
            for lifecycle in lifecycles.clone() {
                match self.open(transport, lifecycle, variables, pipes.clone(), tasks).await {
                    Ok(client) => return Ok(client),
                    Err(error) => errors.push(error),
                }
            }
        }
        Err(errors.swap_remove(0))
    }

    async fn open(
        &self,
        transport: Transport,
        lifecycle: ClientLifecycleMode,
        variables: &Table,
        pipes: Pipes,
        tasks: &mut JoinSet<()>,
    ) -> AnyResult<Client> {
        let url = self.url.as_deref().unwrap_or_default();
        match transport {
            Transport::Stdio => {
                let argv = self.command.iter().chain(&self.args).cloned().collect();
                let exec =
                    Exec { argv, env: self.expand(&self.env, variables)?, ..Exec::default() };
                let (client_end, server_end) = tokio::io::duplex(PIPE_BYTES);
                tokio::spawn(pipes.attach(exec, server_end));
                start(client_end, lifecycle).await
            }
            Transport::StreamableHttp => {
                let client = self.http_client(url, variables, pipes, tasks)?;
                let settings = StreamableHttpClientTransportConfig::with_uri(url);
                start(StreamableHttpClientTransport::with_client(client, settings), lifecycle).await
            }
            Transport::Sse => {
                let client = self.http_client(url, variables, pipes, tasks)?;
                start(SseTransport::connect(client, url.parse()?).await?, lifecycle).await
            }
        }
    }

    fn http_client(
        &self,
        url: &str,
        variables: &Table,
        pipes: Pipes,
        tasks: &mut JoinSet<()>,
    ) -> AnyResult<reqwest::Client> {
        let mut client = http::client_builder(url).map_err(|cause| format!("its url {cause}"))?;
        if self.from_task {
            let url = Url::parse(url)?;
            let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
            let port = url.port_or_known_default().unwrap_or(80);
            client = client.unix_socket(pipes.tunnel(host, port, tasks)?);
        }
        let mut headers = HeaderMap::new();
        for (name, value) in self.expand(&self.headers, variables)? {
            headers.insert(name.parse::<HeaderName>()?, value.parse()?);
        }
        Ok(client.default_headers(headers).build()?)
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

async fn start<E: Error + Send + Sync + 'static, A>(
    transport: impl IntoTransport<RoleClient, E, A>,
    lifecycle: ClientLifecycleMode,
) -> AnyResult<Client> {
    // The version applies only to the handshake, which the latest protocol does not have.
    let info =
        ClientConfig::default().with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
    Ok(info.serve_with_lifecycle(transport, lifecycle).await?)
}
