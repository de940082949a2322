//! Tools from MCP servers, through the official SDK. A server that is a program runs inside the
//! environment, never beside the agent.

mod pipe;
mod tool;

use std::{collections::BTreeMap, error::Error, sync::Arc, time::Duration};

use drydock_bridge::{Exec, McpServer};
use reqwest::Url;
use rmcp::{
    RoleClient, ServiceExt,
    service::RunningService,
    transport::{
        StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde::Deserialize;
use tokio::{task::JoinSet, time::timeout};

use self::{pipe::Complaints, tool::McpTool};
use crate::{Workspace, http, registry::AnyTool, workspace::lock};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const PIPE_BYTES: usize = 64 << 10;

type Client = RunningService<RoleClient, ()>;
type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// An `[mcp.NAME]` table. `${NAME}` in `env` and `headers` stands for one of the agent's variables.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Server {
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    /// How long one call may take.
    timeout_ms: Option<u64>,
    /// The task named it. Its URL is then as the environment sees it, and it gets no variables.
    #[serde(skip)]
    of_task: bool,
}

struct Connection {
    name: String,
    client: Client,
    timeout_ms: u64,
    /// Ends the tunnel, if there is one, when dropped.
    _tasks: JoinSet<()>,
}

impl Server {
    pub(crate) fn of_task(server: &McpServer) -> Result<Self, String> {
        let McpServer { name, transport, url, command, args, headers } = server.clone();
        match transport.as_str() {
            "sse" => Err(format!("MCP server {name}: the SSE transport is not supported")),
            _ => Ok(Self { command, args, url, headers, of_task: true, ..Self::default() }),
        }
    }

    pub(crate) fn check(&self, name: &str) -> Result<(), String> {
        match (&self.command, &self.url) {
            (Some(_), None) if self.headers.is_empty() => Ok(()),
            (None, Some(_)) if self.args.is_empty() && self.env.is_empty() => Ok(()),
            _ => Err(format!("mcp.{name} takes either command, args and env, or url and headers")),
        }
    }

    /// The server's tools, each named `NAME__tool`. The connection lasts as long as they do.
    pub(crate) async fn tools(
        &self,
        name: &str,
        workspace: &Workspace,
    ) -> Result<Vec<Arc<dyn AnyTool>>, String> {
        let (complaints, mut tasks) = (Complaints::default(), JoinSet::new());
        let listing = timeout(CONNECT_TIMEOUT, async {
            let client = self.connect(workspace, complaints.clone(), &mut tasks).await?;
            Fallible::Ok((client.list_all_tools().await?, client))
        });
        let listed = listing.await.unwrap_or_else(|_| Err("no answer in 30 seconds".into()));
        let (mut tools, client) = listed.map_err(|cause| {
            let said = String::from_utf8_lossy(&lock(&complaints)).into_owned();
            format!("MCP server {name}: {cause}\n{said}").trim_end().to_owned()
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
        workspace: &Workspace,
        complaints: Complaints,
        tasks: &mut JoinSet<()>,
    ) -> Fallible<Client> {
        let environment = workspace.environment.clone();
        if let Some(command) = &self.command {
            let argv = [command].into_iter().chain(&self.args).cloned().collect();
            let exec = Exec { argv, env: self.expand(&self.env, workspace)?, ..Exec::default() };
            let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
            tokio::spawn(pipe::attach(environment, exec, theirs, complaints));
            return Ok(().serve(ours).await?);
        }
        let url = self.url.as_deref().unwrap_or_default();
        let mut client = http::client(url).map_err(|cause| format!("its url {cause}"))?;
        if self.of_task {
            let url = Url::parse(url)?;
            let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
            let address = (host, url.port_or_known_default().unwrap_or(80));
            client = client.unix_socket(pipe::tunnel(environment, address, complaints, tasks)?);
        }
        let mut settings = StreamableHttpClientTransportConfig::with_uri(url);
        for (name, value) in self.expand(&self.headers, workspace)? {
            settings.custom_headers.insert(name.parse()?, value.parse()?);
        }
        Ok(().serve(StreamableHttpClientTransport::with_client(client.build()?, settings)).await?)
    }

    fn expand(
        &self,
        table: &BTreeMap<String, String>,
        workspace: &Workspace,
    ) -> Fallible<BTreeMap<String, String>> {
        let mut expanded = table.clone();
        for value in expanded.values_mut().filter(|_| !self.of_task) {
            let template = std::mem::take(value);
            let mut parts = template.split("${");
            value.extend(parts.next());
            for part in parts {
                let (name, rest) = part.split_once('}').ok_or("a `${` has no `}`")?;
                let variable = workspace.variables.get(name).ok_or(format!("{name} is not set"))?;
                value.extend([variable, rest]);
            }
        }
        Ok(expanded)
    }
}
