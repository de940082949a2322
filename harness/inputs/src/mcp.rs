//! The MCP servers that a user gives an agent, with `--mcp-config` or in a job file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use drydock_bridge::McpServer;
use drydock_core::secret;
use serde::Deserialize;
use serde_json::Value;

use crate::document;
use crate::task::note_secrets_of_server;
use crate::variables::VariableSources;
use crate::withheld::{Options, withhold_known};

/// Each server's settings, under its name.
pub type Servers = Options;

/// A server in the words of Claude Code's `.mcp.json`, or in Harbor's. Other keys are for other clients.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    #[serde(alias = "type")]
    transport: Option<String>,
    url: Option<String>,
    command: Option<String>,
    args: Vec<String>,
    headers: BTreeMap<String, String>,
    env: BTreeMap<String, String>,
}

/// Reads the servers in a `.mcp.json`, or under `mcp_servers` in a YAML, JSON or TOML file.
pub fn read(path: &Path) -> Result<Servers> {
    let file = document::read(path)?;
    let places = [&file["mcpServers"], &file["mcp_servers"], &file["environment"]["mcp_servers"]];
    let listed = places.into_iter().find(|it| !it.is_null());
    let servers = listed.context("it has neither mcpServers nor mcp_servers").and_then(by_name);
    servers.with_context(|| path.display().to_string())
}

/// Checks servers that are given as a table by name, or as a list in which each has a `name`.
pub(crate) fn by_name(listed: &Value) -> Result<Servers> {
    let servers: Servers = match listed {
        Value::Object(table) => table.clone().into_iter().collect(),
        Value::Array(list) => {
            let named = |it: &Value| Some((it["name"].as_str()?.to_owned(), it.clone()));
            list.iter().map(named).collect::<Option<_>>().context("an MCP server has no name")?
        }
        _ => bail!("the MCP servers must be a list or a table"),
    };
    for (name, settings) in &servers {
        server(name, settings, |_, text| Ok(text.to_owned()))?;
    }
    Ok(servers)
}

/// A copy of `servers` that is safe to store.
pub fn without_secrets(servers: &Servers) -> Servers {
    for (name, settings) in servers {
        let note = |key: &str, text: &str| {
            if !text.contains("${") {
                secret::note(key, text);
            }
            Ok(if text.contains("${") { String::new() } else { text.to_owned() })
        };
        server(name, settings, note).iter().for_each(note_secrets_of_server);
    }
    withhold_known(servers, "MCP")
}

impl VariableSources {
    /// `servers` as an agent is told of them, with their secrets and each `${NAME}` filled in.
    pub fn fill_servers(&self, servers: &Servers) -> Result<Vec<McpServer>> {
        let servers = self.fill_withheld(servers, "MCP", "the MCP setting")?;
        // The user wrote these, so they need no consent.
        let fill = |key: &str, text: &str| self.fill_header(key, text, &mut BTreeSet::new());
        let filled = servers.expose().iter().map(|(name, settings)| server(name, settings, fill));
        let filled = filled.collect::<Result<Vec<_>>>()?;
        filled.iter().for_each(note_secrets_of_server);
        Ok(filled)
    }
}

/// `fill` is given the name and the text of the address, and of each header and variable.
fn server(
    name: &str,
    settings: &Value,
    fill: impl Fn(&str, &str) -> Result<String>,
) -> Result<McpServer> {
    let checked = || {
        let Settings { transport, url, mut command, mut args, headers, env } =
            document::parse(settings)?;
        let transport = transport.as_deref().or(command.as_ref().map(|_| "stdio"));
        let transport = crate::task::mcp_transport(name, transport, &command, &url)?;
        if !env.is_empty() {
            ensure!(transport == "stdio", "only a server with a command can have an env");
            let pairs = env.iter().map(|(key, text)| Ok(format!("{key}={}", fill(key, text)?)));
            let pairs = pairs.collect::<Result<Vec<_>>>()?;
            args.splice(..0, pairs.into_iter().chain(command.replace("env".to_owned())));
        }
        let header = |(key, text): (String, String)| Ok((key.clone(), fill(&key, &text)?));
        Ok(McpServer {
            name: name.to_owned(),
            transport,
            url: url.map(|url| fill("url", &url)).transpose()?,
            command,
            args,
            headers: headers.into_iter().map(header).collect::<Result<_>>()?,
        })
    };
    checked().with_context(|| format!("the MCP server {name:?}"))
}
